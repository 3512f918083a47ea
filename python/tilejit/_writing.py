"""Writes a quantized layer as a checkpoint's tensors. One that was read from them is given back bit for bit."""

import torch
from torch import Tensor

from . import _packed, _scales
from ._dialects import DEFAULT_DIALECTS, Dialect, Kept, Layer, Source, key_of, repeat_rows, spread
from ._formats import QUANTIZED


def _collapsed(multiplier: Tensor) -> Tensor:
    """Rows that came from one layer share its one global scale."""
    first = multiplier.flatten()[:1]
    same = first.numel() and (multiplier.is_meta or bool((multiplier == first).all()))
    return first.reshape(()) if same else multiplier


def _still_holds(layer: Layer, source: Source) -> bool:
    """Whether the global scale is the one that was read. It is a buffer, which a program may have written."""
    w, kept = layer.weight, source.small.get(layer.dialect.global_scale)
    if w.global_scale is None or kept is None or kept.raw.is_meta or w.global_scale.is_meta:
        return kept is not None
    read = spread(layer.dialect.multiplier(kept.restore()), w.shape[:-1], source.epilogue)
    return read is not None and bool(((read == w.global_scale.cpu()) | ~_scales.usable(read)).all())


def _shared_scales(layer: Layer) -> Tensor | None:
    """Its scales with as many rows as its dialect stores. None if rows that would share one now differ."""
    w, shared = layer.weight, layer.dialect.shared_rows
    if QUANTIZED[w.format].scale_rows == shared:
        return w.scale
    scale = w.scale[..., ::shared, :].contiguous()
    return scale if scale.is_meta or torch.equal(repeat_rows(scale, shared, w.shape[-2]), w.scale) else None


def _retyped(scale: Tensor, source: Source) -> Tensor:
    if scale.element_size() == 1:
        scale = scale.view(source.scales_dtype)
    elif scale.is_meta or torch.equal(scale.to(source.scales_dtype).float(), scale.float()):
        scale = scale.to(source.scales_dtype)
    return scale if source.scales_shape is None else scale.reshape(source.scales_shape)


def _plain_tensors(layer: Layer, scale: Tensor, source: Source | None) -> dict[str, Tensor]:
    w, dialect, facts = layer.weight, layer.dialect, QUANTIZED[layer.weight.format]
    data = w.data.view(source.elements_dtype if source else facts.data_dtypes[0])
    if dialect.blocked:
        data = data.unflatten(-1, (-1, facts.block // facts.per_byte))
    if not dialect.scales:
        return {dialect.elements: data}
    if facts.has_byte_scales:
        scale = scale.view(facts.scale_dtypes[0])
    if not facts.block:  # checkpoints store the scales of whole rows as a column
        scale = scale[..., None]
    return {dialect.elements: data, dialect.scales: _retyped(scale, source) if source else scale}


def _packed_tensors(layer: Layer, source: Source | None) -> dict[str, Tensor]:
    w, dialect = layer.weight, layer.dialect
    scale = _packed.turned(dialect, w.scale).contiguous()
    unrounded = source.small[dialect.scales].restore(w.device) if source and dialect.scales in source.small else None
    if unrounded is not None and (scale.is_meta or torch.equal(unrounded.to(scale.dtype), scale)):
        scale = unrounded
    elif source:
        scale = _retyped(scale, source)
    tensors = {dialect.elements: _packed.pack_elements(dialect, w.data), dialect.scales: scale}

    has_zeros = source.has_zeros if source else w.zero is not None
    if has_zeros or not dialect.optional_zeros:
        tensors[dialect.zeros] = _packed.pack_zeros(dialect, _packed.zeros_or_usual(w.zero, w.scale))
    if not dialect.transposed and (source is None or source.scales_shape is None):  # compressed-tensors needs it
        tensors[".weight_shape"] = torch.tensor(w.shape, device=w.device)
    return tensors


def write_layer(layer: Layer, name: str) -> dict[str, Tensor]:
    w, dialect = layer.weight, layer.dialect
    if (scale := _shared_scales(layer)) is None:
        return write_layer(respell(layer, DEFAULT_DIALECTS[w.format]), name)
    source = layer.sources[0] if len(layer.sources) == 1 else None
    tensors = _packed_tensors(layer, source) if dialect.packed_along else _plain_tensors(layer, scale, source)
    if w.global_scale is not None:
        tensors[dialect.global_scale] = dialect.stored(_collapsed(w.global_scale))

    if source:
        for suffix, kept in source.small.items():
            if suffix not in tensors or (suffix == dialect.global_scale and _still_holds(layer, source)):
                tensors[suffix] = kept.restore(w.device)
    elif layer.input_scale is not None and dialect.input_scale:
        tensors[dialect.input_scale] = dialect.stored(layer.input_scale)
    if layer.bias is not None and (source is None or source.has_bias):
        tensors[dialect.bias] = layer.bias
    return {key_of(name, suffix): tensor for suffix, tensor in tensors.items()}


def respell(layer: Layer, dialect: Dialect) -> Layer:
    """The same layer in another dialect of its format."""
    old, facts = layer.dialect, QUANTIZED[dialect.format]
    if old == dialect:
        return layer
    new_suffixes = {old.global_scale: dialect.global_scale, old.input_scale: dialect.input_scale}
    scales_dtype = layer.weight.scale.dtype if facts.has_group_size else facts.scale_dtypes[0]
    sources = []
    for source in layer.sources:
        dropped = *new_suffixes, old.scales, old.group_index
        small = {suffix: kept for suffix, kept in source.small.items() if suffix not in dropped}
        for suffix in new_suffixes.keys() & source.small.keys():
            multiplier = old.multiplier(source.small[suffix].restore())
            multiplier = multiplier.reshape(()) if multiplier.numel() == 1 else multiplier
            small[new_suffixes[suffix]] = Kept.of(dialect.stored(multiplier))
        types = facts.data_dtypes[0], scales_dtype, None
        sources.append(Source(*types, source.has_bias, source.epilogue, small, layer.weight.zero is not None))
    return layer._replace(dialect=dialect, sources=tuple(sources))
