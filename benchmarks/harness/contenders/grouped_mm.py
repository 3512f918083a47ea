"""An expert layer on PyTorch's grouped product, with bf16 copies of the weights."""

import torch
from torch import Tensor

from ..cases import ExpertLayer
from ..expert_steps import activate, combine, sort_by_expert
from ..problems import Problem, Unsupported
from . import Call, Setting


def settings(problem: Problem) -> list[Setting]:
    if (problem.op, problem.a) != ("moe", "bf16"):
        raise Unsupported("it is compared on bf16 expert layers alone")
    return [{}]


def load(case: ExpertLayer, setting: Setting) -> Call:
    gate_up, down = case.gate_up.decode(torch.bfloat16).mT, case.down.decode(torch.bfloat16).mT
    order = sort_by_expert(case)
    ends = order.offsets[1:].clone()

    def call() -> Tensor:
        both = torch._grouped_mm(case.x.index_select(0, order.tokens), gate_up, offs=ends)
        hidden = activate(both, case.problem.epilogue, case.gate_up_bias, order.experts)
        return combine(torch._grouped_mm(hidden, down, offs=ends), case, order.rows, case.down_bias)

    return call
