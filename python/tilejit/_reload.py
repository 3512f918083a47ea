"""Reads a product's new operands out of a state_dict, which may hold only some of them."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from ._dialects import COMPANIONS, DIALECTS, WITH_ROW_SCALES, Dialect, Layer, key_of
from ._formats import GroupKeys, group_keys, scale_dtype
from ._qtensor import QTensor
from ._reading import find_dialect, read_layer
from ._writing import respell, write_layer

# PyTorch gives a module only the keys below its own name. A parent reads the others for it, and leaves the Layer, or
# None if there is nothing to load, under the module's name and this.
READ_BY_PARENT = "read_by_parent"


class Spelling(Protocol):
    """The layers of a checkpoint that make up one product."""

    def names(self) -> Sequence[str]: ...

    def read(self, tensors: Mapping[str, Tensor], dialect: Dialect | None = None) -> Layer | None:
        """In `dialect`, if that is given and of the same format. It is also tried first."""

    def write(self, layer: Layer) -> dict[str, Tensor]: ...


class Plain(NamedTuple):
    """The spelling of a product that is one layer."""

    name: str
    epilogue: str = ""
    first: Sequence[Dialect] = ()  # the dialects to try before others

    def names(self) -> Sequence[str]:
        return (self.name,)

    def read(self, tensors: Mapping[str, Tensor], dialect: Dialect | None = None) -> Layer | None:
        layer = read_layer(tensors, self.name, self.epilogue, [dialect] if dialect else self.first)
        return respell(layer, dialect) if layer and dialect and dialect.format == layer.dialect.format else layer

    def write(self, layer: Layer) -> dict[str, Tensor]:
        return write_layer(layer, self.name)


class Report(NamedTuple):
    """The lists that load_state_dict fills."""

    missing: list[str]
    unexpected: list[str]
    errors: list[str]


def possible_keys(name: str, dialect: Dialect) -> list[str]:
    others = filter(None, (dialect.zeros, dialect.group_index, *COMPANIONS))
    return [*filter(None, dialect.keys(name)), *(key_of(name, suffix) for suffix in others)]


def _needed_keys(name: str, dialect: Dialect) -> list[str]:
    """Its elements and the scales of its weights."""
    return [key for key in dialect.keys(name)[:3] if key]


def is_given(state: Mapping[str, Any], spelling: Spelling, dialect: Dialect) -> bool:
    """Whether the state_dict has any tensor of the product: elements in some dialect, or the rest in this one."""
    for name in spelling.names():
        elements = (key_of(name, other.elements) for other in DIALECTS.values())
        if any(key in state for key in (*elements, *possible_keys(name, dialect))):
            return True
    return False


def _on_one_device(tensors: Mapping[str, Any], spelling: Spelling, device: torch.device) -> dict[str, Tensor]:
    """The product's tensors. They go to `device` if they are on several, as when some come from the host."""
    names = tuple(spelling.names())
    own = {key: value for key, value in tensors.items() if key.startswith(names) and isinstance(value, Tensor)}
    if len({tensor.device for tensor in own.values()}) > 1:
        return {key: tensor.to(device) for key, tensor in own.items()}
    return own


def _keys(w: QTensor) -> GroupKeys:
    return group_keys(w.format, w.data, w.scale, w.zero, w.layout)


def _describe(w: QTensor) -> str:
    """All that a buffer of prepared weights depends on."""
    keys, words = _keys(w), f"{w.format} {list(w.shape)}"
    if not keys.group_size:
        return words
    zeros = "zero points" if keys.zeros else "no zero points"
    return f"{words} in groups of {keys.group_size}, with {scale_dtype(w.format, keys)} scales and {zeros}"


def _widened(layer: Layer, held: QTensor) -> Layer:
    """With the scales for each row, or the zero points, that a module holds because it was joined to other layers."""
    if WITH_ROW_SCALES.get(layer.weight.format) == held.format:
        return layer.with_row_scales()
    return layer.with_zeros() if layer.weight.group_size and _keys(held).zeros else layer


def take_update(state: dict[str, Any], spelling: Spelling, module: Any, report: Report) -> Layer | None:
    """Takes the tensors of `module`, a Projection, out of `state`. What is missing there keeps its present value.

    None if there is nothing to load, or an error was reported.
    """
    dialect: Dialect = module.dialect
    if not is_given(state, spelling, dialect):
        report.missing.extend(key for name in spelling.names() for key in _needed_keys(name, dialect))
        return None

    device = module.prepared.device
    given = _on_one_device(state, spelling, device)
    present = functools.cache(lambda: spelling.write(module.as_layer()))
    filled: dict[str, Tensor] = {}
    for name in spelling.names():
        elements, *_, bias = dialect.keys(name)
        if found := find_dialect(given, name, [dialect]):
            for suffix in {dialect.global_scale, dialect.zeros} & {found.global_scale, found.zeros} - {""}:
                if (key := key_of(name, suffix)) not in state and key in present():
                    report.missing.append(key)
                    filled[key] = present()[key]
            given_bias = found.keys(name)[-1]
            has_bias = given_bias in state or bias in state
            if module.bias is not None and not has_bias and bias in present():
                report.missing.append(bias)
                filled[given_bias] = present()[bias]
        elif elements in state and not (elements in given and given[elements].dtype == present()[elements].dtype):
            report.missing.append(key_of(name, dialect.telling))
            report.errors.append(f"{elements}: it has no scales. Load unquantized weights before converting.")
            return None
        else:
            report.missing.extend(key for key in _needed_keys(name, dialect) if key not in state)
            filled |= {key: present()[key] for key in possible_keys(name, dialect) if key in present()}

    layer = spelling.read(_on_one_device(filled | given, spelling, device), dialect)
    layer = layer and _widened(layer, module.weight)
    if layer is None or _describe(layer.weight) != _describe(module.weight):
        what = _describe(layer.weight) if layer else "in several formats"
        report.errors.append(
            f"{spelling.names()[0] or 'weight'}: it is {what}, and the model has {_describe(module.weight)}"
        )
        return None
    for key in layer.keys:
        if module.bias is None and key.endswith("bias") and not key.endswith(COMPANIONS):
            report.unexpected.append(key)
        state.pop(key, None)
    return layer


def hand_over(state: dict[str, Any], name: str, spelling: Spelling, module: Any, report: Report) -> None:
    """Reads for the child module of this name, unless that has been done."""
    if f"{name}.{READ_BY_PARENT}" not in state:
        state[f"{name}.{READ_BY_PARENT}"] = take_update(state, spelling, module, report)
