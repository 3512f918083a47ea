"""Moves a gated MLP's activation into the epilogue of its gate_up.

That saves a launch, and lets down start loading its weights while gate_up ends.
"""

import contextlib
from typing import Any

import torch
from torch import Tensor, nn

from . import _hooks
from ._linear import TilejitLinearMethod


class _Applied(nn.Module):
    """In place of an activation that gate_up has applied."""

    def forward(self, x: Tensor, *_: object) -> Tensor:
        return x


def _epilogue_of(activation: Any) -> str | None:
    activation = _hooks.bare_activation(activation)
    if type(activation) is _hooks.SiluAndMul:
        return "swiglu"
    if type(activation) is _hooks.GeluAndMul and activation.approximate == "tanh":
        return "geglu"
    return None


def _only_activates(mlp: Any) -> bool:
    """Whether gate_up's result goes through `act_fn` to down. A trial passes an object that nothing else can use."""
    projected, activated, received = object(), object(), []
    gate_up, children = mlp.gate_up_proj, mlp._modules

    def down(x: object) -> None:
        received.append(x)
        raise RuntimeError("the trial ends here")

    mlp._modules = children | {
        "gate_up_proj": lambda _: (projected, None) if gate_up.return_bias else projected,
        "act_fn": lambda x, *_: activated if x is projected else None,
        "down_proj": down,
    }
    try:
        with contextlib.suppress(AttributeError, RuntimeError, TypeError, ValueError):
            mlp.forward(torch.zeros(1, gate_up.input_size, device="cpu"))
    finally:
        mlp._modules = children
    return received == [activated]


def fuse_activation(module: Any) -> None:
    """Leaves a module of any other kind as it is."""
    children = dict(module.named_children())
    gate_up, epilogue = children.get("gate_up_proj"), _epilogue_of(children.get("act_fn"))
    method = getattr(gate_up, "quant_method", None)
    if not (epilogue and isinstance(method, TilejitLinearMethod)) or method.may_get_adapters:
        return
    is_gate_then_up = method.widths == [method.widths[0]] * 2 and not getattr(gate_up, "gather_output", False)
    if is_gate_then_up and _only_activates(module):
        method.epilogue = epilogue
        module.act_fn = _Applied()
