"""save_pretrained for models with quantized layers.

transformers' own would write codes without saying what they are, pass them through converters made for 16-bit
weights, and drop what the model did not use.
"""

import contextlib
import inspect
import json
import re
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor, nn

from ._conversions import Stacked, calls_gates_w1, read_as, stored_names
from ._dialects import Dialect, is_interleaved
from ._experts import MIXTRAL_NAMES, USUAL_NAMES, Sizes, expert_fusions, expert_sizes, holds_experts, interleaves
from ._formats import QUANTIZED
from ._fusion import Fused, Part
from ._layers import Experts, Projection
from ._library import WHOLE_ROW
from ._origin import ATTRIBUTE, Origin, quantized_modules, settings_of
from ._reading import find_dialect, quantized_names, read_layer
from ._reload import possible_keys
from ._schemes import (
    COMPRESSED_TENSORS,
    MODELOPT_FILE,
    SCHEME_FILES,
    Contents,
    Quantized,
    describe,
    method_for,
    modelopt_file,
    modelopt_kv_cache,
    quantization_config,
)
from ._stacks import Unstacked
from ._tables import INPUTS, SCHEMES
from ._writing import respell, write_layer

State = dict[str, Tensor]

# ---- Tensors ----


def _dialects_of(model: nn.Module) -> list[Dialect]:
    """To try first. Tensors that fit several dialects are in that of the module which wrote them."""
    dialects = dict.fromkeys(module.dialect for module in quantized_modules(model).values())
    return sorted(dialects, key=lambda dialect: not dialect.scales)  # global scales fit the shapes of others too


def _layers(model: nn.Module, state: State) -> dict[str, Dialect]:
    """The quantized ones."""
    own = _dialects_of(model)
    return {name: dialect for name in quantized_names(state) if (dialect := find_dialect(state, name, own))}


def _write_each_expert(state: State, name: str, experts: Experts) -> None:
    """Replaces the experts' tensors with a gate, an up and a down layer for each, which is what most readers take."""
    for key in [key for key in state if key.startswith(f"{name}.")]:
        del state[key]
    count, hidden, width = experts.down_proj.weight.shape
    sizes = Sizes(count, hidden, width, transposed=False, gated=experts.gate_up_proj.weight.shape[1] > width)
    for fusion in expert_fusions(sizes, is_interleaved(experts.epilogue)):
        layer = getattr(experts, fusion.name).as_layer()
        state.update(Fused(fusion, f"{name}.").write(respell(layer, COMPRESSED_TENSORS[layer.dialect.format])))


def _spell_for_one_producer(model: nn.Module, state: State) -> str:
    """Rewrites the layers that the producer, whose `quant_method` is returned, would not have written so."""
    method = method_for(_layers(model, state).values())
    for name, experts in model.named_modules():
        if not isinstance(experts, Experts) or method == "mxfp4":
            continue
        if is_interleaved(experts.epilogue) or find_dialect(state, f"{name}.down_proj"):
            _write_each_expert(state, name, experts)

    method = method_for(_layers(model, state).values())
    if method == "compressed-tensors":
        for name, dialect in _layers(model, state).items():
            if dialect != COMPRESSED_TENSORS[dialect.format] and (layer := read_layer(state, name, first=[dialect])):
                for key in layer.keys:
                    del state[key]
                state.update(write_layer(respell(layer, COMPRESSED_TENSORS[dialect.format]), name))
            elif dialect.scales and state[key := name + dialect.scales].dim() == 4:  # ModelOpt's blocks
                state[key] = state[key][:, 0, :, 0]
    return method


class _Names:
    """What checkpoints of a model call its tensors."""

    def __init__(self, model: Any, origin: Origin | None, original_format: bool) -> None:
        self.model, self.original_format = model, original_format
        self.known = origin.stored_names if origin else {}
        self.layers = {key.rpartition(".")[0]: stored.rpartition(".")[0] for key, stored in self.known.items()}
        self.expert_layers = dict(zip(USUAL_NAMES, MIXTRAL_NAMES, strict=True)) if calls_gates_w1(model) else {}

    def _with_expert_name(self, key: str) -> str:
        return re.sub(r"(?<=\.experts\.)(\d+\.)(\w+)", lambda m: m[1] + self.expert_layers.get(m[2], m[2]), key)

    def of(self, keys: Iterable[str]) -> dict[str, str]:
        if not self.original_format:
            return {key: key for key in keys}
        names, new = {}, {}
        for key in keys:
            layer, _, last = key.rpartition(".")
            if key in self.known:
                names[key] = self.known[key]
            elif layer in self.layers:
                names[key] = f"{self.layers[layer]}.{last}"
            else:
                new[key] = self._with_expert_name(key)
        by_rules = stored_names(self.model, new.values())
        return names | {key: by_rules[name] for key, name in new.items()}

    def both(self, layers: Iterable[str]) -> dict[str, str]:
        """Each layer's stored name and its own, both mapped to its own."""
        stored = self.of(f"{layer}.weight" for layer in layers)
        own = {key: key.removesuffix(".weight") for key in stored}
        return {name.removesuffix(".weight"): own[key] for key in stored for name in (stored[key], key)}


