"""Turns the tensors that vLLM has loaded into prepared weights, which the layer holds as parameters.

Parameters are what vLLM offloads, puts to sleep and reloads in place, so nothing here keeps a tensor of its own.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .. import _scales
from .._packed import zeros_or_usual
from .._qtensor import QTensor, prepare
from .._reading import read_layer
from . import _hooks, _settings
from ._schemes import Scheme

_NEVER_LOADED = torch.finfo(torch.float32).min  # vLLM fills the scales of FP8 weights with it
_DUMMY_SCALE, _DUMMY_POWER, _POWER_NAN = 2.0**-9, 118, 255  # the second is the first in E8M0


def product_options(scheme: Scheme) -> dict[str, Any]:
    """Keywords for each of a layer's calls of `gemm` or `moe`."""
    modes = {"precision": _settings.precision(), "batch_invariant": bool(_hooks.envs.VLLM_BATCH_INVARIANT)}
    return modes | {"scale_rule": scheme.scale_rule}


def _usable_dummy(scale: Tensor) -> Tensor:
    """`--load-format dummy` draws scales of either sign, and leaves bytes as it finds them."""
    if scale.dtype == torch.uint8:
        return scale.where(scale != _POWER_NAN, _DUMMY_POWER)
    values = scale.float()
    return values.where(_scales.usable(values), _DUMMY_SCALE).to(scale.dtype)


class HeldWeights:
    """The weights of one product: a linear layer's, or one projection's of all experts."""

    def __init__(self, scheme: Scheme, layer_name: str, prefix: str = "") -> None:
        """The names of its parameters begin with `prefix`."""
        self.scheme, self.layer_name, self.prefix = scheme, layer_name, prefix
        self.format, self.quantize_a = scheme.dialect.format, scheme.quantize_a
        self.is_dummy = _hooks.get_current_vllm_config().load_config.load_format == "dummy"
        self.has_loaded = False
        # The buffer takes the elements' name, under which LoRA looks for the layer's device.
        self.data_name = self.name_of(scheme.dialect.elements)
        self.outline_name = f"{prefix}tilejit_outline"
        self.global_scale_name = f"{prefix}tilejit_global_scale"
        self.input_scale_name = f"{prefix}tilejit_input_scale"

    def name_of(self, suffix: str) -> str:
        """The parameter that holds a checkpoint's tensor."""
        return self.prefix + suffix.removeprefix(".")

    def weights(self, layer: nn.Module) -> QTensor:
        data, outline = getattr(layer, self.data_name), getattr(layer, self.outline_name)
        return QTensor(self.format, data, outline, getattr(layer, self.global_scale_name, None), layout="prepared")

    def input_scale(self, layer: nn.Module) -> Tensor | None:
        return getattr(layer, self.input_scale_name) if self.quantize_a == "fp8-tensor" else None

    def scale_each_token(self) -> None:
        """In place of a calibrated input scale."""
        self.quantize_a = "fp8-row"

    def problem(self, layer: nn.Module) -> tuple[object, ...]:
        """What a plan depends on, of the weights."""
        return self.format, self.quantize_a, tuple(getattr(layer, self.outline_name).shape)

    def take_over(
        self, layer: nn.Module, loaded: Sequence[str], widths: Sequence[int] = (), epilogue: str = ""
    ) -> None:
        """Replaces the parameters named in `loaded`, also after each reload.

        `widths` has the rows of each fused part of a linear layer. `epilogue` says where experts have gate and up.
        """
        weights = prepare(self._read(layer, widths, epilogue))
        input_scale = self._read_input_scale(layer)
        for name in loaded:
            if name.startswith(self.prefix) and name != self.data_name:
                _hooks.release_parameter(layer, name)
        _hooks.replace_parameter(layer, self.data_name, weights.data)
        _hooks.replace_parameter(layer, self.outline_name, weights.scale)
        if weights.global_scale is not None:
            _hooks.replace_parameter(layer, self.global_scale_name, weights.global_scale.contiguous())
        if input_scale is not None:
            _hooks.replace_parameter(layer, self.input_scale_name, input_scale)
        self.has_loaded = True

    def _scale(self, layer: nn.Module, suffix: str) -> Tensor:
        scale: Tensor = getattr(layer, self.name_of(suffix)).data
        return _usable_dummy(scale) if self.is_dummy else scale

    def _read(self, layer: nn.Module, widths: Sequence[int], epilogue: str) -> QTensor:
        dialect = self.scheme.dialect
        tensors = {dialect.elements: getattr(layer, self.data_name).data}
        if self.scheme.has_zeros:
            tensors[dialect.zeros] = getattr(layer, self.name_of(dialect.zeros)).data
        for suffix in filter(None, (dialect.scales, dialect.global_scale)):
            tensors[suffix] = self._scale(layer, suffix)
            if tensors[suffix].dtype == torch.float32 and (tensors[suffix] == _NEVER_LOADED).any():
                raise ValueError(
                    f"{self.layer_name}.{self.name_of(suffix)}: the checkpoint lacks this scale. If the layer is not "
                    "quantized, add it to the config's list of those to ignore."
                )
        if dialect.global_scale and len(widths) > 1:  # each fused part keeps its own
            parts = tensors[dialect.global_scale]
            tensors[dialect.global_scale] = parts.repeat_interleave(torch.tensor(widths, device=parts.device))

        name = f"{self.layer_name}.{self.prefix}".rstrip("._")
        read = read_layer({name + suffix: tensor for suffix, tensor in tensors.items()}, name, epilogue, [dialect])
        if read is None or read.dialect != dialect:
            raise ValueError(f"{name}: vLLM has not loaded it as {dialect.format} weights. Unset TILEJIT_VLLM.")
        if not self.is_dummy:
            for doubt in read.doubts:
                _hooks.logger.warning("%s", doubt)
        if self.scheme.has_zeros:  # even if they are all the usual one, so that a reload finds room for others
            read.weight.zero = zeros_or_usual(read.weight.zero, read.weight.scale)
        return read.weight

    def _read_input_scale(self, layer: nn.Module) -> Tensor | None:
        """The largest of the fused parts' or of the experts', so that no input saturates."""
        if self.quantize_a != "fp8-tensor":
            return None
        suffix = self.scheme.dialect.input_scale
        scale = _scales.shared_input_scale([self._scale(layer, suffix)], divides=False)
        if scale is None:
            fault = f"{self.layer_name}.{self.name_of(suffix)}: this input scale is missing or was not calibrated"
            if self.has_loaded:
                raise ValueError(f"{fault}, and the running model needs one. Restart the engine on these weights.")
            _hooks.logger.warning("%s, so each token gets a scale of its own", fault)
            self.scale_each_token()
        return scale
