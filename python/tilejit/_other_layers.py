"""Quantized layers that are neither one product nor experts: embeddings, and batches of products."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from ._dialects import Layer
from ._layers import HasModes, Projection, as_16_bit
from ._qtensor import QTensor, unprepare
from ._quantize import dequantize


class Embedding(Projection):
    """Decodes only the rows that it looks up, so its weights are not prepared. Each value is multiplied by `factor`."""

    factor = 1.0

    def __init__(self, weight: QTensor, bias: Tensor | None = None, **options: Any) -> None:
        super().__init__(weight, bias, **options)
        self.num_embeddings, self.embedding_dim = weight.shape

    def _lay_out(self, w: QTensor) -> dict[str, Tensor | None]:
        """All as bytes, which a change of the model's type leaves alone."""
        w = unprepare(w)
        self.scale_dtype = w.scale.dtype
        tensors = {"prepared": w.data, "outline": w.scale, "zero": w.zero}
        return {name: None if each is None else each.view(torch.uint8).clone() for name, each in tensors.items()}

    def _stored(self, global_scale: Tensor | None) -> dict[str, Any]:
        own = {"layout": "nk", "scale": self.outline.view(self.scale_dtype), "zero": self.zero}
        return super()._stored(global_scale) | own

    def forward(self, ids: Tensor) -> Tensor:
        rows = Layer(self._weight_by_rows(), None, None, self.dialect).select(ids.flatten()).weight
        global_scale, rows.global_scale = rows.global_scale, None  # so that one kernel serves any number of rows
        values = dequantize(rows, torch.float32)
        if global_scale is not None:
            values = values * global_scale[:, None]
        result = values.to(self.activation_dtype).view(*ids.shape, self.embedding_dim)
        return result if self.factor == 1 else result * self.factor


def embedding_factor(module: nn.Embedding, device: torch.device) -> float | None:
    """What its forward multiplies a row by, as Gemma's does. None if it does anything else."""
    if module.max_norm is not None or list(module.state_dict()) != ["weight"]:
        return None
    trial, dtype = copy.copy(module), module.weight.dtype
    rows = torch.tensor([[1.0, 1.0], [-0.25, 2.0], [8.0, 0.0]], dtype=dtype, device=device)
    trial._parameters, trial.padding_idx = {"weight": nn.Parameter(rows, requires_grad=False)}, None
    try:
        found = trial.forward(torch.tensor([[2, 0, 1]], device=device))[0]
        factor = float(found[1, 0])
        return factor if torch.equal(found, rows[[2, 0, 1]] * factor) else None
    except (AttributeError, IndexError, RuntimeError, TypeError, ValueError):  # it is of another kind altogether
        return None


class Batch(Projection, HasModes):
    """Multiplies x [..., G, K] by weights [G, N, K], each row by its own matrix."""

    def forward(self, x: Tensor) -> Tensor:
        x, wide = as_16_bit(x)
        by_matrix = x.reshape(-1, *x.shape[-2:]).transpose(0, 1)
        result = self._gemm(by_matrix, wide, "", self._mode_words())
        return result.transpose(0, 1).reshape(*x.shape[:-1], result.shape[-1])


def batch_size(module: nn.Module) -> int:
    """The G of a linear layer that computes what `Batch` does, as DeepSeek V4's o_a_proj does. It is 0 for others."""
    count = getattr(module, "n_groups", None)
    if not isinstance(module, nn.Linear) or not isinstance(count, int) or list(module.state_dict()) != ["weight"]:
        return 0
    numbers = torch.arange(count * 6, device="cpu").sin()
    trial, w, x = copy.copy(module), numbers.view(count, 2, 3), numbers.flip(0).view(2, count, 3)
    trial._parameters = {"weight": nn.Parameter(w.flatten(0, 1), requires_grad=False), "bias": None}
    try:
        return count if torch.allclose(trial.forward(x), torch.einsum("mgk,gnk->mgn", x, w), atol=1e-4) else 0
    except (AttributeError, IndexError, RuntimeError, TypeError, ValueError):  # it is of another kind altogether
        return 0
