"""The library's formats and layouts as PyTorch holds them: their tensors' types and shapes."""

import ctypes
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ._library import (
    FORMAT_INFO,
    FORMATS,
    QUANTIZERS,
    SCALE_LAYOUT_INFO,
    SCALE_LAYOUTS,
    WEIGHT_LAYOUT_INFO,
    WEIGHT_LAYOUTS,
    Weights,
    check,
    library,
)

# The layout in which `data` is one opaque buffer. `scale` is then an empty [..., N, K, 0] tensor, which takes the shape
# to wherever tensors go: operators, other devices, the meta device. A format's GroupKeys come before that 0.
PREPARED = "prepared"


class NumberType(NamedTuple):
    holders: tuple[torch.dtype, ...]  # the types of the tensors that may hold it. Results have the first
    kind: str  # "float", "integer", or "power" for powers of two, whose code with every bit set is NaN
    zero_bits: int  # of a byte of elements, those that may be set while each element is zero


# By the library's names. A format with a type that is not here stops the import.
NUMBER_TYPES = {
    "e2m1": NumberType((torch.uint8, torch.float4_e2m1fn_x2), "float", 0x88),
    "e4m3": NumberType((torch.float8_e4m3fn, torch.uint8), "float", 0x80),
    "e8m0": NumberType((torch.uint8, torch.float8_e8m0fnu), "power", 0),
    "u4": NumberType((torch.uint8,), "integer", 0),
    "bf16": NumberType((torch.bfloat16,), "float", 0),
    "f16": NumberType((torch.float16,), "float", 0),
    "f32": NumberType((torch.float32, torch.bfloat16, torch.float16), "float", 0),
}


def _number_type(name: bytes) -> NumberType:
    if name.decode() not in NUMBER_TYPES:
        raise NotImplementedError(f"the library has the number type {name.decode()}, which NUMBER_TYPES lacks")
    return NUMBER_TYPES[name.decode()]


# The unquantized formats.
DTYPES = {
    name: _number_type(row.element_type).holders[0] for name, row in FORMAT_INFO.items() if name not in QUANTIZERS
}
FLOATS = {dtype: name for name, dtype in DTYPES.items()}


class Format(NamedTuple):
    per_byte: int
    block: int  # elements to a scale, or their default with `has_group_size`; 0 for the whole row, or with no scales
    scale_rows: int  # that share a scale; 0 if it has only a global scale
    k_multiple: int
    unit_scale: int  # the bits of a scale of 1
    data_dtypes: tuple[torch.dtype, ...]  # the first is what quantize returns
    scale_dtypes: tuple[torch.dtype, ...]
    element_kind: str
    zero_bits: int
    scale_kind: str
    has_byte_scales: bool
    has_global_scale: bool  # its quantizer takes or computes one
    has_scale_ub: bool  # its quantizer takes one
    has_group_size: bool  # its scales' shape and type are free, and it may have zero points
    takes_16_bit: bool  # a layer with such weights quantizes its input only if it is asked to


def _format(name: str) -> Format:
    row = FORMAT_INFO[name]
    element, scale = _number_type(row.element_type), _number_type(row.scale_type or b"f32")
    has_row_scales = bool(row.scale_type) and not row.scale_k
    return Format(
        per_byte=8 // row.element_bits,
        block=row.scale_k,
        scale_rows=row.scale_rows,
        k_multiple=row.k_multiple,
        unit_scale=row.unit_scale,
        data_dtypes=element.holders,
        scale_dtypes=(torch.bfloat16, torch.float16) if row.has_group_size else scale.holders,
        element_kind=element.kind,
        zero_bits=element.zero_bits,
        scale_kind=scale.kind,
        has_byte_scales=row.scale_bits == 8,
        has_global_scale=bool(row.has_global_scale),
        has_scale_ub=has_row_scales,
        has_group_size=bool(row.has_group_size),
        takes_16_bit=not has_row_scales,
    )


# torch.compile reads plain values, but not the library's structs.
QUANTIZED = {name: _format(name) for name in QUANTIZERS if name}
TRANSPOSED_LAYOUTS = tuple(name for name, row in WEIGHT_LAYOUT_INFO.items() if row.transposed)
_SCALE_PADDING = {name: (row.row_multiple, row.byte_multiple) for name, row in SCALE_LAYOUT_INFO.items()}


