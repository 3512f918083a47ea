"""Microseconds for masked groups beside packed ones, and for a fused residual beside an addition of its own."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import tilejit
import torch
from harness.tasks import time_in_graph
from torch import Tensor

GROUPS, CAPACITY, N, K = 16, 1024, 4096, 7168
CALLS = 8  # in a graph, each with weights that are not in the L2


def random(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def microseconds(call: Callable[[tilejit.QTensor], Tensor], weights: Sequence[tilejit.QTensor]) -> float:
    call(weights[0])  # compiles
    calls = [lambda w=w: call(w) for w in weights]
    return round(time_in_graph(calls)[0], 1)


def report(**fields: object) -> None:
    print(json.dumps({"gpu": torch.cuda.get_device_name(), **fields}), flush=True)


def time_masked(format: str, **options: Any) -> None:  # noqa: ANN401
    x, weights = random(GROUPS, CAPACITY, K), [tilejit.prepare(tilejit.quantize(random(GROUPS, N, K), format))] * CALLS

    def compare(rows: int) -> None:
        counts = torch.full((GROUPS,), rows, dtype=torch.int32, device="cuda")
        offsets = torch.arange(GROUPS + 1, dtype=torch.int32, device="cuda") * rows
        packed_x = x[:, :rows].flatten(0, 1)
        masked = microseconds(lambda w: tilejit.gemm(x, w, counts=counts, **options), weights)
        packed = microseconds(lambda w: tilejit.gemm(packed_x, w, offsets=offsets, **options), weights)
        report(b=format, **options, rows=rows, masked=masked, packed=packed)

    for rows in (2, 16, 24, 32, 48, 64, 100, 256, 1024):
        compare(rows)


def time_residual(m: int, weights: Sequence[tilejit.QTensor]) -> None:
    x, y = random(m, K), random(m, N)
    report(
        m=m,
        plain=microseconds(lambda w: tilejit.gemm(x, w, out=y), weights),
        fused=microseconds(lambda w: tilejit.gemm(x, w, residual=y, out=y), weights),
        apart=microseconds(lambda w: y.add_(tilejit.gemm(x, w)), weights),
    )


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch sees no GPU")
    time_masked("nvfp4")
    time_masked("fp8-block", quantize_a="fp8-group")
    weights = [tilejit.prepare(tilejit.quantize(random(N, K), "nvfp4")) for _ in range(CALLS)]
    for m in (1, 16, 256, 4096):
        time_residual(m, weights)


if __name__ == "__main__":
    main()
