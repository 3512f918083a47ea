"""Weights in the library's private layout, and back."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ._calls import Calls, Description, Options
from ._operands import Weights, add_stored
from ._qtensor import PREPARED, QUANTIZED, QTensor, check_qtensor, describe_weights, prepared_bytes, scale_shape


def _original(format: str, shape: Sequence[int]) -> dict[str, tuple[tuple[int, ...], torch.dtype]]:
    facts = QUANTIZED[format]
    return {
        "b": ((*shape[:-1], shape[-1] // facts.per_byte), facts.data_dtypes[0]),
        "b_scale": (scale_shape(format, "rows", shape), facts.scale_dtypes[0]),
    }


def _describe_prepare(tensors: Sequence[Any], options: Options) -> Description:
    weights = Weights(tensors[0], tensors[1], None, None, *options)
    call = Description("prepare", weights.data.device)
    call.problem, call.empty = describe_weights(weights.shape, *options), not math.prod(weights.shape[:-1])
    call.args.prepared_bytes = prepared_bytes(weights.format, weights.shape)
    call.outputs["prepared"] = ((call.args.prepared_bytes,), torch.uint8)
    add_stored(call, "b", "w", weights)
    return call


def _describe_unprepare(tensors: Sequence[Any], options: Options) -> Description:
    (buffer,), (format, shape) = tensors, options
    call = Description("unprepare", buffer.device)
    call.problem, call.empty = describe_weights(shape, format), not buffer.numel()
    call.add("prepared", "w", buffer)
    call.args.prepared_bytes = buffer.numel()
    call.outputs = _original(format, shape)
    return call


_prepare_calls = Calls("b b_scale", _describe_prepare)
_unprepare_calls = Calls("prepared", _describe_unprepare)


def prepare(w: QTensor) -> QTensor:
    """The same weights in a layout that products read faster. It is about the same size, and replaces `w`."""
    check_qtensor("w", w)
    if w.layout == PREPARED:
        return w
    if len(w.shape) < 2:
        raise ValueError(f"w: its shape is {list(w.shape)}. Weights are [..., N, K].")
    if w.data.is_meta:
        buffer = torch.empty(prepared_bytes(w.format, w.shape), dtype=torch.uint8, device=w.device)
    else:
        [buffer] = _prepare_calls.run((w.data, w.scale), (w.format, w.scales, w.layout))
    return QTensor(w.format, buffer, buffer.new_empty(*w.shape, 0), w.global_scale, layout=PREPARED)


def unprepare(w: QTensor) -> QTensor:
    """Weights in any layout as checkpoints store them: `nk` elements and `rows` scales."""
    check_qtensor("w", w)
    if (w.layout, w.scales) == ("nk", "rows"):
        return w
    w = prepare(w)  # it reads every layout
    if w.data.is_meta:
        data, scale = (w.data.new_empty(shape, dtype=dtype) for shape, dtype in _original(w.format, w.shape).values())
    else:
        data, scale = _unprepare_calls.run((w.data,), (w.format, tuple(w.shape)))
    return QTensor(w.format, data, scale, w.global_scale)
