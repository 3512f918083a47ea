"""Quantizes a model's linear layers and experts in place."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ._dialects import DEFAULT_DIALECTS, DIALECTS, WITH_ROW_SCALES, Layer, is_interleaved, join
from ._exclusions import matches
from ._experts import (
    MIXTRAL_NAMES,
    PROJECTIONS,
    USUAL_NAMES,
    Sizes,
    arithmetic_of,
    expert_fusions,
    expert_sizes,
    in_one_form,
)
from ._formats import FLOATS, format_of
from ._fusion import SHARED_INPUTS, Fusion
from ._layers import Experts, Linear, Projection, StandsForLinear, check_modes, checked_quantizer
from ._qtensor import QTensor
from ._quantize import quantize
from ._reload import READ_BY_PARENT
from ._save_hook import extend_save_pretrained

Model = TypeVar("Model", bound=nn.Module)

# These pass their layers' weights to functions of their own.
_READ_WEIGHTS = (nn.MultiheadAttention, nn.TransformerEncoderLayer)
# Their weights are tables and filters, not the matrices of products. MultiheadAttention is named for its out_proj.
_NOT_PRODUCTS = (
    nn.Embedding,
    nn.EmbeddingBag,
    nn.modules.conv._ConvNd,
    nn.LayerNorm,
    nn.MultiheadAttention,
    Projection,
)


def _matrices(module: nn.Module) -> dict[str, nn.Parameter]:
    """Its own parameters that may be the weights of products."""
    parameters = () if isinstance(module, _NOT_PRODUCTS) else module.named_parameters(recurse=False)
    return {
        name: parameter
        for name, parameter in parameters
        if parameter.dim() in (2, 3) and min(parameter.shape[-2:]) > 1 and not name.endswith("bias")
    }


def _obstacle(module: nn.Module, parent: nn.Module, multiple: int, owners: Counter[int]) -> str:
    """Why the module cannot be converted. It is empty if it can."""
    kind, sizes = type(module).__name__, expert_sizes(module)
    if isinstance(module, nn.Linear) and not hasattr(module, "weight"):
        return "another library has packed its weight. Load such a checkpoint with tilejit.from_pretrained"
    if isinstance(module, nn.Linear):
        weights: list[Tensor] = [module.weight]
        inputs = [module.in_features]
    elif sizes and arithmetic_of(module):
        weights = [module.get_parameter(sizes.parameter(name)) for name in PROJECTIONS]
        inputs = [sizes.hidden, sizes.width]
    else:
        return f"{kind} is not a linear layer, or a kind of experts that tilejit runs"

    if isinstance(parent, _READ_WEIGHTS):
        return f"{type(parent).__name__} reads its weight"
    if sizes is None and type(module).forward is not nn.Linear.forward:
        return f"{kind} has a forward of its own"
    if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
        return "it has hooks"
    if sizes is None and (others := [name for name in module.state_dict() if name not in ("weight", "bias")]):
        return f"it also holds {', '.join(others)}"
    for weight, count in zip(weights, inputs, strict=True):
        if count % multiple:
            return f"its {count} inputs are not a multiple of {multiple}"
        if weight.dtype not in FLOATS:
            return f"its weight is {weight.dtype}"
        if weight.device.type not in ("cpu", "cuda"):
            return f"its weight is on {weight.device}"
        if owners[id(weight)] > 1:
            return "its weight is tied to another module's"
        if weight.numel() and not all(extreme.isfinite() for extreme in weight.aminmax()):
            return "its weight holds a NaN or an infinity"
    return ""


# ---- Experts ----


def _quantized(matrix: Tensor, format: str, group_size: int | None) -> Layer:
    w = quantize(matrix, format, group_size=group_size)
    scale = w.scale.view(torch.uint8) if w.scale.element_size() == 1 else w.scale
    return Layer(QTensor(format, w.data.view(torch.uint8), scale, w.global_scale), None, None, DEFAULT_DIALECTS[format])


def _quantize_experts(stack: Tensor, format: str, group_size: int | None, fusion: Fusion) -> Layer:
    """[experts, N, K], one matrix at a time: each gets a global scale of its own, and no copy of the stack is made."""
    if format not in WITH_ROW_SCALES:
        return join([_quantized(matrix, format, group_size) for matrix in stack.detach()], torch.stack)
    # A checkpoint's blocks are those of gate and of up, not of the two as one matrix.
    parts = ([_quantized(matrix[rows], format, None) for rows in fusion.slices()] for matrix in stack.detach())
    return join([join(each, fusion.merge) for each in parts], torch.stack)


class _QuantizeOnLoad:
    """Version 0.1's convert left experts in 16 bits, so that is how the state dicts of its models have them."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes

    def __call__(self, experts: Experts, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        errors: list[str] = rest[4]
        for name, fusion in zip(PROJECTIONS, expert_fusions(self.sizes, is_interleaved(experts.epilogue)), strict=True):
            key, projection = prefix + self.sizes.parameter(name), getattr(experts, name)
            if key not in state:
                continue
            stack, layer = state.pop(key), None
            stack = stack.mT if self.sizes.transposed and stack.dim() == 3 else stack
            if stack.shape == projection.weight.shape and stack.dtype in FLOATS and stack.isfinite().all():
                held = projection.weight
                layer = _quantize_experts(stack.to(held.device), projection.dialect.format, held.group_size, fusion)
                layer = layer if layer.weight.format == held.format else layer.with_row_scales()
                layer = layer._replace(bias=state.pop(f"{key}_bias", None), dialect=projection.dialect)
            else:
                errors.append(f"{key}: it is not finite 16- or 32-bit weights for {projection.weight}")
            state[f"{prefix}{name}.{READ_BY_PARENT}"] = layer


def _convert_experts(original: nn.Module, format: str, quantize_a: str | None, group_size: int | None) -> Experts:
    sizes, arithmetic = expert_sizes(original), arithmetic_of(original)
    assert sizes is not None and arithmetic is not None
    epilogue = arithmetic.epilogue
    fusions = expert_fusions(sizes, is_interleaved(epilogue))
    stacks = [original.get_parameter(sizes.parameter(name)) for name in PROJECTIONS]
    layers = [
        _quantize_experts(stack.mT if sizes.transposed else stack, format, group_size, fusion)
        for stack, fusion in zip(stacks, fusions, strict=True)
    ]
    projections = []
    for name, layer in zip(PROJECTIONS, in_one_form(type(original).__name__, *layers), strict=True):
        bias = getattr(original, f"{name}_bias", None)
        projection = Projection(layer.weight, None if bias is None else bias.detach().clone(), quantize_a=quantize_a)
        projection.dialect, projection.activation_dtype = layer.dialect, stacks[0].dtype
        projections.append(projection)
    experts = arithmetic.build(*projections).train(original.training)
    experts.register_load_state_dict_pre_hook(_QuantizeOnLoad(sizes))  # type: ignore[no-untyped-call]

    own_dialect = DIALECTS["gpt-oss"]
    if is_interleaved(epilogue) and format == own_dialect.format:
        for projection in projections:
            projection.dialect = own_dialect
    else:
        for fusion in fusions:
            fusion.attach(experts)
    return experts


# ---- Linear layers ----


def _shared_global_scales(model: nn.Module, layers: Sequence[str], format: str) -> dict[str, Tensor]:
    """For each of q, k and v, and of gate and up, the global scale that their weights would get as one matrix."""
    scales: dict[str, Tensor] = {}
    chosen = set(layers)
    for parent in {name.rpartition(".")[0] for name in layers}:
        for parts in SHARED_INPUTS.values():
            names = [name for part in parts if (name := f"{parent}.{part}".removeprefix(".")) in chosen]
            own = [quantize(model.get_parameter(f"{name}.weight"), format).global_scale for name in names]
            if found := [scale for scale in own if scale is not None]:
                scales |= dict.fromkeys(names, torch.stack(found).max())
    return scales


# ---- The model ----


def _inner_names(name: str, module: nn.Module) -> list[str]:
    """What a checkpoint may call the layers inside a module of experts."""
    sizes = expert_sizes(module)
    if sizes is None:
        return []
    each = [f"{expert}.{part}" for expert in range(sizes.experts) for part in (*USUAL_NAMES, *MIXTRAL_NAMES)]
    return [f"{name}.{inner}" for inner in (*PROJECTIONS, *each)]


def _choose(model: nn.Module, entries: Sequence[str], multiple: int) -> tuple[list[list[str]], list[str]]:
    """The names of each module to convert, of which it may have several, and notes on what is left."""
    places: dict[int, list[str]] = {}
    for name, module in model.named_modules(remove_duplicate=False):
        if not isinstance(module, StandsForLinear) and (isinstance(module, nn.Linear) or _matrices(module)):
            places.setdefault(id(module), []).append(name)
    owners = Counter(id(parameter) for module in model.modules() for parameter in module.parameters(recurse=False))

    chosen, notes, used = [], [], set()
    for names in places.values():
        module, parent = model.get_submodule(names[0]), model.get_submodule(names[0].rpartition(".")[0])
        inner = _inner_names(names[0], module)
        whole = {entry for entry in entries if any(matches(entry, name) for name in names)}
        partly = [entry for entry in entries if any(matches(entry, name) for name in inner)]
        used |= {*whole, *partly}
        if whole:
            continue
        if partly:
            notes.append(f"{names[0]} is left as it is: {partly[0]!r} excludes layers in it, and it has one format")
        elif reason := _obstacle(module, parent, multiple, owners):
            notes.append(f"{names[0] or ', '.join(_matrices(module))} is left as it is: {reason}")
        else:
            chosen.append(names)
    return chosen, [f"exclude: {entry!r} matches no linear layer" for entry in entries if entry not in used] + notes


def _k_multiple(format: str, group_size: int | None) -> int:
    facts = format_of(format)
    if group_size is None:
        return facts.block if facts.has_group_size else facts.k_multiple
    if not facts.has_group_size:
        raise ValueError(f"group_size: {format} has none to choose")
    if not isinstance(group_size, int) or group_size < 1 or group_size % facts.k_multiple:
        raise ValueError(f"group_size: it is {group_size!r}, and must be a positive multiple of {facts.k_multiple}")
    return group_size


def convert(
    model: Model,
    format: str,
    exclude: Iterable[str] | str = (),
    *,
    quantize_a: str | None = None,
    share_global_scales: bool = False,
    precision: str = "full",
    group_size: int | None = None,
    batch_invariant: bool = False,
) -> Model:
    """Swaps each nn.Linear for a tilejit.Linear and each module of experts for tilejit.Experts, and returns the model.

    `exclude` has module names, globs or `re:` patterns. Weights that cannot be served stay, and a warning says which
    and why. With `share_global_scales`, q, k and v get one global scale, and so do gate and up, as engines that
    fuse them expect. `precision` and `batch_invariant` are those of the new layers, and `group_size` is for int4.
    """
    if isinstance(model, nn.Linear) and not isinstance(model, StandsForLinear):
        raise TypeError("model: a lone nn.Linear cannot be replaced in place. Use tilejit.Linear.from_linear.")
    if expert_sizes(model):
        raise TypeError("model: a lone module of experts cannot be replaced in place. Convert its parent.")
    multiple = _k_multiple(format, group_size)
    checked_quantizer(format, quantize_a)
    check_modes(precision, batch_invariant)

    # Outside inference mode, tensors count their changes, which `settle` needs.
    with torch.inference_mode(False), torch.no_grad():
        chosen, notes = _choose(model, [exclude] if isinstance(exclude, str) else list(exclude), multiple)
        shared = _shared_global_scales(model, [names[0] for names in chosen], format) if share_global_scales else {}
        extend_save_pretrained(model)
        for names in chosen:
            module = model.get_submodule(names[0])
            if isinstance(module, nn.Linear):
                scale = shared.get(names[0])
                converted: Linear | Experts = Linear.from_linear(
                    module, format, quantize_a=quantize_a, global_scale=scale, group_size=group_size
                )
            else:
                converted = _convert_experts(module, format, quantize_a, group_size)
            converted.precision, converted.batch_invariant = precision, batch_invariant
            for name in names:
                model.set_submodule(name, converted)
    if notes:
        warnings.warn("\n".join(notes), stacklevel=2)
    return model
