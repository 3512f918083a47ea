"""Writes a `quantization_config` in the words of the producer whose dialect the tensors are in."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ._dialects import DEFAULT_DIALECTS, DIALECTS, Dialect
from ._formats import QUANTIZED
from ._tables import SCHEMES

MODELOPT_FILE, GPTQ_FILE = "hf_quant_config.json", "quantize_config.json"
SCHEME_FILES = MODELOPT_FILE, GPTQ_FILE  # in which producers describe a scheme beside config.json

# compressed-tensors can describe any mix of formats. It spells some as other producers do.
COMPRESSED_TENSORS = {
    format: DIALECTS.get(f"compressed-tensors-{format}", default) for format, default in DEFAULT_DIALECTS.items()
}
# Its names for the ways to store them, but for the usual one.
_STORED_AS = {
    "nvfp4": "nvfp4-pack-quantized",
    "mxfp4": "mxfp4-pack-quantized",
    "mxfp8": "mxfp8-quantized",
    "int4": "pack-quantized",
}
# The others, by the one dialect that all layers must then be in.
_METHODS = {DIALECTS["modelopt-nvfp4"]: "modelopt", DIALECTS["quark-mxfp4"]: "quark", DIALECTS["gpt-oss"]: "mxfp4"}


class Quantized(NamedTuple):
    """What a config says of a layer."""

    format: str
    calibrated: bool  # it has an input scale
    quantize_a: str  # if it is one that a config can ask for
    group_size: int
    zeros: bool


class Contents(NamedTuple):
    """A model's modules. Each is there under the checkpoint's name and the model's, since readers match either."""

    quantized: Mapping[str, Quantized]
    unquantized: Sequence[str]
    unquantized_experts: Sequence[str]  # to a reader, each may be a module with layers inside


def quantization_config(config: object) -> dict[str, Any]:
    """Of a transformers config. It is empty if there is none."""
    owners = config, getattr(config, "text_config", None)
    scheme: Any = next(filter(None, (getattr(owner, "quantization_config", None) for owner in owners)), {})
    return scheme if isinstance(scheme, dict) else dict(scheme.to_dict())


def method_for(dialects: Collection[Dialect]) -> str:
    """The `quant_method` for layers in these dialects. For compressed-tensors they may have to be respelled."""
    only, *others = set(dialects)
    return "compressed-tensors" if others else _METHODS.get(only, "compressed-tensors")


def entry_for(style: str, name: str) -> str:
    """An exclusion that covers this layer and no other. `style` is a producer's `entries` in configs/schemes.json."""
    return {"names": name, "globs": name, "regexes": f"{re.escape(name)}$"}[style]


def _exclusions(method: str, contents: Contents) -> list[str]:
    style = SCHEMES[method]["entries"]
    entries = [entry_for(style, name) for name in (*contents.unquantized, *contents.unquantized_experts)]
    for name in contents.unquantized_experts:
        inside = {"names": rf"re:{re.escape(name)}\.", "globs": f"{name}.*", "regexes": rf"{re.escape(name)}\."}
        entries.append(inside[style])
    return entries


def _modelopt(contents: Contents, excluded: list[str]) -> dict[str, Any]:
    calibrated = all(layer.calibrated for layer in contents.quantized.values())
    block = QUANTIZED["nvfp4"].block
    operand = {"dynamic": False, "num_bits": 4, "type": "float", "group_size": block}
    group = {"weights": operand, "targets": ["Linear"]} | ({"input_activations": operand} if calibrated else {})
    return {
        "quant_algo": "NVFP4" if calibrated else "W4A16_NVFP4",
        "group_size": block,
        "config_groups": {"group_0": group},
        "ignore": excluded,
        "producer": {"name": "modelopt", "version": "0.49.0"},  # readers check it. This is whose layout is followed
    }


def modelopt_file(scheme: Mapping[str, Any]) -> dict[str, Any]:
    """The same in the older form, which TensorRT-LLM reads."""
    quantization = {key: scheme[key] for key in ("quant_algo", "group_size")}
    quantization |= {"kv_cache_quant_algo": None, "exclude_modules": scheme["ignore"]}
    cache = scheme.get("kv_cache_scheme")
    if cache:
        quantization["kv_cache_quant_algo"] = cache if isinstance(cache, str) else "FP8"
    return {"producer": scheme["producer"], "quantization": quantization}


