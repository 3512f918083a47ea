"""The ways in which checkpoints store experts, and convert's work on them."""

import copy

import pytest
import tilejit
import torch
from folders import (
    EXPERTS,
    MIXTRAL,
    MOE,
    assert_gives_its_logits,
    assert_same_tensors,
    converted,
    edited,
    load,
    random_model,
    random_nvfp4,
    run,
    store,
    stored,
)
from oracle import CHECKPOINTS, FORMATS, decode, error
from oracle import quantized as quantize


def write(model, folder, experts, scheme):
    """The model with these tensors in place of its experts."""
    config = copy.deepcopy(model.config)
    config.quantization_config = scheme
    config.save_pretrained(folder)
    others = {key: tensor for key, tensor in model.state_dict().items() if ".experts." not in key}
    store(
        others | {f"model.layers.0.mlp.experts.{key}": tensor for key, tensor in experts.items()},
        folder / "model.safetensors",
    )


# ---- gpt-oss with layers for each expert ----


def write_gpt_oss(folder, layout, version, quantized=True):
    """Returns the logits. The model alternates the rows of gate and up."""
    model, tensors = random_model("gpt_oss", **MOE), {}
    experts, width = model.model.layers[0].mlp.experts, model.config.intermediate_size
    gate, up = (slice(0, None, 2), slice(1, None, 2)) if layout == "separate" else (slice(width), slice(width, None))
    for expert in range(4):
        for name, whole, rows in (("gate", "gate_up", gate), ("up", "gate_up", up), ("down", "down", slice(None))):
            weight, layer = getattr(experts, f"{whole}_proj")[expert].T[rows], f"{expert}.{name}_proj"
            packed, values = random_nvfp4(layer, *weight.shape)
            weight.copy_(values)
            tensors |= packed if quantized else {f"{layer}.weight": values}
            tensors[f"{layer}.bias"] = getattr(experts, f"{whole}_proj_bias")[expert, rows]
    write(model, folder, tensors, {"quant_method": "compressed-tensors"} | ({"version": version} if version else {}))
    return run(model.float())


UNREAD = "transformers' own from_pretrained does not read these experts"


@pytest.mark.parametrize("quantized", [True, False])
@pytest.mark.parametrize(("layout", "version"), [("separate", None), ("separate", "0.21.0"), ("halves", "0.13.0")])
def test_gpt_oss_with_layers_for_each_expert_gives_its_logits(device, layout, version, quantized, tmp_path):
    expected = write_gpt_oss(tmp_path, layout, version, quantized)
    model = load(tmp_path, device)
    assert error(run(model), expected) < 0.02
    with pytest.warns(UserWarning, match=UNREAD):
        model.save_pretrained(tmp_path / "saved")
    assert_same_tensors(stored(tmp_path / "saved"), stored(tmp_path))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("quantized", [True, False])
def test_halves_are_not_saved_under_a_config_that_says_otherwise(quantized, tmp_path):
    write_gpt_oss(tmp_path, "halves", "0.13.0", quantized)
    model = tilejit.convert(load(tmp_path), "mxfp4", () if quantized else "experts")
    model.save_pretrained(tmp_path / "saved")
    assert error(run(load(tmp_path / "saved")), run(model)) < 0.02


@pytest.mark.filterwarnings("ignore:.*is left as it is")
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("exclude", [(), ("experts",), ("self_attn", "lm_head")], ids=["all", "no experts", "experts"])
def test_saving_gpt_oss_warns_exactly_when_transformers_would_not_read_its_experts(exclude, format, recwarn, tmp_path):
    converted(random_model("gpt_oss", **MOE), format, exclude).save_pretrained(tmp_path)
    warned = [each.filename for each in recwarn if UNREAD in str(each.message)]
    is_read = "experts" in exclude or (format == "mxfp4" and "self_attn" in exclude)
    assert warned == ([] if is_read else [__file__])


