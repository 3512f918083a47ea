"""tilejit with the tile that it chooses unasked, on weights that are prepared, and settled as tilejit.Linear's are."""

import functools

import tilejit
from tilejit._calls import settle

from ..cases import FLOATS, Case, Matrix, Product
from ..problems import Problem
from . import Call, Setting


def settings(problem: Problem) -> list[Setting]:
    return [{}]


def _wrap(matrix: Matrix) -> tilejit.QTensor:
    return tilejit.QTensor(matrix.format, matrix.data, matrix.scale, matrix.global_scale, zero=matrix.zero)


def _weights(matrix: Matrix) -> tilejit.QTensor:
    w = tilejit.prepare(_wrap(matrix))
    settle(w.data)
    return w


def load(case: Case, setting: Setting) -> Call:
    precision = case.problem.precision
    if isinstance(case, Product):
        x = case.a.data if case.a.format in FLOATS else _wrap(case.a)
        out_dtype = FLOATS[case.problem.out]
        return functools.partial(tilejit.gemm, x, _weights(case.b), out_dtype=out_dtype, precision=precision)
    return functools.partial(
        tilejit.moe,
        case.x,
        _weights(case.gate_up),
        _weights(case.down),
        case.ids,
        case.routing,
        epilogue=case.problem.epilogue,
        gate_up_bias=case.gate_up_bias,
        down_bias=case.down_bias,
        precision=precision,
    )
