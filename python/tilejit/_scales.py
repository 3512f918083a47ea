"""Checks a layer's scales as it is loaded. Kernels do not: one NaN there would reach every logit."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ._formats import QUANTIZED
from ._packed import zeros_or_usual
from ._qtensor import QTensor

_POWER_NAN, _E4M3_NAN = 0xFF, 0x7F


def usable(scale: Tensor) -> Tensor:
    return scale.isfinite() & (scale > 0)


def calibrated(input_scale: Tensor) -> Tensor:
    """A quantizer divides by it, so it must not be subnormal either."""
    return input_scale.isfinite() & (input_scale >= torch.finfo(torch.float32).tiny)


def describe_first(key: str, values: Tensor, bad: Tensor) -> str:
    """The start of a message about the values where `bad` is set."""
    if bad.numel() == 1:
        return f"{key}: it is {float(values)}"
    index = tuple(bad.nonzero()[0].tolist())
    return f"{key}: {int(bad.sum())} of its {bad.numel()} values, such as {float(values[index])} at {list(index)}"


def _nonzero_bytes(weight: QTensor) -> Tensor:
    """Whether each byte of elements holds anything but zeros, of either sign."""
    if weight.group_size:
        zero = zeros_or_usual(weight.zero, weight.scale).repeat_interleave(weight.group_size // 2, -1)
        return weight.data != (zero | zero << 4)
    return (weight.data & (0xFF ^ QUANTIZED[weight.format].zero_bits)) != 0


def _covers_any(weight: QTensor) -> Tensor:
    """Whether each scale covers anything but zeros."""
    facts, nonzero = QUANTIZED[weight.format], _nonzero_bytes(weight)
    if not facts.block:
        return nonzero.any(-1)
    rows, columns = facts.scale_rows, (weight.group_size or facts.block) // facts.per_byte
    padded = torch.nn.functional.pad(nonzero, (0, -nonzero.shape[-1] % columns, 0, -nonzero.shape[-2] % rows))
    *matrices, n, k = padded.shape
    return padded.view(*matrices, n // rows, rows, k // columns, columns).any(-1).any(-2)


def _are_ordinary(scale: Tensor) -> bool:
    """A quick look at E4M3 scales, of which a large model has billions: none is zero, NaN or negative."""
    if scale.dtype != torch.float8_e4m3fn or not scale.numel():
        return False
    least, most = scale.view(torch.uint8).aminmax()
    return int(least) > 0 and int(most) < _E4M3_NAN


def check_block_scales(key: str, weight: QTensor) -> list[str]:
    """Raises for scales that would give wrong results, and returns warnings about doubtful ones.

    `weight` has its elements and one-byte scales as bytes.
    """
    facts = QUANTIZED[weight.format]
    scale = weight.scale.view(facts.scale_dtypes[0]) if facts.has_byte_scales else weight.scale
    if facts.scale_kind == "power":  # never zero
        if (nan := scale == _POWER_NAN).any():
            raise ValueError(f"{describe_first(key, scale, nan)}, which is NaN. Quantize the layer again.")
        # A matrix with only the least one, 2⁻¹²⁷, is what a producer leaves that never filled its scales.
        unfilled = (scale.flatten(-2).amax(-1) == 0) if scale.numel() else scale.new_zeros((), dtype=torch.bool)
        if unfilled.any() and _nonzero_bytes(weight)[unfilled].any():
            return [f"{key}: a whole matrix has scales whose bytes are 0, which erase weights that are not zero"]
        return []
    if facts.scale_kind != "float":
        raise NotImplementedError(f"{key}: tilejit has no check for {facts.scale_kind} scales")

    if _are_ordinary(scale):
        return []
    scale = scale.float()
    if (bad := ~scale.isfinite()).any():
        raise ValueError(f"{describe_first(key, scale, bad)}: a scale must be finite. Quantize the layer again.")
    doubts = []
    if not facts.has_group_size and (negative := scale < 0).any():  # integers may have scales of either sign
        doubts.append(f"{describe_first(key, scale, negative)}: a negative scale turns the signs of its weights")
    if not (zero := scale == 0).any():
        return doubts
    lost = zero & _covers_any(weight)
    if not lost.any():
        return doubts
    message = f"{describe_first(key, scale, lost)}: a scale of 0 erases weights that are not zero"
    # A scale of 8 or 16 bits may round to zero where the weights are tiny.
    whole_matrix = zero.flatten(-2).all(-1) & lost.flatten(-2).any(-1) if weight.scale.element_size() < 4 else lost
    if whole_matrix.any():
        raise ValueError(f"{message}. Quantize the layer again.")
    return [*doubts, message]


def check_global_scale(key: str, stored: Tensor, of_rows: Tensor, weight: QTensor) -> None:
    """`of_rows` is the multiplier of each row. That of a row of zeros, as in a pruned expert, may be anything."""
    if (bad := ~usable(of_rows)).any() and (bad & _nonzero_bytes(weight).any(-1)).any():
        stored = stored.float()
        where = describe_first(key, stored, ~(usable(stored) & usable(1 / stored)) | ~usable(of_rows).any())
        raise ValueError(f"{where}: a global scale must be positive and finite. Quantize the layer again.")


def shared_input_scale(multipliers: Sequence[Tensor], divides: bool) -> Tensor | None:
    """The scale for an input that several layers or experts share: the largest, so that none saturates.

    None means that each call computes the scale from its input. That is so if any was never calibrated, since such an
    expert's activations may be larger than all the others'.
    """
    if not multipliers:
        return None
    values = torch.cat([each.flatten() for each in multipliers])
    if values.is_meta:
        return values.max()
    # compressed-tensors writes 1 for an expert that no token reached, which would cost the others their precision.
    placeholder = divides and bool((values == 1).any()) and not bool((values == 1).all())
    if placeholder or not values.numel() or not calibrated(values).all():
        return None
    return values.max()
