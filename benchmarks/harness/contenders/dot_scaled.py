"""A plain Triton kernel around `tl.dot_scaled`, which decodes to bf16 where there are no FP4 tensor cores."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..cases import BLOCKS, FLOATS, Matrix, Product
from ..problems import Problem, Unsupported
from . import Call, Setting

_ELEMENTS = {"bf16": "bf16", "f16": "fp16", "fp8-row": "e4m3", "mxfp4": "e2m1", "nvfp4": "e2m1"}

_KEYS = ("BLOCK_M", "BLOCK_N", "BLOCK_K", "num_warps", "num_stages")
_TILES = {  # by the most rows that they are for
    16: [(16, 32, 512, 2, 4), (16, 64, 256, 4, 4), (16, 64, 512, 4, 3)],
    64: [(32, 64, 256, 4, 4), (64, 64, 128, 4, 4), (64, 64, 256, 4, 3)],
    512: [(64, 64, 128, 4, 4), (64, 128, 128, 4, 3), (128, 128, 128, 8, 3)],
    float("inf"): [(128, 128, 128, 4, 3), (128, 256, 64, 8, 3), (256, 128, 64, 8, 4), (256, 128, 128, 8, 3)],
}


@triton.jit
def _load(matrix: tl.tensor, rows: tl.tensor, step: tl.tensor, WIDTH: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tensor:
    columns = step * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    pointers = matrix + rows[:, None] * WIDTH + columns
    return tl.load(pointers) if WIDTH % COLUMNS == 0 else tl.load(pointers, columns < WIDTH, 0.0)


@triton.jit(do_not_specialize=["m"])
def _multiply(
    a: tl.tensor,
    a_scale: tl.tensor,
    b: tl.tensor,
    b_scale: tl.tensor,
    row_scale: tl.tensor,
    out: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    K: tl.constexpr,
    A_ELEMENT: tl.constexpr,
    SCALE_BLOCK: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    a_rows, b_rows = rows % m, columns % n  # past an edge, loads repeat rows and their results are dropped
    A_PER_ITEM: tl.constexpr = 2 if A_ELEMENT == "e2m1" else 1
    sums = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for step in range(tl.cdiv(K, BLOCK_K)):
        x = _load(a, a_rows, step, K // A_PER_ITEM, BLOCK_K // A_PER_ITEM)
        x_scale = None if a_scale is None else _load(a_scale, a_rows, step, K // SCALE_BLOCK, BLOCK_K // SCALE_BLOCK)
        w = _load(b, b_rows, step, K // 2, BLOCK_K // 2)
        w_scale = _load(b_scale, b_rows, step, K // SCALE_BLOCK, BLOCK_K // SCALE_BLOCK)
        sums = tl.dot_scaled(x, x_scale, A_ELEMENT, w.T, w_scale, "e2m1", sums, fast_math=True)
    if row_scale is not None:
        sums *= tl.load(row_scale + a_rows)[:, None]
    tl.store(out + rows[:, None] * n + columns[None, :], sums, (rows[:, None] < m) & (columns[None, :] < n))


def settings(problem: Problem) -> list[Setting]:
    if problem.op != "gemm":
        raise Unsupported("it has no expert layer")
    if problem.b not in BLOCKS:
        raise Unsupported("it is compared on FP4 weights alone")
    if problem.a in ("fp8-tensor", "fp8-group", "mxfp8"):
        raise Unsupported("of FP8 activations, it is compared on fp8-row alone")
    if problem.b == "nvfp4" and torch.cuda.get_device_capability() < (10, 0):
        raise Unsupported("without FP4 tensor cores it decodes only E8M0 scales, and nvfp4's do not compile")
    if max(problem.m * problem.k, problem.n * problem.k, problem.m * problem.n) >= 2**31:
        raise Unsupported("its offsets have 32 bits")
    tiles = next(tiles for most_rows, tiles in _TILES.items() if problem.m <= most_rows)
    return [dict(zip(_KEYS, tile, strict=True)) for tile in tiles]


def _block_scales(matrix: Matrix) -> Tensor | None:
    if matrix.scale is None or matrix.format not in BLOCKS:
        return None
    return matrix.scale.view(torch.float8_e4m3fn) if matrix.format == "nvfp4" else matrix.scale


def load(case: Product, setting: Setting) -> Call:
    a, b, problem = case.a, case.b, case.problem
    row_scale = a.scale if a.format == "fp8-row" else None
    if b.global_scale is not None:
        row_scale = (b.global_scale * (1 if a.global_scale is None else a.global_scale)).repeat(problem.m)
    operands = a.data, _block_scales(a), b.data, _block_scales(b), row_scale
    constants = problem.k, _ELEMENTS[a.format], BLOCKS[b.format]
    grid = triton.cdiv(problem.m, setting["BLOCK_M"]), triton.cdiv(problem.n, setting["BLOCK_N"])

    def call() -> Tensor:
        out = a.data.new_empty(problem.m, problem.n, dtype=FLOATS[problem.out])
        _multiply[grid](*operands, out, problem.m, problem.n, *constants, **setting)
        return out

    return call
