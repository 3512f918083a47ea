"""Humming, on weights repacked and padded as vLLM does it, with the tile that its heuristics choose."""

import functools
import json
from collections.abc import Callable

import torch
from humming import ops
from humming.forward import humming_forward
from humming.schema import HummingInputSchema, HummingWeightSchema
from humming.testing.data import generate_moe_tensors
from humming.transform import prepare_and_transform_humming_tensors
from humming.tune import get_heuristics_config
from torch import Tensor

from ..cases import FLOATS, Case, ExpertLayer, Matrix, Product
from ..expert_steps import activate, combine, sort_by_expert
from ..problems import Problem, Unsupported
from . import Call, Setting

_INPUTS = {"bf16": "bfloat16", "f16": "float16", "fp8-row": "float8e4m3", "fp8-group": "float8e4m3"}
_WEIGHTS: dict[str, dict[str, object]] = {
    "nvfp4": {
        "b_dtype": "float4e2m1",
        "bs_dtype": "float8e4m3",
        "weight_scale_group_size": 16,
        "weight_scale_2_type": "tensor",
    },
    "mxfp4": {"b_dtype": "float4e2m1", "bs_dtype": "float8e8m0", "weight_scale_group_size": 32},
    "fp8-row": {"b_dtype": "float8e4m3"},
    "fp8-block": {"b_dtype": "float8e4m3", "weight_scale_group_size": 128, "weight_scale_group_size_n": 128},
    "mxfp8": {"b_dtype": "float8e4m3", "bs_dtype": "float8e8m0", "weight_scale_group_size": 32},
    "int4": {"b_dtype": "uint4"},
}
_SCALES = {
    "nvfp4": torch.float8_e4m3fn,
    "mxfp4": torch.float8_e8m0fnu,
    "mxfp8": torch.float8_e8m0fnu,
    "fp8-block": torch.float32,
}


def settings(problem: Problem) -> list[Setting]:
    if problem.a not in _INPUTS:
        raise Unsupported("it is compared on 16-bit, fp8-row and fp8-group activations alone")
    if problem.b not in _WEIGHTS:
        raise Unsupported(f"it is not compared on {problem.b} weights")
    if problem.out == "f32":
        raise Unsupported("it has no f32 output")
    # Its heuristics for Hopper leave programmatic dependent launch off, and tilejit uses it.
    kinds = ["dense"] if problem.op == "gemm" else ["indexed", "grouped_contiguous"]
    return [{"gemm_type": kind, "use_pdl": use_pdl} for kind in kinds for use_pdl in (False, True)]


def _packed_zero_points(zero: Tensor) -> Tensor:
    """Those of eight neighbouring rows to a word."""
    return (zero[..., 0::2, :] | zero[..., 1::2, :] << 4).mT.contiguous().view(torch.int32).mT.contiguous()


def _projection(
    problem: Problem, w: Matrix, bias: Tensor | None, setting: Setting
) -> tuple[Callable[..., Tensor], int]:
    """A function of the inputs and the routing, and the rows of its tile."""
    assert w.scale is not None
    dtype = FLOATS[problem.out]
    tensors = {
        "weight": w.data.view(torch.int32),
        "weight_scale": w.scale.view(_SCALES[w.format]) if w.format in _SCALES else w.scale.to(dtype),
    }
    if w.global_scale is not None:
        tensors["weight_scale_2"] = w.global_scale.repeat(max(problem.groups, 1))
    if bias is not None:
        tensors["bias"] = bias
    keys = _WEIGHTS[w.format]
    if problem.group_size:
        keys = keys | {"weight_scale_group_size": problem.group_size, "has_zero_point": problem.zeros}
    if w.zero is not None:
        tensors["zero_point"] = _packed_zero_points(w.zero)
    schema = HummingWeightSchema(**keys)
    input_group_size = 128 if problem.a == "fp8-group" else 0
    n, k, _, _ = schema.infer_shape(tensors)
    layer, tensors = prepare_and_transform_humming_tensors(
        tensors,
        shape_n=n,
        shape_k=k,
        weight_schema=schema,
        input_schema=HummingInputSchema(a_dtype=_INPUTS[problem.a], input_scale_group_size=input_group_size),
        num_experts=problem.groups,
        pad_n_to_multiple=256,
        pad_k_to_multiple=128,
        has_bias=bias is not None,
        torch_dtype=dtype,
    )
    tile = get_heuristics_config(layer, shape_m=problem.m * max(problem.top_k, 1), gemm_type=setting["gemm_type"])
    multiply = functools.partial(
        humming_forward,
        layer,
        locks=torch.zeros(ops.get_stream_k_locks_numel(), dtype=torch.int32, device=w.data.device),
        compute_config=json.dumps({"gemm_type": setting["gemm_type"]}),
        tuning_config=json.dumps(tile | {"use_pdl": setting["use_pdl"]}),
        **tensors,
    )
    return multiply, tile["block_shape"][0]


def _indexed_layer(case: ExpertLayer, setting: Setting) -> Call:
    """Its kernels gather their inputs and scatter their outputs, by a table that is padded to their tile."""

    def routed(w: Matrix, bias: Tensor) -> Callable[..., Tensor]:
        multiply, block_m = _projection(case.problem, w, bias, setting)
        *_, slots, experts, count = generate_moe_tensors(case.ids.long(), case.problem.groups, "indexed", block_m)
        return functools.partial(multiply, sorted_ids=slots, expert_ids=experts, num_tokens_padded=count)

    gate_up, down = routed(case.gate_up, case.gate_up_bias), routed(case.down, case.down_bias)
    return lambda: combine(down(activate(gate_up(case.x, top_k=case.problem.top_k), case.problem.epilogue)), case)


def _grouped_layer(case: ExpertLayer, setting: Setting) -> Call:
    gate_up, _ = _projection(case.problem, case.gate_up, case.gate_up_bias, setting)
    down, _ = _projection(case.problem, case.down, case.down_bias, setting)
    order = sort_by_expert(case)

    def call() -> Tensor:
        both = gate_up(case.x.index_select(0, order.tokens), expert_layout=order.offsets)
        return combine(down(activate(both, case.problem.epilogue), expert_layout=order.offsets), case, order.rows)

    return call


def load(case: Case, setting: Setting) -> Call:
    if isinstance(case, Product):
        multiply, _ = _projection(case.problem, case.b, None, setting)
        return functools.partial(multiply, case.a.data, input_scale=case.a.scale)
    return (_indexed_layer if setting["gemm_type"] == "indexed" else _grouped_layer)(case, setting)
