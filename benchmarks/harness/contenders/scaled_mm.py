"""PyTorch's FP8 product with a scale for each row of both operands."""

import functools

import torch

from ..cases import FLOATS, Product
from ..problems import Problem, Unsupported
from . import Call, Setting


def settings(problem: Problem) -> list[Setting]:
    if (problem.a, problem.b) != ("fp8-row", "fp8-row"):
        raise Unsupported("it is compared on fp8-row × fp8-row alone")
    # The fast one never moves its sums to fp32 registers, so it is less exact than tilejit may be.
    return [{"use_fast_accum": False}, {"use_fast_accum": True}]


def load(case: Product, setting: Setting) -> Call:
    a, b = case.a, case.b
    assert a.scale is not None and b.scale is not None
    out_dtype = FLOATS[case.problem.out]
    return functools.partial(torch._scaled_mm, a.data, b.data.T, a.scale, b.scale.T, out_dtype=out_dtype, **setting)
