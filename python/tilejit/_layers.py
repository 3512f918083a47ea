"""Modules that hold quantized weights."""

import abc
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from ._calls import settle
from ._checks import as_scale, as_tensor, check_switch, limit_words, switch_word
from ._dialects import DEFAULT_DIALECTS, Layer, Source, with_input_scale
from ._formats import PREPARED, QUANTIZED
from ._gemm import multiply
from ._library import (
    FORMATS,
    OPERATIONS,
    PRECISIONS,
    QUANTIZERS,
    Gemm,
    GemmArgs,
    check,
    columns_per_output,
    enum,
    scale_rule_of,
)
from ._moe import check_routing, route
from ._operands import expand, input_quantizer
from ._qtensor import QTensor, check_qtensor, prepare, unprepare
from ._quantize import quantize
from ._reload import READ_BY_PARENT, Plain, Report, hand_over, is_given, take_update
from ._writing import write_layer

# Each is called whenever a quantized layer is made.
ON_NEW_LAYER: list[Callable[[], object]] = []

# The quantizers that take each of a layer's scales for its input.
_TAKE_INPUT_SCALE = tuple(name for name, facts in QUANTIZED.items() if facts.has_global_scale)
_TAKE_SCALE_UB = tuple(name for name, facts in QUANTIZED.items() if facts.has_scale_ub)
_NO_LIMITS = limit_words(None, None, None)
NOT_A_TENSOR = "a quantized layer's weight is not a tensor. Exclude the layer if the model computes with its weight."


def checked_quantizer(format: str, quantize_a: str | None) -> str:
    """An empty product asks the library whether the formats go together, so that the first call need not."""
    quantize_a = input_quantizer(format, quantize_a)
    empty = Gemm(a=FORMATS["bf16"], b=FORMATS[format], quantize_a=enum("quantize_a", quantize_a, QUANTIZERS))
    check(OPERATIONS["gemm"].reference(bytes(empty), GemmArgs()))
    return quantize_a


def check_modes(precision: str, batch_invariant: bool) -> None:
    enum("precision", precision, PRECISIONS)
    check_switch("batch_invariant", batch_invariant)


class HasModes:
    """A module that multiplies. These two are `gemm`'s, and may be changed at any time."""

    precision, batch_invariant = "full", False  # also of layers that were pickled without them

    def _mode_words(self) -> tuple[str, str]:
        return self.precision, switch_word("batch_invariant", self.batch_invariant)

    def _modes_repr(self) -> str:
        precision = "" if self.precision == "full" else f", precision={self.precision}"
        return precision + (", batch_invariant=True" if self.batch_invariant else "")


class LayerWeight(QTensor):
    """A layer's `weight`. Model code casts its inputs to `weight.dtype`, so that is the type of the activations."""

    dtype: torch.dtype

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"weight.{name}: {NOT_A_TENSOR}")

    def __matmul__(self, other: object) -> NoReturn:
        raise TypeError(f"weight: {NOT_A_TENSOR}")

    __rmatmul__ = __matmul__


def as_16_bit(x: Tensor) -> tuple[Tensor, bool]:
    """x in 16 bits, and whether the result is to be float32."""
    if x.dtype != torch.float32:
        return x, False
    if torch.is_autocast_enabled(x.device.type):
        return x.to(torch.get_autocast_dtype(x.device.type)), False
    return x.bfloat16(), True


