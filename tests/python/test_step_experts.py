"""Step's experts: three stacks, and a limit on the gate after its activation."""

import pickle

import pytest
import torch
import transformers
from folders import (
    NVFP4,
    SIZES,
    converted,
    edit_config,
    listed,
    load,
    random_model_of,
    random_nvfp4,
    run,
    store,
    stored,
)
from oracle import error
from schemes import assert_loads_and_saves, forms, random_layer

pytestmark = pytest.mark.filterwarnings("ignore:.*does not read these experts", "ignore:.*is left as it is")

STEP_EXPERTS = "model.layers.0.moe"


def step_model(limit, width=128):
    text = SIZES | {"hidden_size": 128, "moe_intermediate_size": width, "share_expert_dim": 32, "n_routed_experts": 4}
    text |= {"num_experts_per_tok": 4, "mlp_layer_types": ["sparse"], "swiglu_limits": [limit], "sliding_window": 8}
    vision = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28}
    config = transformers.AutoConfig.for_model("step3p7", text_config=text, vision_config=vision)
    return random_model_of(config, transformers.AutoModelForImageTextToText)


def step_folder(folder, format, limit=0.0, width=128):
    """Returns transformers' logits for the decoded weights."""
    model = step_model(limit, width)
    model.save_pretrained(folder)

    def encode(name, n, k):
        if format == "nvfp4":
            tensors, values = random_nvfp4(name, n, k)
            return tensors, values.float()
        data, scale, values = random_layer(n, k, 128, 128)
        return {f"{name}.weight": data, f"{name}.weight_scale_inv": scale}, values

    plain, packed = {key: tensor.clone() for key, tensor in stored(folder).items()}, {}
    for name in (f"{STEP_EXPERTS}.{projection}_proj" for projection in ("gate", "up", "down")):
        experts, values = zip(*(encode(name, *matrix.shape) for matrix in plain[f"{name}.weight"]), strict=True)
        plain[f"{name}.weight"] = torch.stack(values)
        packed |= {key: torch.stack([expert[key] for expert in experts]) for key in experts[0]}
        if format == "nvfp4":
            packed[f"{name}.input_scale"] = torch.full((4,) if "down" in name else (), 0.01)
    store(plain, folder / "model.safetensors")
    expected = run(type(model).from_pretrained(folder, dtype=torch.float32)).detach()
    scheme = NVFP4 if format == "nvfp4" else {"quant_method": "fp8", "weight_block_size": [128, 128]}
    store(plain | packed, edit_config(folder, quantization_config=scheme) / "model.safetensors")
    return expected


@pytest.mark.parametrize(
    ("format", "limit", "width"),
    [("fp8-block", 0.0, 128), ("fp8-block", 0.5, 128), ("fp8-group", 7.0, 160), ("nvfp4", 0.5, 96)],
)
def test_steps_experts_load_and_are_the_layer_that_the_command_lists(device, format, limit, width, tmp_path):
    model = assert_loads_and_saves(tmp_path, step_folder(tmp_path, format, limit, width), device)
    experts = model.model.language_model.layers[0].mlp.experts
    assert (experts.down_proj.format, experts.epilogue) == (format, "swiglu-clamped" if limit else "swiglu")
    assert {(p["b"], p["epilogue"]) for p in listed(tmp_path, "op=moe")} == {(format, experts.epilogue)}
    if limit:
        gate_limit, up_limit = torch.tensor([float(each) for each in experts.limits])
        assert [torch.nn.functional.silu(gate_limit), up_limit] == pytest.approx([limit, limit], rel=1e-6)


@pytest.mark.parametrize("original_format", [True, False])
def test_steps_experts_are_saved_under_a_new_config_too(original_format, tmp_path):
    step_folder(tmp_path, "fp8-block", 0.5)
    model = converted(load(tmp_path), "fp8-row", exclude=["re:(?!lm_head)"])
    model.save_pretrained(tmp_path / "saved", save_original_format=original_format)
    for again in (load(tmp_path / "saved"), pickle.loads(pickle.dumps(model))):
        assert torch.equal(run(again), run(model))


def test_steps_experts_with_a_limit_can_be_converted_and_saved(tmp_path):
    expected = run(step_model(0.5).float())
    model = converted(step_model(0.5), "fp8-block", exclude=["re:(?!.*mlp.experts)"])
    assert forms(model) == {("fp8-block", "")}
    assert error(run(model), expected) < 0.08
    model.save_pretrained(tmp_path)
    assert torch.equal(run(load(tmp_path)), run(model))


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("up_proj.weight_scale_inv", torch.ones(3, 1, 1), r"up_proj.weight_scale_inv: .* gives 4 experts"),
        ("down_proj.weight_scale_inv", torch.ones(4, 2, 3), r"down_proj.weight: .* Expected floats \[1, 1\]"),
        ("gate_proj.rotation", torch.ones(4, 2), "gate_proj.rotation"),
    ],
)
def test_a_stack_of_steps_that_does_not_fit_is_named(name, tensor, message, tmp_path):
    step_folder(tmp_path, "fp8-block")
    tensors = {key: each.clone() for key, each in stored(tmp_path).items()}
    store(tensors | {f"{STEP_EXPERTS}.{name}": tensor}, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match=f"{STEP_EXPERTS}.{message}"):
        load(tmp_path)
