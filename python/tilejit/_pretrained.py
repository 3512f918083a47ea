"""from_pretrained: reads a folder's settings, builds its transformers model without weights, and has it loaded."""

import contextlib
import copy
import functools
import json
import math
import os
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from ._experts import GATE_UP_LAYOUTS
from ._habits import SEVERAL_GPUS, Device, chosen_device, chosen_dtype, without_loading_options
from ._hub import HUB_OPTIONS, download, is_hub_id
from ._layers import HasModes, check_modes
from ._library import QUANTIZERS, enum
from ._origin import quantized_modules, settings_of
from ._save_hook import extend_save_pretrained
from ._scheme_reading import Scheme
from ._schemes import GPTQ_FILE, MODELOPT_FILE, SCHEME_FILES, quantization_config
from ._tables import CHOSEN_BY

if TYPE_CHECKING:
    from transformers import PreTrainedModel

# ---- Settings ----


def _plain_json(path: Path) -> bytes:
    """transformers reads only plain UTF-8, and editors also save UTF-16 and byte-order marks."""
    try:
        settings = json.loads(contents := path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path}: it is not JSON: {error}") from None
    if not isinstance(settings, dict):
        raise ValueError(f"{path}: it is not a JSON object")
    return contents if json.detect_encoding(contents) == "utf-8" else json.dumps(settings, indent=2).encode()


def _read_settings(kind: Any, path: Path, **options: object) -> Any:
    contents = _plain_json(path)
    if contents == path.read_bytes():
        return kind.from_pretrained(path.parent, **options)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, path.name).write_bytes(contents)
        for module in path.parent.glob("*.py"):  # for trust_remote_code
            Path(folder, module.name).symlink_to(module.absolute())
        return kind.from_pretrained(folder, **options)


def _read_config(folder: Path, trusted: bool, options: dict[str, Any]) -> tuple[Any, bool]:
    """The config, and whether it is config.json's own. Takes `config`, and the config's keys, out of `options`."""
    import transformers

    read = functools.partial(_read_settings, transformers.AutoConfig, folder / "config.json", trust_remote_code=trusted)
    given = options.pop("config", None)
    if given is not None and not isinstance(given, transformers.PreTrainedConfig):
        raise TypeError(f"config: {given!r} is not a transformers config")
    config = read() if given is None else copy.deepcopy(given)
    overrides = {key: options.pop(key) for key in list(options) if hasattr(config, key)}
    if given is None:
        return (read(**overrides), False) if overrides else (config, True)

    config.update(overrides)
    # The weights are still the folder's, so only its own config says how they are quantized.
    for owner in (config, config.get_text_config()):
        vars(owner).pop("quantization_config", None)
    if scheme := quantization_config(read()):
        config.quantization_config = scheme
    return config, False


def _read_scheme(config: Any, folder: Path) -> Scheme:
    scheme = quantization_config(config)
    if "quant_method" not in scheme and "quant_algo" not in scheme and (folder / MODELOPT_FILE).is_file():
        older = json.loads(_plain_json(folder / MODELOPT_FILE))
        scheme = scheme | (older["quantization"] if isinstance(older.get("quantization"), dict) else older)
    # Only a config tells GPTQ's two kinds of zero points apart, and config.json need not repeat what this one says.
    if (folder / GPTQ_FILE).is_file():
        own = json.loads(_plain_json(folder / GPTQ_FILE))
        scheme = scheme | {
            key: word for keys in CHOSEN_BY.values() for key, word in keys.items() if own.get(key) == word
        }
    # compressed-tensors can rotate a layer's weights and leave its inputs to be rotated as it runs.
    groups = (scheme.get("transform_config") or {}).get("config_groups") or {}
    places = (use.get("location", "") for group in groups.values() for use in group.get("apply", ()))
    if any(not place.startswith("weight_") for place in places):
        raise ValueError("transform_config: tilejit does not rotate activations")
    bound = scheme.get("activation_scale_ub")
    if bound is not None and not (isinstance(bound, (int, float)) and 0 < bound < math.inf):
        raise ValueError(f"activation_scale_ub: config.json gives {bound!r}, and it must be positive and finite")
    return Scheme(scheme)


# ---- The model's class ----


def _task(class_name: str) -> str:
    """Such as CausalLM. It is empty for a model without a head."""
    return class_name.rpartition("For")[2] if "For" in class_name else ""


