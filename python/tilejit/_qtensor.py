"""Quantized tensors: their types and shapes."""

import ctypes
import math
import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._library import FORMATS, SCALE_LAYOUTS, WEIGHT_LAYOUTS, Weights, check, enum, library

# The layout in which `data` is one opaque buffer. `scale` is then an empty [..., N, K, 0] tensor, which takes the shape
# to wherever tensors go: operators, other devices, the meta device.
PREPARED = "prepared"

FLOATS = {torch.bfloat16: "bf16", torch.float16: "f16", torch.float32: "f32"}
DTYPES = {name: dtype for dtype, name in FLOATS.items()}


def _dtypes(names: str) -> tuple[torch.dtype, ...]:
    """Those that this PyTorch has."""
    return tuple(getattr(torch, name) for name in names.split() if hasattr(torch, name))


class Format(NamedTuple):
    per_byte: int
    block: int  # elements to a scale; 0 for the whole row
    k_multiple: int
    unit_scale: int  # what stands for 1
    data_dtypes: tuple[torch.dtype, ...]  # the first is what quantize returns
    scale_dtypes: tuple[torch.dtype, ...]


QUANTIZED = {
    "nvfp4": Format(2, 16, 16, 0x38, _dtypes("uint8 float4_e2m1fn_x2"), _dtypes("float8_e4m3fn uint8")),
    "mxfp4": Format(2, 32, 32, 127, _dtypes("uint8 float4_e2m1fn_x2"), _dtypes("uint8 float8_e8m0fnu")),
    "fp8-row": Format(1, 0, 16, 1, _dtypes("float8_e4m3fn uint8"), (torch.float32, torch.bfloat16, torch.float16)),
}
_SCALE_PADDING = {"rows": (1, 1), "128x4": (128, 4), "aiter": (32, 8)}


def format_of(name: str) -> Format:
    if name not in QUANTIZED:
        raise ValueError(f"format: {name!r} is not one of {', '.join(QUANTIZED)}")
    return QUANTIZED[name]


def round_up(size: int, multiple: int) -> int:
    return (size + multiple - 1) // multiple * multiple


