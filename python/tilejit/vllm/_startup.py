"""The end of loading a model: makes every plan, and says in one line which layers run on tilejit."""

import collections
import re
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import nn

from .. import __version__
from .._calls import settle
from . import _hooks, _settings
from ._choice import is_quantized
from ._experts import TilejitExpertsMethod
from ._linear import TilejitLinearMethod
from ._mlp import fuse_activation
from ._schemes import unknown

_PLANNING_THREADS = 8  # each plan also compiles its own kernels in parallel
_NAMES_SHOWN = 4


def _make_plans(layers: list[Any]) -> int:
    """Returns how many problems there are. The library compiles without the GIL."""
    one_of_each = {layer.quant_method.problem(layer): layer for layer in layers}
    gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else None

    def plan(layer: Any) -> None:
        if gpu is not None:  # a new thread starts on GPU 0, which may be another rank's
            torch.cuda.set_device(gpu)
        layer.quant_method.plan(layer)

    _wait_for_gpu()  # the threads have other streams than the one that prepared the weights
    with ThreadPoolExecutor(_PLANNING_THREADS) as threads:
        list(threads.map(plan, one_of_each.values()))
    _wait_for_gpu()
    return len(one_of_each)


def _wait_for_gpu() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _describe_taken(layers: list[Any]) -> str:
    kinds = collections.Counter(f"{it.quant_method.all_held()[0].format} {it.quant_method.kind}" for it in layers)
    return ", ".join(_counted(count, f"{kind} layer") for kind, count in kinds.items()) or "no layer"


def _describe_names(names: Iterable[str]) -> str:
    patterns = list(dict.fromkeys(re.sub(r"\.\d+\.", ".*.", name) for name in names))
    return ", ".join(patterns[:_NAMES_SHOWN] + ["..."] * (len(patterns) > _NAMES_SHOWN))


def _describe_left(left: dict[str, list[str]]) -> str:
    """`left` has the names of layers by reason."""
    parts = (f"{_counted(len(names), 'layer')} ({_describe_names(names)}) because {why}" for why, names in left.items())
    return "; ".join(parts) or "no quantized layer"


def finish(model: nn.Module) -> None:
    if vars(model).get("tilejit_has_started"):  # this is a reload, which keeps every shape and address
        return
    vars(model)["tilejit_has_started"] = True

    for module in list(model.modules()):
        fuse_activation(module)

    taken, left = [], collections.defaultdict(list)
    for name, layer in model.named_modules():
        method = getattr(layer, "quant_method", None)
        if isinstance(method, (TilejitLinearMethod, TilejitExpertsMethod)):
            taken.append(layer)
            for held in method.all_held():
                settle(getattr(layer, held.data_name))
        elif is_quantized(layer, method):
            left[getattr(layer, "tilejit_left_because", unknown(method))].append(name)

    start = time.monotonic()
    problems = _make_plans(taken)
    mode = f"precision={_settings.precision()}" + ", batch-invariant" * bool(_hooks.envs.VLLM_BATCH_INVARIANT)
    _hooks.logger.info(
        "%s",
        f"tilejit {__version__} ({mode}) runs {_describe_taken(taken)}. vLLM keeps {_describe_left(left)}. "
        f"Planning {_counted(problems, 'problem')} took {time.monotonic() - start:.1f} s.",
    )
