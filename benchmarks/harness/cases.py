"""Seeded random operands, and their results in float64. No contender's code takes part in either."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from .problems import Problem

FLOATS = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}
BLOCKS = {"nvfp4": 16, "mxfp4": 32}
FP8_BLOCKS = {"fp8-group": (1, 128), "fp8-block": (128, 128)}  # the rows and the K that an fp32 scale covers

_E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)


@dataclass(frozen=True)
class Matrix:
    """[..., rows, K] as a checkpoint stores it. Scales of one byte are uint8, and a row's is [..., rows, 1]."""

    format: str
    data: Tensor
    scale: Tensor | None = None
    global_scale: Tensor | None = None
    zero: Tensor | None = None

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in (self.data, self.scale, self.zero) if tensor is not None)

    def _with_each(self, change: Callable[[Tensor], Tensor]) -> "Matrix":
        scale, zero = (None if tensor is None else change(tensor) for tensor in (self.scale, self.zero))
        return dataclasses.replace(self, data=change(self.data), scale=scale, zero=zero)

    def __getitem__(self, group: int) -> "Matrix":
        return self._with_each(lambda tensor: tensor[group])

    def clone(self) -> "Matrix":
        return self._with_each(Tensor.clone)

    def decode(self, dtype: torch.dtype = torch.float64) -> Tensor:
        if self.data.dim() == 3:  # one at a time, since the steps below take many times a matrix's size
            return torch.stack([self[group].decode(dtype) for group in range(len(self.data))])
        if self.scale is None:
            return (self.data if self.global_scale is None else self.data.double() * self.global_scale).to(dtype)
        if self.format == "fp8-row":
            return (self.data.double() * self.scale).to(dtype)
        if self.format in FP8_BLOCKS:
            (rows, columns), (n, k) = FP8_BLOCKS[self.format], self.data.shape
            spread = self.scale.repeat_interleave(rows, 0).repeat_interleave(columns, 1)
            return (self.data.double() * spread[:n, :k]).to(dtype)
        if self.format == "mxfp8":
            return (self.data.double() * torch.exp2(self.scale.double() - 127).repeat_interleave(32, 1)).to(dtype)
        codes = torch.stack([self.data & 15, self.data >> 4], -1).view(*self.scale.shape, -1).int()
        if self.format == "int4":
            integers = codes - (8 if self.zero is None else self.zero[..., None])
            return (integers * self.scale.double()[..., None]).flatten(-2).to(dtype)
        magnitudes = torch.tensor(_E2M1, dtype=torch.float64, device=self.data.device)
        if self.format == "nvfp4":
            scale = self.scale.view(torch.float8_e4m3fn).double()
        else:
            scale = torch.exp2(self.scale.double() - 127)
        if self.global_scale is not None:
            scale *= self.global_scale
        return (torch.cat([magnitudes, -magnitudes])[codes] * scale[..., None]).flatten(-2).to(dtype)