def _model_class(config: Any) -> Any:
    """The class that config.json names, or else the one that transformers has for its model_type and task."""
    import transformers
    from transformers.models.auto import modeling_auto

    wanted = (config.architectures or ["ForCausalLM"])[0]
    named = getattr(transformers, wanted, None)
    if isinstance(named, type) and issubclass(named, transformers.PreTrainedModel):
        return named

    tables = [table for name, table in vars(modeling_auto).items() if name.endswith("_MAPPING_NAMES")]
    names = [name for table in tables if isinstance(name := table.get(config.model_type), str)]
    names = [name for name in names if name != type(config).__name__]
    same_task = [name for name in names if name.lower() == wanted.lower() or _task(wanted) == _task(name) != ""]
    generating = (
        modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
        modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    )
    candidates = same_task + [table[config.model_type] for table in generating if config.model_type in table]
    if candidates:
        return getattr(transformers, candidates[0])
    if type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:  # a program registered it
        return transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    advice = " The folder has its own code, which trust_remote_code=True would run." if _folder_class(config) else ""
    raise ValueError(f"architectures: transformers has no {wanted}, nor a class for {config.model_type}.{advice}")


def _folder_class(config: Any) -> str:
    """The name of the Auto class that builds the folder's own model. Empty if it has none."""
    entries = {auto: str(path) for auto, path in (getattr(config, "auto_map", None) or {}).items() if "Model" in auto}
    named = [auto for auto, path in entries.items() if path.rpartition(".")[2] in (config.architectures or ())]
    autos = named or list(entries)
    return "AutoModelForCausalLM" if "AutoModelForCausalLM" in autos else next(iter(autos), "")


@contextlib.contextmanager
def _without_folder_code(config: Any) -> Iterator[None]:
    """A model builds its parts with Auto classes, which would ask about the code that their configs name."""
    with contextlib.ExitStack() as stack:
        if "auto_map" in vars(config):
            stack.callback(setattr, config, "auto_map", vars(config).pop("auto_map"))
        for name in config.sub_configs:
            if hasattr(part := getattr(config, name, None), "sub_configs"):
                stack.enter_context(_without_folder_code(part))
        yield


def _check_activations(config: Any) -> None:
    """transformers would raise a KeyError that does not say where the name came from."""
    from transformers.activations import ACT2CLS

    for key in ("hidden_act", "hidden_activation"):
        name = getattr(config.get_text_config(), key, None)
        if isinstance(name, str) and name not in ACT2CLS:
            raise ValueError(f"{key}: config.json gives {name!r}, which transformers does not know") from None


def _build_own_class(config: Any, **options: object) -> Any:
    kind = _model_class(config)
    if kind.config_class is not type(config) and kind.config_class is type(config.get_text_config()):
        config = config.get_text_config()
    try:
        with _without_folder_code(config), torch.device("meta"):
            return kind._from_config(config, **options)
    except KeyError:
        _check_activations(config)
        raise


def _build_folder_class(config: Any, **options: object) -> Any:
    """Such code often computes its buffers only as it is built, so all but what a checkpoint holds is made for real."""
    import transformers

    def to_meta(module: nn.Module, name: str, parameter: nn.Parameter) -> nn.Parameter:
        return parameter if parameter.is_meta else nn.Parameter(parameter.to("meta"), parameter.requires_grad)

    with nn.modules.module.register_module_parameter_registration_hook(to_meta):  # type: ignore[arg-type]
        model = getattr(transformers, _folder_class(config)).from_config(config, trust_remote_code=True, **options)
    for module in model.modules():
        for name, buffer in list(module.named_buffers(recurse=False)):
            if name not in module._non_persistent_buffers_set:
                setattr(module, name, buffer.to("meta"))
    return model


def _find_folder(name: str | os.PathLike[str], trusted: bool, options: dict[str, Any]) -> Path:
    """Takes the options that say where it is out of `options`."""
    subfolder = options.pop("subfolder", None) or ""
    hub_options = {key: options.pop(key) for key in HUB_OPTIONS if key in options}
    if is_hub_id(name):
        folder = download(str(name), subfolder, trusted, hub_options)
    else:
        folder = Path(name).expanduser() / subfolder
    if not (folder / "config.json").is_file():
        raise FileNotFoundError(f"folder: {folder} has no config.json")
    return folder


