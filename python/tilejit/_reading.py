"""Reads a quantized layer out of a checkpoint's tensors, in whichever dialect they are.

Each message begins with the name of a tensor and a colon.
"""

import functools
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from . import _packed, _scales
from ._dialects import COMPANIONS, DIALECTS, Dialect, Kept, Layer, Source, input_scale_of, key_of, repeat_rows, spread
from ._formats import FLOATS, QUANTIZED, scale_shape
from ._library import GATED_EPILOGUES
from ._qtensor import QTensor
from ._tables import CHOSEN_BY, OTHER_SCHEMES, SUPPORTED, is_harmless

_USUAL_DIALECTS = tuple(dialect for name, dialect in DIALECTS.items() if name not in CHOSEN_BY)

# ---- Telling the dialect ----


def _element_shape(dialect: Dialect, data: Tensor) -> tuple[int, ...] | None:
    """[..., N, K]. None unless the dialect can have these elements."""
    facts = QUANTIZED[dialect.format]
    if dialect.packed_along:
        return _packed.element_shape(dialect, data) if data.dtype == torch.int32 and data.dim() > 1 else None
    dtypes = facts.data_dtypes if facts.per_byte > 1 else facts.data_dtypes[:1]  # untyped bytes hold FP4 or integers
    if data.dtype not in (*dtypes, *[torch.int8] * dialect.signed_bytes) or data.dim() < 2 + dialect.blocked:
        return None
    *rows, row_bytes = data.flatten(-2).shape if dialect.blocked else data.shape
    k = row_bytes * facts.per_byte
    return None if facts.block and k % facts.k_multiple else (*rows, k)


def _scale_types(dialect: Dialect) -> tuple[torch.dtype, ...]:
    facts = QUANTIZED[dialect.format]
    if facts.has_byte_scales:
        return facts.scale_dtypes
    return (*FLOATS, torch.float8_e8m0fnu) if facts.block and not facts.has_group_size else tuple(FLOATS)