def _projections(model: nn.Module, layer: str) -> list[Projection]:
    """The module that holds a layer's weights, or the two of the experts that it is in."""
    module = model
    for part in layer.split("."):
        module = module.get_submodule(part)
        if isinstance(module, Experts):
            return [module.gate_up_proj, module.down_proj]
    module = module.whole if isinstance(module, Part) else module
    assert isinstance(module, Projection)
    return [module]


def _described_layer(model: nn.Module, state: State, name: str, dialect: Dialect) -> Quantized:
    projections = _projections(model, name)
    quantize_a = projections[0].quantize_a
    group_size, *others = {each.weight.group_size or 0 for each in projections}
    return Quantized(
        dialect.format,
        calibrated=bool(dialect.input_scale) and name + dialect.input_scale in state,
        quantize_a=quantize_a if quantize_a in INPUTS.get(dialect.format, {}).values() else "",
        group_size=WHOLE_ROW if others else group_size,
        zeros=bool(dialect.zeros) and name + dialect.zeros in state,
    )


def _contents(model: nn.Module, state: State, names: _Names) -> Contents:
    layers = {name: _described_layer(model, state, name, dialect) for name, dialect in _layers(model, state).items()}
    plain, experts = [], []
    for name, module in model.named_modules(remove_duplicate=False):
        if holds_experts(name, module):
            experts.append(name)
        elif not isinstance(module, Projection) and any(each.dim() == 2 for each in module.parameters(recurse=False)):
            plain.append(name)
    quantized = {name: layers[own] for name, own in names.both(layers).items()}
    return Contents(quantized, sorted(filter(None, names.both(plain))), sorted(names.both(experts)))


def _without_tied_copies(model: Any, state: State, origin: Origin | None) -> State:
    """But for those that the checkpoint had."""
    from transformers.modeling_utils import remove_tied_weights_from_state_dict

    single: State = remove_tied_weights_from_state_dict(dict(state), model)
    stored = origin.stored_names if origin else {}
    return single | {key: tensor.clone() for key, tensor in state.items() if key in stored and key not in single}


def _interleaving_experts(model: nn.Module) -> list[str]:
    """The names of the modules of experts, quantized or not, that alternate the rows of gate and up."""
    return [
        name
        for name, module in model.named_modules()
        if (isinstance(module, Experts) or holds_experts(name, module))
        and interleaves(module, getattr(module, "epilogue", None))
    ]


def _as_stored(model: Any, state: State, origin: Origin | None, names: _Names, new_scheme: bool) -> State:
    from transformers.core_model_loading import revert_weight_conversion

    others: State = {}
    if origin is not None:
        # Only the checkpoint's own config says how it cut such experts into layers.
        stay_stacked = _interleaving_experts(model) if new_scheme else []
        for rearrangement in origin.rearrangements if names.original_format else ():
            if new_scheme and isinstance(rearrangement, Unstacked):  # a new config names each expert's layers
                continue
            if not (isinstance(rearrangement, Stacked) and rearrangement.key.rpartition(".")[0] in stay_stacked):
                rearrangement.undo(state, model)
        state |= {key: kept.restore() for key, kept in origin.unused.items()}
    elif names.original_format:
        ours = {key for name, dialect in _layers(model, state).items() for key in possible_keys(name, dialect)}
        others = revert_weight_conversion(model, {key: state.pop(key) for key in list(state) if key not in ours})
    return others | {stored: state[key] for key, stored in names.of(state).items()}


# ---- The folder ----


class _Saved(NamedTuple):
    tensors: State
    scheme: dict[str, Any] | None  # None if the model's config has the right one
    files: dict[str, bytes]


def _activation_bound(model: nn.Module) -> dict[str, float]:
    """The layers' `scale_ub` as FBGEMM's config gives it, which is once for them all."""
    layers = [
        layer
        for layer in quantized_modules(model).values()
        if layer.quantize_a and QUANTIZED[layer.quantize_a].has_scale_ub
    ]
    bound, *others = {None if layer.scale_ub is None else float(layer.scale_ub) for layer in layers} or {None}
    if others:
        message = "scale_ub is not saved: the layers differ in it, and config.json holds one for them all"
        warnings.warn(message, stacklevel=5)
        return {}
    return {} if bound is None else {"activation_scale_ub": bound}


def _scale_format(model: nn.Module, method: str) -> dict[str, str]:
    """The layers' `scale_rule` as DeepSeek's config gives it, which is once for them all."""
    for name, row in SCHEMES[method].get("scale_formats", {}).items():
        layers = quantized_modules(model).values()
        rules = {layer.scale_rule for layer in layers if layer.quantize_a == row.get("inputs")}
        if rules == {row.get("rule")}:
            return {"scale_fmt": name}
        if row.get("rule") in rules:
            message = "scale_rule is not saved: the layers differ in it, and config.json holds one for them all"
            warnings.warn(message, stacklevel=5)
    return {}


