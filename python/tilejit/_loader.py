"""Fills a transformers model, built on the meta device, from a checkpoint.

Each layer is read, fused on the host, and moved to the device as it is. Every tensor is used, kept for saving, or
refused.
"""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ._checkpoint import Checkpoint
from ._conversions import Rules, Stacked, Tied, may_transpose
from ._dialects import Kept, Layer
from ._experts import (
    PROJECTIONS,
    Sizes,
    arithmetic_of,
    expert_fusions,
    expert_sizes,
    find_expert_names,
    holds_experts,
    in_one_form,
    interleaves,
    stored_gate_up_layout,
)
from ._formats import QUANTIZED
from ._fusion import SHARED_INPUTS, Fused, Fusion, GatedMLP, Part, mlp_epilogue
from ._layers import Linear, Projection, Whole
from ._leftovers import Leftovers, is_harmless_key
from ._library import WHOLE_ROW
from ._origin import Origin
from ._other_layers import Batch, Embedding, batch_size, embedding_factor
from ._reading import find_dialect, read_layer
from ._scheme_reading import Form, Scheme
from ._stacks import Restacked, restack_batch, restack_experts, unstack_experts
from ._tables import SUPPORTED

_MOST_COPIED_BYTES = 1 << 20  # a larger tensor that is only kept for saving stays mapped from its file
_MOST_DOUBTS = 10
# transformers 5.17 would hold their weights in float32, and then fail on float32 inputs to its 16-bit layers.
_NORMS_STAY_IN_16_BITS = ("deepseek_v4",)


class Choices(NamedTuple):
    """from_pretrained's arguments."""

    device: torch.device
    quantize_a: str | None
    gate_up_layout: str | None
    unused_tensors: Sequence[str]


def _is_fp4(format: str) -> bool:
    return format in QUANTIZED and (QUANTIZED[format].per_byte, QUANTIZED[format].element_kind) == (2, "float")


def _some(keys: Sequence[str]) -> str:
    return ", ".join(keys[:3]) + (f" and {len(keys) - 3} more" if len(keys) > 3 else "")


def load(model: Any, folder: Path, scheme: Scheme, choices: Choices) -> Origin:
    loader = _Loader(model, Checkpoint(folder), scheme, choices)
    try:
        loader.load()
    except ValueError as error:
        raise ValueError(loader.in_stored_terms(str(error))) from None
    doubts = [loader.in_stored_terms(doubt) for doubt in loader.doubts[:_MOST_DOUBTS]]
    if len(loader.doubts) > _MOST_DOUBTS:
        doubts.append(f"There are {len(loader.doubts) - _MOST_DOUBTS} more such scales.")
    for message in filter(None, ("\n".join(doubts), loader.passed_over)):
        warnings.warn(message, stacklevel=3)
    return loader.origin