def _random_fp8(name: str, shape: tuple[int, ...], size: float, device: str) -> Matrix:
    data = (torch.randn(shape, device=device) * 64).clamp(-448, 448).to(torch.float8_e4m3fn)
    *matrices, n, k = shape
    if name == "fp8-tensor":
        return Matrix(name, data, None, torch.full((), size / 64, device=device))
    if name == "mxfp8":
        one = 127 + round(math.log2(size / 64))
        return Matrix(name, data, torch.randint(one - 1, one + 2, (*matrices, n, k // 32), device=device).byte())
    rows, columns = (1, k) if name == "fp8-row" else FP8_BLOCKS[name]
    steps = torch.randint(32, 96, (*matrices, math.ceil(n / rows), math.ceil(k / columns)), device=device)
    return Matrix(name, data, steps.float() * (size / 4096))  # a peer may hold scales in bf16


def _random_int4(problem: Problem, shape: tuple[int, ...], size: float, device: str) -> Matrix:
    data = torch.randint(0, 256, (*shape[:-1], shape[-1] // 2), dtype=torch.uint8, device=device)
    groups = (*shape[:-1], shape[-1] // problem.group_size)
    scale = (torch.randint(8, 16, groups, device=device) * (size / 64)).to(FLOATS[problem.b_scale_type])
    zero = torch.randint(6, 10, groups, dtype=torch.uint8, device=device) if problem.zeros else None
    return Matrix("int4", data, scale, zero=zero)


def _random_matrix(name: str, shape: tuple[int, ...], size: float, device: str) -> Matrix:
    """Values are about `size`, a power of two, so that they are exact in 16 bits wherever their format's are."""

    def random_bytes(low: int, high: int, columns: int) -> Tensor:
        return torch.randint(low, high, (*shape[:-1], columns), dtype=torch.uint8, device=device)

    if name in FLOATS:
        return Matrix(name, (torch.randn(shape, device=device) * size).to(FLOATS[name]))
    if name not in BLOCKS:
        return _random_fp8(name, shape, size, device)
    data, blocks = random_bytes(0, 256, shape[-1] // 2), shape[-1] // BLOCKS[name]
    if name == "nvfp4":
        return Matrix(name, data, random_bytes(0x30, 0x48, blocks), torch.full((), size / 4, device=device))
    one = 127 + round(math.log2(size))
    return Matrix(name, data, random_bytes(one - 3, one + 1, blocks))


def _random_weights(problem: Problem, shape: tuple[int, ...], device: str) -> Matrix:
    """Their products are about as large as their inputs, where the activation is neither linear nor clamped."""
    size = 2.0 ** -round(math.log2(shape[-1]) / 2)
    if problem.b == "int4":
        return _random_int4(problem, shape, size, device)
    return _random_matrix(problem.b, shape, size, device)


@dataclass(frozen=True)
class Product:
    problem: Problem
    a: Matrix
    b: Matrix

    @property
    def cold_bytes(self) -> int:
        """What one call reads of the tensors that `copy` renews."""
        return max(self.a.nbytes, self.b.nbytes)

    def copy(self) -> "Product":
        if self.a.nbytes > self.b.nbytes:
            return dataclasses.replace(self, a=self.a.clone())
        return dataclasses.replace(self, b=self.b.clone())

    def reference(self) -> Tensor:
        return self.a.decode() @ self.b.decode().T


@dataclass(frozen=True)
class ExpertLayer:
    problem: Problem
    x: Tensor
    ids: Tensor  # int32 [tokens, top_k]
    routing: Tensor  # float32 [tokens, top_k]
    gate_up: Matrix
    gate_up_bias: Tensor
    down: Matrix
    down_bias: Tensor

    @property
    def cold_bytes(self) -> int:
        return (self.gate_up.nbytes + self.down.nbytes) // self.problem.groups * len(set(self.ids.flatten().tolist()))

    def copy(self) -> "ExpertLayer":
        return dataclasses.replace(self, gate_up=self.gate_up.clone(), down=self.down.clone())

    def _activate(self, both: Tensor) -> Tensor:
        if self.problem.epilogue == "swiglu":
            gate, up = both.chunk(2, -1)
            return gate * gate.sigmoid() * up
        gate, up = both[:, 0::2].clamp(max=7), both[:, 1::2].clamp(-7, 7)
        return gate * (1.702 * gate).sigmoid() * (up + 1)

    def reference(self) -> Tensor:
        out = torch.zeros_like(self.x, dtype=torch.float64)
        for expert in set(self.ids.flatten().tolist()):
            tokens, slots = torch.where(self.ids == expert)
            both = self.x[tokens].double() @ self.gate_up[expert].decode().T + self.gate_up_bias[expert]
            result = self._activate(both) @ self.down[expert].decode().T + self.down_bias[expert]
            out[tokens] += result * self.routing[tokens, slots, None]
        return out


Case = Product | ExpertLayer


def random_case(problem: Problem, device: str = "cuda") -> Case:
    torch.manual_seed(0)
    m, n, k, groups = problem.m, problem.n, problem.k, problem.groups
    a = _random_matrix(problem.a, (m, k), 1, device)
    if problem.op == "gemm":
        return Product(problem, a, _random_weights(problem, (n, k), device))
    logits, ids = torch.randn(m, groups, device=device).topk(problem.top_k)
    return ExpertLayer(
        problem,
        a.data,
        ids.int(),
        logits.softmax(-1),
        _random_weights(problem, (groups, n, k), device),
        _random_matrix(problem.a, (groups, n), 0.25, device).data,
        _random_weights(problem, (groups, k, n // 2), device),
        _random_matrix(problem.a, (groups, k), 0.25, device).data,
    )
