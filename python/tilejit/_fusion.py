"""Runs several layers of a checkpoint as one product, and keeps their own names in the state_dict."""

import copy
import functools
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ._dialects import Layer, join, read_layer, write_layer
from ._layers import Linear


@dataclass(frozen=True)
class Fusion:
    """The layers that a module's child `name` holds: a tuple of names for each expert, or one for a plain matrix."""

    name: str
    parts: tuple[tuple[str, ...], ...]
    rows: tuple[int, ...]  # of each layer in such a tuple
    stacked: bool = False

    def read(self, tensors: Mapping[str, Tensor], prefix: str) -> Layer | None:
        """None unless all the parts are quantized, and in one dialect."""
        matrices: list[Layer] = []
        for names in self.parts:
            layers = [layer for name in names if (layer := read_layer(tensors, prefix + name))]
            if len(layers) < len(names) or any(layer.dialect != (matrices or layers)[0].dialect for layer in layers):
                return None
            for name, layer, rows in zip(names, layers, self.rows, strict=True):
                if layer.weight.shape != (rows, (matrices or layers)[0].weight.shape[-1]):
                    raise ValueError(f"{prefix}{name}: its shape, {list(layer.weight.shape)}, is not the model's")
            matrices.append(join(layers, torch.cat) if len(layers) > 1 else layers[0])
        return join(matrices, torch.stack) if self.stacked else matrices[0]

    def keys(self, layer: Layer, prefix: str) -> list[str]:
        return [key for names in self.parts for name in names for key in layer.dialect.keys(prefix + name)]

    def attach(self, parent: nn.Module) -> None:
        # PyTorch sets an attribute on a state_dict hook, which a bound method does not allow.
        parent.register_state_dict_post_hook(functools.partial(self._split))
        parent.register_load_state_dict_pre_hook(self._join)

    def _split(self, module: nn.Module, state: dict[str, Tensor], prefix: str, *_: object) -> None:
        whole = read_layer(state, prefix + self.name)
        assert whole is not None
        for key in whole.dialect.keys(prefix + self.name):
            state.pop(key, None)
        for index, names in enumerate(self.parts):
            matrix, first = whole.select(index) if self.stacked else whole, 0
            for name, rows in zip(names, self.rows, strict=True):
                state.update(write_layer(matrix.select(slice(first, first + rows)), prefix + name))
                first += rows

    def _join(self, module: nn.Module, state: dict[str, Tensor], prefix: str, *_: object) -> None:
        if whole := self.read(state, prefix):
            for key in self.keys(whole, prefix):
                state.pop(key, None)
            state.update(write_layer(whole, prefix + self.name))


# What the first of some fused layers computed for the others, until they have taken it.
_ahead = threading.local()


class Part(nn.Module):
    """Stands in for one of several layers that a model calls in turn on the same tensor, such as q, k and v.

    The first computes them all. One that is called on its own, or on another tensor, computes its result itself.
    """

    def __init__(self, whole: Linear, rows: Sequence[int], index: int) -> None:
        super().__init__()
        vars(self)["whole"] = whole  # the parent owns it
        self.rows, self.index = tuple(rows), index
        self.in_features, self.out_features = whole.in_features, rows[index]

    whole: Linear

    def forward(self, x: Tensor) -> Tensor:
        if self.index == 0:
            first, *rest = self.whole(x).split(self.rows, -1)
            _ahead.results = (self.whole, x, dict(enumerate(rest, 1)))
            return first  # type: ignore[no-any-return]
        ahead = getattr(_ahead, "results", None)
        if ahead is None or ahead[0] is not self.whole or ahead[1] is not x or self.index not in ahead[2]:
            return self.whole(x).split(self.rows, -1)[self.index]  # type: ignore[no-any-return]
        result: Tensor = ahead[2].pop(self.index)
        if not ahead[2]:
            _ahead.results = None
        return result

    def extra_repr(self) -> str:
        return f"part {self.index + 1} of {len(self.rows)}, out_features={self.out_features}"


class GatedMLP(nn.Module):
    """down(silu(gate(x)) · up(x)), with the activation in gate_up's epilogue."""

    def __init__(self, gate_up_proj: Linear, down_proj: nn.Module) -> None:
        super().__init__()
        self.gate_up_proj, self.down_proj = gate_up_proj, down_proj

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.down_proj(self.gate_up_proj(x))
        return result


# ---- Models differ in clamps and multipliers that no name shows, so they are tried on numbers ----


def _sample() -> Tensor:
    """Reaches past any clamp."""
    return torch.linspace(-4, 4, 128, dtype=torch.float32, device="cpu").mul(37).sin().mul(6).sinh().view(1, 1, -1)


def is_swiglu_mlp(module: nn.Module) -> bool:
    stand_ins = {"gate_proj": nn.Identity(), "up_proj": nn.Tanhshrink(), "down_proj": nn.Hardshrink()}
    if any(name.partition(".")[0] not in stand_ins for name in module.state_dict()):
        return False
    trial, x = copy.copy(module), _sample()
    trial._modules = {**module._modules, **stand_ins}
    expected = nn.functional.hardshrink(nn.functional.silu(x) * nn.functional.tanhshrink(x))
    try:
        return torch.allclose(trial(x), expected)
    except (AttributeError, RuntimeError, TypeError, ValueError):  # its forward is of another kind altogether
        return False


def experts_epilogue(experts: nn.Module) -> str | None:
    """The epilogue that is the activation of these transformers experts, if any is."""
    apply_gate, x = getattr(experts, "_apply_gate", None), _sample()[0]
    gate, up = x[:, ::2].clamp(max=7), x[:, 1::2].clamp(-7, 7)
    expected = {
        "swiglu": nn.functional.silu(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1],
        "swiglu-oss": gate * torch.sigmoid(1.702 * gate) * (up + 1),
    }
    return next(
        (name for name, result in expected.items() if apply_gate and torch.allclose(apply_gate(x), result)), None
    )
