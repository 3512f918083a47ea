"""Runs several layers of a checkpoint as one product, and keeps their own names in the state_dict."""

import copy
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor, nn

from ._dialects import DEFAULT_DIALECTS, Dialect, Layer, interleave, join
from ._layers import NOT_A_TENSOR, Product, StandsForLinear
from ._reload import Plain, Report, hand_over, is_given, possible_keys
from ._writing import write_layer

# The layers that models call in turn on one input, by the name of the product that they become.
SHARED_INPUTS = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}
# What the epilogues of a GatedMLP make of the gate.
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "swiglu": nn.functional.silu,
    "geglu": functools.partial(nn.functional.gelu, approximate="tanh"),
}


@dataclass(frozen=True)
class Fusion:
    """The layers that a module's child `name` holds: a tuple of names for each expert, or one for a plain matrix.

    A pickled model names this class, its fields, `_split` and `_join`.
    """

    name: str
    parts: tuple[tuple[str, ...], ...]
    rows: tuple[int, ...]  # of each layer in such a tuple
    stacked: bool = False
    interleaved: bool = False  # the layers' rows alternate in the matrix

    def slices(self) -> list[slice]:
        """Each layer's rows of a matrix."""
        count = len(self.rows)
        if self.interleaved:
            return [slice(index, None, count) for index in range(count)]
        return [slice(sum(self.rows[:index]), sum(self.rows[: index + 1])) for index in range(count)]

    @property
    def merge(self) -> Callable[[list[Tensor]], Tensor]:
        """Makes one matrix of the layers' rows."""
        return interleave if self.interleaved else torch.cat

    def attach(self, parent: nn.Module) -> None:
        # PyTorch sets an attribute on a state_dict hook, which a bound method does not allow.
        parent.register_state_dict_post_hook(functools.partial(self._split))
        parent.register_load_state_dict_pre_hook(self._join)

    def _split(self, parent: nn.Module, state: dict[str, Tensor], prefix: str, *_: object) -> None:
        whole = getattr(parent, self.name)
        for dialect in (whole.dialect, DEFAULT_DIALECTS[whole.format]):  # the second if its blocks straddle parts
            for key in possible_keys(prefix + self.name, dialect):
                state.pop(key, None)
        state.update(Fused(self, prefix).write(whole.as_layer()))

    def _join(self, parent: nn.Module, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        whole, name = getattr(parent, self.name), prefix + self.name
        if not is_given(state, Plain(name), whole.dialect):
            hand_over(state, name, Fused(self, prefix), whole, Report(*rest[2:5]))


class Fused(NamedTuple):
    """The spelling of a fusion in the module whose keys begin with `prefix`."""

    fusion: Fusion
    prefix: str
    first: Sequence[Dialect] = ()  # the dialects to try before others

    def names(self) -> Sequence[str]:
        return [self.prefix + name for names in self.fusion.parts for name in names]

    def read(self, tensors: Mapping[str, Tensor], dialect: Dialect | None = None) -> Layer | None:
        """None unless all the parts are quantized, in one dialect and with one group size."""
        fusion = self.fusion
        matrices: list[Layer] = []
        for names in fusion.parts:
            spellings = (Plain(self.prefix + name, first=self.first) for name in names)
            layers = [layer for spelling in spellings if (layer := spelling.read(tensors, dialect))]
            if len(layers) < len(names) or not all(layer.joins((matrices or layers)[0]) for layer in layers):
                return None
            for layer, rows in zip(layers, fusion.rows, strict=True):
                if layer.weight.shape != (rows, (matrices or layers)[0].weight.shape[-1]):
                    raise ValueError(f"{layer.keys[0]}: its shape, {list(layer.weight.shape)}, is not the model's")
            matrices.append(join(layers, fusion.merge) if len(layers) > 1 else layers[0])
        return join(matrices, torch.stack) if fusion.stacked else matrices[0]

    def write(self, layer: Layer) -> dict[str, Tensor]:
        fusion, names = self.fusion, self.names()
        matrices = [layer.select(index) for index in range(len(fusion.parts))] if fusion.stacked else [layer]
        parts = [matrix.select(rows) for matrix in matrices for rows in fusion.slices()]
        if len(layer.sources) == len(parts):
            parts = [part._replace(sources=(source,)) for part, source in zip(parts, layer.sources, strict=True)]
        tensors: dict[str, Tensor] = {}
        for name, part in zip(names, parts, strict=True):
            tensors |= {key: tensor.contiguous() for key, tensor in write_layer(part, name).items()}
        return tensors


class PartWeight(NamedTuple):
    """What model code may ask of the `weight` of a fused layer. Its elements are in the whole's."""

    dtype: torch.dtype
    device: torch.device
    shape: torch.Size

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"weight.{name}: {NOT_A_TENSOR}")


