"""What runs this rank's experts, between vLLM's dispatch and its combine."""

from typing import Any

import torch
from torch import Tensor

from .._gemm import gemm
from .._moe import moe
from . import _hooks
from ._activations import Activation
from ._weights import HeldWeights, product_options


def _first_of_consecutive(expert_map: Tensor | None) -> int | None:
    """The global id of this rank's first expert, if the others follow it in order. That is vLLM's default placement."""
    if expert_map is None:
        return None
    local_ids = expert_map.tolist()
    first, count = local_ids.index(0), sum(each >= 0 for each in local_ids)
    return first if local_ids[first : first + count] == list(range(count)) else None


class _Experts(_hooks.FusedMoEExpertsModular):
    def __init__(
        self, layer: Any, gate_up: HeldWeights, down: HeldWeights, activation: Activation, **batching: int
    ) -> None:
        super().__init__(layer.moe_config, _hooks.FUSED_MOE_UNQUANTIZED_CONFIG, **batching)
        self.layer, self.gate_up, self.down = layer, gate_up, down
        self.epilogue, self.options = activation._asdict(), product_options(gate_up.scheme)

    def moe_problem_size(self, a1: Tensor, w1: Tensor, w2: Tensor, topk_ids: Tensor) -> tuple[int, ...]:
        """`w1` is the outline of gate_up, which begins with its shape."""
        experts, n, k = w1.shape[:3]
        return experts, a1.shape[-2], n, k, topk_ids.shape[1]

    def biases(self) -> tuple[Tensor | None, Tensor | None]:
        return getattr(self.layer, "w13_bias", None), getattr(self.layer, "w2_bias", None)

    def zeros(self, *shape: int, dtype: torch.dtype) -> Tensor:
        return torch.zeros(shape, dtype=dtype, device=self.down.weights(self.layer).device)

    # vLLM asks these when it picks among its own kernels, which these are not among. _choice decides instead.
    @staticmethod
    def _not_offered(*_: object) -> bool:
        return False

    _supports_current_device = _supports_no_act_and_mul = _supports_quant_scheme = _not_offered
    _supports_activation = _supports_parallel_config = _not_offered


class TilejitExperts(_Experts):
    """Takes tokens with the ids of their experts, and gives their weighted sums."""

    expects_unquantized_inputs = True

    def __init__(self, layer: Any, gate_up: HeldWeights, down: HeldWeights, activation: Activation) -> None:
        super().__init__(layer, gate_up, down, activation)
        self.first_expert = _first_of_consecutive(layer.expert_map)  # only load balancing changes the map

    @staticmethod
    def activation_format() -> Any:
        return _hooks.FusedMoEActivationFormat.Standard

    def finalize_weight_and_reduce_impl(self) -> Any:
        return _hooks.TopKWeightAndReduceNoOP()

    def workspace_shapes(self, tokens: int, n: int, k: int, *_: object) -> tuple[tuple[int, ...], ...]:
        """Two workspaces, which are not needed, and the output."""
        return (0,), (0,), (tokens, k)

    def apply(
        self,
        *,
        output: Tensor,
        hidden_states: Tensor,
        topk_weights: Tensor,
        topk_ids: Tensor,
        expert_map: Tensor | None,
        apply_router_weight_on_input: bool,
        **_: object,
    ) -> None:
        if apply_router_weight_on_input:  # the dispatch has multiplied by them
            topk_weights = torch.ones_like(topk_weights)
        self.run(hidden_states, topk_ids, topk_weights, expert_map, output)

    def local_ids(self, ids: Tensor, expert_map: Tensor) -> Tensor:
        """Padding, which is -1, and other ranks' experts get ids outside this rank's range, which `moe` skips."""
        if self.first_expert is None:
            return torch.where(ids < 0, -1, expert_map[ids])
        return ids - self.first_expert if self.first_expert else ids  # the look-up takes three launches or more

    def run(
        self, x: Tensor, ids: Tensor, routing: Tensor, expert_map: Tensor | None = None, output: Tensor | None = None
    ) -> Tensor:
        layer, (gate_up_bias, down_bias) = self.layer, self.biases()
        return moe(
            x,
            self.gate_up.weights(layer),
            self.down.weights(layer),
            ids if expert_map is None else self.local_ids(ids, expert_map),
            routing,
            gate_up_bias=gate_up_bias,
            down_bias=down_bias,
            quantize_a=self.gate_up.quantize_a or "none",
            gate_up_input_scale=self.gate_up.input_scale(layer),
            down_input_scale=self.down.input_scale(layer),
            out=output,
            **self.epilogue,
            **self.options,
        )

    def plan(self) -> None:
        config = self.moe_config
        x = self.zeros(1, config.hidden_dim, dtype=config.in_dtype)
        ids = self.zeros(1, config.experts_per_token, dtype=torch.int32)
        self.run(x, ids, ids.float())


class TilejitBatchedExperts(_Experts):
    """Takes [experts, tokens, hidden] with a count for each expert. The combine weights and sums the results."""

    @staticmethod
    def activation_format() -> Any:
        return _hooks.FusedMoEActivationFormat.BatchedExperts

    def finalize_weight_and_reduce_impl(self) -> Any:
        return _hooks.TopKWeightAndReduceDelegate()

    def workspace_shapes(self, tokens: int, n: int, k: int, *_: object) -> tuple[tuple[int, ...], ...]:
        """Two workspaces, which are not needed, and the output."""
        return (0,), (0,), (self.moe_config.num_local_experts, tokens, k)

    def apply(self, *, output: Tensor, hidden_states: Tensor, expert_tokens_meta: Any, **_: object) -> None:
        counts = expert_tokens_meta.expert_num_tokens[: len(hidden_states)]  # some dispatches pad it
        self.run(output, hidden_states, counts)

    def run(self, output: Tensor, x: Tensor, counts: Tensor) -> None:
        gate_up_bias, down_bias = self.biases()
        activations = self._product(self.gate_up, x, gate_up_bias, counts=counts, **self.epilogue)
        self._product(self.down, activations, down_bias, counts=counts, out=output)

    def _product(self, held: HeldWeights, x: Tensor, bias: Tensor | None, **keywords: Any) -> Tensor:
        weights, input_scale = held.weights(self.layer), held.input_scale(self.layer)
        return gemm(x, weights, bias, quantize_a=held.quantize_a, global_scale=input_scale, **keywords, **self.options)

    def plan(self) -> None:
        config = self.moe_config
        x = self.zeros(config.num_local_experts, 1, config.hidden_dim, dtype=config.in_dtype)
        self.run(torch.empty_like(x), x, self.zeros(config.num_local_experts, dtype=torch.int32))
