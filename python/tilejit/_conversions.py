"""Between a checkpoint's tensors and a transformers model's: other names, and tensors that are cut, joined or turned.

transformers has the rules. Each rearrangement that loading makes is remembered as an object that can `undo` it.
"""

import copy
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from ._dialects import Dialect, Layer, Source, join, with_input_scale
from ._fusion import Fusion
from ._reading import quantized_names, read_layer
from ._writing import write_layer


class Rearrangement(Protocol):
    def undo(self, state: dict[str, Tensor], model: Any) -> None:
        """Puts the checkpoint's tensors in place of the model's, unless those have since been replaced."""


def _in_order(keys: Iterable[str]) -> list[str]:
    """Experts are stacked in this order, and some renamings depend on those before them."""
    from transformers.core_model_loading import dot_natural_key

    return sorted(keys, key=dot_natural_key)


def _renamings(rules: Iterable[Any]) -> list[Any]:
    from transformers.core_model_loading import WeightRenaming

    return [rule for rule in rules if isinstance(rule, WeightRenaming)]


def _rename(key: str, rules: Sequence[Any]) -> str:
    for rule in rules:
        key = rule.rename_source_key(key)[0]
    return key


def _run(rule: Any, inputs: Mapping[str, Tensor], model: Any) -> dict[str, Tensor]:
    """One converter, on all the tensors that it makes some others of."""
    rule, target = copy.deepcopy(rule), ""
    for key in _in_order(inputs):
        target, pattern = rule.rename_source_key(key)
        rule.add_tensor(target, key, pattern, inputs[key])
    results = rule.convert(target, model=model, config=model.config)
    return {key: value[0] if isinstance(value, list) else value for key, value in results.items()}


class Converted(NamedTuple):
    """Unquantized tensors that one of transformers' converters made."""

    rule: Any
    made: tuple[str, ...]

    def undo(self, state: dict[str, Tensor], model: Any) -> None:
        if all(key in state and state[key].element_size() > 1 for key in self.made):
            state.update(_run(self.rule.reverse_transform(), {key: state.pop(key) for key in self.made}, model))


class Stacked(NamedTuple):
    """The unquantized matrices or biases of each expert's layers, as one parameter."""

    key: str
    fusion: Fusion
    stored: tuple[tuple[str, ...], ...]  # for each expert
    transposed: bool

    def do(self, tensors: Mapping[str, Tensor]) -> Tensor:
        stack = torch.stack([self.fusion.merge([tensors[key] for key in keys]) for keys in self.stored])
        return stack.mT if self.transposed else stack

    def undo(self, state: dict[str, Tensor], model: Any) -> None:
        if self.key in state:
            stack = state.pop(self.key)
            for keys, matrix in zip(self.stored, stack.mT if self.transposed else stack, strict=True):
                for key, rows in zip(keys, self.fusion.slices(), strict=True):
                    state[key] = matrix[rows].contiguous()


class Tied(NamedTuple):
    """A head that was made from the quantized embeddings, since the checkpoint ties it to them."""

    name: str

    def undo(self, state: dict[str, Tensor], model: Any) -> None:
        for key in [key for key in state if key.startswith(f"{self.name}.")]:
            del state[key]


class MovedRows(NamedTuple):
    """Quantized layers whose rows a converter deals out to other layers, as when it cuts qkv in three."""

    stored: dict[str, tuple[int, Source]]  # each layer's count of rows
    dialect: Dialect
    made: dict[str, list[int]]  # which of all the stored rows each layer has

    def undo(self, state: dict[str, Tensor], model: Any) -> None:
        layers = [layer for name in self.made if (layer := read_layer(state, name, first=[self.dialect]))]
        for key in (key for layer in layers for key in layer.keys):
            del state[key]
        whole, first = join(layers, torch.cat), 0
        places = torch.tensor([row for rows in self.made.values() for row in rows]).argsort()
        sources = with_input_scale(tuple(each for _, each in self.stored.values()), self.dialect, whole.input_scale)
        for (name, (count, _)), source in zip(self.stored.items(), sources, strict=True):
            layer = whole.select(places[first : first + count])._replace(dialect=self.dialect, sources=(source,))
            state.update(write_layer(layer, name))
            first += count