def format_of(name: str) -> Format:
    if name not in QUANTIZED:
        raise ValueError(f"format: {name!r} is not one of {', '.join(QUANTIZED)}")
    return QUANTIZED[name]


def round_up(size: int, multiple: int) -> int:
    return (size + multiple - 1) // multiple * multiple


class GroupKeys(NamedTuple):
    """The fields of the library's structs that complete a format with a group size. For any other they are 0."""

    group_size: int = 0
    b_scale_type: int = 0
    zeros: int = 0


def group_keys(format: str, data: Tensor, scale: Tensor, zero: Tensor | None, layout: str = "nk") -> GroupKeys:
    facts = QUANTIZED[format]
    if not facts.has_group_size:
        return GroupKeys()
    if layout == PREPARED:
        return GroupKeys(*scale.shape[-1 - len(GroupKeys._fields) : -1])
    k = element_shape(data, format, layout)[-1]
    return GroupKeys(k // scale.shape[-1] if k else facts.block, FORMATS[FLOATS[scale.dtype]], int(zero is not None))


def outline(buffer: Tensor, shape: Sequence[int], keys: GroupKeys) -> Tensor:
    """The `scale` of prepared weights."""
    return buffer.new_empty(*shape, *(keys if keys.group_size else ()), 0)


def scale_dtype(format: str, keys: GroupKeys) -> torch.dtype:
    """The type in which results hold scales."""
    if not keys.b_scale_type:
        return QUANTIZED[format].scale_dtypes[0]
    return next(dtype for name, dtype in DTYPES.items() if FORMATS[name] == keys.b_scale_type)


def scale_shape(format: str, scales: str, shape: Sequence[int], group_size: int = 0) -> tuple[int, ...]:
    """Of the scales of `shape` elements. Swizzled ones are [..., padded rows, padded columns]."""
    facts = QUANTIZED[format]
    if not facts.scale_rows:
        return (0,)
    if not facts.block:
        return tuple(shape[:-1])
    block = group_size or facts.block
    columns = (shape[-1] + block - 1) // block
    if scales != "rows":
        row_multiple, column_multiple = _SCALE_PADDING[scales]
        return (
            *shape[:-2],
            round_up(shape[-2] if len(shape) > 1 else 1, row_multiple),
            round_up(columns, column_multiple),
        )
    if facts.scale_rows == 1 or len(shape) == 1:
        return (*shape[:-1], columns)
    return (*shape[:-2], (shape[-2] + facts.scale_rows - 1) // facts.scale_rows, columns)


def element_shape(data: Tensor, format: str, layout: str = "nk", scale: Tensor | None = None) -> tuple[int, ...]:
    """[..., N, K], however the bytes lie."""
    per_byte = QUANTIZED[format].per_byte if format in QUANTIZED else 1
    if layout == PREPARED:
        extra = len(GroupKeys._fields) if QUANTIZED[format].has_group_size else 0
        return () if scale is None else tuple(scale.shape[: -1 - extra])
    if layout in TRANSPOSED_LAYOUTS:
        return (*data.shape[:-2], data.shape[-1], data.shape[-2] * per_byte)
    return (*data.shape[:-1], data.shape[-1] * per_byte)


def layout_fields(scales: str, layout: str) -> dict[str, int]:
    """Of a product's struct."""
    if layout == PREPARED:
        return {"prepared": 1}
    return {"b_scales": SCALE_LAYOUTS[scales], "b_layout": WEIGHT_LAYOUTS[layout]}


def describe_weights(
    shape: Sequence[int], format: str, keys: GroupKeys, scales: str = "rows", layout: str = "nk"
) -> Weights:
    *leading, n, k = shape
    fields = layout_fields(scales, layout) | keys._asdict()
    return Weights(n=n, k=k, matrices=math.prod(leading), b=FORMATS[format], **fields)


def prepared_bytes(format: str, shape: Sequence[int], keys: GroupKeys) -> int:
    size = ctypes.c_int64()
    check(library.tilejit_prepared_bytes(describe_weights(shape, format, keys), size), k="w")
    return size.value if math.prod(shape[:-2]) else 0


def unit_scales(format: str, shape: Sequence[int], device: torch.device) -> Tensor:
    """Scales that are all 1."""
    facts = QUANTIZED[format]
    if facts.has_byte_scales:
        return torch.full(shape, facts.unit_scale, dtype=torch.uint8, device=device)
    return torch.ones(shape, dtype=facts.scale_dtypes[0], device=device)
