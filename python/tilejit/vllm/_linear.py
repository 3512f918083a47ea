"""Linear layers."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._dialects import DIALECTS
from .._gemm import gemm
from . import _hooks
from ._schemes import FP8_BLOCK, Scheme
from ._weights import HeldWeights, product_options

# By the suffix of their scales, the dialects that have a row of scales for each row of fp8-block weights.
_WITH_ROW_SCALES = {dialect.scales: dialect for dialect in DIALECTS.values() if dialect.format == "fp8-group"}


def _cuts_a_block(widths: Sequence[int], whole_width: int) -> bool:
    """Whether a fused part or a rank's share of one begins within a block of rows."""
    is_sharded = sum(widths) != whole_width
    return any(width % FP8_BLOCK for width in (widths if is_sharded else widths[:-1]))


def _load_scales_by_rows(layer: Any, name: str, rows: int, load: Any) -> None:
    """Gives each row a copy of its block's scales as they are loaded. Rows can be fused and sharded anywhere."""

    def load_rows(param: Tensor, loaded_weight: Tensor, *shard: Any, **keywords: Any) -> None:
        load(param, loaded_weight.float().flatten(1).repeat_interleave(FP8_BLOCK, 0), *shard, **keywords)

    layer.weight_block_size = [1, FP8_BLOCK]
    blocks = getattr(layer, name).flatten(1)
    data = blocks[:1].float().repeat(rows, 1)  # with vLLM's mark of a scale that is not loaded yet
    layer.register_parameter(name, _hooks.ChannelQuantScaleParameter(data=data, output_dim=0, weight_loader=load_rows))


class TilejitLinearMethod(_hooks.LinearMethodBase):
    """`source` is vLLM's own method, which only creates the tensors to load."""

    def __init__(self, source: Any, scheme: Scheme, layer_name: str) -> None:
        self.source = source
        self.held = HeldWeights(scheme, layer_name)
        self.options = product_options(scheme)
        self.epilogue: str | None = None  # see _mlp
        self.may_get_adapters = _hooks.get_current_vllm_config().lora_config is not None  # which add to its result

    def create_weights(
        self,
        layer: Any,
        input_size_per_partition: int,
        output_partition_sizes: list[int],
        input_size: int,
        output_size: int,
        params_dtype: torch.dtype,
        **attributes: Any,
    ) -> None:
        self.widths, self.dtype = list(output_partition_sizes), params_dtype
        scheme = self.held.scheme
        by_rows = scheme.dialect.format == "fp8-block" and _cuts_a_block(self.widths, output_size)
        if by_rows:
            layer.allow_fp8_block_shape_mismatch = True

        before = set(dict(layer.named_parameters(recurse=False)))
        with _hooks.without_kernels():
            sizes = input_size_per_partition, output_partition_sizes, input_size, output_size
            self.source.create_weights(layer, *sizes, params_dtype, **attributes)
        self.loaded = [name for name, _ in layer.named_parameters(recurse=False) if name not in before]
        vars(layer).pop("scheme", None)  # vLLM would report its kernel as the layer's
        _hooks.ask_for_16_bit_input(layer)

        if by_rows:
            suffix = scheme.dialect.scales
            _load_scales_by_rows(layer, self.held.name_of(suffix), sum(self.widths), attributes["weight_loader"])
            self.held = HeldWeights(scheme._replace(dialect=_WITH_ROW_SCALES[suffix]), self.held.layer_name)

    def process_weights_after_loading(self, layer: Any) -> None:
        self.held.take_over(layer, self.loaded, self.widths)

    def apply(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Tensor:
        held = self.held
        weights, input_scale = held.weights(layer), held.input_scale(layer)
        return gemm(
            x,
            weights,
            bias,
            quantize_a=held.quantize_a,
            epilogue=self.epilogue,
            global_scale=input_scale,
            **self.options,
        )

    # ---- For _startup ----

    kind = "linear"

    def all_held(self) -> list[HeldWeights]:
        return [self.held]

    def problem(self, layer: Any) -> tuple[object, ...]:
        return self.held.problem(layer), self.epilogue, self.dtype

    def plan(self, layer: Any) -> None:
        """A first call plans for every number of tokens."""
        weights = self.held.weights(layer)
        self.apply(layer, torch.zeros(1, weights.shape[-1], dtype=self.dtype, device=weights.device))


_hooks.register_weight_loader_v2_supported_method(TilejitLinearMethod)  # as every source is