def _warn_of_unread_experts(model: Any, saved: _Saved) -> None:
    """transformers joins each expert's layers only for some architectures. For others it draws random weights."""
    experts = [name for name, module in model.named_modules() if isinstance(module, Experts) or expert_sizes(module)]
    if not experts:
        return
    # The readers of a scheme turn its elements into weights.
    keys = [key.removesuffix("_packed").replace(".qweight", ".weight") for key in saved.tensors if "scale" not in key]
    if (saved.scheme or quantization_config(model.config)).get("quant_method") == "mxfp4":
        keys = [key.removesuffix("_blocks") for key in keys]
    ends = tuple({f"{name.rpartition('.')[2]}.down_proj" for name in experts})
    if sum(key.endswith(ends) for key in read_as(model, keys)) < len(experts):
        warnings.warn(
            "Load this folder with tilejit.from_pretrained. transformers' own from_pretrained does not read these "
            "experts: it can give them random weights without an error. For a folder that it reads, convert with "
            'exclude="experts", or for gpt-oss convert only the experts, to "mxfp4".',
            stacklevel=4,
        )


def _plan(model: Any, state: State, original_format: bool) -> _Saved:
    origin: Origin | None = getattr(model, ATTRIBUTE, None)
    names, earlier = _Names(model, origin, original_format), quantization_config(model.config)
    state, scheme, files = _without_tied_copies(model, state, origin), None, {}
    if origin is not None and origin.dtype == model.dtype:
        origin.restore_types(state)

    same_layers = origin is not None and origin.quantized == frozenset(quantized_modules(model))
    described = bool(earlier) or (origin is not None and MODELOPT_FILE in origin.files)
    if origin is not None and same_layers and (not _layers(model, state) or (described and original_format)):
        files = dict(origin.files)
        if (origin.dtype, origin.settings) != (model.dtype, settings_of(model)):
            del files["config.json"]
    elif _layers(model, state):
        method = _spell_for_one_producer(model, state)
        if not earlier and origin is not None and MODELOPT_FILE in origin.files:
            earlier = modelopt_kv_cache(origin.files[MODELOPT_FILE])
        scheme = describe(method, _contents(model, state, names), earlier)
        scheme |= _activation_bound(model) | _scale_format(model, method)
        if method == "modelopt":
            files[MODELOPT_FILE] = json.dumps(modelopt_file(scheme), indent=2).encode()
    return _Saved(_as_stored(model, state, origin, names, scheme is not None), scheme, files)


@contextlib.contextmanager
def _described(config: Any, scheme: dict[str, Any] | None) -> Iterator[None]:
    """Only while it is saved, since other models may share the config."""
    owners = [owner for owner in (config, getattr(config, "text_config", None)) if owner is not None and scheme]
    earlier = [vars(owner).pop("quantization_config", None) for owner in owners]
    try:
        if scheme:
            config.quantization_config = scheme
        yield
    finally:
        for owner, value in zip(owners, earlier, strict=True):
            vars(owner).pop("quantization_config", None)
            if value is not None:
                owner.quantization_config = value


def _move_in(staging: Path, folder: Path, variant: str | None) -> None:
    """Also removes what an earlier save left in the folder, which readers might prefer to what this one wrote."""
    tag = f".{variant}" if variant else ""
    patterns = f"model{tag}.safetensors", f"model{tag}-*-of-*.safetensors", f"model.safetensors.index{tag}.json"
    earlier = {path.name for pattern in (*patterns, *SCHEME_FILES) for path in folder.glob(pattern)}
    for path in list(staging.iterdir()):
        path.replace(folder / path.name)
        earlier.discard(path.name)
    for name in earlier:
        (folder / name).unlink()


def is_ours(model: nn.Module) -> bool:
    if getattr(model, "_hf_peft_config_loaded", False):  # with an adapter, only that is saved
        return False
    return hasattr(model, ATTRIBUTE) or bool(quantized_modules(model))


def save(model: Any, original: Callable[..., None], folder: Path, options: dict[str, Any]) -> None:
    """`original` is transformers' save_pretrained, which writes the files, and `options` are its arguments."""
    if folder.is_file():
        raise NotADirectoryError(f"save_directory: {folder} is a file")
    if options.pop("push_to_hub", False):  # transformers would upload before the folder is finished
        hub = {key: options.pop(key) for key in list(options) if key not in inspect.signature(original).parameters}
        save(model, original, folder, dict(options))
        model.push_to_hub(hub.pop("repo_id", folder.name), token=options.get("token"), **hub)
        return

    given = options.pop("state_dict", None)
    state = dict(model.state_dict() if given is None else given)
    saved = _plan(model, state, options.pop("save_original_format", True))
    _warn_of_unread_experts(model, saved)
    folder.mkdir(parents=True, exist_ok=True)
    # A save that fails leaves the folder as it was, and tensors that are mapped from its files stay valid.
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=folder) as temporary:
        staging = Path(temporary)
        with _described(model.config, saved.scheme):
            original(model, staging, state_dict=saved.tensors, save_original_format=False, **options)
        if any(staging.iterdir()):  # of several processes, only one writes
            for name, contents in saved.files.items():
                (staging / name).write_bytes(contents)
            _move_in(staging, folder, options.get("variant"))
