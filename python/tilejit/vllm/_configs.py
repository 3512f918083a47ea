"""vLLM's quantization configs, each changed only to offer its layers to tilejit.

They take the built-in names, which vLLM tests in many places. Workers get a config by pickle, so each class has a name.
"""

import functools
from typing import Any, ClassVar

from . import _hooks
from ._choice import choose_method, is_quantized
from ._schemes import scale_format_of


class _Offering:
    def get_quant_method(self, layer: Any, prefix: str) -> Any:
        vllms_method = functools.partial(super().get_quant_method, layer, prefix)  # type: ignore[misc]
        return choose_method(self, layer, prefix, vllms_method)


class _KeepingScaleFormat(_Offering):
    """vLLM's configs drop `scale_fmt`, and a draft model's may differ from that of the model that it drafts for."""

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        made = super().from_config(config)  # type: ignore[misc]
        made.tilejit_scale_format = scale_format_of(config, made.get_name())
        return made


class TilejitModelOptFp8Config(_Offering, _hooks.ModelOptFp8Config): ...


class TilejitModelOptNvFp4Config(_Offering, _hooks.ModelOptNvFp4Config): ...


class TilejitModelOptMxFp8Config(_Offering, _hooks.ModelOptMxFp8Config): ...


class TilejitModelOptMixedConfig(_Offering, _hooks.ModelOptMixedPrecisionConfig): ...


class TilejitCompressedTensorsConfig(_KeepingScaleFormat, _hooks.CompressedTensorsConfig): ...


class TilejitFp8Config(_KeepingScaleFormat, _hooks.Fp8Config): ...


class TilejitMxfp4Config(_Offering, _hooks.Mxfp4Config): ...


class TilejitGptOssMxfp4Config(_Offering, _hooks.GptOssMxfp4Config): ...


class TilejitAWQConfig(_Offering, _hooks.AutoAWQConfig): ...


class TilejitGPTQConfig(_Offering, _hooks.AutoGPTQConfig):
    """It also accepts zero points, which vLLM's own refuses because its kernels would ignore them."""

    TYPE_MAP: ClassVar = _hooks.GPTQ_TYPES | {(4, False): _hooks.GPTQ_TYPES[4, True]}

    def get_quant_method(self, layer: Any, prefix: str) -> Any:
        method = super().get_quant_method(layer, prefix)
        is_left = is_quantized(layer, method) and hasattr(layer, "tilejit_left_because")
        # The method has a copy of the config, with this layer's own settings.
        if is_left and not getattr(method.quant_config, "is_sym", self.is_sym):
            raise ValueError(
                f"{prefix}: vLLM has no kernel for GPTQ weights with zero points (sym=false), and tilejit cannot "
                f"take such layers because {layer.tilejit_left_because}"
            )
        return method


_CONFIGS = {
    TilejitModelOptFp8Config: ("modelopt",),
    TilejitModelOptNvFp4Config: ("modelopt_fp4",),
    TilejitModelOptMxFp8Config: ("modelopt_mxfp8", "mxfp8"),
    TilejitModelOptMixedConfig: ("modelopt_mixed",),
    TilejitCompressedTensorsConfig: ("compressed-tensors",),
    TilejitFp8Config: ("fp8",),
    TilejitMxfp4Config: ("mxfp4",),
    TilejitGptOssMxfp4Config: ("gpt_oss_mxfp4",),
    TilejitAWQConfig: ("auto_awq", "awq", "awq_marlin"),
    TilejitGPTQConfig: ("auto_gptq", "gptq", "gptq_marlin"),
}


def register_all() -> None:
    for config, names in _CONFIGS.items():
        for name in names:
            _hooks.register_quantization_config(name)(config)