def modelopt_kv_cache(file: bytes) -> dict[str, Any]:
    """What that file says of the KV cache, as a `quantization_config` would. Older checkpoints have only the file."""
    cache = json.loads(file).get("quantization", {}).get("kv_cache_quant_algo")
    described = {"dynamic": False, "num_bits": 8, "type": "float"} if cache == "FP8" else cache
    return {"quant_method": "modelopt"} | ({"kv_cache_scheme": described} if cache else {})


def _quark(contents: Contents, excluded: list[str]) -> dict[str, Any]:
    weight = {
        "dtype": "fp4",
        "qscheme": "per_group",
        "group_size": QUANTIZED["mxfp4"].block,
        "ch_axis": -1,
        "is_dynamic": False,
        "symmetric": None,
        "round_method": "half_even",
        "scale_type": "float",
        "scale_format": "e8m0",
        "scale_calculation_mode": "even",
        "observer_cls": "PerBlockMXObserver",
        "is_scale_quant": False,
    }
    return {
        "global_quant_config": {"weight": weight, "input_tensors": None, "output_tensors": None, "bias": None},
        "layer_quant_config": {},
        "layer_type_quant_config": {},
        "kv_cache_quant_config": {},
        "exclude": excluded,
        "algo_config": None,
        "quant_mode": "eager_mode",
        "export": {"kv_cache_group": [], "pack_method": "reorder", "weight_format": "real_quantized"},
    }


def _operand(format: str, group_size: int = 0) -> dict[str, Any]:
    """compressed-tensors' description of weights in a format."""
    facts = QUANTIZED[format]
    kind = "int" if facts.element_kind == "integer" else "float"
    operand = {"type": kind, "num_bits": 8 // facts.per_byte, "symmetric": True, "dynamic": False}
    if not facts.scale_rows:
        return operand | {"strategy": "tensor"}
    if not facts.block or group_size < 0:
        return operand | {"strategy": "channel"}
    if facts.scale_rows > 1:
        return operand | {"strategy": "block", "block_structure": [facts.scale_rows, facts.block]}
    operand |= {
        "strategy": "tensor_group" if facts.has_global_scale else "group",
        "group_size": group_size or facts.block,
    }
    return operand | {"scale_dtype": str(facts.scale_dtypes[0])} if facts.has_byte_scales else operand


def _inputs(layer: Quantized) -> dict[str, Any] | None:
    if layer.format == "nvfp4" and layer.calibrated:
        return _operand(layer.format) | {"dynamic": "local", "observer": "static_minmax"}
    if not layer.quantize_a:
        return None
    operand = _operand(layer.quantize_a)
    is_static = layer.calibrated and layer.quantize_a == layer.format
    return operand | {"dynamic": not is_static} | ({"strategy": "token"} if operand["strategy"] == "channel" else {})


def _group(layer: Quantized) -> dict[str, Any]:
    """One of compressed-tensors' config_groups, without its targets."""
    weights = _operand(layer.format, layer.group_size) | {"symmetric": not layer.zeros}
    return {
        "format": _STORED_AS.get(layer.format, "float-quantized"),
        "weights": weights,
        "input_activations": _inputs(layer),
    }


def _compressed_tensors(contents: Contents, excluded: list[str]) -> dict[str, Any]:
    targets: dict[Quantized, list[str]] = {}
    for name, layer in contents.quantized.items():
        targets.setdefault(layer, []).append(name)
    groups = [
        _group(layer) | {"targets": names if len(targets) > 1 else ["Linear"]} for layer, names in targets.items()
    ]
    formats = {group["format"] for group in groups}
    return {
        "config_groups": {f"group_{index}": group for index, group in enumerate(groups)},
        "format": formats.pop() if len(formats) == 1 else "mixed-precision",
        "ignore": excluded,
        "quantization_status": "compressed",
        "version": "0.21.0",  # whose layout is followed. It tells how gpt-oss's gate and up are stored
    }


def _gpt_oss(contents: Contents, excluded: list[str]) -> dict[str, Any]:
    return {"modules_to_not_convert": excluded}


_WRITERS = {"modelopt": _modelopt, "quark": _quark, "compressed-tensors": _compressed_tensors, "mxfp4": _gpt_oss}


def describe(method: str, contents: Contents, earlier: Mapping[str, Any]) -> dict[str, Any]:
    """`earlier` is the config that the model had. What that says of the KV cache still holds."""
    scheme = {"quant_method": method} | _WRITERS[method](contents, _exclusions(method, contents))
    if earlier.get("quant_method") == method:
        scheme |= {key: value for key, value in earlier.items() if key.startswith("kv_cache")}
    return scheme