@pytest.mark.filterwarnings("ignore:.*is left as it is")
@pytest.mark.parametrize(("model_type", "is_read"), [("mixtral", True), ("qwen3_moe", True), ("granitemoe", False)])
def test_saving_warns_if_transformers_would_not_join_each_experts_layers(model_type, is_read, recwarn, tmp_path):
    model = random_model(model_type, **MOE, moe_intermediate_size=32)
    tilejit.convert(model, "fp8-row").save_pretrained(tmp_path)
    assert any(UNREAD in str(each.message) for each in recwarn) != is_read

    # The same names, in 16 bits and without a scheme, need no other library to read them.
    store({key: t.bfloat16() for key, t in stored(tmp_path).items() if "scale" not in key}, tmp_path / "plain")
    (tmp_path / "plain").replace(tmp_path / "model.safetensors")
    model.config.save_pretrained(tmp_path)
    assert bool(type(model).from_pretrained(tmp_path, output_loading_info=True)[1]["missing_keys"]) != is_read


@pytest.mark.parametrize("layout", ["separate", "halves"])
def test_the_caller_says_how_gate_and_up_lie_where_the_config_cannot(layout, tmp_path):
    expected = write_gpt_oss(tmp_path, layout, "0.18.1.a20260820")
    with pytest.raises(ValueError, match=r"gate_up_layout: .* Pass one of the two"):
        load(tmp_path)
    assert error(run(load(tmp_path, gate_up_layout=layout)), expected) < 0.02


# ---- Each projection of all experts as one tensor ----


