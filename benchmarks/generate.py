"""Tokens per second for Llama-3.1-8B's shapes, with random weights, in FP4 beside bf16.

A step is one replay of a CUDA graph: embedding, 32 layers that attend to a full window of cached tokens, the head, and
the greedy choice that feeds the next step. Both models fuse q/k/v and gate/up, and both keep the head in bf16.
"""

import argparse
import json
import statistics
from collections.abc import Callable

import tilejit
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

LAYERS, HIDDEN, WIDTH, VOCABULARY = 32, 4096, 14336, 128256
HEADS, KV_HEADS, HEAD_SIZE, ROPE_BASE = 32, 8, 128, 500000.0
STEPS, ROUNDS = 32, 5

Product = Callable[[Tensor], Tensor]


def randn(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16)


def dense(weight: Tensor, swiglu: bool) -> Product:
    def product(x: Tensor) -> Tensor:
        y = functional.linear(x, weight)
        return functional.silu(y[:, :WIDTH]) * y[:, WIDTH:] if swiglu else y

    return product


def projection(n: int, k: int, format: str, batches: list[int], swiglu: bool = False) -> Product:
    """Checked, at each of `batches`, against the same weights dequantized."""
    weight = randn(n, k) / k**0.5
    if format == "bf16":
        return dense(weight, swiglu)
    quantized = tilejit.quantize(weight, format)
    layer = tilejit.Linear(quantized, epilogue="swiglu" if swiglu else None)
    for batch in batches:
        x = randn(batch, k)
        expected = dense(tilejit.dequantize(quantized, torch.float32), swiglu)(x.float())
        if not (error := (layer(x) - expected).norm() / expected.norm()) < 2**-8 + 2**-11:
            raise SystemExit(f"{batch}×{n}×{k} in {format} is off by {error:.2g}, so it gets no time")
    return layer


class Model:
    def __init__(self, format: str, batches: list[int]) -> None:
        self.embedding, self.norm = randn(VOCABULARY, HIDDEN), torch.ones(HIDDEN, dtype=torch.bfloat16)
        self.head = projection(VOCABULARY, HIDDEN, "bf16", [])
        self.layers = [
            (
                projection((HEADS + 2 * KV_HEADS) * HEAD_SIZE, HIDDEN, format, checked),
                projection(HIDDEN, HEADS * HEAD_SIZE, format, checked),
                projection(2 * WIDTH, HIDDEN, format, checked, swiglu=True),
                projection(HIDDEN, WIDTH, format, checked),
            )
            for checked in [batches] + [[]] * (LAYERS - 1)
        ]
        # A row for each head of q, k and v. Those of v are zero, so they are not rotated.
        frequencies = (ROPE_BASE ** -(torch.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)).repeat(2)
        self.frequencies = (torch.arange(HEADS + 2 * KV_HEADS) < HEADS + KV_HEADS)[:, None] * frequencies
        self.signs = torch.where(torch.arange(HEAD_SIZE) < HEAD_SIZE // 2, -1.0, 1.0)

    def normalize(self, x: Tensor) -> Tensor:
        return functional.rms_norm(x, (HIDDEN,), self.norm, 1e-5)

    def step(self, tokens: Tensor, position: Tensor, caches: Tensor) -> None:
        """Advances `tokens` and `position`. `caches` is [layers, batch, window, heads of k then v, head size]."""
        batch, slot, angles = len(tokens), position % caches.shape[2], position * self.frequencies
        cos, sin = angles.cos().bfloat16(), (angles.sin() * self.signs).bfloat16()
        x = functional.embedding(tokens, self.embedding)
        for (qkv, o, gate_up, down), cache in zip(self.layers, caches, strict=True):
            heads = qkv(self.normalize(x)).view(batch, 1, -1, HEAD_SIZE)
            heads = torch.addcmul(heads * cos, heads.roll(HEAD_SIZE // 2, -1), sin)
            cache.index_copy_(1, slot, heads[:, :, HEADS:])
            query, (keys, values) = heads[:, :, :HEADS].transpose(1, 2), cache.transpose(1, 2).chunk(2, 1)
            attended = functional.scaled_dot_product_attention(query, keys, values, enable_gqa=True)
            x = x + o(attended.reshape(batch, -1))
            x = x + down(gate_up(self.normalize(x)))
        tokens.copy_(self.head(self.normalize(x)).argmax(-1))
        position += 1


def seconds_per_step(model: Model, batch: int, window: int) -> float:
    state = torch.randint(VOCABULARY, (batch,)), torch.tensor([window])
    caches, graph = randn(LAYERS, batch, window, 2 * KV_HEADS, HEAD_SIZE), torch.cuda.CUDAGraph()
    model.step(*state, caches)
    with torch.cuda.graph(graph):
        model.step(*state, caches)
    times = []
    for _ in range(ROUNDS):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        for _ in range(STEPS):
            graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1000 / STEPS)
    return float(statistics.median(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--formats", nargs="+", default=["nvfp4", "mxfp4"], choices=["nvfp4", "mxfp4"])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 16])
    parser.add_argument("--window", type=int, default=512, help="cached tokens that each sequence attends to")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch sees no GPU")

    torch.manual_seed(0)
    baseline: dict[int, float] = {}
    for format in ["bf16", *options.formats]:
        with torch.device("cuda"), sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            model = Model(format, options.batches)
            for batch in options.batches:
                seconds = seconds_per_step(model, batch, options.window)
                line = {"gpu": torch.cuda.get_device_name(), "format": format, "batch": batch}
                line |= {"ms": round(1000 * seconds, 3), "tokens_per_second": round(batch / seconds)}
                line |= {"over_bf16": round(baseline.setdefault(batch, seconds) / seconds, 2)}
                print(json.dumps(line), flush=True)
            del model


if __name__ == "__main__":
    main()
