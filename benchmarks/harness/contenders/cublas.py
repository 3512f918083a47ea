"""cuBLAS on bf16 copies of both operands: what a user has without quantizing."""

import functools

import torch

from ..cases import Product
from ..problems import Problem, Unsupported
from . import Call, Setting


def settings(problem: Problem) -> list[Setting]:
    if problem.op != "gemm":
        raise Unsupported("it has no expert layer")
    return [{}]


def load(case: Product, setting: Setting) -> Call:
    return functools.partial(torch.mm, case.a.decode(torch.bfloat16), case.b.decode(torch.bfloat16).T)
