"""From tensors to a call into the library.

Checking tensors and filling a struct takes tens of microseconds. So it is done once for each combination of shapes,
strides, types and options, and later calls only put their addresses into a copy of that struct.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ._library import OPERATIONS, WEIGHTS_SETTLED, Struct, check
from ._plans import cached_plan

Tensors = Sequence[Tensor | None]
Options = tuple[Any, ...]
Output = tuple[tuple[int, ...], torch.dtype]

_MOST_CALLS = 8192


def settle(prepared: Tensor) -> None:
    """Waits until weights are written, and marks them so that kernels may read them while earlier ones still run.

    The mark lapses once PyTorch sees them change or move. A tensor made in inference mode counts no changes.
    """
    mark = None
    is_real = type(prepared) is Tensor or issubclass(type(prepared), torch.nn.Parameter)  # and not a fake tensor
    if prepared.is_cuda and is_real and not prepared.is_inference():
        with torch.cuda.device(prepared.device):
            if not torch.cuda.is_current_stream_capturing():
                torch.cuda.current_stream().synchronize()
                mark = (prepared.data_ptr(), prepared._version)
    prepared.__dict__["_tilejit_settled"] = mark


def is_settled(tensor: Tensor) -> bool:
    mark = tensor.__dict__.get("_tilejit_settled")
    return mark is not None and mark[0] == tensor.data_ptr() and mark[1] == tensor._version


class Description:
    """A call's argument struct as it is filled in, and the tensors that its pointers stand for."""

    problem: Struct

    def __init__(self, operation: str, device: torch.device, tile: Sequence[str] = ()) -> None:
        if device.type not in ("cpu", "cuda"):
            raise ValueError(f"x: it is on {device}. Move it to a CUDA device or the CPU.")
        self.operation, self.device, self.tile = operation, device, tuple(tile)
        self.args = OPERATIONS[operation].args()
        self.inputs: dict[str, Tensor] = {}
        self.outputs: dict[str, Output] = {}
        self.weights: list[str] = []  # the inputs that WEIGHTS_SETTLED speaks of
        self.empty = False

    def add(self, field: str, argument: str, tensor: Tensor, **strides: int) -> None:
        """`strides` are in elements."""
        if tensor.device != self.device:
            raise ValueError(f"{argument}: it is on {tensor.device}, and x on {self.device}")
        self.inputs[field] = tensor
        for dimension, stride in strides.items():
            setattr(self.args, f"{field}_{dimension}_stride", stride * tensor.element_size())


class _Call:
    """All of a call but its addresses. Never changed, so threads share it."""

    def __init__(self, description: Description, fields: Sequence[str]) -> None:
        self.operation = OPERATIONS[description.operation]
        self.device, self.empty, self.problem = description.device, description.empty, bytes(description.problem)
        self.inputs = [(field, index) for index, field in enumerate(fields) if field in description.inputs]
        self.weights = [fields.index(field) for field in description.weights]
        self.outputs = [(field, *output) for field, output in description.outputs.items()]
        self.plan, self.workspace = None, 0
        if self.device.type == "cuda" and not self.empty:
            self.plan = cached_plan(description.operation, self.problem, self.device.index, description.tile)
            if hasattr(description.args, "workspace"):
                self.workspace = description.args.workspace_bytes = self.plan.workspace(description.args.m)
        self.args = bytes(description.args)

    def __call__(self, tensors: Sequence[Any]) -> list[Tensor]:
        args = self.operation.args.from_buffer_copy(self.args)
        for field, index in self.inputs:
            setattr(args, field, tensors[index].data_ptr())
        outputs = []
        for field, shape, dtype in self.outputs:
            output = torch.empty(size=shape, dtype=dtype, device=self.device)  # parsed faster as a keyword
            setattr(args, field, output.data_ptr())
            outputs.append(output)
        if self.plan is None:
            check(0 if self.empty else self.operation.reference(self.problem, args))
            return outputs

        if self.workspace:
            # Freed on return: the allocator hands it only to later work in this stream.
            workspace = torch.empty(self.workspace, dtype=torch.uint8, device=self.device)
            args.workspace = workspace.data_ptr()
        if self.weights:
            args.flags = WEIGHTS_SETTLED
            for index in self.weights:
                if not is_settled(tensors[index]):
                    args.flags = 0
                    break
        stream = torch._C._cuda_getCurrentRawStream(self.device.index)
        if status := self.operation.execute(self.plan.handle, args, stream):
            check(status)
        return outputs


class Calls:
    """Runs one operation. Its tensors come in the order of `fields`, the pointers that they fill."""

    def __init__(self, fields: str, describe: Callable[[Sequence[Any], Options], Description]) -> None:
        self.fields, self.describe = fields.split(), describe
        self.known: dict[object, _Call] = {}

    def run(self, tensors: Tensors, options: Options) -> list[Tensor]:
        key = (options, *[t if t is None else (t.shape, t.stride(), t.dtype, t.device, t.is_neg()) for t in tensors])
        call = self.known.get(key)
        if call is not None:
            return call(tensors)

        # A view may stand for the negatives of what its memory holds, as `z.conj().imag` does.
        description = self.describe([t if t is None else t.resolve_neg() for t in tensors], options)
        call = _Call(description, self.fields)
        read = [description.inputs.get(field) for field in self.fields]
        if any(
            a is not None and (b is None or a.data_ptr() != b.data_ptr()) for a, b in zip(read, tensors, strict=True)
        ):
            return call(read)  # something had to be copied, and will have to be again
        if len(self.known) >= _MOST_CALLS:
            self.known.clear()
        self.known[key] = call
        return call(tensors)


# ---- Custom operators ----


def needs_dispatcher(x: Tensor) -> bool:
    """Whether something in PyTorch has to see this call. If not, it skips the dispatcher, which costs host time."""
    return (
        torch.compiler.is_dynamo_compiling()
        or type(x) is not Tensor
        or x.is_meta
        or (x.requires_grad and torch.is_grad_enabled())
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._is_tracing()
    )


def define(name: str, schema: str, implementation: Callable[..., object], fake: Callable[..., object]) -> None:
    torch.library.define(f"tilejit::{name}", schema)
    torch.library.impl(f"tilejit::{name}", "default", implementation)
    torch.library.register_fake(f"tilejit::{name}", fake)


def _no_gradient(gradient: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    raise NotImplementedError("tilejit's products are for inference, and have no backward pass")


define(
    "no_gradient",
    "(Tensor gradient, SymInt[] shape, ScalarType dtype) -> Tensor",
    _no_gradient,
    lambda gradient, shape, dtype: gradient.new_empty(shape, dtype=dtype),
)


def refuse_backward(name: str) -> None:
    """Raises when the backward pass runs, not when it is traced, so that a model compiles without `no_grad`."""

    def remember(ctx: Any, inputs: Sequence[object], output: Tensor) -> None:
        ctx.inputs = [(t.shape, t.dtype) if isinstance(t, Tensor) and t.requires_grad else None for t in inputs]

    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return tuple(facts and torch.ops.tilejit.no_gradient(gradient, *facts) for facts in ctx.inputs)

    torch.library.register_autograd(f"tilejit::{name}", backward, setup_context=remember)
