"""Microseconds of host time for an eager call, beside torch.mm's on the same shape."""

import json
import statistics
import time
from collections.abc import Callable

import tilejit
import torch

# Few enough calls that the GPU's queue never fills, so that none of them waits.
CALLS, ROUNDS, SIZE = 200, 25, 1024


def microseconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(ROUNDS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        times.append((time.perf_counter() - start) / CALLS * 1e6)
    return round(statistics.median(times), 2)


def report(m: int) -> None:
    x, weight = (torch.randn(rows, SIZE, device="cuda", dtype=torch.bfloat16) for rows in (m, SIZE))
    w, transposed = tilejit.prepare(tilejit.quantize(weight, "nvfp4")), weight.T
    layer, dense = tilejit.Linear(w), torch.nn.Linear(SIZE, SIZE, bias=False).requires_grad_(False).to(x)
    calls: dict[str, Callable[[], object]] = {
        "torch.mm": lambda: torch.mm(x, transposed),
        "tilejit.gemm": lambda: tilejit.gemm(x, w),
        "nn.Linear": lambda: dense(x),
        "tilejit.Linear": lambda: layer(x),
    }
    times = {name: microseconds(call) for name, call in calls.items()}
    print(json.dumps({"gpu": torch.cuda.get_device_name(), "m": m, **times}), flush=True)


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch sees no GPU")
    for rows in (1, 16, 256):
        report(rows)
