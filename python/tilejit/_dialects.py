"""How checkpoints spell a quantized layer, and how layers join into one product and come apart again."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from . import _scales, _tables
from ._formats import QUANTIZED
from ._library import EPILOGUE_INFO, GATED_INTERLEAVED
from ._packed import zeros_or_usual
from ._qtensor import QTensor
from ._tables import HARMLESS, HARMLESS_IF_ZERO


def key_of(name: str, suffix: str) -> str:
    """A layer that is the whole model has no name."""
    return (name + suffix).removeprefix(".")


class Dialect(NamedTuple):
    """The tensors' names are the layer's with these suffixes. Pickles hold the fields in this order."""

    format: str
    elements: str
    scales: str = ""
    global_scale: str = ""
    input_scale: str = ""
    bias: str = ".bias"
    divides: bool = False  # the global and input scales are stored as reciprocals
    blocked: bool = False  # elements are [..., N, blocks, bytes of a block]
    signed_bytes: bool = False  # elements may be typed int8
    scale_rows: int = 0  # that share one stored row of scales, where the format has one for each
    # For integers, which are packed into words: see _packed.
    packed_along: str = ""
    transposed: bool = False
    nibble_order: str = ""
    zeros: str = ""
    optional_zeros: bool = False
    zero_offset: int = 0
    group_index: str = ""

    @property
    def telling(self) -> str:
        """The suffix of the scales that tell it from other dialects."""
        return self.scales or self.global_scale

    @property
    def shared_rows(self) -> int:
        """The rows of weights to each row of stored scales."""
        return self.scale_rows or QUANTIZED[self.format].scale_rows

    def keys(self, name: str) -> list[str]:
        """Empty for a tensor that the dialect lacks."""
        suffixes = self.elements, self.scales, self.global_scale, self.input_scale, self.bias
        return [suffix and key_of(name, suffix) for suffix in suffixes]

    def multiplier(self, stored: Tensor) -> Tensor:
        return stored.float().reciprocal() if self.divides else stored.float()

    def stored(self, multiplier: Tensor) -> Tensor:
        """compressed-tensors, whose config a new fp8-tensor layer gets, stores one value as [1]."""
        stored = multiplier.reciprocal() if self.divides else multiplier.clone()
        return torch.atleast_1d(stored) if self.divides or not self.scales else stored


DIALECTS = {
    name: Dialect(**{field: row[field] for field in Dialect._fields if field in row})
    for name, row in _tables.DIALECTS.items()
}
DEFAULT_DIALECTS = {dialect.format: dialect for dialect in reversed(DIALECTS.values())}  # the first of each format
# For each format whose scales cover several rows, the one that differs only in that.
WITH_ROW_SCALES = {
    name: other
    for name, facts in QUANTIZED.items()
    for other, others in QUANTIZED.items()
    if facts.scale_rows > 1 and others == facts._replace(scale_rows=1)
}
COMPANIONS = tuple(f".{name}" for name in (*HARMLESS, *HARMLESS_IF_ZERO))


class Kept(NamedTuple):
    """A tensor that is only held to be saved again. It is on the host, and in bytes, which any pickle can hold."""

    raw: Tensor
    dtype: torch.dtype
    shape: tuple[int, ...]

    @classmethod
    def of(cls, tensor: Tensor, copy: bool = True) -> "Kept":
        raw = tensor.detach().contiguous().reshape(-1).view(torch.uint8)
        return cls(raw if raw.is_meta else raw.to("cpu", copy=copy), tensor.dtype, tuple(tensor.shape))

    def restore(self, device: torch.device | str = "cpu") -> Tensor:
        raw = self.raw.to("meta" if self.raw.is_meta else device, copy=True)
        return raw.view(self.dtype).reshape(self.shape)


class Source(NamedTuple):
    """What saving needs, beside the weights, to give back one layer of a checkpoint bit for bit."""

    elements_dtype: torch.dtype
    scales_dtype: torch.dtype
    scales_shape: tuple[int, ...] | None  # None for the dialect's usual one
    has_bias: bool
    epilogue: str  # which says where the rows of gate and of up are, if it has both
    small: dict[str, Kept]  # by suffix: its global scale, its input scale, and the harmless tensors beside it
    has_zeros: bool = False


class Layer(NamedTuple):
    """One product's operands: a layer of a checkpoint, or several that were joined."""

    weight: QTensor  # `nk` elements and `rows` scales
    bias: Tensor | None
    input_scale: Tensor | None
    dialect: Dialect
    sources: tuple[Source, ...] = ()  # none if it was not read from a checkpoint
    keys: tuple[str, ...] = ()  # of the tensors that it was read from
    doubts: tuple[str, ...] = ()  # to warn of

    def select(self, index: int | slice | Tensor) -> "Layer":
        """Some rows of a matrix, or one matrix of several, without its sources."""
        w = self.weight
        global_scale = None if w.global_scale is None else w.global_scale.expand(w.shape[:-1])[index]
        format, scale = w.format, w.scale
        if (rows := QUANTIZED[format].scale_rows) > 1 and len(w.shape) == 2:
            numbers = index if isinstance(index, Tensor) else torch.arange(w.shape[0], device=w.device)[index]
            format, scale = WITH_ROW_SCALES[format], scale[numbers // rows]
        elif rows:
            scale = scale[index]
        weight = QTensor(format, w.data[index], scale, global_scale, zero=None if w.zero is None else w.zero[index])
        return Layer(weight, None if self.bias is None else self.bias[index], self.input_scale, self.dialect)

    def with_row_scales(self) -> "Layer":
        """The same values, in a format that gives each row its own copy of a block's scale."""
        w = self.weight
        if w.format not in WITH_ROW_SCALES:
            return self
        scale = repeat_rows(w.scale, QUANTIZED[w.format].scale_rows, w.shape[-2])
        return self._replace(weight=QTensor(WITH_ROW_SCALES[w.format], w.data, scale))

    def with_zeros(self) -> "Layer":
        w = self.weight
        return self._replace(weight=QTensor(w.format, w.data, w.scale, zero=zeros_or_usual(w.zero, w.scale)))

    def joins(self, other: "Layer") -> bool:
        """Whether the two can be one product."""
        w, theirs = self.weight, other.weight
        return (self.dialect, w.group_size, w.scale.dtype) == (other.dialect, theirs.group_size, theirs.scale.dtype)


def repeat_rows(scale: Tensor, shared: int, n: int) -> Tensor:
    return scale.repeat_interleave(shared, -2)[..., :n, :].contiguous()


def input_scale_of(sources: Sequence[Source], dialect: Dialect) -> Tensor | None:
    stored = [source.small[dialect.input_scale] for source in sources if dialect.input_scale in source.small]
    if len(stored) < len(sources):
        return None
    return _scales.shared_input_scale([dialect.multiplier(kept.restore()) for kept in stored], dialect.divides)


def with_input_scale(sources: tuple[Source, ...], dialect: Dialect, scale: Tensor | None) -> tuple[Source, ...]:
    """The sources of a layer that now has this input scale. They change only if a program has replaced it."""
    read = input_scale_of(sources, dialect)
    if read is None or scale is None:
        unchanged = read is scale
    else:
        unchanged = read.is_meta or scale.is_meta or float(read) == float(scale)
    if unchanged or not dialect.input_scale:
        return sources
    new = {} if scale is None else {dialect.input_scale: Kept.of(dialect.stored(scale))}
    return tuple(
        source._replace(small={key: kept for key, kept in source.small.items() if key != dialect.input_scale} | new)
        for source in sources
    )


def is_interleaved(epilogue: str) -> bool:
    """Whether the rows of gate and up alternate. Otherwise each has a half."""
    return bool(EPILOGUE_INFO[epilogue].gating == GATED_INTERLEAVED)


def spread(scale: Tensor, rows: Sequence[int], epilogue: str) -> Tensor | None:
    """A global scale in a shape that broadcasts against `rows`, which is [N] or [experts, N]. None if it has none."""
    *experts, n = rows
    if scale.numel() == 1:
        return scale.reshape(())
    while scale.dim() > 1 and scale.shape[-1] == 1:
        scale = scale[..., 0]
    if experts and list(scale.shape) == experts:  # before the case of one to a row, which it resembles if E equals N
        return scale[..., None]
    if list(scale.shape) in ([*rows], [n], [1, n]):
        return scale.reshape(rows) if scale.numel() > n else scale.reshape(n)
    if epilogue and list(scale.shape) == [*experts, 2]:
        return scale.tile(n // 2) if is_interleaved(epilogue) else scale.repeat_interleave(n // 2, -1)
    return None


# ---- Joining ----


def interleave(tensors: list[Tensor]) -> Tensor:
    """A row of each in turn."""
    return torch.stack(tensors, 1).flatten(0, 1)


def _straddles(weights: Sequence[QTensor], how: Callable[[list[Tensor]], Tensor]) -> bool:
    if len({w.format for w in weights}) > 1 or how is interleave:
        return True
    rows = QUANTIZED[weights[0].format].scale_rows or 1
    return how is torch.cat and any(w.shape[0] % rows for w in weights[:-1])


def join(layers: Sequence[Layer], how: Callable[[list[Tensor]], Tensor]) -> Layer:
    """`how` is torch.cat or `interleave`, for layers that share an input, or torch.stack, for experts.

    The layers are in one dialect. Each row keeps its own layer's scales, even where a block would straddle two.
    """
    if len(layers) > 1 and _straddles([layer.weight for layer in layers], how):
        layers = [layer.with_row_scales() for layer in layers]
    if any(layer.weight.zero is not None for layer in layers):
        layers = [layer.with_zeros() for layer in layers]
    weights, dialect = [layer.weight for layer in layers], layers[0].dialect
    global_scales = [w.global_scale.expand(w.shape[:-1]) for w in weights if w.global_scale is not None]
    zeros = [w.zero for w in weights if w.zero is not None]
    weight = QTensor(
        weights[0].format,
        how([w.data for w in weights]),
        how([w.scale for w in weights]) if dialect.scales else None,
        how(global_scales) if global_scales else None,
        zero=how(zeros) if zeros else None,
    )

    some_bias = next((layer.bias for layer in layers if layer.bias is not None), None)
    bias = None
    if some_bias is not None:
        bias = how([some_bias.new_zeros(each.weight.shape[:-1]) if each.bias is None else each.bias for each in layers])
    sources = tuple(source for layer in layers for source in layer.sources)
    keys = tuple(key for layer in layers for key in layer.keys)
    doubts = tuple(doubt for layer in layers for doubt in layer.doubts)
    return Layer(weight, bias, input_scale_of(sources, dialect), dialect, sources, keys, doubts)
