"""The steps around an expert layer's two products, for peers that have only the products.

Each is one fused kernel, as in a server. The sort is left out of a peer's time, though it is part of tilejit's.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from .cases import ExpertLayer

_COLUMNS = 1024  # to a program


class Order(NamedTuple):
    tokens: Tensor  # of each sorted row
    experts: Tensor  # of each sorted row
    rows: Tensor  # of each token's each slot
    offsets: Tensor  # each expert's first row, then the end


def sort_by_expert(case: ExpertLayer) -> Order:
    experts, slots = case.ids.flatten().sort(stable=True)
    every = torch.arange(case.problem.groups + 1, dtype=torch.int32, device=experts.device)
    offsets = torch.searchsorted(experts, every, out_int32=True)
    return Order(slots // case.problem.top_k, experts, slots.argsort(), offsets)


@triton.jit
def _activate(
    both: tl.tensor,
    bias: tl.tensor,
    experts: tl.tensor,
    out: tl.tensor,
    WIDTH: tl.constexpr,
    OSS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row, first = tl.program_id(0).to(tl.int64), tl.program_id(1) * COLUMNS
    columns = first + tl.arange(0, COLUMNS)
    if OSS:  # one contiguous load, since a load of every other element is not vectorized
        places = 2 * first + tl.arange(0, 2 * COLUMNS)
        inside = places < 2 * WIDTH
    else:
        places = columns[:, None] + WIDTH * tl.arange(0, 2)[None, :]
        inside = columns[:, None] < WIDTH
    pairs = tl.load(both + row * 2 * WIDTH + places, inside).to(tl.float32)
    if bias is not None:
        pairs += tl.load(bias + tl.load(experts + row) * 2 * WIDTH + places, inside).to(tl.float32)
    gate, up = tl.split(tl.reshape(pairs, (COLUMNS, 2)))
    if OSS:
        gate = tl.minimum(gate, 7.0)
        result = gate * tl.sigmoid(1.702 * gate) * (tl.clamp(up, -7.0, 7.0) + 1)
    else:
        result = gate * tl.sigmoid(gate) * up
    tl.store(out + row * WIDTH + columns, result, columns < WIDTH)


def activate(both: Tensor, epilogue: str, bias: Tensor | None = None, experts: Tensor | None = None) -> Tensor:
    rows, width = both.shape[0], both.shape[1] // 2
    out = both.new_empty(rows, width)
    _activate[rows, triton.cdiv(width, _COLUMNS)](both, bias, experts, out, width, epilogue == "swiglu-oss", _COLUMNS)
    return out


@triton.jit
def _combine(
    results: tl.tensor,
    rows: tl.tensor,
    bias: tl.tensor,
    ids: tl.tensor,
    routing: tl.tensor,
    out: tl.tensor,
    WIDTH: tl.constexpr,
    TOP_K: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    inside = columns < WIDTH
    total = tl.zeros((COLUMNS,), tl.float32)
    for choice in tl.static_range(TOP_K):
        slot = token * TOP_K + choice
        row = slot if rows is None else tl.load(rows + slot)
        result = tl.load(results + row * WIDTH + columns, inside).to(tl.float32)
        if bias is not None:
            result += tl.load(bias + tl.load(ids + slot) * WIDTH + columns, inside).to(tl.float32)
        total += result * tl.load(routing + slot)
    tl.store(out + token * WIDTH + columns, total, inside)


def combine(results: Tensor, case: ExpertLayer, rows: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
    """The weighted sum of each token's results. Without `rows`, those are in the order of `case.ids`."""
    out = torch.empty_like(case.x)
    tokens, width = out.shape
    grid = tokens, triton.cdiv(width, _COLUMNS)
    _combine[grid](results, rows, bias, case.ids, case.routing, out, width, case.problem.top_k, _COLUMNS)
    return out
