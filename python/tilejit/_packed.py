"""Integer weights, which checkpoints pack eight to a 32-bit word, each producer in its own order."""

from typing import Protocol

import torch
from torch import Tensor

PER_WORD = 8
USUAL_ZERO = 8  # the zero point of weights that have none of their own


class Packing(Protocol):
    """Those of a dialect's fields that say where the values lie."""

    @property
    def packed_along(self) -> str: ...
    @property
    def transposed(self) -> bool: ...
    @property
    def nibble_order(self) -> str: ...
    @property
    def zero_offset(self) -> int: ...


def turned(how: Packing, tensor: Tensor) -> Tensor:
    """Between [..., N, columns] and the dialect's order of the two."""
    return tensor.mT if how.transposed else tensor


def nibbles_of(data: Tensor) -> Tensor:
    """Of bytes, each low half first."""
    return torch.stack([data & 15, data >> 4], -1).flatten(-2)


def _bytes_of(nibbles: Tensor) -> Tensor:
    return _retyped(nibbles[..., 0::2] | nibbles[..., 1::2] << 4, torch.uint8)


def _retyped(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """A last dimension of size 1 may have any stride, which `view` does not take."""
    return tensor.contiguous().flatten().view(dtype).view(*tensor.shape[:-1], -1)


def _order(how: Packing) -> list[int]:
    """The row that each nibble of a word holds."""
    return [int(digit) for digit in how.nibble_order] or list(range(PER_WORD))


def _unpack_rows(how: Packing, words: Tensor, n: int) -> Tensor:
    """Words that are packed along N, as [..., N, columns] nibbles."""
    nibbles: Tensor = nibbles_of(_retyped(turned(how, words).mT, torch.uint8)).unflatten(-1, (-1, PER_WORD))
    places = [_order(how).index(row) for row in range(PER_WORD)]
    return nibbles[..., places].flatten(-2)[..., :n].mT


def _pack_rows(how: Packing, nibbles: Tensor) -> Tensor:
    padded = torch.nn.functional.pad(nibbles.mT, (0, -nibbles.shape[-2] % PER_WORD))
    ordered = padded.unflatten(-1, (-1, PER_WORD))[..., _order(how)].flatten(-2)
    return turned(how, _retyped(_bytes_of(ordered), torch.int32).mT).contiguous()


def element_shape(how: Packing, words: Tensor) -> tuple[int, ...]:
    """[..., N, K]"""
    *matrices, n, k = turned(how, words).shape
    return (*matrices, n * PER_WORD, k) if how.packed_along == "n" else (*matrices, n, k * PER_WORD)


def unpack_elements(how: Packing, words: Tensor) -> Tensor:
    """As [..., N, K/2] bytes."""
    if how.packed_along == "n":
        return _bytes_of(_unpack_rows(how, words, element_shape(how, words)[-2]))
    return _retyped(turned(how, words), torch.uint8)


def pack_elements(how: Packing, data: Tensor) -> Tensor:
    if how.packed_along == "n":
        return _pack_rows(how, nibbles_of(data))
    return turned(how, _retyped(data, torch.int32)).contiguous()


def unpack_zeros(key: str, how: Packing, words: Tensor, scale: Tensor) -> Tensor | None:
    """A byte for each of the [..., N, groups] scales. None if they are all the usual one."""
    *matrices, n, groups = scale.shape
    expected = turned(how, scale.new_empty(*matrices, -(-n // PER_WORD), groups, device="meta")).shape
    if words.dtype != torch.int32 or words.shape != expected:
        raise ValueError(
            f"{key}: it is {words.dtype} {list(words.shape)}, and zero points of 4 bits are torch.int32 "
            f"{list(expected)}. Other widths are not supported."
        )
    zero = ((_unpack_rows(how, words, n) + how.zero_offset) & 15).contiguous()
    return zero if zero.is_meta or (zero != USUAL_ZERO).any() else None


def zeros_or_usual(zero: Tensor | None, scale: Tensor) -> Tensor:
    return torch.full_like(scale, USUAL_ZERO, dtype=torch.uint8) if zero is None else zero


def pack_zeros(how: Packing, zero: Tensor) -> Tensor:
    return _pack_rows(how, (zero - how.zero_offset) & 15)


def check_group_index(key: str, index: Tensor, k: int, groups: int) -> None:
    if index.shape[-1:] != (k,):
        raise ValueError(f"{key}: its shape is {list(index.shape)}, and these weights have {k} columns of 4 bits")
    if not index.is_meta and (index != torch.arange(k, device=index.device) // (k // groups)).any():
        raise ValueError(
            f"{key}: it reorders the columns, or its groups are unequal, which is not supported. Quantize the model "
            "without activation order (desc_act)."
        )


def in_16_bits(scale: Tensor) -> Tensor:
    """In the type that loses least of them."""
    if scale.element_size() == 2:
        return scale
    choices = scale.bfloat16(), scale.half()
    if scale.is_meta or not scale.numel():
        return choices[0]
    return min(choices, key=lambda rounded: float((rounded / scale - 1).nan_to_num(0).abs().max()))
