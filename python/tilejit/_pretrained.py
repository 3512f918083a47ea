"""Loads a quantized checkpoint into a transformers model.

The model is built on the meta device. Each layer is then read, fused on the host, and moved to the device as it is.
"""

import json
import os
import re
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ._dialects import SUPPORTED, Layer, read_layer
from ._fusion import Fusion, GatedMLP, Part, experts_epilogue, is_swiglu_mlp
from ._layers import Experts, Linear, Projection
from ._library import QUANTIZERS, enum

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_SHARED_INPUTS = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}
_EXPERT_NAMES = (("gate_proj", "up_proj", "down_proj"), ("w1", "w3", "w2"))
# Scales for a quantized KV cache or for static FP8 activations, and tables that the model computes itself.
_NOT_NEEDED = r"\.([qkv]_scale|input_scale|input_scale_ub)$|rotary_emb\.inv_freq$|position_ids$"


class _Loader:
    def __init__(self, model: Any, folder: Path, device: torch.device, quantize_a: str | None) -> None:
        from ._checkpoint import Checkpoint

        self.model, self.device, self.dtype, self.quantize_a = model, device, model.dtype, quantize_a
        self.scale_ub = _quantization_config(model.config).get("activation_scale_ub")
        self.tensors = Checkpoint(folder)
        self._rename()

    def _rename(self) -> None:
        """To the model's names, by transformers' own rules."""
        from transformers.conversion_mapping import get_model_conversion_mapping
        from transformers.core_model_loading import WeightRenaming, rename_source_key

        rules = [rule for rule in get_model_conversion_mapping(self.model) if isinstance(rule, WeightRenaming)]
        self.tensors.rename(lambda key: rename_source_key(key, rules, [])[0])
        self.model._weight_conversions = [rule for rule in rules if rule.was_used()]  # for save_pretrained to undo
        base = f"{self.model.base_model_prefix}."
        if not hasattr(self.model, base[:-1]):
            self.tensors.rename(lambda key: key.removeprefix(base))

    def _build(self, kind: type[Projection], name: str, layer: Layer, shape: Sequence[int], **options: str) -> Any:
        if layer.weight.shape != tuple(shape):
            raise ValueError(f"{name}: its shape is {list(layer.weight.shape)}, and config.json gives {list(shape)}")
        # Small tensors are copied so that none keeps the file mapped.
        weight = layer.weight.to(self.device)
        weight.global_scale = None if weight.global_scale is None else weight.global_scale.clone()
        module = kind(
            weight,
            None if layer.bias is None else layer.bias.to(self.device, self.dtype, copy=True),
            quantize_a=None if weight.format == "fp8-row" else self.quantize_a,
            input_scale=None if layer.input_scale is None else layer.input_scale.max(),
            scale_ub=self.scale_ub,
            **options,
        )
        module.dialect = layer.dialect
        return module

    def _take(self, fusion: Fusion, prefix: str) -> Layer | None:
        layer = fusion.read(self.tensors, prefix)
        self.tensors.discard(fusion.keys(layer, prefix) if layer else ())
        return layer

    def _load_linear(self, name: str, linear: nn.Linear) -> None:
        if layer := read_layer(self.tensors, name):
            self.tensors.discard(layer.dialect.keys(name))
            if linear.bias is not None and layer.bias is None:
                raise ValueError(f"{name}.bias: the checkpoint lacks it")
            self.model.set_submodule(name, self._build(Linear, name, layer, linear.weight.shape))

    def _fuse(self, name: str, parent: nn.Module, whole_name: str, parts: tuple[str, ...]) -> None:
        linears = [child for part in parts if type(child := getattr(parent, part, None)) is nn.Linear]
        if len(linears) < len(parts) or len({linear.in_features for linear in linears}) > 1:
            return
        fusion = Fusion(whole_name, (parts,), tuple(linear.out_features for linear in linears))
        for part, linear in zip(parts, linears, strict=True):
            if linear.bias is not None and f"{name}.{part}.bias" not in self.tensors:
                raise ValueError(f"{name}.{part}.bias: the checkpoint lacks it")
        if not (layer := self._take(fusion, f"{name}.")):
            return

        shape = (sum(fusion.rows), linears[0].in_features)
        if whole_name == "gate_up_proj" and is_swiglu_mlp(parent):
            whole = self._build(Linear, name, layer, shape, epilogue="swiglu")
            parent = GatedMLP(whole, parent.get_submodule("down_proj"))
            self.model.set_submodule(name, parent)
        else:
            whole = self._build(Linear, name, layer, shape)
            parent.add_module(whole_name, whole)
            for index, part in enumerate(parts):
                parent.add_module(part, Part(whole, fusion.rows, index))
        fusion.attach(parent)

    def _expert_fusions(self, name: str, count: int, hidden: int, width: int) -> Iterator[tuple[Fusion, Fusion]]:
        for gate, up, down in _EXPERT_NAMES:
            if any(f"{name}.0.{down}.{suffix}" in self.tensors for suffix in ("weight", "weight_packed")):
                gate_ups = tuple((f"{expert}.{gate}", f"{expert}.{up}") for expert in range(count))
                downs = tuple((f"{expert}.{down}",) for expert in range(count))
                yield (
                    Fusion("gate_up_proj", gate_ups, (width, width), True),
                    Fusion("down_proj", downs, (hidden,), True),
                )

    def _load_experts(self, name: str, original: nn.Module) -> None:
        epilogue = experts_epilogue(original)
        if not epilogue and any(key.startswith(f"{name}.") and "scale" in key for key in self.tensors):
            raise ValueError(f"{name}: {type(original).__name__} is not a kind of experts that tilejit runs")
        count, hidden, width = original.get_parameter("down_proj").shape
        if getattr(original, "is_transposed", False):
            hidden, width = width, hidden
        shapes = {"gate_up_proj": (count, 2 * width, hidden), "down_proj": (count, hidden, width)}
        # A checkpoint has a layer for each expert, or each projection of all experts as one.
        fusions = next(self._expert_fusions(name, count, hidden, width), ())
        layers = [self._take(fusion, f"{name}.") for fusion in fusions]
        layers = layers or [read_layer(self.tensors, f"{name}.{projection}") for projection in shapes]
        if not epilogue or not any(layers):
            for fusion in fusions:
                self._stack_unquantized(name, original, fusion)
            return

        projections = []
        for (projection, shape), layer in zip(shapes.items(), layers, strict=True):
            if layer is None:
                raise ValueError(f"{name}: the experts' projections must all be quantized, and in one format")
            self.tensors.discard(layer.dialect.keys(f"{name}.{projection}"))
            projections.append(self._build(Projection, f"{name}.{projection}", layer, shape))
        experts = Experts(projections[0], projections[1], epilogue)
        for fusion in fusions:
            fusion.attach(experts)
        self.model.set_submodule(name, experts)

    def _stack_unquantized(self, name: str, experts: nn.Module, fusion: Fusion) -> None:
        keys = [[f"{name}.{part}.weight" for part in parts] for parts in fusion.parts]
        matrices = [torch.cat([self._unquantized(key) for key in expert]) for expert in keys]
        self._place(f"{name}.{fusion.name}", torch.stack(matrices))

    def _unquantized(self, key: str) -> Tensor:
        if key not in self.tensors:
            raise ValueError(f"{key}: the checkpoint lacks it")
        tensor = self.tensors[key]
        self.tensors.discard([key])
        if tensor.element_size() == 1 and tensor.dtype != torch.bool:
            raise ValueError(
                f"{key}: it is quantized ({tensor.dtype}), but not as a layer that tilejit runs; {SUPPORTED}"
            )
        return tensor

    def _place(self, key: str, tensor: Tensor) -> None:
        old = self.model.get_parameter_or_buffer(key)
        if tensor.shape != old.shape:
            raise ValueError(f"{key}: its shape is {list(tensor.shape)}, and config.json gives {list(old.shape)}")
        kept = (dtype for part, dtype in self.model._get_dtype_plan(self.dtype).items() if re.search(part, key))
        tensor = tensor.to(self.device, next(kept, old.dtype), copy=True)
        module, _, attribute = key.rpartition(".")
        value = nn.Parameter(tensor, requires_grad=False) if isinstance(old, nn.Parameter) else tensor
        setattr(self.model.get_submodule(module), attribute, value)

    def _compute_buffers(self, stored: Sequence[str]) -> None:
        """Those that no checkpoint holds, such as rotary frequencies. Initializing skips what is on the meta device."""
        for key, buffer in list(self.model.named_buffers(remove_duplicate=False)):
            if key not in stored:
                module, _, attribute = key.rpartition(".")
                setattr(self.model.get_submodule(module), attribute, torch.empty_like(buffer, device=self.device))
        self.model.initialize_weights()

    def load(self) -> None:
        model = self.model
        self._compute_buffers(list(model.state_dict()))
        for name, module in list(model.named_modules()):
            if isinstance(getattr(module, "gate_up_proj", None), nn.Parameter):
                self._load_experts(name, module)
            for whole_name, parts in _SHARED_INPUTS.items():
                self._fuse(name, module, whole_name, parts)
        for name, module in list(model.named_modules()):
            if type(module) is nn.Linear:
                self._load_linear(name, module)

        held = [*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)]
        missing = {key for key, tensor in held if tensor.is_meta}
        for key in sorted(missing.intersection(self.tensors)):
            self._place(key, self._unquantized(key))
            missing.remove(key)
        quantized = {f"{name}.weight" for name, module in model.named_modules() if isinstance(module, Linear)}
        model.all_tied_weights_keys = {a: b for a, b in model.all_tied_weights_keys.items() if a not in quantized}
        model.tie_weights(missing_keys=missing, recompute_mapping=False)
        if missing:
            raise ValueError(f"the checkpoint lacks {_some(sorted(missing))}")

        ignored = "|".join([_NOT_NEEDED, *(model._keys_to_ignore_on_load_unexpected or ())])
        if unused := [key for key in self.tensors if not re.search(ignored, key)]:
            warnings.warn(f"{type(model).__name__} has no use for the checkpoint's {_some(unused)}", stacklevel=3)


