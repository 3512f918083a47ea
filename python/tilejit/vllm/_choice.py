"""Decides, layer by layer, between tilejit and vLLM's own kernels."""

from collections.abc import Callable
from typing import Any

import torch

from .._formats import QUANTIZED
from . import _hooks
from ._activations import activation_of
from ._experts import expert_width, method_named
from ._linear import TilejitLinearMethod
from ._schemes import FP8_BLOCK, Scheme, Unsupported, scheme_of

_OLDEST_GPU = 80
_MOST_EXPERTS = 1024

# Packages of vllm.models with kernels of their own, which take the tensors of quantized layers as vLLM lays them out.
_MODELS_THAT_READ_WEIGHTS = (
    "deepseek_v4",
    "deepseek_v41",
    "flint",
    "glm5next",
    "inkling",
    "inkling2",
    "kimi_k3",
    "minimax_m3",
    "muse_spark",
    "nemotron_shortcut",
    "step5",
)
# Latent attention multiplies the first into its own weights, and a draft head looks rows up in the second.
_LAYERS_THAT_ARE_READ = ("kv_b_proj", "markov_w2")
# Those that hand over plain tokens with the ids of their experts. Any in the batched format serves too.
_ALL_TO_ALL_BACKENDS = (
    "allgather_reducescatter",
    "deepep_high_throughput",
    "flashinfer_all2allv",
    "flashinfer_nvlink_one_sided",
    "flashinfer_nvlink_two_sided",
)


def is_quantized(layer: Any, method: object) -> bool:
    """Whether it is a product with quantized weights."""
    is_product = isinstance(layer, (_hooks.LinearBase, _hooks.ParallelLMHead, _hooks.RoutedExperts))
    return is_product and method is not None and not any("Unquantized" in c.__name__ for c in type(method).__mro__)


def _check_engine(quant_config: Any) -> None:
    platform, config = _hooks.current_platform, _hooks.get_current_vllm_config()
    if not (platform.is_cpu() or (platform.is_cuda() and platform.has_device_capability(_OLDEST_GPU))):
        raise Unsupported(f"tilejit needs an NVIDIA GPU from sm_{_OLDEST_GPU} on")
    if config.model_config.dtype not in (torch.bfloat16, torch.float16):
        raise Unsupported(f"the model's activations are {config.model_config.dtype}")
    if quant_config.online_quantization_config is not None:
        raise Unsupported("vLLM quantizes this model as it loads it")
    if config.offload_config.uva.cpu_offload_gb or config.offload_config.prefetch.offload_group_size:
        raise Unsupported("vLLM offloads weights to the CPU")
    module = _hooks.model_module(config.model_config)
    if module.startswith(tuple(f"vllm.models.{name}." for name in _MODELS_THAT_READ_WEIGHTS)):
        raise Unsupported("this model has kernels of its own that read their weights")


def _check_k(scheme: Scheme, k: int) -> None:
    format, group_size = scheme.dialect.format, scheme.group_size
    multiple = QUANTIZED[format].k_multiple
    if group_size > 0 and group_size % multiple:
        raise Unsupported(f"their groups have {group_size} elements, and {format} needs a multiple of {multiple}")
    if k % max(multiple, group_size):
        raise Unsupported(f"their K is {k} on this rank, and {format} needs a multiple of {max(multiple, group_size)}")


def _linear_method(source: Any, scheme: Scheme, layer: Any, name: str) -> TilejitLinearMethod:
    config = _hooks.get_current_vllm_config()
    if (backend := config.kernel_config.linear_backend) != "auto":
        raise Unsupported(f"--linear-backend is {backend}")
    is_tied = getattr(config.model_config.hf_text_config, "tie_word_embeddings", False)
    if is_tied and isinstance(layer, _hooks.ParallelLMHead):
        raise Unsupported("they are tied to the embeddings")
    if name.rpartition(".")[2] in _LAYERS_THAT_ARE_READ:
        raise Unsupported("the model reads their weights")
    _check_k(scheme, getattr(layer, "input_size_per_partition", layer.input_size))
    if scheme.group_size:
        source = _hooks.int4_method_without_kernel(source, layer)
    return TilejitLinearMethod(source, scheme, name)


def _check_parallelism(moe: Any) -> None:
    parallel = moe.moe_parallel_config
    if parallel.enable_eplb:
        raise Unsupported("load balancing moves single experts, and prepared weights are one buffer for all")
    is_known = parallel.all2all_backend in _ALL_TO_ALL_BACKENDS or moe.activation_format.is_batched
    if parallel.use_passthrough_all2all or (parallel.use_all2all_kernels and not is_known):
        raise Unsupported(f"--all2all-backend is {parallel.all2all_backend}")
    if not 0 < moe.num_local_experts <= _MOST_EXPERTS:
        raise Unsupported(f"this rank has {moe.num_local_experts} experts, and tilejit takes 1 to {_MOST_EXPERTS}")


def _experts_method(source: Any, scheme: Scheme, layer: Any, name: str) -> Any:
    moe = layer.moe_config
    if moe.moe_backend != "auto":
        raise Unsupported(f"--moe-backend is {moe.moe_backend}")
    if moe.is_lora_enabled:
        raise Unsupported("LoRA on experts needs vLLM's kernels")
    _check_parallelism(moe)
    activation, width = activation_of(moe), expert_width(source, moe)
    if activation.epilogue == "swiglu-oss" and scheme.dialect.global_scale:
        raise Unsupported("vLLM does not load a global scale for each of gpt-oss's gate and up")
    _check_k(scheme, moe.hidden_dim)
    _check_k(scheme, width)
    if scheme.dialect.format == "fp8-block" and width % FP8_BLOCK:
        raise Unsupported(f"their width is {width} on this rank, which cuts a block of {FP8_BLOCK}")
    return method_named(type(source).__name__)(source, scheme, name, activation)


def choose_method(quant_config: Any, layer: Any, name: str, vllms_method: Callable[[], Any]) -> Any:
    """tilejit's method for a layer, or else vLLM's. Then the layer's `tilejit_left_because` says why."""
    if not isinstance(layer, (_hooks.LinearBase, _hooks.ParallelLMHead, _hooks.RoutedExperts)):
        return vllms_method()
    try:
        _check_engine(quant_config)
        source = _method_without_kernels(vllms_method)
        if is_quantized(layer, source):
            make = _experts_method if isinstance(layer, _hooks.RoutedExperts) else _linear_method
            scheme = scheme_of(source, layer, getattr(quant_config, "tilejit_scale_format", {}))
            return make(source, scheme, layer, name)
    except Unsupported as reason:
        layer.tilejit_left_because = str(reason)
    return vllms_method()


def _method_without_kernels(vllms_method: Callable[[], Any]) -> Any:
    """If the fault is the checkpoint's, vLLM raises it again when it is asked for its own method."""
    try:
        with _hooks.without_kernels():
            return vllms_method()
    except (AssertionError, NotImplementedError, ValueError) as error:
        raise Unsupported(f"vLLM loads them only for a kernel of its own ({error!r})") from error
