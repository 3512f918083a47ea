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

from ..cases import FLOATS, FP8_BLOCKS, Case, ExpertLayer, Matrix, Product
from ..expert_steps import activate, combine, sort_by_expert
from ..problems import Problem, Unsupported
from . import Call, Setting

_INPUTS: dict[str, dict[str, object]] = {
    "bf16": {"a_dtype": "bfloat16"},
    "f16": {"a_dtype": "float16"},
    "fp8-tensor": {"a_dtype": "float8e4m3", "input_quant_mode": "static_tensor"},
    "fp8-row": {"a_dtype": "float8e4m3"},
    "fp8-group": {"a_dtype": "float8e4m3", "input_scale_group_size": 128},
}
_WEIGHTS: dict[str, dict[str, object]] = {
    "nvfp4": {
        "b_dtype": "float4e2m1",
        "bs_dtype": "float8e4m3",
        "weight_scale_group_size": 16,
        "weight_scale_2_type": "tensor",
    },
    "mxfp4": {"b_dtype": "float4e2m1", "bs_dtype": "float8e8m0", "weight_scale_group_size": 32},
    "fp8-tensor": {"b_dtype": "float8e4m3", "bs_dtype": "float32", "weight_scale_type": "tensor"},
    "fp8-row": {"b_dtype": "float8e4m3"},
    "fp8-group": {"b_dtype": "float8e4m3", "weight_scale_group_size": 128},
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


def _weight_schema(problem: Problem) -> HummingWeightSchema:
    keys = _WEIGHTS[problem.b]
    if problem.group_size:
        keys = keys | {"weight_scale_group_size": problem.group_size, "has_zero_point": problem.zeros}
    return HummingWeightSchema(**keys)


def _takes(problem: Problem, inputs: str) -> bool:
    return bool(_weight_schema(problem).is_compatible_with(HummingInputSchema(**_INPUTS[inputs]), FLOATS[problem.out]))


def _check_problem(problem: Problem) -> None:
    if problem.a not in _INPUTS:
        raise Unsupported(f"it is not compared on {problem.a} activations")
    if problem.b not in _WEIGHTS:
        raise Unsupported(f"it is not compared on {problem.b} weights")
    if problem.out == "f32":
        raise Unsupported("it has no f32 output")
    if not _takes(problem, problem.a):
        raise Unsupported(f"it has no {problem.a} × {problem.b} with {problem.out} output on this GPU")
    rows, columns = FP8_BLOCKS.get(problem.b, (1, 1))
    if problem.n % rows or problem.k % columns or (problem.op == "moe" and problem.n // 2 % columns):
        raise Unsupported("it takes only whole blocks of scales")


def settings(problem: Problem) -> list[Setting]:
    _check_problem(problem)
    kinds = ["dense"] if problem.op == "gemm" else ["indexed", "grouped_contiguous"]
    ways: list[Setting] = [{}]
    if problem.a == "fp8-group":
        ways += [{"use_m_major_input_scale": True}]
    if problem.precision == "fast" and problem.a in FLOATS and _takes(problem, "fp8-row"):
        ways += [{"quantize_a": "fp8-row"}]
    # Its heuristics for Hopper leave programmatic dependent launch off, and tilejit uses it.
    return [{"gemm_type": kind, "use_pdl": pdl} | way for kind in kinds for way in ways for pdl in (False, True)]


def _packed_zero_points(zero: Tensor) -> Tensor:
    """Those of eight neighbouring rows to a word."""
    return (zero[..., 0::2, :] | zero[..., 1::2, :] << 4).mT.contiguous().view(torch.int32).mT.contiguous()


def _tensors(problem: Problem, w: Matrix) -> dict[str, Tensor]:
    tensors = {"weight": w.data.view(torch.int32)}
    if w.scale is not None:
        dtype = FLOATS[problem.out]
        tensors["weight_scale"] = w.scale.view(_SCALES[w.format]) if w.format in _SCALES else w.scale.to(dtype)
    if w.global_scale is not None:
        name = "weight_scale" if w.scale is None else "weight_scale_2"
        tensors[name] = w.global_scale.repeat(max(problem.groups, 1))
    if w.zero is not None:
        tensors["zero_point"] = _packed_zero_points(w.zero)
    return tensors


def _input_scale(a: Matrix, setting: Setting) -> Tensor | None:
    if a.scale is None:
        return None if a.global_scale is None else a.global_scale.reshape(1)
    if setting.get("use_m_major_input_scale"):  # it wants M padded to a multiple of 4
        return torch.nn.functional.pad(a.scale.T, (0, -len(a.scale) % 4)).contiguous()
    return a.scale


def _projection(
    problem: Problem, w: Matrix, bias: Tensor | None, setting: Setting
) -> tuple[Callable[..., Tensor], int]:
    """A function of the inputs and the routing, and the rows of its tile."""
    tensors, schema = _tensors(problem, w), _weight_schema(problem)
    if bias is not None:
        tensors["bias"] = bias
    n, k, _, _ = schema.infer_shape(tensors)
    layer, tensors = prepare_and_transform_humming_tensors(
        tensors,
        shape_n=n,
        shape_k=k,
        weight_schema=schema,
        input_schema=HummingInputSchema(**_INPUTS[setting.get("quantize_a", problem.a)]),
        num_experts=problem.groups,
        pad_n_to_multiple=256,
        pad_k_to_multiple=128,
        has_bias=bias is not None,
        torch_dtype=FLOATS[problem.out],
    )
    compute = {key: setting[key] for key in ("gemm_type", "use_m_major_input_scale") if key in setting}
    tile = get_heuristics_config(layer, shape_m=problem.m * max(problem.top_k, 1), **compute)
    multiply = functools.partial(
        humming_forward,
        layer,
        locks=torch.zeros(ops.get_stream_k_locks_numel(), dtype=torch.int32, device=w.data.device),
        compute_config=json.dumps(compute),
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
        return functools.partial(multiply, case.a.data, input_scale=_input_scale(case.a, setting))
    return (_indexed_layer if setting["gemm_type"] == "indexed" else _grouped_layer)(case, setting)
