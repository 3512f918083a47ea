"""Where products and expert layers leave their result, and what they add to it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ._calls import Calls, Description, Options, Output, Tensors, define, needs_dispatcher, refuse_backward
from ._checks import check_tensor
from ._operands import is_packed, packed_copy, rows


def _add_like_result(call: Description, field: str, tensor: Tensor, output: Output, shape: Sequence[int]) -> Tensor:
    check_tensor(field, tensor, output[1:])
    if tensor.shape != output[0]:
        raise ValueError(f"{field}: its shape is {list(tensor.shape)}, and the result's is {list(output[0])}")
    tensor = rows(tensor, shape)
    call.add(field, field, tensor, **dict(zip(("row", "batch"), reversed(tensor.stride()[:-1]), strict=False)))
    return tensor


def add_result(
    call: Description, out: Tensor | None, residual: Tensor | None, output: Output, shape: Sequence[int]
) -> None:
    """`shape` is the result's as the library sees it: [rows, columns], or a batch of those."""
    if residual is not None:
        _add_like_result(call, "residual", residual, output, shape)
    if out is None:
        call.outputs["out"] = output
    elif _add_like_result(call, "out", out, output, shape).data_ptr() != out.data_ptr():
        raise ValueError(f"out: with strides {list(out.stride())}, its rows are not contiguous and evenly spaced")


class Operator:
    """An operation whose first tensor is x, and whose last two are `residual` and `out`. Either may be None.

    PyTorch knows it as two operators: NAME, and NAME_out, which takes `out`.
    """

    def __init__(
        self,
        name: str,
        calls: Calls,
        inputs: str,
        output_of: Callable[[Sequence[Any], Options], Output],
        needs_alignment: Callable[[Options], bool],
    ) -> None:
        """`inputs` is the schema of all tensors but `out`. Without a second kernel, a plan `needs_alignment`."""
        self.calls, self.needs_alignment = calls, needs_alignment

        def allocating(*arguments: Any) -> Tensor:
            return self._run((*arguments[:-1], None), tuple(arguments[-1]))[0]

        def writing(*arguments: Any) -> None:
            self._run(arguments[:-1], tuple(arguments[-1]))

        def fake(*arguments: Any) -> Tensor:
            shape, dtype = output_of(arguments[:-1], tuple(arguments[-1]))
            return torch.empty(shape, dtype=dtype, device=arguments[0].device)

        define(name, f"({inputs}, str[] options) -> Tensor", allocating, fake)
        define(f"{name}_out", f"({inputs}, Tensor(a!) out, str[] options) -> ()", writing, lambda *_: None)
        refuse_backward(name)
        self.allocating, self.writing = getattr(torch.ops.tilejit, name), getattr(torch.ops.tilejit, f"{name}_out")

    def _run(self, tensors: Tensors, options: Options) -> list[Tensor]:
        try:
            return self.calls.run(tensors, options)
        except ValueError:
            *inputs, out = tensors
            if not self.needs_alignment(options) or all(t is None or is_packed(t) for t in inputs):
                raise
        # A mistake of another kind fails again.
        return self.calls.run([*(t if t is None or is_packed(t) else packed_copy(t) for t in inputs), out], options)

    def __call__(self, tensors: Sequence[Any], options: Options) -> Tensor:
        x, residual = tensors[0], tensors[-2]
        out: Tensor | None = tensors[-1]
        dispatched = needs_dispatcher(x) or (residual is not None and needs_dispatcher(residual))
        if out is None:
            if not dispatched:
                return self._run(tensors, options)[0]
            result: Tensor = self.allocating(*tensors[:-1], list(options))
            return result

        if torch.is_grad_enabled() and (x.requires_grad or (residual is not None and residual.requires_grad)):
            raise ValueError("out: it cannot be given while x or residual requires a gradient. Use torch.no_grad().")
        if dispatched:
            self.writing(*tensors, list(options))
        elif out.is_neg():  # its memory has to get the negatives
            out.copy_(self((*tensors[:-1], out.resolve_neg()), options))
        else:
            self._run(tensors, options)
            torch.autograd.graph.increment_version(out)
        return out