def _stored_scale_shape(dialect: Dialect, shape: Sequence[int]) -> tuple[int, ...]:
    """The usual one, for a dialect that is not packed."""
    if not dialect.scales:
        return ()
    *matrices, n, k = shape
    block = QUANTIZED[dialect.format].block or k
    return (*matrices, -(-n // dialect.shared_rows), -(-k // block) if block else 1)


def _fits(dialect: Dialect, shape: Sequence[int], scale: Tensor) -> bool:
    facts = QUANTIZED[dialect.format]
    if scale.dtype not in _scale_types(dialect):
        return False
    if not dialect.scales:  # the epilogue is not known yet, so any will do
        return spread(scale.to("meta"), shape[:-1], GATED_EPILOGUES[0] if len(shape) > 2 else "") is not None
    if dialect.packed_along:
        *rows, groups = _packed.turned(dialect, scale).shape if scale.dim() > 1 else (0,)
        return rows == [*shape[:-1]] and groups > 0 and shape[-1] % (groups * facts.k_multiple) == 0
    usual = _stored_scale_shape(dialect, shape)
    if not facts.block:
        return scale.shape in (usual, usual[:-1])
    with_ones = (usual[0], 1, usual[1], 1)  # ModelOpt keeps a 1 for the rows and for the columns of a block
    return scale.shape == usual or (facts.scale_rows > 1 and len(usual) == 2 and scale.shape == with_ones)


def _expected_scales(dialect: Dialect, shape: Sequence[int]) -> str:
    facts = QUANTIZED[dialect.format]
    if dialect.packed_along:
        sizes = f"groups, {shape[-2]}" if dialect.transposed else f"{shape[-2]}, groups"
        return f"floats [{sizes}] for 4-bit integers, in equal groups of a multiple of {facts.k_multiple}"
    kind = facts.scale_dtypes[0] if facts.has_byte_scales else "floats"
    return f"{kind} {list(_stored_scale_shape(dialect, shape))} for {dialect.format}"


def _refuse_other_schemes(tensors: Mapping[str, Tensor], name: str, used: str) -> None:
    """Two producers may use one suffix. It gives nothing away if a dialect has `used` it."""
    for suffix, scheme in OTHER_SCHEMES.items():
        if suffix != used and key_of(name, suffix) in tensors:
            raise ValueError(f"{key_of(name, suffix)}: {scheme} are not supported; {SUPPORTED}")


def find_dialect(tensors: Mapping[str, Tensor], name: str, first: Sequence[Dialect] = ()) -> Dialect | None:
    """None if the layer is missing or not quantized. Those in `first` are tried before the others."""
    read = functools.cache(lambda suffix: tensors[key_of(name, suffix)])
    misfit, expected = None, []
    for dialect in (*first, *_USUAL_DIALECTS):
        if key_of(name, dialect.elements) not in tensors or key_of(name, dialect.telling) not in tensors:
            continue
        shape = _element_shape(dialect, read(dialect.elements))
        if shape and _fits(dialect, shape, read(dialect.telling)):
            _refuse_other_schemes(tensors, name, dialect.telling)
            return dialect
        if shape:
            expected.append(_expected_scales(dialect, shape))
        # An unquantized module may well have a `weight` and a `scale`.
        if dialect.telling != ".scale" or read(dialect.elements).dtype not in FLOATS:
            misfit = dialect
    _refuse_other_schemes(tensors, name, misfit.telling if misfit else "")
    if misfit is None:
        return None
    data, scale = read(misfit.elements), read(misfit.telling)
    raise ValueError(
        f"{key_of(name, misfit.elements)}: {data.dtype} {list(data.shape)} with a {misfit.telling[1:]} of "
        f"{scale.dtype} {list(scale.shape)} is not supported; {SUPPORTED}"
        + (f". Expected {', or '.join(dict.fromkeys(expected))}." if expected else "")
    )


def quantized_names(tensors: Mapping[str, Tensor]) -> list[str]:
    """Of the layers that have scales, by the names of their tensors alone."""
    pairs = {(dialect.telling, dialect.elements) for dialect in DIALECTS.values()}
    names = (
        key.removesuffix(scales)
        for key in tensors
        for scales, elements in pairs
        if key.endswith(scales) and key.removesuffix(scales) + elements in tensors
    )
    return list(dict.fromkeys(names))


# ---- Weights ----


def _plain_weight(dialect: Dialect, data: Tensor, scale: Tensor) -> QTensor:
    """Its elements and one-byte scales are bytes, and other scales are float32."""
    data = data.view(torch.uint8).flatten(-2) if dialect.blocked else data.view(torch.uint8)
    if not dialect.scales:
        return QTensor(dialect.format, data)
    facts = QUANTIZED[dialect.format]
    shape = (*data.shape[:-1], data.shape[-1] * facts.per_byte)
    scale = scale.view(torch.uint8) if facts.has_byte_scales else scale.float()
    if dialect.scale_rows:
        scale = repeat_rows(scale, dialect.scale_rows, shape[-2])
    return QTensor(dialect.format, data, scale.reshape(scale_shape(dialect.format, "rows", shape)))


def _packed_weight(tensors: Mapping[str, Tensor], name: str, dialect: Dialect) -> tuple[QTensor, list[str]]:
    """Also the suffixes of its zero points and its group index, of those that it has."""
    data = _packed.unpack_elements(dialect, tensors[key_of(name, dialect.elements)])
    scale = _packed.in_16_bits(_packed.turned(dialect, tensors[key_of(name, dialect.scales)])).contiguous()
    weight, suffixes = QTensor(dialect.format, data, scale), []
    _check_stated_shape(tensors, name, weight)
    key = key_of(name, dialect.zeros)
    if key not in tensors and not dialect.optional_zeros:
        raise ValueError(f"{key}: these {dialect.format} weights lack this tensor, their zero points")
    # Symmetric weights may come with signed zero points that are all 0, and not packed.
    if key in tensors and not (dialect.optional_zeros and tensors[key].dtype == torch.int8):
        weight.zero = _packed.unpack_zeros(key, dialect, tensors[key], scale)
        suffixes.append(dialect.zeros)
    if dialect.group_index and (key := key_of(name, dialect.group_index)) in tensors:
        _packed.check_group_index(key, tensors[key], weight.shape[-1], scale.shape[-1])
        suffixes.append(dialect.group_index)
    return weight, suffixes


def _check_stated_shape(tensors: Mapping[str, Tensor], name: str, weight: QTensor) -> None:
    key = key_of(name, ".weight_shape")
    if key in tensors and not (stated := tensors[key]).is_meta and stated.tolist() != list(weight.shape):
        widths = ". Only integers of 4 bits are supported." if weight.group_size else ""
        raise ValueError(f"{key}: it says {stated.tolist()}, and the weights are {list(weight.shape)}{widths}")


# ---- The layer ----


def _global_scale(key: str, stored: Tensor, dialect: Dialect, weight: QTensor, epilogue: str) -> Tensor:
    rows = weight.shape[:-1]
    scale = spread(dialect.multiplier(stored), rows, epilogue)
    if scale is None:
        shapes = f"its shape is {list(stored.shape)}, and the weights' is {list(weight.shape)}"
        raise ValueError(f"{key}: {shapes}. There must be one value, or one to each expert, gate, up or row.")
    if scale.is_meta:
        return scale
    _scales.check_global_scale(key, stored, scale, weight)
    return scale.where(_scales.usable(scale), 1.0)


def _check_input_scale(key: str, stored: Tensor, dialect: Dialect, weight: QTensor, epilogue: str) -> list[str]:
    # Fused layers may keep a scale for each of q, k and v.
    if stored.numel() > 3 and (len(weight.shape) == 2 or spread(stored, weight.shape[:-1], epilogue) is None):
        raise ValueError(f"{key}: its shape is {list(stored.shape)}. A layer or an expert has one input scale.")
    if stored.is_meta or not (bad := ~_scales.calibrated(dialect.multiplier(stored))).any():
        return []
    return [f"{_scales.describe_first(key, stored.float(), bad)}: this input scale was not calibrated, and is not used"]


def _companions(tensors: Mapping[str, Tensor], name: str, own: Sequence[str]) -> list[str]:
    """The suffixes of the harmless tensors beside a layer, which are not its `own`."""
    suffixes = []
    for suffix in COMPANIONS:
        key = key_of(name, suffix)
        if key in tensors and suffix not in own:
            tensor = tensors[key]
            if not tensor.is_meta and not is_harmless(suffix, tensor.detach):
                raise ValueError(f"{key}: it is not all zero, and tilejit does not apply it")
            suffixes.append(suffix)
    return suffixes


def _read_bias(tensors: Mapping[str, Tensor], key: str, weight: QTensor) -> Tensor | None:
    bias = tensors.get(key)
    if bias is not None and bias.shape != weight.shape[:-1]:
        raise ValueError(f"{key}: its shape is {list(bias.shape)}, and the weights are {list(weight.shape)}")
    if bias is not None and bias.element_size() == 1:
        raise ValueError(f"{key}: it is quantized ({bias.dtype}), and a bias must have 16 or 32 bits")
    return bias


def read_layer(
    tensors: Mapping[str, Tensor], name: str, epilogue: str = "", first: Sequence[Dialect] = ()
) -> Layer | None:
    """A layer with its scales checked, or None if it is missing or not quantized.

    `epilogue` is given for a layer that holds both gate and up, which may each have a global scale. `first` is
    find_dialect's.
    """
    if not (dialect := find_dialect(tensors, name, first)):
        return None
    elements, scales, global_scale, input_scale, _ = dialect.keys(name)
    data, stored_scales = tensors[elements], tensors[scales or global_scale]
    if dialect.packed_along:
        weight, own = _packed_weight(tensors, name, dialect)
    else:
        weight, own = _plain_weight(dialect, data, stored_scales), []
        _check_stated_shape(tensors, name, weight)
    if len(weight.shape) > 2 and f"{name}_bias" in tensors:  # transformers' name for the biases of experts
        dialect = dialect._replace(bias="_bias")

    doubts = _scales.check_block_scales(scales, weight) if scales and not data.is_meta else []
    small = _companions(tensors, name, own) + [suffix for suffix in own if suffix != dialect.zeros]
    if dialect.packed_along and not data.is_meta and (_packed.turned(dialect, stored_scales) != weight.scale).any():
        doubts.append(f"{scales}: int4 scales have 16 bits, so these are rounded to {weight.scale.dtype}")
        small.append(dialect.scales)
    if global_scale:
        if global_scale not in tensors:
            raise ValueError(f"{global_scale}: these {dialect.format} weights lack this tensor, their global scale")
        weight.global_scale = _global_scale(global_scale, tensors[global_scale], dialect, weight, epilogue)
        small.append(dialect.global_scale)
    if input_scale in tensors:
        doubts += _check_input_scale(input_scale, tensors[input_scale], dialect, weight, epilogue)
    bias = _read_bias(tensors, key_of(name, dialect.bias), weight)

    kept = {suffix: Kept.of(tensors[key_of(name, suffix)]) for suffix in small}
    types = data.dtype, stored_scales.dtype, tuple(stored_scales.shape)
    source = Source(*types, bias is not None, epilogue, kept, dialect.zeros in own)
    suffixes = dialect.elements, dialect.telling, *[dialect.bias] * (bias is not None), *own, *small
    keys = tuple(key_of(name, suffix) for suffix in dict.fromkeys(suffixes))
    return Layer(weight, bias, input_scale_of([source], dialect), dialect, (source,), keys, tuple(doubts))
