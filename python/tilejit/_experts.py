"""What a transformers module of experts computes, and the ways in which checkpoints store one."""

import copy
import functools
import inspect
import math
import re
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ._dialects import DIALECTS, Layer, is_interleaved
from ._formats import QUANTIZED
from ._fusion import Fusion, sample
from ._gemm import gemm
from ._layers import Experts, Projection, UnroutedExperts
from ._library import EPILOGUE_INFO, EPILOGUES, GATED_EPILOGUES, LIMITED_EPILOGUES
from ._qtensor import QTensor

PROJECTIONS = ("gate_up_proj", "down_proj")
USUAL_NAMES = ("gate_proj", "up_proj", "down_proj")
MIXTRAL_NAMES = ("w1", "w3", "w2")
GATE_UP_LAYOUTS = ("separate", "halves")

_TENSORS = {*PROJECTIONS, *(f"{name}_bias" for name in PROJECTIONS)}


class Sizes(NamedTuple):
    experts: int
    hidden: int
    width: int
    transposed: bool  # the module holds [experts, K, N]
    gated: bool = True

    def shape(self, projection: str) -> tuple[int, int, int]:
        """[experts, N, K]"""
        if projection == "gate_up_proj":
            return self.experts, (1 + self.gated) * self.width, self.hidden
        return self.experts, self.hidden, self.width

    def parameter(self, projection: str) -> str:
        """transformers' name for one of PROJECTIONS."""
        return projection if self.gated else projection.removeprefix("gate_")


def expert_sizes(module: nn.Module) -> Sizes | None:
    """None unless the module stacks an up and a down matrix for each expert, and perhaps a gate."""
    held = module._parameters
    gated, down = "gate_up_proj" in held, held.get("down_proj")
    first = held.get("gate_up_proj" if gated else "up_proj")
    if first is None or down is None or down.dim() != 3:
        return None
    experts, rows, columns = down.shape
    if first.shape == (experts, (1 + gated) * columns, rows):
        return Sizes(experts, rows, columns, transposed=False, gated=gated)
    if gated and first.shape == (experts, columns, 2 * rows):
        return Sizes(experts, columns, rows, transposed=True)
    return None


def holds_experts(name: str, module: nn.Module) -> bool:
    """Whether it stacks the matrices of experts of any kind."""
    stacks = any(parameter.dim() == 3 for parameter in module.parameters(recurse=False))
    return stacks and "expert" in f"{name.rpartition('.')[2]} {type(module).__name__}".lower()


# ---- What experts compute. No name shows a clamp or a norm, so they are tried on numbers ----


Limits = tuple[float | None, float | None]  # of gate and of up


class Arithmetic(NamedTuple):
    """How `moe` computes what a module of experts does."""

    kind: type[Experts]
    epilogue: str
    limits: Limits

    def build(self, first: Projection, down: Projection) -> Experts:
        return self.kind(first, down, self.epilogue, *self.limits)


def _gate_and_up() -> Tensor:
    return sample()[0].bfloat16().double()  # as a bias holds them


