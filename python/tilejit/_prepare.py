"""The tensors of weights into the library's private layout, and back."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._calls import Calls, Description, Options, Output
from ._formats import QUANTIZED, GroupKeys, describe_weights, prepared_bytes, scale_dtype, scale_shape
from ._operands import Weights, add_prepared, add_stored


def _original(format: str, shape: Sequence[int], keys: GroupKeys) -> dict[str, Output]:
    facts, scales = QUANTIZED[format], scale_shape(format, "rows", shape, keys.group_size)
    outputs: dict[str, Output] = {
        "b": ((*shape[:-1], shape[-1] // facts.per_byte), facts.data_dtypes[0]),
        "b_scale": (scales, scale_dtype(format, keys)),
    }
    return outputs | {"b_zero": (scales, torch.uint8)} if keys.zeros else outputs


def _describe_prepare(tensors: Sequence[Any], options: Options) -> Description:
    (data, scale, zero), (format, scales, layout) = tensors, options
    weights = Weights(data, scale, None, None, format, scales, layout, zero)
    call = Description("prepare", data.device)
    call.problem = describe_weights(weights.shape, format, weights.keys, scales, layout)
    call.empty = not math.prod(weights.shape[:-1])
    call.args.prepared_bytes = prepared_bytes(format, weights.shape, weights.keys)
    call.outputs["prepared"] = ((call.args.prepared_bytes,), torch.uint8)
    add_stored(call, "b", "w", weights)
    return call


def _describe_unprepare(tensors: Sequence[Any], options: Options) -> Description:
    (buffer,), (format, shape, keys) = tensors, options
    call = Description("unprepare", buffer.device)
    call.problem, call.empty = describe_weights(shape, format, keys), not buffer.numel()
    add_prepared(call, "prepared", "w", buffer, format, shape, keys)
    call.args.prepared_bytes = buffer.numel()
    call.outputs = _original(format, shape, keys)
    return call


_prepare_calls = Calls("b b_scale b_zero", _describe_prepare)
_unprepare_calls = Calls("prepared", _describe_unprepare)


def to_prepared(w: Weights) -> Tensor:
    """One buffer that holds the elements, scales and zero points."""
    if w.data.is_meta:
        return w.data.new_empty(prepared_bytes(w.format, w.shape, w.keys), dtype=torch.uint8)
    return _prepare_calls.run((w.data, w.scale, w.zero), (w.format, w.scales, w.layout))[0]


def from_prepared(w: Weights) -> list[Tensor]:
    """The `nk` elements, the `rows` scales and any zero points."""
    if w.data.is_meta:
        return [w.data.new_empty(size, dtype=dtype) for size, dtype in _original(w.format, w.shape, w.keys).values()]
    return _unprepare_calls.run((w.data,), (w.format, w.shape, w.keys))