def from_pretrained(
    folder: str | os.PathLike[str],
    *,
    device: Device | None = None,
    device_map: Mapping[str, Device] | Device | None = None,
    dtype: torch.dtype | str | None = None,
    quantize_a: str | None = None,
    precision: str = "full",
    batch_invariant: bool = False,
    trust_remote_code: bool | None = False,
    gate_up_layout: str | None = None,
    unused_tensors: Iterable[str] | str = (),
    **options: Any,
) -> "PreTrainedModel":
    """A transformers model, ready for inference, from a folder or a hub id with a quantized checkpoint.

    `device`, or a `device_map` of one device, defaults to the current GPU, or the CPU without one. `dtype` is float16
    if config.json says so, else bfloat16. `quantize_a` is a format for the layers' inputs, or "none"; by default those
    of FP8 layers are quantized if the config says so. `precision="fast"` lets layers round to FP8 where that is
    quicker, and `batch_invariant` is `gemm`'s. `trust_remote_code=True` runs the folder's own Python.

    `gate_up_layout` is "separate" or "halves", for gpt-oss with layers for each expert.
    `unused_tensors` has names, globs or `re:` patterns of tensors to pass over, which would otherwise be refused.
    Other `options` are transformers': for the hub, such as `revision`; keys of the config, such as `rms_norm_eps`;
    and for the model's constructor, such as `attn_implementation`.
    """
    import transformers

    from ._loader import Choices, load

    if trust_remote_code is not None and not isinstance(trust_remote_code, bool):
        raise TypeError(f"trust_remote_code: {trust_remote_code!r} is not True or False")
    if gate_up_layout not in (None, *GATE_UP_LAYOUTS):
        raise ValueError(f"gate_up_layout: {gate_up_layout!r} is not one of {', '.join(GATE_UP_LAYOUTS)}")
    if quantize_a not in (None, "none"):
        enum("quantize_a", quantize_a, QUANTIZERS)
    check_modes(precision, batch_invariant)
    options = without_loading_options(options)
    dtype, device = chosen_dtype(dtype, options.pop("torch_dtype", None)), chosen_device(device, device_map)
    unused = [unused_tensors] if isinstance(unused_tensors, str) else list(unused_tensors)
    generation_config = options.pop("generation_config", None)
    if generation_config is not None and not isinstance(generation_config, transformers.GenerationConfig):
        raise TypeError(f"generation_config: {generation_config!r} is not a transformers.GenerationConfig")

    path = _find_folder(folder, bool(trust_remote_code), options)
    config, is_own_config = _read_config(path, bool(trust_remote_code), options)
    config.name_or_path = path
    scheme = _read_scheme(config, path)
    stored_dtype = config.dtype or config.get_text_config().dtype
    usual_dtype = torch.float16 if stored_dtype == torch.float16 else torch.bfloat16

    build = _build_folder_class if trust_remote_code and _folder_class(config) else _build_own_class
    with torch.inference_mode(False), torch.no_grad():
        model: PreTrainedModel = build(config, dtype=dtype or usual_dtype, **options).eval()
        try:
            origin = load(model, path, scheme, Choices(device, quantize_a, gate_up_layout, unused))
        except torch.OutOfMemoryError as error:
            raise torch.OutOfMemoryError(f"{folder} does not fit on {device}. {SEVERAL_GPUS}") from error
    for module in model.modules():
        if isinstance(module, HasModes):
            module.precision, module.batch_invariant = precision, batch_invariant
    origin.quantized = frozenset(quantized_modules(model))
    if not origin.quantized:
        message = f"{folder} has no quantized layer, so tilejit runs none of it. tilejit.convert quantizes a model."
        warnings.warn(message, stacklevel=2)
    if generation_config is not None:
        model.generation_config = copy.deepcopy(generation_config)
    elif model.can_generate() and (path / "generation_config.json").is_file():
        model.generation_config = _read_settings(transformers.GenerationConfig, path / "generation_config.json")
    if is_hub_id(folder):
        model.name_or_path = model.config.name_or_path = str(folder)

    origin.files["config.json"] = _plain_json(path / "config.json")
    origin.files |= {name: (path / name).read_bytes() for name in SCHEME_FILES if (path / name).is_file()}
    if dtype in (None, usual_dtype):
        origin.dtype = model.dtype
    else:
        origin.cast.clear()
    origin.settings = settings_of(model) if is_own_config else {}
    origin.attach(model)
    extend_save_pretrained(model)
    model.eval()
    return model