@functools.cache
def _activated(epilogue: str, gate_limit: float | None, up_limit: float | None) -> Tensor:
    """What one of the library's epilogues makes of those numbers, given as the bias of a product that is zero."""
    bias = _gate_and_up()[0].bfloat16()
    format, facts = next(iter(QUANTIZED.items()))
    x = bias.new_zeros(1, facts.k_multiple)
    w = QTensor(format, bias.new_zeros(len(bias), facts.k_multiple // facts.per_byte, dtype=torch.uint8))
    y: Tensor = gemm(
        x, w, bias=bias, out_dtype=torch.float32, epilogue=epilogue, gate_limit=gate_limit, up_limit=up_limit
    )
    return y.double()


def _activate(module: Any, sizes: Sizes, columns: Tensor) -> Any:
    if not sizes.gated:
        return module.act_fn(columns)
    if hasattr(module, "_apply_gate"):
        return module._apply_gate(columns)
    gate, up = columns.chunk(2, -1)
    return module.act_fn(gate) * up


def _before_silu(limit: float) -> float:
    """The gate whose SiLU is `limit`. SiLU rises wherever it is positive, so to limit one is to limit the other."""
    low, high = limit, limit + 1  # SiLU takes less than 1 from a positive number
    for _ in range(64):
        middle = (low + high) / 2
        low, high = (middle, high) if middle / (1 + math.exp(-middle)) < limit else (low, middle)
    return high


def _likely_limits(module: Any, epilogue: str) -> list[Limits]:
    """DeepSeek V4 limits the gate before its activation, and Step after it."""
    limit = getattr(module, "limit", None)
    if epilogue in LIMITED_EPILOGUES and isinstance(limit, (int, float)) and 0 < limit < math.inf:
        return [(limit, limit), (_before_silu(limit), limit)]
    return [(None, None)]


def _find_epilogue(module: Any, sizes: Sizes) -> tuple[str, Limits] | None:
    found = _activate(module, sizes, _gate_and_up())
    for epilogue in EPILOGUE_INFO:
        if not EPILOGUES[epilogue] or (epilogue in GATED_EPILOGUES) != sizes.gated:
            continue
        for limits in _likely_limits(module, epilogue):
            if torch.allclose(found, _activated(epilogue, *limits)):
                return epilogue, limits
    return None


def _kind_of(module: Any, sizes: Sizes) -> type[Experts] | None:
    """None unless its forward is down(activation(gate_up(x))), summed by the router's weights, and nothing else."""
    small, generator = sizes._replace(hidden=8, width=4), torch.Generator().manual_seed(0)

    def draw(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")

    matrices = {name: draw(*small.shape(name)) for name in PROJECTIONS}
    biases = {name: draw(*small.shape(name)[:2]) for name in PROJECTIONS if f"{name}_bias" in module._parameters}
    trial = copy.copy(module)
    trial._parameters = {sizes.parameter(name): w.mT if sizes.transposed else w for name, w in matrices.items()}
    trial._parameters |= {f"{name}_bias": bias for name, bias in biases.items()}
    trial.hidden_size = small.hidden

    def project(name: str, expert: int, x: Tensor) -> Tensor:
        return x @ matrices[name][expert].T + (biases[name][expert] if name in biases else 0)

    def run(expert: int, x: Tensor) -> Tensor:
        return project("down_proj", expert, _activate(module, sizes, project("gate_up_proj", expert, x)))

    forward = inspect.unwrap(type(module).forward)  # transformers wraps it to choose among kernels
    x, routing, chosen = 4 * draw(3, small.hidden), draw(3, 2).abs(), (0, sizes.experts - 1)
    kind: type[Experts]
    if len(inspect.signature(forward).parameters) == 2 and not biases:
        kind, found = UnroutedExperts, forward(trial, x.repeat(sizes.experts, 1))
        expected = torch.cat([run(expert, x) for expert in range(sizes.experts)])
    else:
        kind, found = Experts, forward(trial, x, torch.tensor([chosen] * 3, device="cpu"), routing)
        expected = routing[:, :1] * run(chosen[0], x) + routing[:, 1:] * run(chosen[1], x)
    return kind if torch.allclose(found, expected, rtol=1e-3, atol=1e-3) else None


def arithmetic_of(module: Any) -> Arithmetic | None:
    """None if `moe` cannot compute what this module does."""
    sizes = expert_sizes(module)
    if sizes is None or not {sizes.parameter("gate_up_proj"), *_TENSORS}.issuperset(module.state_dict()):
        return None
    try:
        with torch.autocast("cpu", enabled=False):
            epilogue = _find_epilogue(module, sizes)
            kind = _kind_of(module, sizes) if epilogue else None
    except (AttributeError, IndexError, RuntimeError, TypeError, ValueError):  # it is of another kind altogether
        return None
    return Arithmetic(kind, *epilogue) if kind and epilogue else None


# ---- How checkpoints store them ----


def expert_fusions(
    sizes: Sizes, interleaved: bool, names: tuple[str, str, str] = USUAL_NAMES, inner: str = ""
) -> tuple[Fusion, Fusion]:
    """For a checkpoint with layers for each expert, whose names begin with `inner`."""
    gate, up, down = names
    experts = [f"{inner}{expert}." for expert in range(sizes.experts)]
    first = (gate, up) if sizes.gated else (up,)
    gate_ups = tuple(tuple(expert + name for name in first) for expert in experts)
    downs = tuple((expert + down,) for expert in experts)
    return (
        Fusion("gate_up_proj", gate_ups, (sizes.width,) * len(first), stacked=True, interleaved=interleaved),
        Fusion("down_proj", downs, (sizes.hidden,), stacked=True),
    )


def find_expert_names(tensors: Container[str], name: str, sizes: Sizes) -> tuple[tuple[str, str, str], str] | None:
    """`names` and `inner` for expert_fusions. None unless the checkpoint has layers for each expert."""
    for inner in ("", "experts."):  # the second is llm-compressor's for gpt-oss, up to 0.11
        for names in (USUAL_NAMES, MIXTRAL_NAMES):
            first = f"{name}.{inner}0.{names[0] if sizes.gated else names[1]}"
            if any(f"{first}{dialect.elements}" in tensors for dialect in DIALECTS.values()):
                return names, inner
    return None


def interleaves(module: nn.Module, epilogue: str | None) -> bool:
    """Whether the module's gate_up_proj has the rows of gate and up in turn."""
    return is_interleaved(epilogue) if epilogue else not getattr(module, "is_concatenated", True)


def stored_gate_up_layout(scheme: Mapping[str, Any]) -> str | None:
    """What each expert's `gate_proj` and `up_proj` are in a model that interleaves them. None if that is not known.

    Up to 0.13, llm-compressor cut the interleaved matrix in halves, and gave them those names. It records only the
    version of compressed-tensors: 0.18.0 went with its 0.13, and 0.19.0 with its 0.14.
    """
    if scheme.get("quant_method") != "compressed-tensors":
        return "separate"
    version = re.match(r"(\d+)\.(\d+)\.(\d+)(\.?(a|b|rc|dev))?", str(scheme.get("version", "")))
    if version is None:
        return "separate"
    release, is_preview = tuple(int(number) for number in version.groups()[:3]), bool(version[4])
    if release <= (0, 18, 0):
        return "halves"
    if release < (0, 19, 0) or (release == (0, 19, 0) and is_preview):
        return None
    return "separate"


def in_one_form(name: str, first: Layer | None, down: Layer | None) -> tuple[Layer, Layer]:
    """The projections of the experts `name`, as `moe` needs them: in one format, and with zero points or without."""
    if first is None or down is None or first.dialect.format != down.dialect.format:
        raise ValueError(f"{name}: the experts' projections must all be quantized, and in one format")
    weights = first.weight, down.weight
    if first.weight.group_size:
        by_rows = all(w.group_size == w.shape[-1] for w in weights)
        if first.weight.scale.dtype != down.weight.scale.dtype or not (
            by_rows or first.weight.group_size == down.weight.group_size
        ):
            raise ValueError(f"{name}: the experts' projections must have one group size, and one type of scales")
    if first.weight.format != down.weight.format:
        return first.with_row_scales(), down.with_row_scales()
    return (first.with_zeros(), down.with_zeros()) if any(w.zero is not None for w in weights) else (first, down)
