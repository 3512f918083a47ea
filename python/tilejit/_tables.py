"""What this package and the command both know about checkpoints: the JSON files of configs/, read from the library.

docs/checkpoint-tables.md describes their keys. A tensor's name is its layer's followed by a suffix:

    for name, row in DIALECTS.items():  # in the order to try them; the first of each format is the one to write
        elements = layer + row["elements"]
    is_harmless(key.removeprefix(layer), read=lambda: tensors[key])
"""

import ctypes
import json
from collections.abc import Callable
from typing import Any

from ._library import library

library.tilejit_builtin_file.argtypes = [ctypes.c_char_p]
library.tilejit_builtin_file.restype = ctypes.c_char_p


def read_table(name: str) -> Any:
    """The contents of configs/NAME.json."""
    return json.loads(library.tilejit_builtin_file(f"configs/{name}.json".encode()))


_TENSORS = read_table("dialects")

# _dialects.Dialect has the keys of a row.
DIALECTS: dict[str, dict[str, Any]] = _TENSORS["dialects"]
# The dialects that only a config can choose, each with the keys and values of which any does.
CHOSEN_BY: dict[str, dict[str, str]] = {name: row["chosen_by"] for name, row in DIALECTS.items() if "chosen_by" in row}
# By the formats of the weights and of a config's activations, the quantize_a that layers get. Others get none.
INPUTS: dict[str, dict[str, str]] = _TENSORS["inputs"]
# The suffix of a tensor that gives away a scheme that tilejit lacks, and what to call that scheme.
OTHER_SCHEMES: dict[str, str] = _TENSORS["other_schemes"]
# What follows the name of a parameter that stacks experts, and the suffix of the same tensor in a layer.
STACK_SUFFIXES: dict[str, str] = _TENSORS["stack_suffixes"]
SUPPORTED: str = _TENSORS["supported"]
# Last parts of names, without the dot or underscore that joins them to the layer's.
HARMLESS: tuple[str, ...] = tuple(_TENSORS["harmless"])
HARMLESS_IF_ZERO: tuple[str, ...] = tuple(_TENSORS["harmless_if_zero"])
# By `quant_method`.
SCHEMES: dict[str, dict[str, Any]] = read_table("schemes")


def is_harmless(suffix: str, read: Callable[[], Any]) -> bool:
    """Whether a layer is right without the tensor that has this suffix, such as ".k_scale" or "_input_scale".

    `read` returns the tensor. It is called only where the answer depends on the values.
    """
    name = suffix[1:]
    if name in HARMLESS_IF_ZERO:
        return not read().float().any()
    return name in HARMLESS