class Projection(nn.Module):
    """Prepared weights, a bias, and how to quantize the input. Its state_dict is a checkpoint's.

    A CUDA graph holds the address and strides of each buffer. So each has, from the start, the largest shape that a
    later state_dict may need, and loading writes into it.
    """

    prepared: Tensor
    outline: Tensor  # empty, with the weights' shape
    global_scale: Tensor | None  # one to each row
    held_input_scale: Tensor  # in use only if `calibrated`
    scale_ub: Tensor | None
    bias: nn.Parameter | None
    scale_rule = ""  # also of layers that were pickled without one

    def __init__(
        self,
        weight: QTensor,
        bias: Tensor | None = None,
        *,
        quantize_a: str | None = None,
        input_scale: Tensor | float | None = None,
        scale_ub: Tensor | float | None = None,
        scale_rule: str | None = None,
    ) -> None:
        nn.Module.__init__(self)  # not nn.Linear's, which makes a weight
        check_qtensor("weight", weight)
        if weight.global_scale is not None and not DEFAULT_DIALECTS[weight.format].global_scale:
            raise ValueError(f"weight: no checkpoint can store a global scale for {weight.format}")
        bias = as_tensor("bias", bias, weight.device)
        if bias is not None and bias.shape != weight.shape[:-1]:
            raise ValueError(f"bias: its shape is {list(bias.shape)}, and the weights need {list(weight.shape[:-1])}")
        self.format, self.dialect = weight.format, DEFAULT_DIALECTS[weight.format]
        self.sources: tuple[Source, ...] = ()
        self.quantize_a, self.scale_rule = checked_quantizer(weight.format, quantize_a), scale_rule or ""
        scale_rule_of(self.quantize_a, self.scale_rule)  # refuses one that the quantizer lacks
        self.register_parameter("bias", None if bias is None else nn.Parameter(bias.detach(), requires_grad=False))
        self.activation_dtype = self._likely_dtype()
        self._hold("scale_ub", as_scale("scale_ub", scale_ub, weight.device), weight.device)
        self._hold_all(weight, as_scale("input_scale", input_scale, weight.device), weight.device)
        for notify in ON_NEW_LAYER:
            notify()

    def _likely_dtype(self) -> torch.dtype:
        return torch.float16 if self.bias is not None and self.bias.dtype == torch.float16 else torch.bfloat16

    @property
    def weight(self) -> LayerWeight:
        global_scale = self.global_scale
        if global_scale is not None and self.one_global_scale:
            global_scale = global_scale.flatten()[0]
        weight = LayerWeight(**self._stored(global_scale))
        weight.dtype = self.activation_dtype
        return weight

    @property
    def input_scale(self) -> Tensor | None:
        return self.held_input_scale if self.calibrated else None

    @input_scale.setter
    def input_scale(self, value: Tensor | None) -> None:
        self._hold_input_scale(value, self.prepared.device)

    # ---- Buffers ----

    def _hold(self, name: str, tensor: Tensor | None, device: torch.device) -> None:
        if tensor is None:
            self.register_buffer(name, None, persistent=False)
        elif (old := self._buffers.get(name)) is not None and old.device == device:
            old.copy_(tensor.detach().view(torch.uint8) if tensor.element_size() == 1 else tensor.detach())
        elif tensor.element_size() == 1:
            self.register_buffer(name, tensor.detach().view(torch.uint8).to(device).contiguous(), persistent=False)
        else:  # copied, since a reload must not write the caller's tensor
            self.register_buffer(name, tensor.detach().to(device, torch.float32, copy=True).contiguous(), False)

    def _hold_input_scale(self, scale: Tensor | None, device: torch.device) -> None:
        if scale is not None and scale.numel() != 1:
            raise ValueError(f"input_scale: its shape is {list(scale.shape)}. It must be one value.")
        self.calibrated = scale is not None
        old = self._buffers.get("held_input_scale")
        if scale is not None:
            self._hold("held_input_scale", scale.reshape(()), device)
        elif old is None or old.device != device:
            self._hold("held_input_scale", torch.ones((), device=device), device)

    def _hold_all(self, w: QTensor, input_scale: Tensor | None, device: torch.device) -> None:
        """Writes in place, unless the buffers are on another device."""
        w, global_scale = w.to(device), None
        self.one_global_scale = False
        if self.dialect.global_scale:
            given = torch.ones((), device=device) if w.global_scale is None else w.global_scale
            global_scale = expand("global_scale", given.reshape(()) if given.numel() == 1 else given, w.shape[:-1])
            self.one_global_scale = given.numel() == 1 and global_scale.numel() > 0
        for name, tensor in (self._lay_out(w) | {"global_scale": global_scale}).items():
            self._hold(name, tensor, device)
        self._hold_input_scale(input_scale, device)
        settle(self.prepared)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Projection":
        self.activation_dtype = fn(self.outline.new_empty(0, dtype=self.activation_dtype)).dtype
        # Scales pass as integers, which .half() and the like move but do not round.
        floats = [name for name, buffer in self._buffers.items() if buffer is not None and buffer.is_floating_point()]
        for name in floats:
            setattr(self, name, getattr(self, name).view(torch.int32))
        try:
            super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        finally:
            for name in floats:
                setattr(self, name, getattr(self, name).view(torch.float32))
        settle(self.prepared)
        return self

    def _weight_by_rows(self) -> QTensor:
        return QTensor(**self._stored(self.global_scale))

    def _lay_out(self, w: QTensor) -> dict[str, Tensor | None]:
        """The buffers that hold these weights."""
        w = prepare(w)
        return {"prepared": w.data, "outline": w.scale}

    def _takes_input_scale(self) -> bool:
        """A checkpoint's was calibrated for inputs in the format of its weights, and would clip others."""
        return self.quantize_a in _TAKE_INPUT_SCALE and (self.quantize_a == self.format or not self.sources)

    def _stored(self, global_scale: Tensor | None) -> dict[str, Any]:
        """QTensor's arguments."""
        tensors = {"data": self.prepared, "scale": self.outline, "global_scale": global_scale}
        return {"format": self.format, **tensors, "layout": PREPARED}

    # ---- Pickles ----

    def __getstate__(self) -> dict[str, Any]:
        # A QTensor is pickled in a layout that later releases can read.
        buffers = self._buffers | {"prepared": None, "outline": None, "global_scale": None}
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        return state | {"_buffers": buffers, "weight": self._weight_by_rows()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        weight = state.pop("weight")
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if "calibrated" in state:
            self._hold_all(weight, self.input_scale, weight.device)
            self.one_global_scale = state["one_global_scale"]
        else:  # from version 0.1
            self.sources, self.activation_dtype = (), self._likely_dtype()
            self._buffers["global_scale"] = None
            self._hold_all(weight, self._buffers.pop("input_scale"), weight.device)

    # ---- State dicts ----

    def as_layer(self, keep_vars: bool = False) -> Layer:
        """A copy of the weights, as a checkpoint stores them."""
        bias = self.bias if keep_vars or self.bias is None else self.bias.detach()
        sources = with_input_scale(self.sources, self.dialect, self.input_scale)
        return Layer(unprepare(self._weight_by_rows()), bias, self.input_scale, self.dialect, sources)

    def _save_to_state_dict(self, destination: dict[str, Tensor], prefix: str, keep_vars: bool) -> None:
        destination.update(write_layer(self.as_layer(keep_vars), prefix[:-1]))

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        if prefix + READ_BY_PARENT in state_dict:
            layer = state_dict.pop(prefix + READ_BY_PARENT)
        else:
            report = Report(missing_keys, unexpected_keys, error_msgs)
            layer = take_update(state_dict, Plain(prefix[:-1]), self, report)
        unexpected_keys += [key for key in state_dict if key.startswith(prefix)]
        if layer is not None:
            self._reload(layer, prefix[:-1], local_metadata.get("assign_to_params_buffers", False))

    def _reload(self, layer: Layer, name: str, assign: bool) -> None:
        doubts = list(layer.doubts)
        if self._takes_input_scale() and self.calibrated and layer.input_scale is None:
            doubts.append(
                f"{name or 'the layer'} no longer has an input scale, so each call computes one. A CUDA graph goes on "
                "using the old one until it is captured again."
            )
        if doubts:  # first, since a warning may be set to raise
            warnings.warn("\n".join(doubts), stacklevel=2)
        if layer.bias is not None and self.bias is not None:
            if assign:
                self.bias = nn.Parameter(layer.bias, requires_grad=False)
            else:
                self.bias.detach().copy_(layer.bias)
        self.sources = layer.sources
        self._hold_all(layer.weight, layer.input_scale, (layer.weight if assign else self.prepared).device)

    def _operands(self) -> tuple[Tensor | None, ...]:
        """The two tensors of prepared weights, global scale, bias, and the quantizer's global scale and bound."""
        held = self._buffers  # a module's attributes are slow to read
        return (
            held["prepared"],
            held["outline"],
            held["global_scale"],
            self._parameters["bias"],
            held["held_input_scale"] if self.calibrated and self._takes_input_scale() else None,
            held["scale_ub"] if self.quantize_a in _TAKE_SCALE_UB else None,
        )

    def _gemm(
        self, x: Tensor, wide: bool, epilogue: str, modes: Sequence[str], limits: Sequence[str] = _NO_LIMITS
    ) -> Tensor:
        prepared, outline, global_scale, bias, input_scale, scale_ub = self._operands()
        tensors = x, None, input_scale, scale_ub, prepared, outline, global_scale, bias, None, None, None, None, None
        operands = "", "rows", self.format, "rows", PREPARED
        quantizer = self.quantize_a, self.scale_rule
        return multiply(tensors, (*operands, "f32" if wide else "", *quantizer, epilogue, *modes, *limits))

    def extra_repr(self) -> str:
        words = f"{self.format}, shape={list(self.weight.shape)}, bias={self.bias is not None}"
        words += f", quantize_a={self.quantize_a}" if self.quantize_a else ""
        return f"{words}, scale_rule={self.scale_rule}" if self.scale_rule else words


class Product(Projection, HasModes):
    """One matrix, and a call that multiplies by it."""

    limits = _NO_LIMITS  # of layers that were pickled without them

    def __init__(
        self,
        weight: QTensor,
        bias: Tensor | None = None,
        *,
        quantize_a: str | None = None,
        input_scale: Tensor | float | None = None,
        scale_ub: Tensor | float | None = None,
        scale_rule: str | None = None,
        epilogue: str | None = None,
        precision: str = "full",
        gate_limit: float | None = None,
        up_limit: float | None = None,
        batch_invariant: bool = False,
    ) -> None:
        check_qtensor("weight", weight)
        check_modes(precision, batch_invariant)
        if len(weight.shape) != 2:
            raise ValueError(f"weight: its shape is {list(weight.shape)}, not [out_features, in_features]")
        columns = columns_per_output(epilogue or "")
        if weight.shape[0] % columns:
            raise ValueError(f"weight: it has {weight.shape[0]} rows, and {epilogue} takes pairs of gate and up")
        super().__init__(
            weight, bias, quantize_a=quantize_a, input_scale=input_scale, scale_ub=scale_ub, scale_rule=scale_rule
        )
        self.epilogue, self.precision, self.batch_invariant = epilogue or "", precision, batch_invariant
        self.limits = limit_words(epilogue, gate_limit, up_limit)
        self.in_features, self.out_features = weight.shape[1], weight.shape[0] // columns

    def forward(self, x: Tensor) -> Tensor:
        return self._multiply(x, self.epilogue)

    def _multiply(self, x: Tensor, epilogue: str) -> Tensor:
        return self._gemm(*as_16_bit(x), epilogue, self._mode_words(), self.limits)

    def extra_repr(self) -> str:
        epilogue = f", epilogue={self.epilogue}" if self.epilogue else ""
        return super().extra_repr() + epilogue + self._modes_repr()


class StandsForLinear(nn.Linear):
    """PEFT and its like find the layers of a model by this class. The weight is no parameter, and is never drawn."""

    _is_hf_initialized = True

    def reset_parameters(self) -> None:
        raise TypeError(f"weight: {NOT_A_TENSOR}")


class Linear(Product, StandsForLinear, metaclass=abc.ABCMeta):  # type: ignore[misc]
    """nn.Linear with quantized weights, for inference.

    `input_scale` is the global scale for a `quantize_a` of nvfp4 or fp8-tensor, and `scale_ub` the bound for fp8-row.
    `scale_rule` is the quantizer's. A float32 input is rounded to bf16 and gives a float32 result, or under autocast
    takes autocast's type. `precision` and `batch_invariant` are `gemm`'s, and may be changed at any time.
    """

    @classmethod
    def from_linear(
        cls,
        linear: nn.Linear,
        format: str,
        *,
        quantize_a: str | None = None,
        global_scale: Tensor | None = None,
        precision: str = "full",
        group_size: int | None = None,
        batch_invariant: bool = False,
    ) -> "Linear":
        """`global_scale` and `group_size` are `quantize`'s, for the weights."""
        if isinstance(linear, StandsForLinear):
            raise TypeError("linear: it is quantized already")
        # Outside inference mode, tensors count their changes, which `settle` needs.
        with torch.inference_mode(False):
            bias = None if linear.bias is None else linear.bias.detach().clone()
            weight = quantize(linear.weight, format, global_scale=global_scale, group_size=group_size)
            layer = cls(weight, bias, quantize_a=quantize_a, precision=precision, batch_invariant=batch_invariant)
        layer.train(linear.training)
        layer.activation_dtype = linear.weight.dtype
        return layer


@Linear.register
class Whole(Product):
    """Several layers of a model as one product. It is a Linear, but no nn.Linear: adapters go on its parts."""


class Experts(nn.Module, HasModes):
    """`tilejit.moe` as a module, which `from_pretrained` and `convert` put in place of a model's experts.

    It takes float32 as `Linear` does. Its constructor is not public.
    """

    limits = _NO_LIMITS

    def __init__(
        self,
        gate_up_proj: Projection,
        down_proj: Projection,
        epilogue: str = "swiglu",
        gate_limit: float | None = None,
        up_limit: float | None = None,
    ) -> None:
        super().__init__()
        self.limits = limit_words(epilogue, gate_limit, up_limit)
        if (gate_up_proj.format, gate_up_proj.quantize_a) != (down_proj.format, down_proj.quantize_a):
            raise ValueError("down_proj: its format and quantize_a must be gate_up_proj's")
        self.gate_up_proj, self.down_proj, self.epilogue = gate_up_proj, down_proj, epilogue

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        # A child knows no epilogue, and gets only the keys below its name and a dot: not `down_proj_blocks`.
        for name, epilogue in (("gate_up_proj", self.epilogue), ("down_proj", "")):
            stacked, projection = Plain(prefix + name, epilogue), getattr(self, name)
            unquantized = prefix + name in state_dict  # which convert's hook takes
            if not unquantized and is_given(state_dict, stacked, projection.dialect):
                hand_over(state_dict, prefix + name, stacked, projection, Report(*rest[2:5]))
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def forward(self, x: Tensor, topk_ids: Tensor, topk_weights: Tensor) -> Tensor:
        (x, wide), gate_up = as_16_bit(x), self.gate_up_proj
        check_routing(x, topk_ids, topk_weights)
        projections = *gate_up._operands(), None, *self.down_proj._operands(), None  # zero points are prepared
        quantizer = gate_up.quantize_a, gate_up.scale_rule
        words = gate_up.format, "rows", PREPARED, *quantizer, self.epilogue, *self._mode_words()
        result = route((x, topk_ids, topk_weights, *projections, None, None), (*words, *self.limits))
        return result.float() if wide else result

    def extra_repr(self) -> str:
        return self.epilogue + self._modes_repr()


class UnroutedExperts(Experts):
    """Llama 4's. Each expert gets a copy of all tokens, times their routing weights, so most rows are zero."""

    def __init__(self, gate_up_proj: Projection, *others: Any) -> None:
        super().__init__(gate_up_proj, *others)
        self.count = gate_up_proj.weight.shape[0]

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        x = x.flatten(0, -2)
        ids = torch.arange(self.count, device=x.device).repeat_interleave(len(x) // self.count)
        ids = ids.where(x.any(-1), -1)[:, None]
        return super().forward(x, ids, torch.ones_like(ids, dtype=torch.float32))
