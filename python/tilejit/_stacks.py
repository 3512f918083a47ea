"""Stacks of quantized matrices that a checkpoint holds under other names, or in another shape, than a layer's own."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._checkpoint import Checkpoint
from ._dialects import DIALECTS
from ._experts import PROJECTIONS, USUAL_NAMES, Sizes
from ._tables import STACK_SUFFIXES


class Restacked(NamedTuple):
    """One tensor, which the model's layer knows as `key`."""

    key: str
    stored: str
    transposed: bool = False  # it is stored as [..., K, N]
    matrices: int = 0  # it is stored as one matrix, which holds so many, each below the last

    def do(self, tensors: Checkpoint) -> None:
        tensor = tensors[self.stored]
        if self.transposed:
            tensor = tensor.mT.contiguous()
        if self.matrices:
            tensor = tensor.unflatten(0, (self.matrices, -1))
        tensors.discard([self.stored])
        tensors.add({self.key: tensor})

    def undo(self, state: dict[str, Tensor], model: Any) -> None:
        if self.key in state:
            tensor = state.pop(self.key)
            tensor = tensor.flatten(0, 1) if self.matrices else tensor
            state[self.stored] = tensor.mT.contiguous() if self.transposed else tensor


class Unstacked(NamedTuple):
    """A tensor of a stack of gates, ups or downs, which the model's experts know by one key for each."""

    keys: tuple[str, ...]
    stored: str
    shared: bool  # it is one value for all experts

    def do(self, tensors: Checkpoint) -> None:
        tensor = tensors[self.stored]
        tensors.discard([self.stored])
        tensors.add({key: tensor if self.shared else tensor[expert] for expert, key in enumerate(self.keys)})

    def undo(self, state: dict[str, Tensor], model: Any) -> None:
        if not all(key in state for key in self.keys):
            return
        stack = torch.stack([state.pop(key) for key in self.keys])
        state[self.stored] = stack[0].clone() if self.shared and bool((stack == stack[0]).all()) else stack


def unstack_experts(tensors: Mapping[str, Tensor], name: str, gate: str, count: int) -> list[Unstacked]:
    """What makes layers for each expert of three stacks, as Step has. `gate` names one, and the others are beside it.

    transformers renames some tensors of down to those of the parameter `name`.down_proj, and leaves the rest.
    """
    changes = []
    for projection in USUAL_NAMES:
        keys = _as_layer(tensors, f"{gate.rpartition('.')[0]}.{projection}") | _as_layer(
            tensors, f"{name}.{projection}"
        )
        for suffix, stored in keys.items():
            shape = tensors[stored].shape
            shared = shape[:1] != (count,)
            if shared and shape.numel() != 1:
                raise ValueError(f"{stored}: its shape is {list(shape)}, and config.json gives {count} experts")
            own = tuple(f"{name}.{expert}.{projection}{suffix}" for expert in range(count))
            changes.append(Unstacked(own, stored, shared))
    return changes


def _as_layer(tensors: Mapping[str, Tensor], stack: str) -> dict[str, str]:
    """The stored key of each of a stack's tensors, by the suffix that it would have in a layer."""
    if stack in tensors:
        return {own: stack + suffix for suffix, own in STACK_SUFFIXES.items() if stack + suffix in tensors}
    return {key.removeprefix(stack): key for key in tensors if key.startswith(f"{stack}.")}


def restack_experts(tensors: Mapping[str, Tensor], name: str, sizes: Sizes) -> list[Restacked]:
    """What gives stacked experts the names and shapes of two layers.

    ModelOpt and transformers put scales beside the model's own parameters, which some models hold as [E, K, N].
    """
    stacks = {projection: _as_layer(tensors, f"{name}.{sizes.parameter(projection)}") for projection in PROJECTIONS}
    # One of the two may be square, but never both.
    transposed = any(
        ".weight" in keys and tensors[keys[".weight"]].shape[1:2] != sizes.shape(projection)[1:2]
        for projection, keys in stacks.items()
    )
    changes = []
    for projection, keys in stacks.items():
        for suffix, stored in keys.items():
            key = f"{name}.{projection}{suffix}"
            if key != stored:
                changes.append(Restacked(key, stored, transposed and tensors[stored].dim() == 3))
    return changes


def restack_batch(tensors: Mapping[str, Tensor], name: str, matrices: int) -> list[Restacked]:
    """What makes a batch of a layer that holds its matrices as one."""
    suffixes = {suffix for dialect in DIALECTS.values() for suffix in (dialect.elements, dialect.telling)}
    changes = []
    for key in sorted(name + suffix for suffix in suffixes if name + suffix in tensors):
        shape = tensors[key].shape
        if shape.numel() == 1 and len(shape) < 2:  # a global scale
            continue
        if len(shape) != 2 or shape[0] % matrices:
            raise ValueError(f"{key}: its shape is {list(shape)}, and the layer's {matrices} groups need equal shares")
        changes.append(Restacked(key, key, matrices=matrices))
    return changes
