"""Describes the operands that several operations share. What the library cannot read in place is copied."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ._calls import Description
from ._checks import check_tensor
from ._formats import FLOATS, PREPARED, QUANTIZED, GroupKeys, element_shape, group_keys, prepared_bytes, scale_shape
from ._library import FORMATS


def broadcasts(tensor: Tensor) -> bool:
    """Most of the library's strides cannot say so: there 0 stands for a packed array."""
    return any(stride == 0 and size > 1 for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def rows(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """The tensor in that shape, with contiguous rows."""
    if tensor.element_size() == 1:
        tensor = tensor.view(torch.uint8)  # PyTorch copies few of its narrow types
    tensor = tensor.reshape(shape)
    return tensor.contiguous() if broadcasts(tensor) or tensor.stride(-1) != 1 else tensor


def is_packed(tensor: Tensor) -> bool:
    """Whether it is as well aligned as its `packed_copy`."""
    return tensor.is_contiguous() and tensor.data_ptr() % 16 == 0


def packed_copy(tensor: Tensor) -> Tensor:
    """In new memory, which is aligned for any kernel."""
    copied = tensor.view(torch.uint8) if tensor.element_size() == 1 else tensor
    return copied.clone(memory_format=torch.contiguous_format).view(tensor.dtype)


def add_matrices(call: Description, field: str, argument: str, tensor: Tensor, shape: Sequence[int]) -> None:
    """`shape` is [matrices, rows, columns]."""
    tensor = rows(tensor, shape)
    call.add(field, argument, tensor, batch=tensor.stride(0), row=tensor.stride(1))


def add_scales(
    call: Description, field: str, argument: str, scale: Tensor, format: str, layout: str, shape: Sequence[int]
) -> None:
    """`shape` is [matrices, rows, K] of the elements."""
    facts = QUANTIZED[format]
    if not facts.scale_rows:
        return
    if facts.has_group_size:
        add_matrices(call, field, argument, scale, (*shape[:2], scale.shape[-1]))
    elif not facts.block:
        add_matrices(call, field, argument, scale.float(), (*shape[:2], 1))
    elif layout == "rows":
        scale = scale if facts.has_byte_scales else scale.float()
        add_matrices(call, field, argument, scale, scale_shape(format, layout, shape))
    else:
        scale = rows(scale, (shape[0], scale.numel() // max(shape[0], 1)))
        call.add(field, argument, scale, batch=scale.stride(0))


def add_token_scales(call: Description, scale: Tensor, format: str, layout: str, shape: Sequence[int]) -> None:
    """Block scales in float32 are also read in place where a row's are not contiguous."""
    if QUANTIZED[format].block and scale.dtype == torch.float32 and scale.stride(-1) > 1 and not broadcasts(scale):
        scale = scale.reshape(scale_shape(format, layout, shape))
        call.add("a_scale", "x", scale, batch=scale.stride(0), row=scale.stride(1), column=scale.stride(2))
    else:
        add_scales(call, "a_scale", "x", scale, format, layout, shape)


def add_zeros(call: Description, field: str, argument: str, zero: Tensor | None, shape: Sequence[int]) -> None:
    """`shape` is [matrices, rows, K] of the elements."""
    if zero is not None:
        add_matrices(call, field, argument, zero, (*shape[:2], zero.shape[-1]))


def add_scalar(call: Description, field: str, argument: str, scalar: Tensor | None) -> None:
    if scalar is not None:
        if scalar.numel() != 1:
            raise ValueError(f"{argument}: its shape is {list(scalar.shape)}. It must be one value.")
        call.add(field, argument, scalar.float())


def expand(argument: str, tensor: Tensor, shape: Sequence[int]) -> Tensor:
    sizes = zip(reversed(tensor.shape), reversed(shape), strict=False)
    if tensor.dim() > len(shape) or any(size not in (1, wanted) for size, wanted in sizes):
        raise ValueError(f"{argument}: its shape is {list(tensor.shape)}, which does not broadcast to {list(shape)}")
    return tensor.expand(shape)


class Weights(NamedTuple):
    data: Tensor
    scale: Tensor
    global_scale: Tensor | None
    bias: Tensor | None
    format: str
    scales: str
    layout: str
    zero: Tensor | None = None

    @property
    def keys(self) -> GroupKeys:
        return group_keys(self.format, self.data, self.scale, self.zero, self.layout)

    @property
    def shape(self) -> tuple[int, ...]:
        return element_shape(self.data, self.format, self.layout, self.scale)


def add_prepared(
    call: Description, field: str, argument: str, buffer: Tensor, format: str, shape: Sequence[int], keys: GroupKeys
) -> None:
    if buffer.shape != (prepared_bytes(format, shape, keys),) or not buffer.is_contiguous():
        raise ValueError(f"{argument}: its data is not what tilejit.prepare returned")
    call.add(field, argument, buffer)


def add_stored(call: Description, field: str, argument: str, weights: Weights) -> list[str]:
    """Adds the elements, scales and zero points, and returns the fields that point to them."""
    *leading, n, k = weights.shape
    if weights.layout == PREPARED:
        add_prepared(call, field, argument, weights.data, weights.format, weights.shape, weights.keys)
        return [field]
    count = math.prod(leading)
    add_matrices(call, field, argument, weights.data, (count, *weights.data.shape[-2:]))
    add_scales(call, f"{field}_scale", argument, weights.scale, weights.format, weights.scales, (count, n, k))
    add_zeros(call, f"{field}_zero", argument, weights.zero, (count, n, k))
    return [name for name in (field, f"{field}_scale", f"{field}_zero") if name in call.inputs]


def add_weights(call: Description, field: str, argument: str, bias_field: str, weights: Weights) -> None:
    call.weights += add_stored(call, field, argument, weights)
    *leading, n, _ = weights.shape
    count = math.prod(leading)

    if weights.global_scale is not None:
        name = f"{argument}.global_scale"
        scale = weights.global_scale.float()
        scale = expand(name, scale.reshape(()) if scale.numel() == 1 else scale, (*leading, n)).reshape(count, n)
        call.add(f"{field}_global_scale", name, scale, batch=scale.stride(0), row=scale.stride(1))

    if weights.bias is not None:
        check_tensor(bias_field, weights.bias, (*FLOATS, torch.float64))
        bias = weights.bias if weights.bias.dtype in FLOATS else weights.bias.float()
        bias = expand(bias_field, bias, (*leading, n)).reshape(count, n)
        bias = bias if bias.stride(1) == 1 else bias.contiguous()
        call.add(bias_field, bias_field, bias, batch=bias.stride(0))
        setattr(call.args, f"{bias_field}_format", FORMATS[FLOATS[bias.dtype]])


def input_quantizer(format: str, quantize_a: str | None) -> str:
    """Weights with row scales meet inputs of their own format, unless the caller says "none"."""
    if quantize_a == "none":
        return ""
    return quantize_a or ("" if QUANTIZED[format].takes_16_bit else format)


def add_quantizer(
    call: Description, format: str, global_scale: tuple[str, Tensor | None], scale_ub: tuple[str, Tensor | None]
) -> None:
    """Each pair is a field and its value, which only some formats take."""
    for argument, (field, value), formats in (
        ("global_scale", global_scale, [name for name, facts in QUANTIZED.items() if facts.has_global_scale]),
        ("scale_ub", scale_ub, [name for name, facts in QUANTIZED.items() if facts.has_scale_ub]),
    ):
        if value is not None and format not in formats:
            raise ValueError(f"{argument}: it is only for quantizing to {' or '.join(formats)}")
        add_scalar(call, field, argument, value)
