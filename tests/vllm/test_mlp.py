"""A gated MLP's activation runs in its gate_up, where that changes nothing else."""

import pytest
from checkpoints import written
from engines import assert_gives_its_logits, engine, model_of


def assert_runs_with(epilogue, checkpoint):
    with engine(checkpoint) as llm:
        gate_ups = [layer for name, layer in model_of(llm).named_modules() if name.endswith(".gate_up_proj")]
        assert {layer.quant_method.epilogue for layer in gate_ups} == {epilogue}
        assert_gives_its_logits(llm, checkpoint)


# vLLM runs Llama as transformers defines it, and has a Qwen3 of its own.
@pytest.mark.parametrize(
    ("model_type", "name"), [("llama", "modelopt-nvfp4"), ("llama", "fp8-block"), ("qwen3", "gptq")]
)
def test_silu_is_fused(model_type, name, tmp_path):
    assert_runs_with("swiglu", written(tmp_path, name, model_type=model_type))


@pytest.mark.parametrize(("activation", "epilogue"), [("gelu_pytorch_tanh", "geglu"), ("gelu", None)])
def test_only_the_tanh_gelu_is_fused(activation, epilogue, tmp_path):
    assert_runs_with(epilogue, written(tmp_path, "modelopt-nvfp4", hidden_act=activation))


def test_an_mlp_that_uses_the_product_itself_is_left_alone(tmp_path, monkeypatch):
    def forward(mlp, x):
        gate_up, _ = mlp.gate_up_proj(x)
        return mlp.down_proj(mlp.act_fn(gate_up.clamp(max=1e4)))[0]

    monkeypatch.setattr("vllm.model_executor.models.qwen3.Qwen3MLP.forward", forward)
    assert_runs_with(None, written(tmp_path, "modelopt-nvfp4", model_type="qwen3"))
