"""Layers of routed experts. vLLM runs their routers and shared experts."""

import functools
from typing import Any

import torch
from torch import Tensor

from .._formats import QUANTIZED, round_up
from . import _hooks
from ._activations import Activation
from ._expert_kernels import TilejitBatchedExperts, TilejitExperts
from ._schemes import Scheme
from ._weights import HeldWeights


def expert_width(source: Any, moe: Any) -> int:
    """This rank's share of an expert's width. gpt-oss's is dealt out in whole blocks, so the last may be padded."""
    width: int = moe.intermediate_size_per_partition
    is_gpt_oss = getattr(source, "weight_dtype", "") == "gpt_oss_mxfp4"
    return round_up(width, QUANTIZED["mxfp4"].block) if is_gpt_oss else width


class TilejitExpertsMethod(_hooks.FusedMoEMethodBase):
    """`source` is vLLM's own method, which only creates the tensors to load."""

    moe_kernel: Any

    def __init__(self, source: Any, scheme: Scheme, layer_name: str, activation: Activation) -> None:
        super().__init__(source.moe)
        self.source, self.activation = source, activation
        self.gate_up, self.down = HeldWeights(scheme, layer_name, "w13_"), HeldWeights(scheme, layer_name, "w2_")
        self.moe_quant_config = _hooks.FUSED_MOE_UNQUANTIZED_CONFIG  # tokens travel in 16 bits
        self.needs_no_dispatch = False  # known once the kernel is made
        if hasattr(source, "weight_dtype"):  # gpt-oss's loader reads it
            self.weight_dtype = source.weight_dtype

    def uses_weight_scale_2_pattern(self) -> bool:
        return bool(self.source.uses_weight_scale_2_pattern())

    def get_fused_moe_quant_config(self, layer: Any) -> Any:
        return self.moe_quant_config

    def maybe_roundup_sizes(self, *sizes: Any, **keywords: Any) -> tuple[int, int]:
        hidden_size, _ = super().maybe_roundup_sizes(*sizes, **keywords)  # for the dispatch
        return hidden_size, expert_width(self.source, self.moe)

    def create_weights(self, layer: Any, **keywords: Any) -> None:
        before = set(dict(layer.named_parameters(recurse=False)))
        with _hooks.without_kernels():
            self.source.create_weights(layer=layer, **keywords)
        created = {name: p for name, p in layer.named_parameters(recurse=False) if name not in before}
        self.loaded = [name for name in created if not name.endswith("_bias")]
        _hooks.count_both_input_scales(layer)
        if self.moe.hidden_dim != self.moe.hidden_dim_unpadded:
            self._fill_padding(created)

    def _fill_padding(self, parameters: dict[str, Tensor]) -> None:
        """No loader writes it. It meets inputs of zero and gives outputs that are cut off, so any finite values do."""
        for parameter in parameters.values():
            parameter.data.view(torch.uint8).zero_()
        for held in self.all_held():
            if held.scheme.group_size:  # a code of 0 is not a weight of 0, so a scale of 0 would look like a fault
                scale = parameters[held.name_of(held.scheme.dialect.scales)].data
                scale.fill_(torch.finfo(scale.dtype).tiny)

    def process_weights_after_loading(self, layer: Any) -> None:
        self.gate_up.take_over(layer, self.loaded, epilogue=self.activation.epilogue)
        self.down.take_over(layer, self.loaded)
        if self.gate_up.quantize_a != self.down.quantize_a:  # one has no calibrated scale, and a layer has one mode
            for held in self.all_held():
                held.scale_each_token()
        if self.moe_kernel is None:  # a reload keeps it
            self.moe_kernel = self._make_kernel(layer)

    def _make_kernel(self, layer: Any) -> Any:
        dispatcher = _hooks.make_dispatcher(layer)
        self.needs_no_dispatch = _hooks.moves_no_tokens(dispatcher) and not layer.apply_router_weight_on_input
        arguments = layer, self.gate_up, self.down, self.activation
        if not dispatcher.activation_format.is_batched:
            return _hooks.FusedMoEKernel(dispatcher, TilejitExperts(*arguments))
        tokens, ranks = dispatcher.max_num_tokens_per_rank(), dispatcher.num_dispatchers()
        experts = TilejitBatchedExperts(*arguments, max_num_tokens=tokens, num_dispatchers=ranks)
        return _hooks.FusedMoEKernel(dispatcher, experts)

    def apply(
        self,
        layer: Any,
        x: Tensor,
        topk_weights: Tensor,
        topk_ids: Tensor,
        shared_experts: Any,
        shared_experts_input: Tensor | None,
    ) -> Any:
        if self.needs_no_dispatch:  # vLLM's steps around the kernel would double its host time, which bounds a prefill
            return self.moe_kernel.fused_experts.run(x, topk_ids, topk_weights, layer.expert_map)
        return self.moe_kernel.apply(
            hidden_states=x,
            w1=getattr(layer, self.gate_up.outline_name),  # vLLM reads only their shapes
            w2=getattr(layer, self.down.outline_name),
            topk_weights=topk_weights,
            topk_ids=topk_ids,
            activation=layer.activation,
            global_num_experts=layer.global_num_experts,
            expert_map=layer.expert_map,
            apply_router_weight_on_input=layer.apply_router_weight_on_input,
            shared_experts=shared_experts,
            shared_experts_input=shared_experts_input,
        )

    # ---- For _startup ----

    kind = "expert"

    def all_held(self) -> list[HeldWeights]:
        return [self.gate_up, self.down]

    def problem(self, layer: Any) -> tuple[object, ...]:
        return self.gate_up.problem(layer), self.activation.epilogue, self.moe.experts_per_token, self.moe.in_dtype

    def plan(self, layer: Any) -> None:
        """A first call plans for every number of tokens."""
        self.moe_kernel.fused_experts.plan()


@functools.cache
def method_named(name: str) -> type[TilejitExpertsMethod]:
    """vLLM's loaders tell how to read a checkpoint's experts from the name of the method's class."""
    return type(name, (TilejitExpertsMethod,), {"__module__": __name__})