# What the first of some fused layers computed for the others, until they have taken it.
_ahead = threading.local()


class Part(StandsForLinear):
    """Stands in for one of several layers that a model calls in turn on the same tensor, such as q, k and v.

    The first computes them all. One that is called on its own, or on another tensor, computes its result itself.
    """

    def __init__(self, whole: Product, rows: Sequence[int], index: int) -> None:
        nn.Module.__init__(self)  # not nn.Linear's, which makes a weight
        vars(self)["whole"] = whole  # the parent owns it
        self.rows, self.index = tuple(rows), index
        self.in_features, self.out_features = whole.in_features, rows[index]

    whole: Product

    @property
    def weight(self) -> PartWeight:  # type: ignore[override]
        shape = torch.Size((self.out_features, self.in_features))
        return PartWeight(self.whole.activation_dtype, self.whole.prepared.device, shape)

    @property
    def bias(self) -> Tensor | None:  # type: ignore[override]
        return None if self.whole.bias is None else self.whole.bias.split(self.rows)[self.index]

    def _all(self, x: Tensor) -> Sequence[Tensor]:
        whole = self.whole
        results: Sequence[Tensor] = (whole._multiply(x, "") if whole.epilogue else whole(x)).split(self.rows, -1)
        return results

    def forward(self, x: Tensor) -> Tensor:
        if self.index == 0:
            first, *rest = self._all(x)
            _ahead.results = (self.whole, x, dict(enumerate(rest, 1)))
            return first
        ahead = getattr(_ahead, "results", None)
        if ahead is None or ahead[0] is not self.whole or ahead[1] is not x or self.index not in ahead[2]:
            return self._all(x)[self.index]
        result: Tensor = ahead[2].pop(self.index)
        if not ahead[2]:
            _ahead.results = None
        return result

    def extra_repr(self) -> str:
        return f"part {self.index + 1} of {len(self.rows)}, out_features={self.out_features}"


def _is_untouched(part: nn.Module | None) -> bool:
    return type(part) is Part and not (part._forward_hooks or part._forward_pre_hooks)


class GatedMLP(nn.Module):
    """down(activation(gate(x)) · up(x)), with the activation in gate_up's epilogue.

    Once an adapter or a hook is on gate or up, their results have to exist, and PyTorch applies the activation.
    """

    gate_proj: nn.Module
    up_proj: nn.Module

    def __init__(self, gate_up_proj: Product, down_proj: nn.Module) -> None:
        super().__init__()
        self.gate_up_proj, self.down_proj = gate_up_proj, down_proj
        self._add_parts()

    def _add_parts(self) -> None:
        whole = self.gate_up_proj
        self.gate_proj, self.up_proj = (Part(whole, [whole.out_features] * 2, index) for index in range(2))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if "gate_proj" not in self._modules:  # from version 0.1
            self._add_parts()

    def forward(self, x: Tensor) -> Tensor:
        if _is_untouched(self._modules["gate_proj"]) and _is_untouched(self._modules["up_proj"]):
            activated = self.gate_up_proj(x)
        else:
            activated = _ACTIVATIONS[self.gate_up_proj.epilogue](self.gate_proj(x)) * self.up_proj(x)
        result: Tensor = self.down_proj(activated)
        return result


# ---- Models differ in clamps and multipliers that no name shows, so they are tried on numbers ----


def sample() -> Tensor:
    """Reaches past any clamp."""
    return torch.linspace(-4, 4, 128, dtype=torch.float32, device="cpu").mul(37).sin().mul(6).sinh().view(1, 1, -1)


def mlp_epilogue(module: nn.Module) -> str | None:
    """The epilogue with which GatedMLP computes what this module does, if there is one."""
    stand_ins = {"gate_proj": nn.Identity(), "up_proj": nn.Tanhshrink(), "down_proj": nn.Hardshrink()}
    if any(name.partition(".")[0] not in stand_ins for name in module.state_dict()):
        return None
    trial, x = copy.copy(module), sample().double()
    trial._modules = {**module._modules, **stand_ins}
    try:
        found = trial(x)
        for epilogue, activate in _ACTIVATIONS.items():
            if torch.allclose(found, nn.functional.hardshrink(activate(x) * nn.functional.tanhshrink(x))):
                return epilogue
    except (AttributeError, RuntimeError, TypeError, ValueError):  # its forward is of another kind altogether
        return None
    return None
