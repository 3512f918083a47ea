"""Quantizers, and the way back."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._calls import Calls, Description, Options, Output, define, needs_dispatcher
from ._checks import as_scale, check_tensor
from ._formats import FLOATS, QUANTIZED, element_shape, format_of, group_keys, round_up, scale_shape
from ._library import FORMATS, SCALE_LAYOUTS, WHOLE_ROW, Quantize, enum, scale_rule_of
from ._operands import add_matrices, add_quantizer, add_scalar, add_scales, add_zeros, broadcasts, expand
from ._qtensor import QTensor, check_qtensor, unprepare


def _problem(dtype: torch.dtype, format: str, scales: str, **fields: int) -> Quantize:
    return Quantize(**{"from": FORMATS[FLOATS[dtype]]}, to=FORMATS[format], scales=SCALE_LAYOUTS[scales], **fields)


def _matrices(shape: Sequence[int], apart: bool) -> tuple[int, int]:
    """How many matrices, and their rows. One is best: a plan serves any number of rows, but only one of matrices."""
    split = max(len(shape) - 2, 0) if apart else 0
    return math.prod(shape[:split]), math.prod(shape[split:-1])


def _stay_apart(format: str, scales: str) -> bool:
    """Whether the scales of several matrices differ from those of one matrix with all their rows."""
    return scales != "rows" or QUANTIZED[format].scale_rows > 1


# ---- Quantizing ----


def _outputs(
    x: Tensor, global_scale: Tensor | None, format: str, scales: str, align: int, group_size: int
) -> dict[str, Output]:
    facts = QUANTIZED[format]
    scale_dtype = x.dtype if facts.has_group_size and x.dtype in facts.scale_dtypes else facts.scale_dtypes[0]
    outputs: dict[str, Output] = {
        "q": ((*x.shape[:-1], round_up(x.shape[-1], align) // facts.per_byte), facts.data_dtypes[0]),
        "scale": (scale_shape(format, scales, x.shape, group_size), scale_dtype),
    }
    if facts.has_global_scale and global_scale is None:
        outputs["global_scale_out"] = ((), torch.float32)
    return outputs


def _describe_quantize(tensors: Sequence[Any], options: Options) -> Description:
    x, global_scale, scale_ub, valid_rows = tensors
    format, scales, scale_rule, align, group_size = options
    call = Description("quantize", x.device)
    call.outputs = _outputs(x, global_scale, format, scales, align, group_size)
    apart = valid_rows is not None or _stay_apart(format, scales) or not x.is_contiguous()
    (batch, m), k = _matrices(x.shape, apart), x.shape[-1]
    call.args.m, call.empty = m, batch * m == 0
    call.args.inner_batch = x.shape[-3] if apart and x.dim() > 2 else 1

    x = x.reshape(batch // max(call.args.inner_batch, 1), call.args.inner_batch, m, k)
    x = x.contiguous() if broadcasts(x) else x
    call.add("x", "x", x, outer=x.stride(0), batch=x.stride(1), row=x.stride(2), element=x.stride(3))
    add_quantizer(call, format, ("global_scale", global_scale), ("scale_ub", scale_ub))
    if valid_rows is not None:
        if valid_rows.numel() != batch:
            raise ValueError(f"valid_rows: it has {valid_rows.numel()} counts, and x has {batch} matrices")
        call.add("valid_rows", "valid_rows", valid_rows.contiguous())
        call.args.valid_rows_bytes = valid_rows.element_size()

    rule = scale_rule_of(format, scale_rule)
    call.problem = _problem(
        x.dtype, format, scales, k=k, batch=batch, align=align, scale_rule=rule, group_size=group_size
    )
    return call


_quantize_calls = Calls("x global_scale scale_ub valid_rows", _describe_quantize)


def _quantize(*arguments: Any) -> list[Tensor]:
    outputs = _quantize_calls.run(arguments[:4], arguments[4:])
    if len(outputs) > 2 and not outputs[0].numel():
        outputs[2].fill_(1)  # there was nothing to compute a global scale from
    return outputs


def _fake_quantize(*arguments: Any) -> list[Tensor]:
    x, global_scale, _, _, format, scales, _, align, group_size = arguments
    return [
        x.new_empty(shape, dtype=dtype)
        for shape, dtype in _outputs(x, global_scale, format, scales, align, group_size).values()
    ]


define(
    "quantize",
    "(Tensor x, Tensor? global_scale, Tensor? scale_ub, Tensor? valid_rows, str format, str scales, str scale_rule, "
    "int align, SymInt group_size) -> Tensor[]",
    _quantize,
    _fake_quantize,
)


def _checked_group_size(format: str, k: int, group_size: int | None) -> int:
    facts = QUANTIZED[format]
    if not facts.has_group_size:
        if group_size is not None:
            raise ValueError(f"group_size: {format} has none")
        return 0
    if group_size == WHOLE_ROW:
        return k
    size = facts.block if group_size is None else group_size
    if not isinstance(size, int) or size <= 0 or size % facts.k_multiple or k % size:
        raise ValueError(f"group_size: {size!r} is not a multiple of {facts.k_multiple} that divides K = {k}")
    return size


def quantize(
    x: Tensor,
    format: str,
    *,
    scales: str = "rows",
    scale_rule: str | None = None,
    global_scale: Tensor | float | None = None,
    scale_ub: Tensor | float | None = None,
    valid_rows: Tensor | None = None,
    align: int | None = None,
    group_size: int | None = None,
) -> QTensor:
    """Quantizes x along its last dimension, to the same bytes on the CPU and on a GPU.

    `scale_rule` picks scales that are powers of two. `global_scale` is for nvfp4 and fp8-tensor, which compute one by
    default. `group_size` is for int4, where -1 is a whole row. The rest are for fp8-row.
    """
    check_tensor("x", x, tuple(FLOATS))
    facts = format_of(format)
    multiple = 1 if facts.has_scale_ub else facts.k_multiple  # only row scales serve any K
    enum("scales", scales, SCALE_LAYOUTS)
    if x.dim() == 0 or x.shape[-1] % multiple:
        raise ValueError(f"x: its shape is {list(x.shape)}, and {format} needs rows of a multiple of {multiple}")
    group_size = _checked_group_size(format, x.shape[-1], group_size)
    if valid_rows is not None:
        check_tensor("valid_rows", valid_rows, (torch.int32, torch.int64))
    if align is not None and not (isinstance(align, int) and 0 <= align < 2**31):
        raise ValueError(f"align: {align!r} is not a count of elements")

    x = x.detach()
    global_scale = as_scale("global_scale", global_scale, x.device)
    scale_ub = as_scale("scale_ub", scale_ub, x.device)
    global_scale = None if global_scale is None else global_scale.detach()
    run = torch.ops.tilejit.quantize if needs_dispatcher(x) else _quantize
    data, scale, *computed = run(
        x, global_scale, scale_ub, valid_rows, format, scales, scale_rule or "", align or 1, group_size
    )
    return QTensor(format, data, scale, computed[0] if computed else global_scale, scales)


# ---- Dequantizing ----


def _describe_dequantize(tensors: Sequence[Any], options: Options) -> Description:
    data, scale, global_scale, zero = tensors
    format, scales, dtype = options
    shape = element_shape(data, format)
    batch, m = _matrices(shape, _stay_apart(format, scales))
    call = Description("dequantize", data.device)
    call.args.m, call.empty = m, not data.numel()
    add_matrices(call, "q", "w", data, (batch, m, data.shape[-1]))
    add_scales(call, "scale", "w", scale, format, scales, (batch, m, shape[-1]))
    add_zeros(call, "zero", "w", zero, (batch, m, shape[-1]))
    add_scalar(call, "global_scale", "w.global_scale", global_scale)
    call.outputs["x"] = (shape, dtype)
    call.problem = _problem(
        dtype, format, scales, k=shape[-1], batch=batch, **group_keys(format, data, scale, zero)._asdict()
    )
    return call


_dequantize_calls = Calls("q scale global_scale zero", _describe_dequantize)


def _dequantize(*arguments: Any) -> Tensor:
    return _dequantize_calls.run(arguments[:4], arguments[4:])[0]


define(
    "dequantize",
    "(Tensor data, Tensor scale, Tensor? global_scale, Tensor? zero, str format, str scales, "
    "ScalarType dtype) -> Tensor",
    _dequantize,
    lambda data, scale, global_scale, zero, format, scales, dtype: data.new_empty(
        element_shape(data, format), dtype=dtype
    ),
)


def dequantize(w: QTensor, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    """The values that `w` stands for, as [..., N, K]."""
    check_qtensor("w", w)
    if dtype not in FLOATS:
        raise TypeError(f"dtype: {dtype!r} is not one of {', '.join(map(str, FLOATS))}")
    w = w if w.layout == "nk" else unprepare(w)
    run = torch.ops.tilejit.dequantize if needs_dispatcher(w.data) else _dequantize
    if w.global_scale is None or (QUANTIZED[w.format].has_global_scale and w.global_scale.numel() == 1):
        return run(w.data, w.scale, w.global_scale, w.zero, w.format, w.scales, dtype)
    # The kernel takes one global scale.
    values = run(w.data, w.scale, None, w.zero, w.format, w.scales, torch.float32)
    return (values * expand("w.global_scale", w.global_scale, w.shape[:-1])[..., None]).to(dtype)
