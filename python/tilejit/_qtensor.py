"""Quantized tensors."""

import math
import secrets
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._checks import as_scale, check_tensor
from ._formats import PREPARED, QUANTIZED, element_shape, format_of, outline, scale_shape, unit_scales
from ._library import SCALE_LAYOUTS, WEIGHT_LAYOUTS, enum
from ._operands import Weights
from ._prepare import from_prepared, to_prepared


def _group_size(format: str, k: int, scale: Tensor | None) -> int:
    """The one that the scales' shape shows. Without them, a row is one group."""
    multiple = QUANTIZED[format].k_multiple
    if scale is None or not k:
        return k
    groups = scale.shape[-1] if scale.dim() else 0
    if not groups or k % (groups * multiple):
        raise ValueError(
            f"scale: the shape {list(scale.shape)} does not cut K = {k} into groups of a multiple of {multiple}"
        )
    return k // groups


def _check_zero(format: str, zero: Tensor, scale: Tensor) -> None:
    if not QUANTIZED[format].has_group_size:
        raise ValueError(f"zero: {format} has no zero points")
    check_tensor("zero", zero, (torch.uint8,))
    if zero.shape != scale.shape:
        raise ValueError(f"zero: its shape is {list(zero.shape)}, and scale's is {list(scale.shape)}")
    if zero.device != scale.device:
        raise ValueError(f"zero: it is on {zero.device}, and data on {scale.device}")


def _checked_scale(format: str, data: Tensor, scale: Tensor | None, scales: str, layout: str) -> Tensor:
    enum("layout", layout, WEIGHT_LAYOUTS)
    if data.dim() < (1 if layout == "nk" else 2):
        raise ValueError(f"data: {data.dim()} dimensions are too few")
    facts, shape = QUANTIZED[format], element_shape(data, format, layout)
    if facts.block and shape[-1] % facts.k_multiple:
        raise ValueError(f"data: K is {shape[-1]}, and {format} needs a multiple of {facts.k_multiple}")
    if facts.block and scales != "rows" and not facts.has_byte_scales:
        raise ValueError(f"scales: {scales} is a layout of one-byte scales. Use rows for {format}.")
    if scale is not None:
        check_tensor("scale", scale, facts.scale_dtypes)
    expected = scale_shape(format, scales, shape, _group_size(format, shape[-1], scale) if facts.has_group_size else 0)
    if scale is None or not (facts.scale_rows or scale.numel()):
        return unit_scales(format, expected, data.device)

    if not facts.scale_rows:
        raise ValueError(f"scale: {format} has only a global scale. Give it as global_scale.")
    if facts.block and scales != "rows":
        matrices = math.prod(shape[:-2])
        if scale.numel() < math.prod(expected) or (matrices and scale.numel() % matrices):
            raise ValueError(f"scale: {scale.numel()} bytes do not hold {scales} scales of shape {list(expected)}")
    elif scale.shape != expected and (facts.block or scale.shape != (*expected, 1)):
        raise ValueError(f"scale: its shape is {list(scale.shape)}, and {list(shape)} elements need {list(expected)}")
    return scale


def _checked_outline(format: str, scale: Tensor | None, zero: Tensor | None) -> Tensor:
    """The `scale` of prepared weights has no elements, and their shape in its own."""
    if not isinstance(scale, Tensor) or scale.numel() or len(element_shape(scale, format, PREPARED, scale)) < 2:
        raise ValueError(f"scale: with layout={PREPARED!r} it must be the empty one of tilejit.prepare's result")
    if zero is not None:
        raise ValueError("zero: prepared weights have their zero points in `data`. Leave it out.")
    return scale


