"""Problems, as the `tilejit` command reads them from workload files and words."""

import json
import subprocess
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple


class Unsupported(Exception):
    """A peer, or the benchmark itself, has no way to do a problem."""


class Problem(NamedTuple):
    op: str
    a: str
    b: str
    out: str
    m: int
    n: int
    k: int
    groups: int = 0
    top_k: int = 0
    epilogue: str = "none"
    group_size: int = 0
    zeros: bool = False
    b_scale_type: str = "bf16"
    precision: str = "full"


_LAYER_KEYS = {"groups", "top_k", "epilogue"}
_LAYER_EPILOGUES = ("swiglu", "swiglu-oss")


def read_workload(work: Sequence[str]) -> list[dict[str, Any]]:
    """One mapping for each problem. Exits with the command's status if it refuses `work`."""
    command = [sys.executable, "-m", "tilejit", "shapes", "--json", *work]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode:
        sys.exit(result.returncode)
    mappings = [json.loads(line) for line in result.stdout.splitlines()]
    for mapping in mappings:
        mapping.pop("prepare", None)  # every peer may rearrange its weights, untimed
    return mappings


def problem_of(mapping: dict[str, Any]) -> Problem:
    """Peers are compared on what they have in common: plain products and whole expert layers."""
    if mapping["op"] not in ("gemm", "moe"):
        raise Unsupported(f"op={mapping['op']} is not compared; use tilejit bench")
    keys = Problem._fields if mapping["op"] == "moe" else set(Problem._fields) - _LAYER_KEYS
    if others := [key for key in mapping if key not in keys]:
        raise Unsupported(f"problems with {', '.join(others)} are not compared; use tilejit bench")
    if not all(isinstance(mapping[size], int) and mapping[size] > 0 for size in "mnk"):
        raise Unsupported("a range or a size of 0 has no time; list the sizes, as in m=1,16,256")
    if mapping.get("group_size", 0) < 0:
        raise Unsupported("an expert layer with one scale to a row is not compared; use tilejit bench")
    if mapping["op"] == "moe" and mapping["epilogue"] not in _LAYER_EPILOGUES:
        raise Unsupported(f"expert layers are compared with {' and '.join(_LAYER_EPILOGUES)} alone; use tilejit bench")
    return Problem(**mapping)


def label(mapping: dict[str, Any]) -> str:
    """All that tells a problem from its neighbours in a workload, but for M."""
    named: tuple[str, ...] = ("op", "a", "b", "to", "out", "m", "n", "k", "groups", "top_k")
    words = [" × ".join(mapping[key] for key in ("a", "b", "to") if key in mapping)]
    words += [" × ".join(str(mapping[key]) for key in ("n", "k") if key in mapping)]
    if "top_k" in mapping:
        words += [f"{mapping['top_k']} of {mapping['groups']} experts"]
    elif "groups" in mapping:
        words += [f"{mapping['groups']} groups"]
    if mapping.get("b_scale_type") == mapping.get("a"):
        named += ("b_scale_type",)
    if mapping.get("out", "bf16") != "bf16":
        words += [f"out={mapping['out']}"]
    return ", ".join(words + [f"{key}={value}" for key, value in mapping.items() if key not in named])