class _Loader:
    """Keys are the model's names. A message that is about one tensor begins with its key and a colon."""

    def __init__(self, model: Any, tensors: Checkpoint, scheme: Scheme, choices: Choices) -> None:
        self.model, self.tensors, self.scheme, self.choices = model, tensors, scheme, choices
        self.device, self.dtype, self.rules = choices.device, model.dtype, Rules(model)
        tensors.rename(self.rules.model_names)
        model._weight_conversions = self.rules.used_renamings()
        self.origin = Origin(stored_names=tensors.stored_names)
        self.doubts: list[str] = []
        self.passed_over = ""
        self.dialects = scheme.dialects()
        self.restacked: dict[str, str] = {}  # the keys that these had at first

    def in_stored_terms(self, message: str) -> str:
        key, colon, rest = message.partition(": ")
        return self._stored_name(key) + colon + rest

    def _stored_name(self, key: str) -> str:
        key = self.restacked.get(key, key)
        return self.tensors.stored_names.get(key, key)

    def _some_stored(self, keys: Sequence[str]) -> str:
        return _some([self._stored_name(key) for key in keys])

    def load(self) -> None:
        model = self.model
        self._compute_buffers()
        self._check_unlisted()
        for rule, names in self.rules.quantized_groups(self.tensors):
            self._move_rows(rule, names)
        stacked_gates = self.rules.stacked_gates(self.tensors)
        for name, module in list(model.named_modules()):
            if name in stacked_gates and (sizes := expert_sizes(module)):
                self._unstack(name, stacked_gates[name], sizes)
            if expert_sizes(module) or holds_experts(name, module):
                self._load_experts(name, module)
            for whole_name, parts in SHARED_INPUTS.items():
                self._fuse(name, module, whole_name, parts)
        for name, module in list(model.named_modules()):
            if type(module) is nn.Linear:
                self._load_linear(name, module)
            elif matrices := batch_size(module):
                self._load_batch(name, module, matrices)
        for name, module in list(model.named_modules()):
            if isinstance(module, nn.Embedding):
                self._load_embedding(name, module)

        self._convert_unquantized()
        missing = self._missing()
        for key in sorted(missing.intersection(self.tensors)):
            self._place(key, self._take_unquantized(key))
            missing.remove(key)
        self._tie_weights(missing)
        self._account_for_leftovers(sorted(missing))

    def _compute_buffers(self) -> None:
        """Those that no checkpoint holds, such as rotary frequencies. Initializing skips what is on the meta device."""
        for key, buffer in list(self.model.named_buffers(remove_duplicate=False)):
            if key not in self.rules.own:
                module, _, attribute = key.rpartition(".")
                value = torch.empty_like(buffer, device=self.device) if buffer.is_meta else buffer.to(self.device)
                setattr(self.model.get_submodule(module), attribute, value)
        self.model.initialize_weights()

    def _missing(self) -> set[str]:
        held = [*self.model.named_parameters(remove_duplicate=False), *self.model.named_buffers(remove_duplicate=False)]
        return {key for key, tensor in held if tensor.is_meta}

    def _tie_weights(self, missing: set[str]) -> None:
        """A quantized layer is tied to nothing."""
        model = self.model
        held = {key for key, _ in model.named_parameters(remove_duplicate=False)}
        tied = model.all_tied_weights_keys.items()
        model.all_tied_weights_keys = {target: source for target, source in tied if {target, source} <= held}
        model.tie_weights(missing_keys=missing, recompute_mapping=False)
        missing |= self._missing()  # transformers counts two tied weights as found even if both are missing

    # ---- Quantized layers ----

    def _take(self, layer: Layer) -> None:
        for key in layer.keys:
            if key.endswith(layer.dialect.bias):
                self._note_type(key, self.tensors[key], self.dtype)
        self.tensors.discard(layer.keys)
        self.doubts += layer.doubts

    def _read(self, name: str, epilogue: str = "") -> Layer | None:
        return read_layer(self.tensors, name, epilogue, self.dialects)

    def _form(self, name: str, layer: Layer) -> Form | None:
        """What the config says of the module of this name, which holds the layer or a part of it."""
        stored = [self._stored_name(key).rpartition(".")[0] for key in layer.keys if key.startswith(f"{name}.")][:1]
        return self.scheme.form_of(layer.dialect.format, [name, *stored])

    def _quantizer(self, form: Form | None, format: str) -> str | None:
        """The caller's, else the config's. FP4 inputs are only for those layers of a model that have FP4 weights."""
        asked = self.choices.quantize_a
        if asked and (_is_fp4(format) or not _is_fp4(asked)):
            return asked
        return form.quantize_a if form else None

    def _build(self, kind: type[Projection], name: str, layer: Layer, shape: Sequence[int], **options: Any) -> Any:
        if layer.weight.shape != tuple(shape):
            raise ValueError(
                f"{layer.keys[0]}: its shape is {list(layer.weight.shape)}, and config.json gives {list(shape)}"
            )
        form, found = self._form(name, layer), layer.weight.group_size
        # A short last group may leave scales whose shape is that of smaller, equal groups.
        if form and found and not layer.dialect.transposed and form.group_size not in (found, WHOLE_ROW):
            raise ValueError(
                f"{layer.keys[1]}: its groups have {found} weights, and config.json gives a group_size of "
                f"{form.group_size}, which must divide the layer's {shape[-1]} inputs"
            )
        self._take(layer)
        quantize_a = self._quantizer(form, layer.weight.format)
        module = kind(
            layer.weight.to(self.device),
            None if layer.bias is None else layer.bias.to(self.device, self.dtype, copy=True),
            quantize_a=quantize_a,
            scale_rule=self.scheme.scale_rule(quantize_a),
            input_scale=layer.input_scale,
            scale_ub=self.scheme.config.get("activation_scale_ub"),
            **options,
        )
        module.dialect, module.sources, module.activation_dtype = layer.dialect, layer.sources, self.dtype
        return module

    def _require(self, key: str) -> None:
        if key not in self.tensors:
            raise ValueError(f"{key}: the checkpoint lacks it")

    def _move_rows(self, rule: Any, names: Sequence[str]) -> None:
        layers = {name: layer for name in names if (layer := self._read(name))}
        moved = self.rules.move_rows(rule, layers) if len(layers) == len(names) else None
        if moved is None:
            raise ValueError(
                f"{names[0]}.weight: transformers rearranges this layer as it loads, and tilejit cannot do that to "
                "quantized weights in this layout"
            )
        for layer in layers.values():
            self.tensors.discard(layer.keys)
            self.doubts += layer.doubts
        tensors, rearrangement = moved
        self.tensors.add(tensors)
        self.origin.rearrangements.append(rearrangement)

    def _load_linear(self, name: str, linear: nn.Linear) -> None:
        if layer := self._read(name):
            if linear.bias is not None:
                self._require(name + layer.dialect.bias)
            self.model.set_submodule(name, self._build(Linear, name, layer, linear.weight.shape))

    def _restack(self, changes: Sequence[Restacked]) -> None:
        for change in changes:
            change.do(self.tensors)
            self.restacked[change.key] = change.stored
        self.origin.rearrangements += changes

    def _load_batch(self, name: str, linear: Any, matrices: int) -> None:
        if find_dialect(self.tensors, name, self.dialects):
            self._restack(restack_batch(self.tensors, name, matrices))
        if layer := self._read(name):
            shape = matrices, linear.out_features // matrices, linear.in_features
            self.model.set_submodule(name, self._build(Batch, name, layer, shape))

    def _load_embedding(self, name: str, original: nn.Embedding) -> None:
        if not (layer := self._read(name)):
            return
        factor = embedding_factor(original, self.device)
        if factor is None or layer.bias is not None:
            kind = type(original).__name__
            raise ValueError(f"{layer.keys[0]}: it is quantized, and {kind} does more than to look up and scale rows")
        embedding = self._build(Embedding, name, layer, original.weight.shape)
        embedding.factor = factor
        self.model.set_submodule(name, embedding)

        for target, source in self.model.all_tied_weights_keys.items():
            head = target.removesuffix(".weight")
            if source != f"{name}.weight" or target in self.tensors:
                continue
            tied = self.model.get_submodule(head)
            if type(tied) is nn.Linear and tied.bias is None:
                copied = layer._replace(keys=(), doubts=())
                self.model.set_submodule(head, self._build(Linear, name, copied, tied.weight.shape))
                self.origin.rearrangements.append(Tied(head))

    def _fuse(self, name: str, parent: nn.Module, whole_name: str, parts: tuple[str, ...]) -> None:
        linears = [child for part in parts if type(child := getattr(parent, part, None)) is nn.Linear]
        if len(linears) < len(parts) or len({linear.in_features for linear in linears}) > 1:
            return
        fusion = Fusion(whole_name, (parts,), tuple(linear.out_features for linear in linears))
        if hasattr(parent, whole_name) or not (layer := Fused(fusion, f"{name}.", self.dialects).read(self.tensors)):
            return
        if len({self._form(f"{name}.{part}", layer) for part in parts}) > 1:
            return
        for part, linear in zip(parts, linears, strict=True):
            if linear.bias is not None:
                self._require(f"{name}.{part}{layer.dialect.bias}")

        shape = (sum(fusion.rows), linears[0].in_features)
        if whole_name == "gate_up_proj" and (epilogue := mlp_epilogue(parent)):
            whole = self._build(Whole, f"{name}.{parts[0]}", layer, shape, epilogue=epilogue)
            parent = GatedMLP(whole, parent.get_submodule("down_proj"))
            self.model.set_submodule(name, parent)
        else:
            whole = self._build(Whole, f"{name}.{parts[0]}", layer, shape)
            parent.add_module(whole_name, whole)
            for index, part in enumerate(parts):
                parent.add_module(part, Part(whole, fusion.rows, index))
        fusion.attach(parent)

    # ---- Experts ----

    def _unstack(self, name: str, gate: str, sizes: Sizes) -> None:
        for change in unstack_experts(self.tensors, name, gate, sizes.experts):
            change.do(self.tensors)
            self.restacked |= dict.fromkeys(change.keys, change.stored)
            self.origin.rearrangements.append(change)

    def _expert_fusions(self, name: str, original: nn.Module, sizes: Sizes, epilogue: str | None) -> Sequence[Fusion]:
        """None if the checkpoint does not have layers for each expert."""
        if not (found := find_expert_names(self.tensors, name, sizes)):
            return ()
        (names, inner), interleaved = found, interleaves(original, epilogue)
        if interleaved:
            layout = self.choices.gate_up_layout or ("separate" if inner else stored_gate_up_layout(self.scheme.config))
            if layout is None:
                version = self.scheme.config["version"]
                raise ValueError(
                    f"gate_up_layout: with compressed-tensors {version}, each expert's gate_proj and "
                    'up_proj may be what their names say ("separate"), or "halves" of the interleaved matrix, as '
                    "llm-compressor wrote them until late August 2026. Pass one of the two."
                )
            interleaved = layout == "separate"
        return expert_fusions(sizes, interleaved, names, inner)

    def _load_experts(self, name: str, original: nn.Module) -> None:
        """A checkpoint has layers for each expert, or each projection of all experts as one."""
        sizes, arithmetic = expert_sizes(original), arithmetic_of(original)
        epilogue = arithmetic.epilogue if arithmetic else None
        fusions = self._expert_fusions(name, original, sizes, epilogue) if sizes else ()
        inside = [key for key in self.tensors if key.startswith(f"{name}.") and key not in self.rules.own]
        scales = [key for key in inside if "scale" in key and not is_harmless_key(self.tensors, key)]
        if not scales:
            for fusion in fusions:
                assert sizes is not None
                self._stack_unquantized(name, fusion, sizes)
            return
        if sizes is None or arithmetic is None:
            kind = type(original).__name__
            raise ValueError(f"{scales[0]}: these experts are quantized, and {kind} is not a kind that tilejit runs")

        if fusions:
            layers = [self._read_each_expert(Fused(fusion, f"{name}.", self.dialects)) for fusion in fusions]
        else:
            self._restack(restack_experts(self.tensors, name, sizes))
            layers = [
                self._read(f"{name}.gate_up_proj", arithmetic.epilogue if sizes.gated else ""),
                self._read(f"{name}.down_proj"),
            ]
        if not any(layers):
            if fusions:
                self._refuse(scales, ())
            raise ValueError(f"{scales[0]}: tilejit does not read experts in this layout; {SUPPORTED}")

        projections = []
        for projection, layer in zip(PROJECTIONS, in_one_form(name, *layers), strict=True):
            if f"{name}.{projection}_bias" in self.rules.own and not all(each.has_bias for each in layer.sources):
                raise ValueError(f"{name}.{projection}: the checkpoint does not have a bias for each expert")
            projections.append(self._build(Projection, name, layer, sizes.shape(projection)))
        experts = arithmetic.build(*projections)
        for fusion in fusions:
            fusion.attach(experts)
        self.model.set_submodule(name, experts)

    def _read_each_expert(self, fused: Fused) -> Layer | None:
        """None if no expert is quantized."""
        if layer := fused.read(self.tensors):
            return layer
        found = {name: find_dialect(self.tensors, name, self.dialects) for name in fused.names()}
        dialect = next(filter(None, found.values()), None)
        for name, each in found.items():
            if dialect and not each:
                if f"{name}.weight" in self.tensors and self.tensors[f"{name}.weight"].element_size() > 1:
                    raise ValueError(f"{name}.weight: it is not quantized, and tilejit runs experts in one format")
                self._require(name + dialect.elements)
                self._require(name + dialect.telling)
            if each and each != dialect:
                raise ValueError(f"{name}{each.elements}: tilejit runs experts in one format, and this is a second")
        if dialect:
            first = fused.names()[0] + dialect.telling
            raise ValueError(f"{first}: the experts differ in their group size, or in the type of their scales")
        return None

    def _stack_unquantized(self, name: str, fusion: Fusion, sizes: Sizes) -> None:
        parameter = f"{name}.{sizes.parameter(fusion.name)}"
        for suffix, key in ((".weight", parameter), (".bias", f"{parameter}_bias")):
            if key not in self.rules.own:
                continue
            stored = tuple(tuple(f"{name}.{part}{suffix}" for part in parts) for parts in fusion.parts)
            tensors = {each: self._take_unquantized(each) for keys in stored for each in keys}
            for keys in stored:
                for each, rows in zip(keys, fusion.rows, strict=True):
                    self._check_shape(each, tensors[each], (rows, sizes.shape(fusion.name)[2])[: tensors[each].dim()])
            stacked = Stacked(key, fusion, stored, sizes.transposed and suffix == ".weight")
            self._place(key, stacked.do(tensors))
            self.origin.rearrangements.append(stacked)

    # ---- Other tensors ----

    def _take_unquantized(self, key: str) -> Tensor:
        self._require(key)
        tensor = self.tensors[key]
        self.tensors.discard([key])
        wants_bytes = key in self.rules.own and self.model.get_parameter_or_buffer(key).element_size() == 1
        if tensor.element_size() == 1 and tensor.dtype != torch.bool and not wants_bytes:
            raise ValueError(
                f"{key}: it is quantized ({tensor.dtype}), but not as a layer that tilejit runs; {SUPPORTED}"
            )
        return tensor

    def _convert_unquantized(self) -> None:
        missing, groups = self._missing(), self.rules.groups(self.tensors)
        shapes = {key: self.tensors[key].shape for rule, keys in groups if may_transpose(rule) for key in keys}
        for listed, keys in groups:
            rule = self.rules.decide_transpose(listed, keys[0], shapes)
            if rule is not None and rule.rename_source_key(keys[0])[0] in missing:
                results, converted = self.rules.convert(rule, {key: self._take_unquantized(key) for key in keys})
                for key, tensor in results.items():
                    self._place(key, tensor)
                self.origin.rearrangements.append(converted)

    def _check_shape(self, key: str, tensor: Tensor, shape: Sequence[int]) -> None:
        if tensor.shape != tuple(shape):
            raise ValueError(f"{key}: its shape is {list(tensor.shape)}, and config.json gives {list(shape)}")

    def _note_type(self, key: str, tensor: Tensor, dtype: torch.dtype) -> None:
        if tensor.dtype != dtype:
            self.origin.cast[key] = self._keep(tensor)

    def _keep(self, tensor: Tensor) -> Kept:
        return Kept.of(tensor, copy=tensor.nbytes <= _MOST_COPIED_BYTES)

    def _place(self, key: str, tensor: Tensor) -> None:
        old = self.model.get_parameter_or_buffer(key)
        self._check_shape(key, tensor, old.shape)
        planned = (dtype for part, dtype in self.model._get_dtype_plan(self.dtype).items() if re.search(part, key))
        keeps_type = self.model.config.model_type in _NORMS_STAY_IN_16_BITS and key.endswith("norm.weight")
        dtype = old.dtype if keeps_type else next(planned, old.dtype)
        self._note_type(key, tensor, dtype)
        tensor = tensor.to(self.device, dtype, copy=True, memory_format=torch.contiguous_format)
        module, _, attribute = key.rpartition(".")
        value = nn.Parameter(tensor, requires_grad=False) if isinstance(old, nn.Parameter) else tensor
        setattr(self.model.get_submodule(module), attribute, value)

    # ---- What is left ----

    def _check_unlisted(self) -> None:
        """A tensor that the index does not list may be stale. That matters if the model would also load without it."""
        leftovers = Leftovers(self.model, self.choices.unused_tensors)
        for key, stored in self.tensors.stored_names.items():
            is_extra_bias = key.endswith((".bias", "_proj_bias")) and key not in self.rules.own
            if stored not in self.tensors.unlisted or not (is_extra_bias or key in self.model.all_tied_weights_keys):
                continue
            if not (leftovers.is_expected(key) or leftovers.is_another_network(key)):
                raise ValueError(f"{key}: a shard holds it, but the index does not list it")
            self.tensors.discard([key])

    def _account_for_leftovers(self, missing: Sequence[str]) -> None:
        leftovers = Leftovers(self.model, self.choices.unused_tensors)
        others: list[str] = []
        unknown: list[str] = []
        for key in self.tensors:
            if is_harmless_key(self.tensors, key):
                self.origin.harmless[key] = Kept.of(self.tensors[key])
                continue
            self.origin.unused[key] = self._keep(self.tensors[key])
            if leftovers.is_expected(key):
                continue
            if leftovers.is_another_network(key):
                others.append(key)
            else:
                unknown.append(key)
        if unknown:
            self._refuse(unknown, missing)
        if missing:
            raise ValueError(f"the checkpoint lacks {_some(missing)}")
        if others:
            self.passed_over = (
                f"{type(self.model).__name__} has no use for the checkpoint's {self._some_stored(others)}"
            )

    def _refuse(self, unknown: Sequence[str], missing: Sequence[str]) -> None:
        kind = type(self.model).__name__
        if missing:
            raise ValueError(
                f"the checkpoint is in a layout that tilejit does not read: it has {self._some_stored(unknown)}, and "
                f"{kind} needs {_some(missing)}; {SUPPORTED}"
            )
        raise ValueError(
            f"tilejit does not apply the checkpoint's {self._some_stored(unknown)}, and {kind} may give wrong results "
            "without them. If you know that they do not matter, name them in unused_tensors=."
        )
