"""A whole expert layer."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._calls import Calls, Description, Options, Output
from ._checks import as_scale, as_tensor, check_optional_tensors, check_tensor, limit_words, switch_word
from ._formats import FLOATS, GroupKeys, layout_fields
from ._library import (
    EPILOGUES,
    FORMATS,
    PRECISIONS,
    QUANTIZERS,
    WHOLE_ROW,
    Moe,
    columns_per_output,
    enum,
    scale_rule_of,
)
from ._operands import Weights, add_quantizer, add_weights, input_quantizer, rows
from ._qtensor import QTensor, check_qtensor
from ._results import Operator, add_result

_PROJECTION = "{0} {0}_scale {0}_global_scale {0}_bias {0}_a_global_scale {0}_scale_ub {0}_zero"
_FIELDS = f"a topk_ids topk_weights {_PROJECTION.format('gate_up')} {_PROJECTION.format('down')} residual out"


class _Words(NamedTuple):
    """A layer's options, where "" is the default."""

    format: str
    scales: str
    layout: str
    quantize_a: str
    scale_rule: str
    epilogue: str
    precision: str
    batch_invariant: str
    gate_limit: str
    up_limit: str


def _add_projection(call: Description, name: str, tensors: Sequence[Any], words: _Words) -> Weights:
    data, scale, global_scale, bias, input_scale, scale_ub, zero = tensors
    weights = Weights(data, scale, global_scale, bias, words.format, words.scales, words.layout, zero)
    if len(weights.shape) != 3:
        raise ValueError(f"w_{name}: its shape is {list(weights.shape)}. Experts' weights are [experts, N, K].")
    add_weights(call, name, f"w_{name}", f"{name}_bias", weights)
    add_quantizer(call, words.quantize_a, (f"{name}_a_global_scale", input_scale), (f"{name}_scale_ub", scale_ub))
    return weights


def _shared_keys(gate_up: Weights, down: Weights) -> GroupKeys:
    """One scale to a row of each is the only way for their group sizes to differ."""
    keys, others = gate_up.keys, down.keys
    if keys != others and (keys.group_size, others.group_size) == (gate_up.shape[-1], down.shape[-1]):
        keys, others = keys._replace(group_size=WHOLE_ROW), others._replace(group_size=WHOLE_ROW)
    if keys != others:
        raise ValueError(
            "w_down: it needs w_gate_up's group size and type of scales, and zero points only if that has them"
        )
    return keys


def _describe(tensors: Sequence[Any], options: Options) -> Description:
    x, ids, routing, *projections, residual, out = tensors
    words, half = _Words(*options), len(projections) // 2
    call = Description("moe", x.device)
    gate_up = _add_projection(call, "gate_up", projections[:half], words)
    down = _add_projection(call, "down", projections[half:], words)
    groups, n, k = gate_up.shape
    width = n // columns_per_output(words.epilogue)
    if down.shape != (groups, k, width):
        raise ValueError(f"w_down: its shape is {list(down.shape)}, and w_gate_up needs {[groups, k, width]}")
    if not x.dim() or x.shape[-1] != k:
        raise ValueError(f"x: its shape is {list(x.shape)}, and w_gate_up's K is {k}")
    m = math.prod(x.shape[:-1])
    if not ids.dim() or math.prod(ids.shape[:-1]) != m:
        raise ValueError(f"topk_ids: its shape is {list(ids.shape)}, and x has {m} tokens")
    if routing.shape != ids.shape:
        raise ValueError(f"topk_weights: its shape is {list(routing.shape)}, and topk_ids's is {list(ids.shape)}")

    for argument, tensor in (("x", x), ("topk_ids", ids), ("topk_weights", routing)):
        matrix = rows(tensor, (m, tensor.shape[-1]))
        call.add("a" if argument == "x" else argument, argument, matrix, row=matrix.stride(0))
    call.args.m, call.empty = m, not x.numel()
    call.args.gate_limit, call.args.up_limit = float(words.gate_limit), float(words.up_limit)
    call.args.topk_id_bytes = ids.element_size()
    call.args.topk_weights_format = FORMATS[FLOATS[routing.dtype]]
    add_result(call, out, residual, _output_of(tensors, options), (m, k))
    call.problem = Moe(
        n=n,
        k=k,
        groups=groups,
        top_k=ids.shape[-1],
        a=FORMATS[FLOATS[x.dtype]],
        b=FORMATS[words.format],
        quantize_a=enum("quantize_a", words.quantize_a, QUANTIZERS),
        scale_rule=scale_rule_of(words.quantize_a, words.scale_rule),
        epilogue=EPILOGUES[words.epilogue],
        precision=enum("precision", words.precision, PRECISIONS),
        batch_invariant=bool(words.batch_invariant),
        **layout_fields(words.scales, words.layout),
        **_shared_keys(gate_up, down)._asdict(),
    )
    return call


