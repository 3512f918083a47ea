"""What a `quantization_config` says that a layer's tensors cannot, such as whether its inputs are quantized.

It goes by configs/schemes.json, as the command does. Which layers are quantized, and in what format, the tensors show.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from ._dialects import DIALECTS, Dialect
from ._formats import QUANTIZED
from ._library import WHOLE_ROW
from ._tables import CHOSEN_BY, INPUTS, SCHEMES

Section = Mapping[str, Any]


class Form(NamedTuple):
    format: str
    quantize_a: str  # "none" for 16-bit inputs
    group_size: int  # for int4


def _section(owner: Any, key: str) -> Section:
    value = owner.get(key) if isinstance(owner, Mapping) else None
    return value if isinstance(value, Mapping) else {}


def _word(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _row_named(rows: Section, name: object) -> Section:
    for key, row in rows.items():
        if _word(name) in map(_word, (key, *row.get("aliases", ()))):
            return row  # type: ignore[no-any-return]
    return {}


def _matching_row(method: Section, role: str, description: Section) -> Section:
    """Quark's description of nvfp4 is a list, and is left out: it says nothing that the tensors do not."""
    for row in method.get(role, ()):
        has = row["has"]
        if isinstance(has, Mapping) and all(_word(description.get(key)) == value for key, value in has.items()):
            return row  # type: ignore[no-any-return]
    return {}


def _form(row: Section, description: Section, activations: str = "") -> Form:
    """Its format is empty without a row."""
    format = row.get("format", "")
    inputs = row.get("inputs") or INPUTS.get(format, {}).get(activations, "none")
    has_group_size = format in QUANTIZED and QUANTIZED[format].has_group_size
    return Form(format, inputs, (description.get("group_size") or WHOLE_ROW) if has_group_size else 0)


def _operands(method: Section, section: Section, weights_key: str, inputs_key: str) -> Form:
    weights = _section(section, weights_key)
    activations = _matching_row(method, "activations", _section(section, inputs_key)).get("format", "")
    return _form(_matching_row(method, "weights", weights), weights, activations)


# ---- Each layout's targets and their forms. "Linear" is any layer that no other target covers ----

Targets = Iterator[tuple[str, Form]]


def _algorithm(method: Section, config: Section) -> Targets:
    for target, section in {**_section(config, "quantized_layers"), "Linear": config}.items():
        if isinstance(section, Mapping):
            yield target, _form(_row_named(method["algorithms"], section.get("quant_algo")), section)


def _groups(method: Section, config: Section) -> Targets:
    """Of two patterns that match a layer, compressed-tensors takes the one that sorts first."""
    forms: dict[str, Form] = {}
    for name in (groups := _section(config, "config_groups")):
        group = _section(groups, name)
        form, targets = _operands(method, group, "weights", "input_activations"), group.get("targets") or "Linear"
        forms |= dict.fromkeys([targets] if isinstance(targets, str) else targets, form)
    yield from sorted(forms.items())


def _overrides(method: Section, config: Section) -> Targets:
    usual = _section(_section(config, "layer_type_quant_config"), "Linear") or _section(config, "global_quant_config")
    for target, section in {**_section(config, "layer_quant_config"), "Linear": usual}.items():
        yield target, _operands(method, section, "weight", "input_tensors")


def _whole(method: Section, config: Section) -> Targets:
    if not (row := _matching_row(method, "weights", config)):
        said = ", ".join(f"{key} {config[key]}" for key in method["operand_keys"] if key in config)
        raise ValueError(f"quantization_config: {config['quant_method']} with {said} is not a scheme that tilejit runs")
    if "layers_as" in method:
        yield from _algorithm(SCHEMES[method["layers_as"]], {"quantized_layers": config.get("quantized_layers")})
    for each in (row, *method.get("experts", ())):
        yield "Linear", _form(each, config)


_LAYOUTS = {"algorithm": _algorithm, "groups": _groups, "overrides": _overrides, "whole": _whole}


def _covers(target: str, name: str) -> bool:
    if not target.startswith("re:"):
        return fnmatchcase(name, target)
    try:
        return re.match(target.removeprefix("re:"), name) is not None
    except re.error as error:
        raise ValueError(f"quantization_config: the target {target!r} is not a regular expression: {error}") from None


def _scale_format(method: Section, config: Section) -> Section:
    name = config.get("scale_fmt")
    if name is None or "scale_formats" not in method:
        return {}
    if _word(name) not in list(rows := method["scale_formats"]):
        raise ValueError(f"quantization_config: scale_fmt: {name} is neither {' nor '.join(rows)}")
    return _row_named(rows, name)


class Scheme:
    def __init__(self, config: Section) -> None:
        self.config = config
        method = _row_named(SCHEMES, config.get("quant_method") or ("modelopt" if "quant_algo" in config else None))
        self._targets: dict[str, dict[str, Form]] = {}  # by format
        for target, form in _LAYOUTS[method["layout"]](method, config) if method else ():
            self._targets.setdefault(form.format, {})[target] = form
        self._forms = {format: set(targets.values()) for format, targets in self._targets.items()}
        self._scale_format = _scale_format(method, config)

    def scale_rule(self, quantize_a: str | None) -> str | None:
        """For inputs that are quantized to this format. None is the format's default."""
        return self._scale_format.get("rule") if quantize_a == self._scale_format.get("inputs") else None

    def dialects(self) -> list[Dialect]:
        """Those to try first, since the tensors of a small layer, or GPTQ's, may fit several."""
        chosen = [name for name, keys in CHOSEN_BY.items() if any(self.config.get(key) == keys[key] for key in keys)]
        named = [name for name, each in DIALECTS.items() if each.format in self._targets and name not in CHOSEN_BY]
        return [DIALECTS[name] for name in chosen + named]

    def form_of(self, format: str, names: Sequence[str]) -> Form | None:
        """Of a layer that has these names, and weights in this format. None if the config has no such layer."""
        targets = self._targets.get(format, {})
        if len(self._forms.get(format, ())) < 2:
            return next(iter(targets.values()), None)
        named = [name for name in names if name in targets]
        named = named or [target for target in targets if any(_covers(target, name) for name in names)]
        return targets.get(named[0] if named else "Linear")
