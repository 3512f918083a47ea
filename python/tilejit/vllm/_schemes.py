"""Tells from the method that vLLM chose for a layer what the layer's tensors will hold.

Methods are known by the exact names of their classes. A subclass may store or compute something else.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from .._dialects import DIALECTS, Dialect
from .._tables import CHOSEN_BY, INPUTS, SCHEMES
from . import _hooks

FP8_BLOCK = 128  # the rows and the columns to a scale


class Unsupported(Exception):
    """A layer stays with vLLM. The message says why, and follows "because" in the log."""


class Scheme(NamedTuple):
    dialect: Dialect  # vLLM names a layer's parameters as a checkpoint in this dialect names its tensors
    activations: str = ""  # the format in which the checkpoint wants the layer's input, if that is FP8
    group_size: int = 0  # of int4 weights, where -1 is the whole row
    has_zeros: bool = False
    scale_rule: str | None = None  # of the quantizer of the layer's input

    @property
    def quantize_a(self) -> str | None:
        return INPUTS.get(self.dialect.format, {}).get(self.activations)


def _plain(dialect: str, activations: str = "") -> Scheme:
    return Scheme(DIALECTS[dialect], activations)


def _fp8_tensor(is_static: bool) -> Scheme:
    """Without a calibrated scale each token gets its own, which is more exact than one for the batch."""
    return _plain("modelopt-fp8", "fp8-tensor" if is_static else "fp8-row")


def _fp8_block(dialect: str, block: list[int], activations: str = "fp8-group") -> Scheme:
    if list(block) != [FP8_BLOCK, FP8_BLOCK]:
        raise Unsupported(f"their FP8 scales cover blocks of {block[0]} x {block[1]}")
    return _plain(dialect, activations)


def _int4(dialect: str, bits: int, group_size: int, has_zeros: bool) -> Scheme:
    if bits != 4:
        raise Unsupported(f"their weights are integers of {bits} bits")
    return Scheme(DIALECTS[dialect]._replace(optional_zeros=not has_zeros), "", group_size, has_zeros)


# ---- ModelOpt ----


def _modelopt_nvfp4(group_size: int) -> Scheme:
    if group_size != 16:
        raise Unsupported(f"their NVFP4 scales cover {group_size} elements")
    return _plain("modelopt-nvfp4")


def _modelopt_linear(method: Any) -> Scheme:
    weight = method.spec.weight
    if weight == _hooks.MODELOPT_NVFP4:
        return _modelopt_nvfp4(method.ctx.group_size)
    if weight == _hooks.MODELOPT_MXFP8:
        return _plain("modelopt-mxfp8")
    if weight == _hooks.MODELOPT_FP8_TENSOR:
        return _fp8_tensor(is_static=True)
    if weight == _hooks.MODELOPT_FP8_ROW:
        return _plain("fbgemm-fp8", "fp8-row")
    if weight == _hooks.MODELOPT_FP8_BLOCK:  # ModelOpt exports these for 16-bit activations
        return _plain("compressed-tensors-fp8-block")
    raise Unsupported(f"tilejit has no format for their weights, {weight}")


# ---- compressed-tensors ----


def _compressed_fp8(weights: Any, is_static: bool) -> Scheme:
    if weights.strategy == "tensor":
        return _fp8_tensor(is_static)
    if weights.strategy == "channel":
        return _plain("fbgemm-fp8", "fp8-row")
    return _fp8_block("compressed-tensors-fp8-block", weights.block_structure)


def _compressed_int4(method: Any) -> Scheme:
    return _int4("compressed-tensors-int4", method.num_bits, method.group_size, not method.symmetric)


def _compressed_int4_experts(method: Any) -> Scheme:
    if method.weight_quant.type != "int" or method.weight_quant.actorder == "group":
        raise Unsupported("their packed weights are not integers in the order of their columns")
    return _compressed_int4(method)


# ---- fp8, GPTQ and AWQ ----


def _fp8(method: Any) -> Scheme:
    if not method.block_quant:
        return _fp8_tensor(method.quant_config.activation_scheme == "static")
    return _fp8_block("transformers-fp8-block", method.weight_block_size)


def _gptq(method: Any) -> Scheme:
    config = method.quant_config
    is_v2 = any(config.full_config.get(key) == value for key, value in CHOSEN_BY["gptq-v2"].items())
    return _int4("gptq-v2" if is_v2 else "gptq", config.weight_bits, config.group_size, not config.is_sym)


def _awq(method: Any) -> Scheme:
    config = method.quant_config
    return _int4("awq", config.weight_bits, config.group_size, config.zero_point)


_READERS: dict[str, Callable[[Any], Scheme]] = {
    # Linear layers. Those of compressed-tensors all have one method, and differ in the layer's `scheme`.
    "ModelOptLinearMethod": _modelopt_linear,
    "CompressedTensorsW4A4Fp4": lambda _: _plain("compressed-tensors-nvfp4"),
    "CompressedTensorsW4A4Mxfp4": lambda _: _plain("compressed-tensors-mxfp4"),
    "CompressedTensorsW4A8Mxfp4": lambda _: _plain("compressed-tensors-mxfp4"),
    "CompressedTensorsW8A8Mxfp8": lambda _: _plain("modelopt-mxfp8"),
    "CompressedTensorsW8A8Fp8": lambda it: _compressed_fp8(it.weight_quant, it.is_static_input_scheme),
    "CompressedTensorsW8A16Fp8": lambda it: _compressed_fp8(it.weight_quant, False)._replace(activations=""),
    "CompressedTensorsWNA16": _compressed_int4,
    "Fp8LinearMethod": _fp8,
    "AutoGPTQLinearMethod": _gptq,
    "AutoAWQLinearMethod": _awq,
    "AutoAWQMarlinLinearMethod": _awq,
    # Experts.
    "ModelOptNvFp4FusedMoE": lambda it: _modelopt_nvfp4(it.quant_config.group_size),
    "ModelOptFp8MoEMethod": lambda _: _fp8_tensor(is_static=True),
    "ModelOptMxFp8FusedMoE": lambda _: _plain("modelopt-mxfp8"),
    "CompressedTensorsW4A4Nvfp4MoEMethod": lambda _: _plain("compressed-tensors-nvfp4"),
    "CompressedTensorsW4A4Mxfp4MoEMethod": lambda _: _plain("compressed-tensors-mxfp4"),
    "CompressedTensorsW4A8Mxfp4MoEMethod": lambda _: _plain("compressed-tensors-mxfp4"),
    "CompressedTensorsW8A8Mxfp8MoEMethod": lambda _: _plain("modelopt-mxfp8"),
    "CompressedTensorsW8A8Fp8MoEMethod": lambda it: _compressed_fp8(it.weight_quant, it.static_input_scales),
    "CompressedTensorsWNA16MoEMethod": _compressed_int4_experts,
    "Fp8MoEMethod": _fp8,
    "GptOssMxfp4MoEMethod": lambda _: _plain("quark-mxfp4"),
    "Mxfp4MoEMethod": lambda _: _plain("quark-mxfp4"),
    "AutoGPTQMoEMethod": _gptq,
    "AutoAWQMoEMethod": _awq,
}


def unknown(method: object) -> str:
    return f"tilejit does not read the weights of {type(method).__name__}"


def scale_format_of(config: dict[str, Any], quant_method: str) -> dict[str, str]:
    """The `rule` that a config's `scale_fmt` gives to one format of `inputs`. Like vLLM, this ignores other words."""
    return dict(SCHEMES[quant_method]["scale_formats"].get(str(config.get("scale_fmt")).lower(), {}))


def scheme_of(method: Any, layer: Any, scale_format: dict[str, str]) -> Scheme:
    if type(method).__name__ == "CompressedTensorsLinearMethod":
        method = layer.scheme
    if type(method).__name__ not in _READERS:
        raise Unsupported(unknown(method))
    scheme = _READERS[type(method).__name__](method)
    if scale_format and scheme.quantize_a == scale_format["inputs"]:
        return scheme._replace(scale_rule=scale_format["rule"])
    return scheme
