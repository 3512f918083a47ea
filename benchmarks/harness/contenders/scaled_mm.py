"""PyTorch's FP8 product, with scales for each tensor, each row, or each block."""

import functools

import torch
from torch import Tensor
from torch.nn import functional

from ..cases import FLOATS, FP8_BLOCKS, Product
from ..problems import Problem, Unsupported
from . import Call, Setting

_WHOLE_ROWS = ("fp8-tensor", "fp8-row")  # one scale covers all of K
_SCALES_IN_16_BYTES = 4  # cuBLAS starts each run of block scales at such a boundary


def settings(problem: Problem) -> list[Setting]:
    in_blocks = problem.a == "fp8-group" and problem.b in FP8_BLOCKS
    if problem.op != "gemm" or not (in_blocks or (problem.a in _WHOLE_ROWS and problem.b in _WHOLE_ROWS)):
        raise Unsupported("it takes fp8-tensor or fp8-row on both sides, or fp8-group × fp8-group or fp8-block")
    multiple = 128 if in_blocks else 16
    if problem.n % multiple or problem.k % multiple:
        raise Unsupported(f"with these scales it is compared where N and K are multiples of {multiple}")
    # The fast one never moves its sums to fp32 registers, so it is less exact than tilejit may be.
    return [{}] if in_blocks else [{"use_fast_accum": False}, {"use_fast_accum": True}]


def _pad_rows(matrix: Tensor) -> Tensor:
    padded = matrix.new_zeros(len(matrix) + -len(matrix) % _SCALES_IN_16_BYTES, matrix.shape[1])
    padded[: len(matrix)] = matrix
    return padded


def _column_major(matrix: Tensor) -> Tensor:
    return matrix.new_empty(matrix.T.shape).copy_(matrix.T).T


def _in_blocks(case: Product) -> Call:
    """M is padded beforehand, as a server's buffers are. Only the newer entry point takes padded scales of weights."""
    a, b, recipes = case.a, case.b, functional.ScalingType
    assert a.scale is not None and b.scale is not None
    if b.format == "fp8-block":
        b_scale, b_recipe = _pad_rows(b.scale.T), recipes.BlockWise128x128
    else:
        b_scale, b_recipe = b.scale, recipes.BlockWise1x128
    scales = _column_major(_pad_rows(a.scale)), recipes.BlockWise1x128, _column_major(b_scale), b_recipe
    x, dtype = _pad_rows(a.data), FLOATS[case.problem.out]
    return lambda: functional.scaled_mm(x, b.data.T, *scales, output_dtype=dtype)[: case.problem.m]


def load(case: Product, setting: Setting) -> Call:
    a, b = case.a, case.b
    if a.format == "fp8-group":
        return _in_blocks(case)
    a_scale, b_scale = (w.global_scale if w.scale is None else w.scale for w in (a, b))
    assert a_scale is not None and b_scale is not None
    if "fp8-row" in (a.format, b.format):  # then it needs a scale for each row of both
        a_scale = a_scale.new_empty(case.problem.m, 1).copy_(a_scale)
        b_scale = b_scale.new_empty(case.problem.n, 1).copy_(b_scale).T
    out_dtype = FLOATS[case.problem.out]
    return functools.partial(torch._scaled_mm, a.data, b.data.T, a_scale, b_scale, out_dtype=out_dtype, **setting)
