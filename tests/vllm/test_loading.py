"""What a layer holds, the checks of its scales, and reloading."""

import pytest
import torch
from checkpoints import EXPERTS, written
from engines import assert_gives_its_logits, engine, logit_error, model_of, summary
from safetensors.torch import load_file

SOME = ["modelopt-nvfp4", "fp8-static", "fp8-block", "compressed-int4-zeros", "awq"]
ATTENTION = "model.layers.0.self_attn"
EXPERT = "model.layers.0.mlp.experts.1"


def addresses(llm):
    return {name: parameter.data_ptr() for name, parameter in model_of(llm).named_parameters()}


@pytest.mark.parametrize("name", SOME)
def test_one_copy_of_the_weights_is_held(name, tmp_path):
    checkpoint = written(tmp_path, name, **EXPERTS | {"hidden_size": 1024, "moe_intermediate_size": 1024})
    stored = sum(tensor.nbytes for tensor in load_file(tmp_path / "model.safetensors").values())
    with engine(checkpoint) as llm:
        held = sum(parameter.untyped_storage().nbytes() for parameter in model_of(llm).parameters())
    assert 0.95 * stored < held < 1.05 * stored


@pytest.mark.parametrize("mode", ["layerwise", "direct"])
@pytest.mark.parametrize("name", SOME)
def test_a_reload_brings_new_weights_to_the_same_addresses(name, mode, tmp_path, monkeypatch):
    """A CUDA graph holds the addresses. Sleep at level 2 keeps them too, and loses what the parameters held."""
    monkeypatch.setenv("VLLM_RELOAD_MODE", mode)
    first, second = (written(tmp_path / str(seed), name, seed, num_key_value_heads=1, **EXPERTS) for seed in (1, 2))
    with engine(first) as llm:
        assert hasattr(model_of(llm), "_ckpt_param_names") == (mode == "direct")
        before = addresses(llm)
        assert logit_error(llm, second) > 0.5
        for parameter in model_of(llm).parameters():
            parameter.untyped_storage().fill_(0xFF)
        llm.collective_rpc("reload_weights", kwargs={"weights_path": str(second.folder)})
        assert addresses(llm) == before
        assert_gives_its_logits(llm, second)
        assert llm.log == [summary(llm)]


@pytest.mark.parametrize("name", [*SOME, "compressed-mxfp4"])
def test_dummy_weights_load(name, tmp_path):
    with engine(written(tmp_path, name, **EXPERTS), load_format="dummy") as llm:
        assert "expert layer. vLLM keeps no " in summary(llm)


def fill(key, value):
    return lambda tensors: tensors[key].copy_(torch.full(tensors[key].shape, value))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("modelopt-nvfp4", fill(f"{ATTENTION}.k_proj.weight_scale", torch.nan), r"qkv_proj\.weight_scale: .* finite"),
        ("modelopt-nvfp4", fill(f"{ATTENTION}.v_proj.weight_scale_2", 0), r"qkv_proj\.weight_scale_2: .* positive"),
        ("compressed-nvfp4", fill(f"{EXPERT}.up_proj.weight_global_scale", 0), r"w13\.weight_global_scale: .* finite"),
        ("compressed-mxfp4", fill(f"{EXPERT}.down_proj.weight_scale", 255), r"w2\.weight_scale: .* NaN"),
        ("fp8-block", lambda t: t.pop(f"{ATTENTION}.k_proj.weight_scale_inv"), r"qkv_proj\.weight_scale_inv: .* lacks"),
    ],
)
def test_a_scale_that_would_give_wrong_logits_is_refused_by_name(name, change, message, tmp_path):
    checkpoint = written(tmp_path, name, **EXPERTS)
    checkpoint.edit(change)
    with pytest.raises(ValueError, match=message), engine(checkpoint):
        pass


@pytest.mark.parametrize("layer", [f"{ATTENTION}.q_proj", f"{EXPERT}.down_proj"])
def test_without_a_calibrated_input_scale_each_token_gets_its_own(layer, tmp_path):
    checkpoint = written(tmp_path, "modelopt-fp8", **EXPERTS)
    checkpoint.edit(fill(f"{layer}.input_scale", 0))
    with engine(checkpoint) as llm:
        assert sum("input_scale: this input scale is missing or was not calibrated" in line for line in llm.log) == 1
        assert_gives_its_logits(llm, checkpoint)


def test_a_reload_that_loses_a_calibrated_input_scale_is_refused(tmp_path):
    checkpoint = written(tmp_path, "modelopt-fp8")
    with engine(checkpoint) as llm:
        checkpoint.edit(fill(f"{ATTENTION}.o_proj.input_scale", 0))
        with pytest.raises(ValueError, match=r"o_proj\.input_scale: .* Restart the engine"):
            llm.collective_rpc("reload_weights")
