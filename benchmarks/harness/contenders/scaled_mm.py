"""PyTorch's FP8 product with a scale for each row of both operands, or with block scales."""

import functools

import torch

from ..cases import FLOATS, FP8_BLOCKS, Product
from ..problems import Problem, Unsupported
from . import Call, Setting


def settings(problem: Problem) -> list[Setting]:
    if problem.a == "fp8-group" and problem.b in FP8_BLOCKS:
        if problem.m % 4 or problem.n % 16 or problem.k % 512:
            raise Unsupported("with block scales it is compared on multiples of 4 × 16 × 512 alone")
        return [{}]
    if (problem.a, problem.b) != ("fp8-row", "fp8-row"):
        raise Unsupported("it is compared on fp8-row × fp8-row, and fp8-group × fp8-group or fp8-block, alone")
    # The fast one never moves its sums to fp32 registers, so it is less exact than tilejit may be.
    return [{"use_fast_accum": False}, {"use_fast_accum": True}]


def load(case: Product, setting: Setting) -> Call:
    a, b = case.a, case.b
    assert a.scale is not None and b.scale is not None
    out_dtype = FLOATS[case.problem.out]
    # It wants the scales of 1 × 128 elements with the rows contiguous.
    a_scale = a.scale.T.contiguous().T if a.format == "fp8-group" else a.scale
    b_scale = b.scale.T.contiguous().T if b.format == "fp8-group" else b.scale
    return functools.partial(torch._scaled_mm, a.data, b.data.T, a_scale, b_scale.T, out_dtype=out_dtype, **setting)
