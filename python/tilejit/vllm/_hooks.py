"""All that the plugin imports from vLLM, and each use of a private name.

Importing this fails with ImportError or AttributeError if a release has moved one of them.
"""

import functools
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from vllm import envs
from vllm.config import get_current_vllm_config
from vllm.logger import init_logger
from vllm.model_executor.layers.activation import GeluAndMul, SiluAndMul
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.fused_moe.all2all_utils import maybe_make_prepare_finalize
from vllm.model_executor.layers.fused_moe.config import FUSED_MOE_UNQUANTIZED_CONFIG
from vllm.model_executor.layers.fused_moe.fused_moe_method_base import FusedMoEMethodBase
from vllm.model_executor.layers.fused_moe.modular_kernel import (
    FusedMoEActivationFormat,
    FusedMoEExpertsModular,
    FusedMoEKernel,
)
from vllm.model_executor.layers.fused_moe.prepare_finalize import MoEPrepareAndFinalizeNoDPEPModular
from vllm.model_executor.layers.fused_moe.topk_weight_and_reduce import (
    TopKWeightAndReduceDelegate,
    TopKWeightAndReduceNoOP,
)
from vllm.model_executor.layers.linear import LinearBase, LinearMethodBase, register_weight_loader_v2_supported_method
from vllm.model_executor.layers.quantization import register_quantization_config
from vllm.model_executor.layers.quantization.auto_awq import AutoAWQConfig, AutoAWQLinearMethod
from vllm.model_executor.layers.quantization.auto_gptq import AutoGPTQConfig
from vllm.model_executor.layers.quantization.compressed_tensors.compressed_tensors import CompressedTensorsConfig
from vllm.model_executor.layers.quantization.fp8 import Fp8Config
from vllm.model_executor.layers.quantization.modelopt import (
    ModelOptFp8Config,
    ModelOptMixedPrecisionConfig,
    ModelOptMxFp8Config,
    ModelOptNvFp4Config,
)
from vllm.model_executor.layers.quantization.mxfp4 import GptOssMxfp4Config, Mxfp4Config
from vllm.model_executor.layers.quantization.online.requantization import skip_checkpoint_backend_selection
from vllm.model_executor.layers.quantization.utils import quant_utils
from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead
from vllm.model_executor.model_loader import utils as loader
from vllm.model_executor.parameter import ChannelQuantScaleParameter
from vllm.model_executor.utils import replace_parameter, retire_parameter
from vllm.platforms import current_platform

__all__ = [
    "FUSED_MOE_UNQUANTIZED_CONFIG",
    "AutoAWQConfig",
    "AutoGPTQConfig",
    "ChannelQuantScaleParameter",
    "CompressedTensorsConfig",
    "Fp8Config",
    "FusedMoEActivationFormat",
    "FusedMoEExpertsModular",
    "FusedMoEKernel",
    "FusedMoEMethodBase",
    "GeluAndMul",
    "GptOssMxfp4Config",
    "LinearBase",
    "LinearMethodBase",
    "ModelOptFp8Config",
    "ModelOptMixedPrecisionConfig",
    "ModelOptMxFp8Config",
    "ModelOptNvFp4Config",
    "Mxfp4Config",
    "ParallelLMHead",
    "RoutedExperts",
    "SiluAndMul",
    "TopKWeightAndReduceDelegate",
    "TopKWeightAndReduceNoOP",
    "current_platform",
    "envs",
    "get_current_vllm_config",
    "register_quantization_config",
    "register_weight_loader_v2_supported_method",
    "replace_parameter",
]

logger = init_logger("vllm.tilejit")  # vLLM prints only the loggers under its own

# Within this, vLLM's methods create a layer's tensors as a checkpoint has them, and look for no kernel.
without_kernels = skip_checkpoint_backend_selection

MODELOPT_NVFP4, MODELOPT_MXFP8 = quant_utils.kNvfp4Static, quant_utils.kMxfp8Static
MODELOPT_FP8_TENSOR, MODELOPT_FP8_ROW = quant_utils.kFp8StaticTensorSym, quant_utils.kFp8StaticTokenSym
MODELOPT_FP8_BLOCK = quant_utils.kFp8Static128BlockSym
GPTQ_TYPES = AutoGPTQConfig.TYPE_MAP  # by bits and symmetry

_variables = envs.environment_variables
_finalize_model = loader.finalize_model_weights
_model_architecture = loader.get_model_architecture
_routing_tables = RoutedExperts._expert_routing_tables


def add_to_compile_key(variable: str, value: Callable[[], str]) -> None:
    """vLLM hashes each variable that it knows into the key of its compile cache, and hands it to Ray's workers."""
    _variables[variable] = value


def after_loading(finish: Callable[[nn.Module], None]) -> None:
    """Has `finish` called with each model, once all of its layers have processed their weights."""

    @functools.wraps(_finalize_model)
    def finalize(model: nn.Module, *arguments: Any, **keywords: Any) -> None:
        finish(model)  # first, since attention layers may call a linear layer as they are finalized
        _finalize_model(model, *arguments, **keywords)

    loader.finalize_model_weights = finalize


def model_module(model_config: Any) -> str:
    """The name of the module that defines the model's class."""
    return str(_model_architecture(model_config)[0].__module__)


def int4_method_without_kernel(method: Any, layer: nn.Module) -> Any:
    """Linear methods for integers look for a kernel even within `without_kernels`, and refuse shards that suit none."""
    if isinstance(getattr(method, "quant_config", None), AutoAWQConfig):
        return AutoAWQLinearMethod(method.quant_config)
    getattr(layer, "scheme", method).use_batch_invariant = True  # the mode in which they need none
    return method


def ask_for_16_bit_input(layer: Any) -> None:
    """Otherwise the layer before may quantize its output for the kernel that vLLM would have used."""
    layer.requires_unquantized_input = True
    vars(layer).pop("_input_quant_key", None)


def bare_activation(activation: Any) -> Any:
    """vLLM's backend for transformers' models wraps it. That class takes too long to import for every model."""
    return activation.act if type(activation).__name__ == "ActAndMulQuant" else activation


def release_parameter(layer: nn.Module, name: str) -> None:
    """Frees a loaded tensor, unless vLLM's direct mode of reloading will write into it again."""
    if hasattr(getattr(layer, name), "_ckpt"):
        retire_parameter(layer, name)
    else:
        delattr(layer, name)


def count_both_input_scales(layer: Any) -> None:
    """Gate and up may load into one input scale. A reload that counted it once would end before the last tensors."""
    scale = getattr(layer, "w13_input_scale", None)
    if scale is not None and scale.dim() == 1:
        scale.weight_loader_numel = scale.numel() * layer.moe_config.w13_num_shards


def make_dispatcher(layer: Any) -> Any:
    """What brings 16-bit tokens to this rank's experts, and takes the results back."""
    tables: tuple[Tensor, ...] | None = _routing_tables(layer)
    return maybe_make_prepare_finalize(
        layer.moe_config, FUSED_MOE_UNQUANTIZED_CONFIG, routing_tables=tables, allow_new_interface=True
    )


def moves_no_tokens(dispatcher: Any) -> bool:
    return type(dispatcher) is MoEPrepareAndFinalizeNoDPEPModular