def _some(keys: Sequence[str]) -> str:
    return ", ".join(keys[:3]) + (f" and {len(keys) - 3} more" if len(keys) > 3 else "")


def _quantization_config(config: object) -> dict[str, Any]:
    owners = config, getattr(config, "text_config", None)
    return next(filter(None, (getattr(owner, "quantization_config", None) for owner in owners)), {})


def _refuse_rotations(config: object) -> None:
    """compressed-tensors can rotate a layer's weights and leave its inputs to be rotated as it runs."""
    groups = (_quantization_config(config).get("transform_config") or {}).get("config_groups") or {}
    places = (use.get("location", "") for group in groups.values() for use in group.get("apply", ()))
    if any(not place.startswith("weight_") for place in places):
        raise ValueError("transform_config: tilejit does not rotate activations")


def _read_settings(kind: Any, path: Path) -> Any:
    """transformers reads only plain UTF-8, and editors also save UTF-16 and byte-order marks."""
    try:
        text = json.dumps(json.loads(contents := path.read_bytes()))
    except ValueError as error:
        raise ValueError(f"{path}: it is not JSON: {error}") from None
    if json.detect_encoding(contents) == "utf-8":
        return kind.from_pretrained(path.parent)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, path.name).write_text(text)
        return kind.from_pretrained(folder)


