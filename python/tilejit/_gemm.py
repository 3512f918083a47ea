"""Products."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import _moe
from ._calls import Calls, Description, Options, Output, Tensors
from ._checks import as_scale, check_optional_tensors, check_tensor, limit_words, switch_word
from ._formats import DTYPES, FLOATS, element_shape, layout_fields
from ._library import (
    EFFORT_MEASURE,
    EPILOGUES,
    FORMATS,
    PRECISIONS,
    QUANTIZERS,
    SCALE_LAYOUTS,
    Error,
    Gemm,
    columns_per_output,
    enum,
    is_pair,
    scale_rule_of,
)
from ._operands import Weights, add_matrices, add_quantizer, add_scalar, add_token_scales, add_weights
from ._plans import Plan, Tile, cached_plan, tile_words
from ._qtensor import QTensor, check_qtensor, unprepare
from ._results import Operator, add_result


class _Words(NamedTuple):
    """The first of a product's options, where "" is the default. The rest are the tile's words."""

    a: str
    a_scales: str
    b: str
    b_scales: str
    b_layout: str
    out: str
    quantize_a: str
    scale_rule: str
    epilogue: str
    precision: str
    batch_invariant: str
    gate_limit: str
    up_limit: str


def _read(options: Sequence[str]) -> tuple[_Words, Sequence[str]]:
    count = len(_Words._fields)
    return _Words(*options[:count]), options[count:]


def _output(x: Tensor, w: Tensor, w_scale: Tensor, words: _Words) -> Output:
    if not words.a:
        check_tensor("x", x, (torch.bfloat16, torch.float16))
    x_shape = element_shape(x, words.a) if x.dim() else ()
    w_shape = element_shape(w, words.b, words.b_layout, w_scale)
    if len(w_shape) < 2:
        raise ValueError(f"w: its shape is {list(w_shape)}. Weights are [..., N, K].")
    if not x_shape or x_shape[-1] != w_shape[-1]:
        raise ValueError(f"x: its shape is {list(x_shape)}, and w's K is {w_shape[-1]}")
    n = w_shape[-2] // columns_per_output(words.epilogue)
    return (*x_shape[:-1], n), DTYPES[words.out] if words.out else torch.bfloat16 if words.a else x.dtype


def _add_offsets(call: Description, offsets: Tensor, x: Tensor, weights: Weights) -> int:
    check_tensor("offsets", offsets, (torch.int32, torch.int64))
    if len(weights.shape) != 3 or not weights.shape[0] or x.dim() != 2:
        raise ValueError("offsets: a grouped product takes x as [M, K] and w as [G, N, K]")
    groups = weights.shape[0]
    if offsets.shape != (groups + 1,):
        raise ValueError(f"offsets: its shape is {list(offsets.shape)}, and {groups} groups need [{groups + 1}]")
    call.add("offsets", "offsets", offsets.int().contiguous())
    return groups


def _add_counts(call: Description, counts: Tensor, leading: list[int]) -> None:
    check_tensor("counts", counts, (torch.int32, torch.int64))
    if len(leading) != 1:
        raise ValueError("counts: a masked product takes x as [G, T, K], w as [G, N, K], and no offsets")
    if list(counts.shape) != leading:
        raise ValueError(f"counts: its shape is {list(counts.shape)}, and {leading[0]} groups need {leading}")
    if counts.dtype == torch.int64:
        counts = counts.clamp(0, torch.iinfo(torch.int32).max).int()
    call.add("counts", "counts", counts.contiguous())


def _describe(tensors: Sequence[Any], options: Options) -> Description:
    x, x_scale, x_global_scale, scale_ub, w, w_scale, w_global_scale, bias, offsets, w_zero, counts, residual, out = (
        tensors
    )
    words, tile = _read(options)
    output = _output(x, w, w_scale, words)
    call = Description("gemm", x.device, tile)
    weights = Weights(w, w_scale, w_global_scale, bias, words.b, words.b_scales, words.b_layout, w_zero)
    *leading, n, k = weights.shape

    groups = 0
    if offsets is not None:
        groups, leading = _add_offsets(call, offsets, x, weights), []
    elif leading and list(x.shape[:-2]) != leading:
        raise ValueError(f"x: its leading dimensions are {list(x.shape[:-2])}, and w's are {leading}")
    if counts is not None:
        _add_counts(call, counts, leading)
    batch, m = math.prod(leading), math.prod(x.shape[len(leading) : -1])

    call.args.m, call.empty = m, batch * m * n == 0
    call.args.gate_limit, call.args.up_limit = float(words.gate_limit), float(words.up_limit)
    add_matrices(call, "a", "x", x, (batch, m, x.shape[-1]))
    if words.a:
        if not is_pair(words.a, words.a):
            raise ValueError(f"x: {words.a} is a format of weights")
        add_token_scales(call, x_scale, words.a, words.a_scales, (batch, m, k))
        add_scalar(call, "a_global_scale", "x.global_scale", x_global_scale)
    else:
        add_quantizer(call, words.quantize_a, ("a_global_scale", x_global_scale), ("scale_ub", scale_ub))
    add_weights(call, "b", "w", "bias", weights)
    add_result(call, out, residual, output, (batch, m, output[0][-1]))

    call.problem = Gemm(
        n=n,
        k=k,
        batch=batch,
        groups=groups,
        a=FORMATS[words.a or FLOATS[x.dtype]],
        b=FORMATS[words.b],
        out=FORMATS[FLOATS[output[1]]],
        quantize_a=enum("quantize_a", words.quantize_a, QUANTIZERS),
        scale_rule=scale_rule_of(words.quantize_a, words.scale_rule),
        a_scales=SCALE_LAYOUTS[words.a_scales],
        epilogue=EPILOGUES[words.epilogue],
        precision=enum("precision", words.precision, PRECISIONS),
        batch_invariant=bool(words.batch_invariant),
        masked=counts is not None,
        residual=residual is not None,
        **layout_fields(words.b_scales, words.b_layout),
        **weights.keys._asdict(),
    )
    if tile and m == 1:  # some tiles take only one row, and a plan for every M would refuse them
        call.problem.min_m = call.problem.max_m = 1
    return call


def _output_of(tensors: Sequence[Any], options: Options) -> Output:
    return _output(tensors[0], tensors[4], tensors[5], _read(options)[0])


def _needs_alignment(options: Options) -> bool:
    words, tile = _read(options)
    return bool(tile or words.batch_invariant)


_FIELDS = "a a_scale a_global_scale scale_ub b b_scale b_global_scale bias offsets b_zero counts residual out"
_INPUTS = (
    "Tensor x, Tensor? x_scale, Tensor? x_global_scale, Tensor? scale_ub, Tensor w, Tensor w_scale, "
    "Tensor? w_global_scale, Tensor? bias, Tensor? offsets, Tensor? w_zero, Tensor? counts, Tensor? residual"
)
multiply = Operator("gemm", Calls(_FIELDS, _describe), _INPUTS, _output_of, _needs_alignment)


def _arguments(
    x: Tensor | QTensor,
    w: QTensor,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    quantize_a: str | None = None,
    epilogue: str | None = None,
    offsets: Tensor | None = None,
    out: Tensor | None = None,
    tile: Tile | None = None,
    global_scale: Tensor | float | None = None,
    scale_ub: Tensor | float | None = None,
    scale_rule: str | None = None,
    precision: str = "full",
    gate_limit: float | None = None,
    up_limit: float | None = None,
    batch_invariant: bool = False,
    counts: Tensor | None = None,
    residual: Tensor | None = None,
) -> tuple[Tensors, Options]:
    check_qtensor("w", w)
    a: tuple[Tensor | None, ...]
    if isinstance(x, QTensor):
        if x.layout != "nk":
            raise ValueError(f"x: {x.layout} is a layout of weights")
        if global_scale is not None or scale_ub is not None:
            raise ValueError("global_scale and scale_ub: they are for quantize_a, and x is quantized already")
        # Swizzled scales are padded for each matrix, so the rows of several do not form one.
        x = unprepare(x) if len(x.shape) > len(w.shape) else x
        a, a_format, a_scales = (x.data, x.scale, x.global_scale, None), x.format, x.scales
    elif not isinstance(x, Tensor):
        raise TypeError(f"x: expected a tensor or a QTensor, not {type(x).__name__}")
    elif global_scale is None and scale_ub is None:
        a, a_format, a_scales = (x, None, None, None), "", "rows"
    else:
        scalars = as_scale("global_scale", global_scale, x.device), as_scale("scale_ub", scale_ub, x.device)
        a, a_format, a_scales = (x, None, *scalars), "", "rows"

    if not (bias is offsets is counts is residual is out is None):
        check_optional_tensors(bias=bias, offsets=offsets, counts=counts, residual=residual, out=out)
    if out is not None and out_dtype is None:
        check_tensor("out", out, tuple(FLOATS))
        out_dtype = out.dtype
    if out_dtype is not None and out_dtype not in FLOATS:
        raise TypeError(f"out_dtype: {out_dtype!r} is not one of {', '.join(map(str, FLOATS))}")

    out_format = "" if out_dtype is None else FLOATS[out_dtype]
    words = (
        a_format,
        a_scales,
        w.format,
        w.scales,
        w.layout,
        out_format,
        quantize_a or "",
        scale_rule or "",
        epilogue or "",
        precision,
        switch_word("batch_invariant", batch_invariant),
        *limit_words(epilogue, gate_limit, up_limit),
    )
    tensors = (*a, w.data, w.scale, w.global_scale, bias, offsets, w.zero, counts, residual, out)
    return tensors, words if tile is None else words + tile_words(tile)


def gemm(
    x: Tensor | QTensor,
    w: QTensor,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    quantize_a: str | None = None,
    epilogue: str | None = None,
    offsets: Tensor | None = None,
    out: Tensor | None = None,
    tile: Tile | None = None,
    *,
    global_scale: Tensor | float | None = None,
    scale_ub: Tensor | float | None = None,
    scale_rule: str | None = None,
    precision: str = "full",
    gate_limit: float | None = None,
    up_limit: float | None = None,
    batch_invariant: bool = False,
    counts: Tensor | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """x · wᵀ + bias, on the current stream of x's device.

    x is [..., K] and w is [N, K]; or both have the same leading dimensions; or x is [M, K], w is [G, N, K] and
    `offsets` gives each group's first row, then the end. `global_scale`, `scale_ub` and `scale_rule` go to
    `quantize_a`'s quantizer. `precision="fast"` lets both operands be rounded to FP8 where that is quicker.
    `gate_limit` and `up_limit` replace the limits of an epilogue that has them.

    With `batch_invariant`, a row's bits depend only on that row and w. With `counts`, x is [G, T, K], and only the
    first counts[g] rows of each group are read and written. `residual` is added before the result is rounded, and may
    be `out`.
    """
    keywords = global_scale, scale_ub, scale_rule, precision, gate_limit, up_limit, batch_invariant, counts, residual
    return multiply(*_arguments(x, w, bias, out_dtype, quantize_a, epilogue, offsets, out, tile, *keywords))


def tune(x: Tensor | QTensor, w: QTensor, *args: Any, **kwargs: Any) -> dict[str, object] | None:
    """Times tiles for this product, which takes `gemm`'s arguments, and keeps the winner for this and later processes.

    No tensor is read or written. Returns the winner, or None if the product launches no kernel, as on the CPU.
    """
    call = _describe(*_arguments(x, w, *args, **kwargs))
    if call.tile:
        raise ValueError("tile: it leaves nothing to tune")
    if call.device.type != "cuda" or call.empty:
        return None
    with torch.cuda.device(call.device):
        if torch.cuda.is_current_stream_capturing():
            raise Error("tune: the stream is capturing a graph. Tune before the capture.")
        torch.cuda.synchronize()  # other work would distort the times
    call.problem.min_m = call.problem.max_m = call.args.m
    plan = Plan("gemm", bytes(call.problem), call.device.index, (), EFFORT_MEASURE)
    cached_plan.cache_clear()
    multiply.calls.known.clear()
    _moe.route.calls.known.clear()
    return plan.tile(call.args.m)