def scale_shape(format: str, scales: str, shape: Sequence[int]) -> tuple[int, ...]:
    """Of the scales of `shape` elements. Swizzled ones are [..., padded rows, padded columns]."""
    block = QUANTIZED[format].block
    if not block:
        return tuple(shape[:-1])
    if scales == "rows":
        return (*shape[:-1], shape[-1] // block)
    rows, columns = _SCALE_PADDING[scales]
    return (*shape[:-2], round_up(shape[-2] if len(shape) > 1 else 1, rows), round_up(shape[-1] // block, columns))


def element_shape(data: Tensor, format: str, layout: str = "nk", scale: Tensor | None = None) -> tuple[int, ...]:
    """[..., N, K], however the bytes lie."""
    per_byte = QUANTIZED[format].per_byte if format in QUANTIZED else 1
    if layout == PREPARED:
        return () if scale is None else tuple(scale.shape[:-1])
    if layout == "kn":
        return (*data.shape[:-2], data.shape[-1], data.shape[-2] * per_byte)
    return (*data.shape[:-1], data.shape[-1] * per_byte)


def layout_fields(scales: str, layout: str) -> dict[str, int]:
    """Of a product's struct."""
    if layout == PREPARED:
        return {"prepared": 1}
    return {"b_scales": SCALE_LAYOUTS[scales], "b_layout": WEIGHT_LAYOUTS[layout]}


def describe_weights(shape: Sequence[int], format: str, scales: str = "rows", layout: str = "nk") -> Weights:
    *leading, n, k = shape
    return Weights(n=n, k=k, matrices=math.prod(leading), b=FORMATS[format], **layout_fields(scales, layout))


def prepared_bytes(format: str, shape: Sequence[int]) -> int:
    size = ctypes.c_int64()
    check(library.tilejit_prepared_bytes(describe_weights(shape, format), size), k="w")
    return size.value if math.prod(shape[:-2]) else 0


def check_tensor(argument: str, value: object, dtypes: Sequence[torch.dtype]) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{argument}: expected a tensor, not {type(value).__name__}")
    if value.dtype not in dtypes:
        raise TypeError(f"{argument}: its type is {value.dtype}. Use {' or '.join(map(str, dtypes))}.")


def as_tensor(argument: str, value: Tensor | float | None, device: torch.device) -> Tensor | None:
    """A number is filled in on the device, since copying it there could not be captured in a graph."""
    if isinstance(value, int | float):
        return torch.full((), value, dtype=torch.float32, device=device)
    if value is not None:
        check_tensor(argument, value, (*FLOATS, torch.float64))
    return value


def _checked_scale(format: str, data: Tensor, scale: Tensor | None, scales: str, layout: str) -> Tensor:
    enum("layout", layout, WEIGHT_LAYOUTS)
    if data.dim() < (1 if layout == "nk" else 2):
        raise ValueError(f"data: {data.dim()} dimensions are too few")
    facts, shape = QUANTIZED[format], element_shape(data, format, layout)
    if facts.block and shape[-1] % facts.block:
        raise ValueError(f"data: K is {shape[-1]}, which is not a multiple of {format}'s block of {facts.block}")
    expected = scale_shape(format, scales, shape)
    if scale is None:
        dtype = torch.uint8 if facts.block else torch.float32
        return torch.full(expected, facts.unit_scale, dtype=dtype, device=data.device)

    check_tensor("scale", scale, facts.scale_dtypes)
    if facts.block and scales != "rows":
        matrices = math.prod(shape[:-2])
        if scale.numel() < math.prod(expected) or (matrices and scale.numel() % matrices):
            raise ValueError(f"scale: {scale.numel()} bytes do not hold {scales} scales of shape {list(expected)}")
    elif scale.shape != expected and (facts.block or scale.shape != (*expected, 1)):
        raise ValueError(f"scale: its shape is {list(scale.shape)}, and {list(shape)} elements need {list(expected)}")
    return scale


class QTensor:
    """Elements and scales in a quantized format. It wraps the tensors that it is given, and copies none.

    `data` is [..., N, K] for fp8-row and [..., N, K/2] for FP4, or [..., K/2, N] in the `kn` layout. Without `scale`,
    every scale is 1. `global_scale` multiplies, and broadcasts against [..., N].
    """

    def __init__(
        self,
        format: str,
        data: Tensor,
        scale: Tensor | None = None,
        global_scale: Tensor | float | None = None,
        scales: str = "rows",
        layout: str = "nk",
    ) -> None:
        facts = format_of(format)
        enum("scales", scales, SCALE_LAYOUTS)
        check_tensor("data", data, facts.data_dtypes)
        if layout != PREPARED or scale is None:
            scale = _checked_scale(format, data, scale, scales, layout)
        if scale.device != data.device:
            raise ValueError(f"scale: it is on {scale.device}, and data on {data.device}")

        self.format, self.scales, self.layout = format, scales, layout
        self.data, self.scale = data, scale
        self.global_scale = as_tensor("global_scale", global_scale, data.device)

    @property
    def shape(self) -> torch.Size:
        """[..., N, K], in elements."""
        return torch.Size(element_shape(self.data, self.format, self.layout, self.scale))

    @property
    def device(self) -> torch.device:
        return self.data.device

    def to(self, device: torch.device | str | int) -> "QTensor":
        if isinstance(device, torch.dtype):
            raise TypeError("device: a QTensor keeps its format. Use tilejit.dequantize for another type.")
        global_scale = None if self.global_scale is None else self.global_scale.to(device)
        return QTensor(self.format, self.data.to(device), self.scale.to(device), global_scale, self.scales, self.layout)

    def __reduce__(self) -> tuple[object, ...]:
        """The prepared layout may change between releases, so it is never stored."""
        from ._prepare import unprepare

        prepared = self.layout == PREPARED
        w = unprepare(self) if prepared else self
        # PyTorch cannot unpickle its narrow types.
        data, scale = (t.view(torch.uint8) if t.element_size() == 1 else t for t in (w.data, w.scale))
        # torch.save's legacy format fills tensors only later, too late to prepare them. A number stored twice shows it.
        number = secrets.randbits(63)
        mark = (number, torch.tensor(number, device="cpu")) if prepared else None
        arguments = w.format, data, scale, w.global_scale, w.scales, w.layout
        return _unpickle, (arguments, w.data.dtype, w.scale.dtype, mark)

    def __repr__(self) -> str:
        layouts = f"scales={self.scales!r}, layout={self.layout!r}"
        return f"QTensor({self.format!r}, shape={list(self.shape)}, {layouts}, device='{self.device}')"


def _unpickle(
    arguments: Sequence[Any], data: torch.dtype, scale: torch.dtype, mark: tuple[int, Tensor] | None
) -> QTensor:
    from ._prepare import prepare

    w = QTensor(*arguments)
    w.data, w.scale = w.data.view(data), w.scale.view(scale)
    if mark and not mark[1].is_meta and mark[0] != mark[1].item():
        raise ValueError("prepared weights cannot be loaded from torch.save's legacy format. Save a state_dict.")
    return prepare(w) if mark else w


def check_qtensor(argument: str, value: object) -> None:
    if not isinstance(value, QTensor):
        raise TypeError(f"{argument}: expected a QTensor, not {type(value).__name__}. Use tilejit.quantize.")
