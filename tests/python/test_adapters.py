"""PEFT's adapters on quantized layers, against the same adapters on the decoded weights."""

import pytest
import tilejit
import torch
import transformers
from folders import load, random_model, run, write_quantized
from oracle import error

peft = pytest.importorskip("peft")

TARGETS = [["q_proj", "down_proj"], ["k_proj", "up_proj"], ["gate_proj"], "all-linear"]


def with_lora(model, targets):
    torch.manual_seed(1)
    return peft.get_peft_model(model, peft.LoraConfig(target_modules=targets, init_lora_weights=False, lora_alpha=8))


def adapted_layers(model):
    return {name for name, module in model.named_modules() if isinstance(module, peft.tuners.lora.LoraLayer)}


@pytest.fixture
def folder(tmp_path):
    write_quantized(random_model("llama"), tmp_path / "model", "_proj")
    return tmp_path / "model"


def decoded(folder):
    """transformers' own model, with the values of the folder's weights."""
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(folder)).float()
    state = load(folder).state_dict()
    for name in [key.removesuffix(".weight_scale") for key in state if key.endswith(".weight_scale")]:
        parts = (state.pop(f"{name}.{suffix}") for suffix in ("weight", "weight_scale", "weight_scale_2"))
        state[f"{name}.weight"] = tilejit.dequantize(tilejit.QTensor("nvfp4", *parts), torch.float32)
    model.load_state_dict(state)
    return model.eval()


@pytest.mark.parametrize("targets", TARGETS, ids=str)
def test_a_saved_adapter_gives_the_logits_that_it_gave_on_the_decoded_weights(folder, tmp_path, targets, device):
    plain = with_lora(decoded(folder), targets)
    plain.save_pretrained(tmp_path / "adapter")
    model = load(folder, device)
    before = run(model)
    assert error(before, run(plain)) > 0.05
    model = peft.PeftModel.from_pretrained(model, tmp_path / "adapter")
    assert error(run(model), run(plain)) < 0.02
    with model.disable_adapter():
        assert error(run(model), before) < 0.01
    assert torch.equal(run(model.unload()), before)

    model = load(folder, device)
    model.load_adapter(tmp_path / "adapter")
    assert error(run(model), run(plain)) < 0.02


def test_all_linear_means_the_layers_of_the_checkpoint(folder):
    expected = adapted_layers(with_lora(decoded(folder), "all-linear"))
    assert adapted_layers(with_lora(load(folder), "all-linear")) == expected
    converted = tilejit.convert(random_model("llama"), "nvfp4", exclude="lm_head")
    assert adapted_layers(with_lora(converted, "all-linear")) == expected


@pytest.mark.parametrize("target", ["q_proj", "down_proj"])
def test_merging_fails_and_changes_nothing(folder, target):
    model = with_lora(load(folder), [target])
    before = run(model)
    with pytest.raises((AttributeError, RuntimeError), match=r"weight is not a tensor|size of tensor"):
        model.merge_adapter()
    assert torch.equal(run(model), before)


def test_a_hook_on_the_gate_sees_its_result(folder):
    model, plain, seen = load(folder), decoded(folder), []
    for each in (model, plain):
        each.model.layers[0].mlp.gate_proj.register_forward_hook(lambda module, inputs, result: seen.append(result))
        run(each)
    assert error(*seen) < 0.02


def test_a_quantized_layer_is_not_quantized_again(folder):
    model = load(folder)
    before = run(model)
    assert torch.equal(run(tilejit.convert(model, "mxfp4", exclude="lm_head")), before)
    with pytest.raises(TypeError, match="quantized already"):
        tilejit.Linear.from_linear(model.model.layers[0].mlp.down_proj, "mxfp4")