class QTensor:
    """Elements and scales in a quantized format. It wraps the tensors that it is given, and copies none.

    `data` is [..., N, K] for FP8 and [..., N, K/2] for 4 bits, or [..., K/2, N] in the `kn` layout. Without `scale`,
    every scale is 1; fp8-tensor's is empty. `global_scale` multiplies, and broadcasts against [..., N]. `zero` has
    int4's zero points in the shape of `scale`, which also shows its group size.

    With `layout="prepared"`, `data` and `scale` are those of a QTensor that `prepare` gave, or copies of them.
    """

    def __init__(
        self,
        format: str,
        data: Tensor,
        scale: Tensor | None = None,
        global_scale: Tensor | float | None = None,
        scales: str = "rows",
        layout: str = "nk",
        zero: Tensor | None = None,
    ) -> None:
        facts = format_of(format)
        enum("scales", scales, SCALE_LAYOUTS)
        check_tensor("data", data, facts.data_dtypes)
        if layout == PREPARED:
            scale = _checked_outline(format, scale, zero)
        else:
            scale = _checked_scale(format, data, scale, scales, layout)
        if scale.device != data.device:
            raise ValueError(f"scale: it is on {scale.device}, and data on {data.device}")
        if zero is not None:
            _check_zero(format, zero, scale)

        self.format, self.scales, self.layout = format, scales, layout
        self.data, self.scale, self.zero = data, scale, zero
        self.global_scale = as_scale("global_scale", global_scale, data.device)

    @property
    def shape(self) -> torch.Size:
        """[..., N, K], in elements."""
        return torch.Size(element_shape(self.data, self.format, self.layout, self.scale))

    @property
    def group_size(self) -> int | None:
        """The elements that share a scale, in a format that leaves this open."""
        return _weights(self).keys.group_size or None

    @property
    def device(self) -> torch.device:
        return self.data.device

    def to(self, device: torch.device | str | int) -> "QTensor":
        if isinstance(device, torch.dtype):
            raise TypeError("device: a QTensor keeps its format. Use tilejit.dequantize for another type.")
        global_scale = None if self.global_scale is None else self.global_scale.to(device)
        zero = None if self.zero is None else self.zero.to(device)
        return QTensor(
            self.format, self.data.to(device), self.scale.to(device), global_scale, self.scales, self.layout, zero
        )

    def __reduce__(self) -> tuple[object, ...]:
        """The prepared layout may change between releases, so it is never stored."""
        prepared = self.layout == PREPARED
        w = unprepare(self) if prepared else self
        # PyTorch cannot unpickle its narrow types.
        data, scale = (t.view(torch.uint8) if t.element_size() == 1 else t for t in (w.data, w.scale))
        # torch.save's legacy format fills tensors only later, too late to prepare them. A number stored twice shows it.
        number = secrets.randbits(63)
        mark = (number, torch.tensor(number, device="cpu")) if prepared else None
        arguments = w.format, data, scale, w.global_scale, w.scales, w.layout, w.zero
        return _unpickle, (arguments, w.data.dtype, w.scale.dtype, mark)

    def __repr__(self) -> str:
        layouts = f"scales={self.scales!r}, layout={self.layout!r}"
        return f"QTensor({self.format!r}, shape={list(self.shape)}, {layouts}, device='{self.device}')"


# Pickles name this function and its module.
def _unpickle(
    arguments: Sequence[Any], data: torch.dtype, scale: torch.dtype, mark: tuple[int, Tensor] | None
) -> QTensor:
    w = QTensor(*arguments)
    w.data, w.scale = w.data.view(data), w.scale.view(scale)
    if mark and not mark[1].is_meta and mark[0] != mark[1].item():
        raise ValueError("prepared weights cannot be loaded from torch.save's legacy format. Save a state_dict.")
    return prepare(w) if mark else w


def _weights(w: QTensor) -> Weights:
    return Weights(w.data, w.scale, w.global_scale, None, w.format, w.scales, w.layout, w.zero)


def check_qtensor(argument: str, value: object) -> None:
    if not isinstance(value, QTensor):
        raise TypeError(f"{argument}: expected a QTensor, not {type(value).__name__}. Use tilejit.quantize.")


def prepare(w: QTensor) -> QTensor:
    """The same weights in a layout that products read faster. It is about the same size, and replaces `w`."""
    check_qtensor("w", w)
    if w.layout == PREPARED:
        return w
    if len(w.shape) < 2:
        raise ValueError(f"w: its shape is {list(w.shape)}. Weights are [..., N, K].")
    buffer = to_prepared(_weights(w))
    return QTensor(w.format, buffer, outline(buffer, w.shape, _weights(w).keys), w.global_scale, layout=PREPARED)


def unprepare(w: QTensor) -> QTensor:
    """Weights in any layout as checkpoints store them: `nk` elements and `rows` scales."""
    check_qtensor("w", w)
    if (w.layout, w.scales) == ("nk", "rows"):
        return w
    w = prepare(w)  # it reads every layout
    data, scale, *zero = from_prepared(_weights(w))
    return QTensor(w.format, data, scale, w.global_scale, zero=zero[0] if zero else None)