@pytest.mark.filterwarnings(f"ignore:.*{UNREAD}")
@pytest.mark.parametrize("count", [2, 4, 32, 64], ids=["two", "four", "N of down", "N of gate_up"])
@pytest.mark.parametrize("shape", [(), (1,), (2,)], ids=["[E]", "[E, 1]", "[E, 2]"])
def test_stacked_global_scales_belong_to_experts(device, shape, count, tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_local_experts": count, "num_experts_per_tok": count}
    model, tensors = random_model("mixtral", **sizes), {}
    experts = model.model.layers[0].mlp.experts
    for name, stack in experts.named_parameters():
        _, n, k = stack.shape
        packed = random_nvfp4(name, count * n, k)[0]
        data, scale = (packed[f"{name}.{end}"].unflatten(0, (count, n)) for end in ("weight", "weight_scale"))
        own_shape = (1,) if shape == (2,) and name == "down_proj" else shape
        global_scale = 2.0 ** -torch.randint(2, 7, (count, *own_shape))
        of_rows = global_scale.view(count, -1).repeat_interleave(n * count // global_scale.numel(), 1)
        stack.copy_(decode(tilejit.QTensor("nvfp4", data, scale, of_rows)))
        tensors |= {f"{name}.weight": data, f"{name}.weight_scale": scale, f"{name}.weight_scale_2": global_scale}
    write(model, tmp_path, tensors, {"quant_method": "modelopt", "quant_algo": "NVFP4"})

    loaded, x = load(tmp_path, device), torch.randn(count, 32).bfloat16()
    routing = torch.arange(count)[:, None], torch.ones(count, 1)
    found = loaded.model.layers[0].mlp.experts(*(each.to(device) for each in (x, *routing)))
    assert error(found, experts.float()(x.float(), *routing)) < 0.01
    loaded.save_pretrained(tmp_path / "saved")
    assert_same_tensors(stored(tmp_path / "saved"), stored(tmp_path))


def test_experts_that_are_only_partly_quantized_are_refused(tmp_path):
    def dequantize(tensors):
        layer = [tensors.pop(f"{EXPERTS}.2.w3.weight{end}") for end in ("", "_scale", "_scale_2")]
        tensors[f"{EXPERTS}.2.w3.weight"] = decode(tilejit.QTensor("nvfp4", *layer)).bfloat16()

    with pytest.raises(ValueError, match=r"experts\.2\.w3\.weight: it is not quantized"):
        load(edited(MIXTRAL, tmp_path, dequantize))


@pytest.mark.parametrize("name", [MIXTRAL, "gpt-oss"])
def test_experts_take_float32_as_a_linear_layer_does(device, name):
    model = load(CHECKPOINTS / name, device).float()
    assert_gives_its_logits(model, name)
    experts, x = model.model.layers[0].mlp.experts, torch.randn(1, 128, device=device)
    routing = torch.tensor([[0, 1]], device=device), torch.ones(1, 2, device=device)
    assert experts(x, *routing).dtype == torch.float32
    with torch.autocast(device, torch.bfloat16):
        assert experts(x, *routing).dtype == torch.bfloat16
        assert_gives_its_logits(model, name)


# ---- convert ----

ROUTERS_STAY = pytest.mark.filterwarnings("ignore:.*Router is not a linear layer")


@ROUTERS_STAY
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("model_type", ["mixtral", "gpt_oss"])
def test_convert_quantizes_experts(device, model_type, format):
    model = random_model(model_type, **MOE)
    expected = copy.deepcopy(model.model.layers[0].mlp.experts).float()
    for held in (*expected.gate_up_proj, *expected.down_proj):
        matrix = held.T if model_type == "gpt_oss" else held
        parts = [matrix]
        if format == "fp8-block" and len(matrix) > model.config.hidden_size:  # gate and up have blocks of their own
            parts = (matrix[0::2], matrix[1::2]) if model_type == "gpt_oss" else matrix.chunk(2)
        for part in parts:
            part.copy_(decode(quantize(part.bfloat16().contiguous(), format)))

    experts = converted(model.to(device), format).model.layers[0].mlp.experts
    assert isinstance(experts, tilejit.Experts)
    x, routing = torch.randn(4, 64).bfloat16(), (torch.arange(8).view(4, 2) % 4, torch.rand(4, 2))
    found = experts(*(each.to(device) for each in (x, *routing)))
    assert error(found, expected(x.float(), *routing)) < (0.08 if format == "fp8-row" else 0.01)


@pytest.mark.parametrize(
    ("sizes", "exclude", "reason"),
    [
        ({"hidden_act": "gelu"}, (), "MixtralExperts is not a linear layer, or a kind of experts that tilejit runs"),
        ({"intermediate_size": 40}, (), "its 40 inputs are not a multiple of 16"),
        ({}, "*.experts.1.w2", "excludes layers in it"),
    ],
)
def test_convert_names_the_experts_that_it_leaves(sizes, exclude, reason):
    model = random_model("mixtral", **MOE | sizes)
    with pytest.warns(UserWarning, match=f"layers.0.mlp.experts is left as it is: .*{reason}"):
        tilejit.convert(model, "nvfp4", exclude)
    assert not isinstance(model.model.layers[0].mlp.experts, tilejit.Experts)


@pytest.mark.filterwarnings("error::UserWarning")
def test_excluded_experts_stay_without_a_word():
    model = tilejit.convert(random_model("mixtral", **MOE), "nvfp4", ["experts", "mlp.gate"])
    assert model.model.layers[0].mlp.experts.down_proj.dtype == torch.bfloat16


@ROUTERS_STAY
@pytest.mark.parametrize("model_type", ["mixtral", "gpt_oss"])
def test_a_state_dict_with_16_bit_experts_as_version_0_1_left_them_loads(model_type):
    model = random_model(model_type, **MOE)
    unquantized = {key: tensor.clone() for key, tensor in model.state_dict().items() if ".experts." in key}
    expected = run(tilejit.convert(model, "mxfp4"))
    state = {key: tensor for key, tensor in model.state_dict().items() if ".experts." not in key} | unquantized
    model.model.layers[0].mlp.experts.down_proj.prepared.zero_()
    model.load_state_dict(state)
    assert torch.equal(run(model), expected)
