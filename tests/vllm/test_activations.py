"""Each activation of vLLM's experts gets the epilogue that computes it, or none."""

from types import SimpleNamespace

import pytest
import tilejit
import torch
from engines import error
from tilejit.vllm._activations import activation_of
from tilejit.vllm._schemes import Unsupported
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.model_executor.layers import activation as layers
from vllm.model_executor.layers.fused_moe.activation import MoEActivation

CONSTANTS = ("swiglu_limit", "swiglu_alpha", "swiglu_beta", "activation_situ_beta", "activation_situ_linear_beta")
OSS = {"swiglu_limit": 7.0, "swiglu_alpha": 1.702, "swiglu_beta": 1.0}


def config(name, **constants):
    return SimpleNamespace(activation=MoEActivation(name), **dict.fromkeys(CONSTANTS) | constants)


@pytest.mark.parametrize(
    ("moe", "make_layer"),
    [
        (config("silu"), layers.SiluAndMul),
        (config("silu", swiglu_limit=3.0), lambda: layers.SiluAndMulWithClamp(3.0)),
        (config("swigluoai"), layers.SwigluOAIAndMul),
        (config("swigluoai_uninterleave", **OSS), lambda: layers.SiluAndMulWithClamp(7.0, 1.702, 1.0)),
        (config("gelu_tanh"), lambda: layers.GeluAndMul("tanh")),
        (config("relu2_no_mul"), layers.ReLUSquaredActivation),
        (
            config("situ", activation_situ_beta=2.0, activation_situ_linear_beta=9.0),
            lambda: layers.SituAndMul(2.0, 9.0),
        ),
    ],
)
def test_the_epilogue_computes_what_vllms_layer_does(moe, make_layer):
    torch.manual_seed(0)
    x, w = torch.randn(16, 64).bfloat16(), tilejit.quantize(torch.randn(64, 64), "nvfp4")
    with set_current_vllm_config(VllmConfig()):
        expected = make_layer().forward_native(x.float() @ tilejit.dequantize(w, torch.float32).T)
    assert error(tilejit.gemm(x, w, out_dtype=torch.float32, **activation_of(moe)._asdict()), expected) < 1e-5


@pytest.mark.parametrize(
    "moe",
    [
        config("gelu"),
        config("swiglustep"),
        config("silu_no_mul"),
        config("silu", swiglu_alpha=1.5),
        config("swigluoai", swiglu_limit=5.0),
        config("swigluoai_uninterleave", swiglu_limit=7.0),
        config("situ", activation_situ_beta=4.0),
    ],
)
def test_any_other_is_left_to_vllm(moe):
    with pytest.raises(Unsupported, match=f"their activation, {moe.activation.value}"):
        activation_of(moe)