def from_pretrained(
    folder: str | os.PathLike[str],
    *,
    device: torch.device | str | int | None = None,
    dtype: torch.dtype | None = None,
    quantize_a: str | None = None,
    **options: object,
) -> "PreTrainedModel":
    """A transformers model, ready for inference, from a folder with an FP4 or fp8-row checkpoint.

    `device` defaults to the current GPU, or the CPU without one. `dtype` is float16 if config.json says so, else
    bfloat16. `quantize_a` quantizes the inputs of FP4 layers, with the checkpoint's scales where it has them. Other
    `options`, such as `attn_implementation`, go to the model's constructor.
    """
    import transformers

    path = Path(folder).expanduser()
    if not (path / "config.json").is_file():
        raise FileNotFoundError(f"folder: {path} has no config.json. Download the model first, as with `hf download`.")
    config = _read_settings(transformers.AutoConfig, path / "config.json")
    config.name_or_path = path
    _refuse_rotations(config)
    if dtype is None:
        dtype = torch.float16 if (config.dtype or config.get_text_config().dtype) == torch.float16 else torch.bfloat16
    if dtype not in (torch.bfloat16, torch.float16):
        raise TypeError(f"dtype: {dtype!r} is not torch.bfloat16 or torch.float16")
    if quantize_a is not None:
        enum("quantize_a", quantize_a, QUANTIZERS)
    device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if device is None else device)

    named = getattr(transformers, (config.architectures or [""])[0] or "AutoModelForCausalLM", None)
    build = getattr(named, "_from_config", transformers.AutoModelForCausalLM.from_config)
    with torch.inference_mode(False), torch.no_grad():
        with torch.device("meta"):
            model: PreTrainedModel = build(config, dtype=dtype, **options).eval()
        _Loader(model, path, device, quantize_a).load()
    if model.can_generate() and (path / "generation_config.json").is_file():
        model.generation_config = _read_settings(transformers.GenerationConfig, path / "generation_config.json")
    model.eval()
    return model