def _output_of(tensors: Sequence[Any], options: Options) -> Output:
    return tuple(tensors[0].shape), tensors[0].dtype


_INPUTS = ", ".join(f"Tensor? {field}" for field in _FIELDS.split()[:-1])
route = Operator(
    "moe", Calls(_FIELDS, _describe), _INPUTS, _output_of, lambda words: bool(_Words(*words).batch_invariant)
)


def check_routing(x: Tensor, topk_ids: Tensor, topk_weights: Tensor) -> None:
    check_tensor("x", x, (torch.bfloat16, torch.float16))
    check_tensor("topk_ids", topk_ids, (torch.int32, torch.int64))
    check_tensor("topk_weights", topk_weights, tuple(FLOATS))


def moe(
    x: Tensor,
    w_gate_up: QTensor,
    w_down: QTensor,
    topk_ids: Tensor,
    topk_weights: Tensor,
    epilogue: str = "swiglu",
    gate_up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    *,
    quantize_a: str | None = None,
    gate_up_input_scale: Tensor | float | None = None,
    down_input_scale: Tensor | float | None = None,
    scale_ub: Tensor | float | None = None,
    scale_rule: str | None = None,
    precision: str = "full",
    gate_limit: float | None = None,
    up_limit: float | None = None,
    batch_invariant: bool = False,
    residual: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Sends each token of x [..., H] through its experts, and sums their results by `topk_weights` [..., top_k].

    `w_gate_up` is [experts, 2·I, H], or [experts, I, H] with an ungated epilogue, and `w_down` is [experts, H, I]. An
    id of -1 adds nothing. `precision`, the limits, `batch_invariant` and `residual` are `gemm`'s. `out` is like x, and
    may be x. The other keyword-only arguments quantize each projection's input; an input scale is the quantizer's
    global scale.
    """
    check_routing(x, topk_ids, topk_weights)
    if residual is not None or out is not None:
        check_optional_tensors(residual=residual, out=out)
    check_qtensor("w_gate_up", w_gate_up)
    check_qtensor("w_down", w_down)
    form = (w_gate_up.format, w_gate_up.scales, w_gate_up.layout)
    if (w_down.format, w_down.scales, w_down.layout) != form:
        raise ValueError(f"w_down: its format and layouts must be w_gate_up's: {', '.join(form)}")
    if not enum("epilogue", epilogue, EPILOGUES):
        raise ValueError("epilogue: an expert layer needs an activation between its two products")

    tensors: list[Tensor | None] = [x, topk_ids, topk_weights]
    scale_ub = as_scale("scale_ub", scale_ub, x.device)
    for name, w, bias, input_scale in (
        ("gate_up", w_gate_up, gate_up_bias, gate_up_input_scale),
        ("down", w_down, down_bias, down_input_scale),
    ):
        tensors += [w.data, w.scale, w.global_scale, as_tensor(f"{name}_bias", bias, x.device)]
        tensors += [as_scale(f"{name}_input_scale", input_scale, x.device), scale_ub, w.zero]
    quantizer = input_quantizer(w_gate_up.format, quantize_a), scale_rule or ""
    modes = precision, switch_word("batch_invariant", batch_invariant)
    limits = limit_words(epilogue, gate_limit, up_limit)
    return route([*tensors, residual, out], (*form, *quantizer, epilogue, *modes, *limits))
