"""What a worker does on the GPU. Times are taken as `tilejit bench` takes them."""

import functools
import importlib
import math
import statistics
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from .cases import Case, random_case
from .contenders import Call, Contender, Setting
from .problems import Problem

COLD_BYTES = 256 << 20  # several times the L2
MOST_COPIES = 1024
FEWEST_CALLS = 20
REPLAYS = 7
# Tells a wrong result from a right one. Peers round more often than tilejit may, so this is looser than its own bound.
MOST_ERROR = 2**-6
MOST_FAST_ERROR = 0.045  # of one product with precision=fast, as docs/formats.md gives it


class WrongResult(Exception):
    pass


class CaptureError(Exception):
    """PyTorch's stream and allocator may be left in mid-capture."""


def _contender(name: str) -> Contender:
    return cast(Contender, importlib.import_module(f".contenders.{name}", __package__))


@functools.lru_cache(maxsize=1)
def _case(problem: Problem) -> Case:
    return random_case(problem)


@functools.lru_cache(maxsize=1)
def _reference(problem: Problem) -> Tensor:
    return _case(problem).reference()


def most_error(problem: Problem) -> float:
    if problem.precision == "full":
        return MOST_ERROR
    products = 2 if problem.op == "moe" else 1
    return products * MOST_FAST_ERROR


def _check(out: Tensor, problem: Problem) -> float:
    reference = _reference(problem)
    if out.shape != reference.shape:
        raise WrongResult(f"its shape is {list(out.shape)}, not {list(reference.shape)}")
    error = float((out.double() - reference).norm() / reference.norm())
    if not error <= most_error(problem):
        raise WrongResult(f"‖out − ref‖ / ‖ref‖ is {error:.2g}")
    return error


def time_in_graph(calls: Sequence[Call]) -> tuple[float, Tensor]:
    """Microseconds for a call, and the last one's result."""
    graph = torch.cuda.CUDAGraph()
    try:
        with torch.cuda.graph(graph):
            for call in calls[:-1]:
                call()
            out = calls[-1]()
    except Exception as error:
        raise CaptureError(error) from error
    times = []
    for _ in range(1 + REPLAYS):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1000 / len(calls))
    return statistics.median(times[1:]), out


def gpu() -> str:
    return str(torch.cuda.get_device_name())


def settings(name: str, problem: Problem) -> list[Setting]:
    return _contender(name).settings(problem)


def compile_ahead(name: str, problem: Problem, setting: Setting) -> None:
    """One call leaves its kernels in the contender's cache on disk."""
    _contender(name).load(_case(problem), setting)()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()  # many processes share the GPU


def measure(name: str, problem: Problem, setting: Setting) -> dict[str, float]:
    contender, case = _contender(name), _case(problem)
    calls = [contender.load(case, setting)]
    error = _check(calls[0](), problem)
    copies = min(max(2, math.ceil(COLD_BYTES / case.cold_bytes)), MOST_COPIES)
    calls += [contender.load(case.copy(), setting) for _ in range(copies - 1)]
    us, out = time_in_graph(calls * math.ceil(FEWEST_CALLS / copies))
    # Calls that overlap in a graph, or share counters, can go wrong where a lone one does not.
    return {"us": us, "error": max(error, _check(out, problem))}


def can_go_on(error: Exception) -> bool:
    """After a kernel's fault, every later call of this process fails too."""
    try:
        torch.cuda.synchronize()
    except (AssertionError, RuntimeError):
        return False
    return not isinstance(error, CaptureError)