class Rules:
    """transformers' rules for loading one model."""

    def __init__(self, model: Any) -> None:
        from transformers.conversion_mapping import get_model_conversion_mapping

        self.model, self.own = model, {key: tensor.shape for key, tensor in model.state_dict().items()}
        rules = get_model_conversion_mapping(model)
        self.renamings = _renamings(rules)
        self.converters = [rule for rule in rules if rule not in self.renamings]

    def _is_own(self, key: str) -> bool:
        return key in self.own or f"{key.rpartition('.')[0]}.weight" in self.own

    def _fit_prefix(self, key: str) -> str:
        """A model with a head and one without can load each other's checkpoints."""
        model, prefix, first = self.model, self.model.base_model_prefix, key.partition(".")[0]
        if model.base_model is model:
            return key.removeprefix(f"{prefix}.")
        return f"{prefix}.{key}" if first in model.base_model._modules and not hasattr(model, first) else key

    def model_names(self, keys: Iterable[str]) -> dict[str, str]:
        names = {}
        for key in _in_order(keys):
            renamed = self._fit_prefix(_rename(key, self.renamings))
            names[key] = key if self._is_own(key) and not self._is_own(renamed) else renamed
        return names

    def used_renamings(self) -> list[Any]:
        return [rule for rule in self.renamings if rule.was_used()]

    def groups(self, keys: Iterable[str]) -> list[tuple[Any, list[str]]]:
        """Each converter that makes a tensor of the model's, with the keys that it makes it from."""
        groups: dict[str, tuple[Any, list[str]]] = {}
        for key in keys:
            for rule in self.converters:
                target, pattern = rule.rename_source_key(key)
                if pattern is not None:
                    if target in self.own:
                        groups.setdefault(target, (rule, []))[1].append(key)
                    break
        return list(groups.values())

    def convert(self, rule: Any, inputs: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], Converted]:
        try:
            results = _run(rule, inputs, self.model)
        except (IndexError, RuntimeError, ValueError) as error:
            raise ValueError(
                f"{next(iter(inputs))}: it does not fit the model that config.json gives ({error})"
            ) from None
        return results, Converted(rule, tuple(results))

    def decide_transpose(self, rule: Any, key: str, shapes: Mapping[str, torch.Size]) -> Any:
        """The rule, or None if it is not to be applied. `shapes` has those of all tensors that a rule may transpose.

        transformers transposes some experts only if their shape is not the model's, which says nothing of a square
        matrix. The module's other projection is then not square, and decides for both.
        """
        if not may_transpose(rule):
            return rule
        module = key.rpartition(".")[0]
        beside = [other for other in shapes if other.rpartition(".")[0] == module]
        if all(shapes[other] == self.own.get(other) for other in beside):
            return None
        rule = copy.deepcopy(rule)
        rule.operations[0].check_dims = False
        return rule

    def quantized_groups(self, tensors: Mapping[str, Tensor]) -> list[tuple[Any, list[str]]]:
        """Each converter that makes linear layers, with the names of the quantized layers that it makes them from."""
        groups = self.groups(f"{name}.weight" for name in _in_order(quantized_names(tensors)))
        return [
            (rule, [key.removesuffix(".weight") for key in keys])
            for rule, keys in groups
            if rule.rename_source_key(keys[0])[0].endswith(".weight")
        ]

    def stacked_gates(self, tensors: Mapping[str, Tensor]) -> dict[str, str]:
        """By module of experts, the quantized layer that holds all their gates, if a converter joins it to the ups."""
        gates = [f"{name}.weight" for name in quantized_names(tensors) if re.search(r"\D\.gate_proj$", name)]
        targets = {rule.rename_source_key(keys[0])[0]: keys[0] for rule, keys in self.groups(gates)}
        return {
            target.removesuffix(".gate_up_proj"): key.removesuffix(".weight")
            for target, key in targets.items()
            if target.endswith(".gate_up_proj")
        }

    def move_rows(self, rule: Any, layers: Mapping[str, Layer]) -> tuple[dict[str, Tensor], MovedRows] | None:
        """The model's layers, or None unless the converter only moves whole rows. It is tried on their numbers."""
        first = next(iter(layers.values()))
        counts = [layer.weight.shape[0] for layer in layers.values()]
        numbers = torch.arange(sum(counts), device="cpu")
        for layer in layers.values():
            if not layer.joins(first) or layer.weight.shape[1:] != (first.weight.shape[-1],):
                return None
        probes = {f"{name}.weight": rows[:, None] for name, rows in zip(layers, numbers.split(counts), strict=True)}
        results = self.convert(rule, probes)[0]
        made = {key.removesuffix(".weight"): rows[:, 0].tolist() for key, rows in results.items()}
        if sorted(row for rows in made.values() for row in rows) != numbers.tolist():
            return None

        whole = join(list(layers.values()), torch.cat)
        tensors: dict[str, Tensor] = {}
        for name, rows in made.items():
            tensors |= write_layer(whole.select(numbers[rows]), name)
        stored = {name: (layer.weight.shape[0], layer.sources[0]) for name, layer in layers.items()}
        return tensors, MovedRows(stored, first.dialect, made)


def may_transpose(rule: Any) -> bool:
    return bool(getattr(rule.operations[0], "check_dims", False))


def _saving_rules(model: Any) -> list[Any]:
    """Those that the model was loaded with, or else the ones that transformers saves a new model with."""
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import PrefixChange

    rules = getattr(model, "_weight_conversions", None)
    if rules is None:
        rules = get_model_conversion_mapping(model, add_legacy=False)
        rules = [rule for rule in rules if not isinstance(rule, PrefixChange)]
    return list(rules)


def stored_names(model: Any, keys: Iterable[str]) -> dict[str, str]:
    """The names that checkpoints of this model have for these keys."""
    rules = [rule.reverse_transform() for rule in reversed(_renamings(_saving_rules(model)))]
    return {key: _rename(key, rules) for key in _in_order(keys)}


def read_as(model: Any, keys: Iterable[str]) -> set[str]:
    """The names of the tensors that transformers' own loader would make of these stored ones."""
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import rename_source_key

    rules = get_model_conversion_mapping(model)
    renamings = _renamings(rules)
    converters: list[Any] = [rule for rule in rules if rule not in renamings]
    return {rename_source_key(key, renamings, converters)[0] for key in _in_order(keys)}


def calls_gates_w1(model: Any) -> bool:
    """Whether checkpoints of this model name an expert's layers as Mixtral's do."""
    from transformers.conversion_mapping import get_model_conversion_mapping

    patterns = (pattern for rule in get_model_conversion_mapping(model) for pattern in rule.source_patterns)
    return any("experts.*.w1." in pattern for pattern in patterns)
