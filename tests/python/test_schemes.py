"""Schemes in from_pretrained: their inputs, FP8's fused scales, saving, and what is refused."""

import pickle

import pytest
import tilejit
import torch
from folders import (
    DOWN,
    MOE,
    NAMES,
    converted,
    edit_config,
    edited,
    listed,
    load,
    logit_error,
    logits,
    random_model,
    run,
    store,
    stored,
)
from oracle import CHECKPOINTS, FORMATS, decode, error
from schemes import ATTENTION, assert_loads_and_saves, forms, random_layer, scheme_of, write
from tilejit._layers import Projection

pytestmark = pytest.mark.filterwarnings("ignore:.*does not read these experts", "ignore:.*is left as it is")

BLOCK, MIXED, INT4 = (f"compressed-tensors-{name}" for name in ("fp8-block", "fp8-mixed", "int4"))


# ---- Inputs ----


@pytest.mark.parametrize("name", NAMES)
def test_with_16_bit_inputs_every_checkpoint_gives_its_logits_closely(device, name):
    model = load(CHECKPOINTS / name, device, quantize_a="none")
    assert {quantize_a for _, quantize_a in forms(model)} == {""}
    assert logit_error(model, name) < 0.02


@pytest.mark.parametrize(
    ("name", "quantize_a", "expected"),
    [
        (BLOCK, None, {("fp8-block", "fp8-group"), ("fp8-group", "fp8-group")}),
        (MIXED, None, {("fp8-tensor", "fp8-tensor"), ("mxfp8", ""), ("int4", "")}),
        ("modelopt-blocks", None, {("fp8-block", "")}),
        ("modelopt-blocks", "fp8-group", {("fp8-block", "fp8-group")}),
        ("modelopt-fp8-mixed", None, {("fp8-tensor", "fp8-tensor"), ("nvfp4", "")}),
        ("modelopt-fp8-mixed", "nvfp4", {("fp8-tensor", "fp8-tensor"), ("nvfp4", "nvfp4")}),
    ],
)
def test_inputs_are_quantized_as_the_caller_or_else_the_config_says(name, quantize_a, expected):
    assert forms(load(CHECKPOINTS / name, quantize_a=quantize_a)) == expected


def test_modelopts_own_file_says_so_too(tmp_path):
    folder = edit_config(edited("modelopt-fp8-mixed", tmp_path), quantization_config=None)
    assert ("fp8-tensor", "fp8-tensor") in forms(load(folder))


def test_each_layer_takes_the_inputs_of_its_own_group(tmp_path):
    name = "compressed-tensors-fp8-gemma"
    scheme = scheme_of(name)
    [group] = scheme["config_groups"].values()
    scheme["config_groups"]["weights"] = group | {"input_activations": None, "targets": [DOWN, "re:.*k_proj"]}
    model = load(edit_config(edited(name, tmp_path), quantization_config=scheme))
    found = [model.get_submodule(layer).quantize_a for layer in (DOWN, f"{ATTENTION}.k_proj", f"{ATTENTION}.q_proj")]
    assert found == ["", "", "fp8-row"]


def test_of_two_patterns_that_match_a_layer_the_first_in_sorted_order_gives_its_inputs(tmp_path):
    name = "compressed-tensors-fp8-gemma"
    [group] = scheme_of(name)["config_groups"].values()
    weight_only = group | {"input_activations": None, "targets": ["re:.*down_proj"]}
    groups = {"all": group | {"targets": ["re:.*proj"]}, "down": weight_only}
    folder = edit_config(edited(name, tmp_path), quantization_config=scheme_of(name) | {"config_groups": groups})
    down = load(folder).get_submodule(DOWN)
    assert down.quantize_a == ""
    assert (down.out_features, down.in_features) in {(p["n"], p["k"]) for p in listed(folder) if "quantize_a" not in p}


def test_an_input_scale_serves_only_the_format_that_it_was_calibrated_for(device):
    model, x = load(CHECKPOINTS / "modelopt-fp8-mixed", device), torch.randn(3, 128).to(device, torch.bfloat16)
    layer = model.get_submodule(f"{ATTENTION}.o_proj")
    scale = stored(CHECKPOINTS / "modelopt-fp8-mixed")[f"{ATTENTION}.o_proj.input_scale"].to(device)
    assert torch.equal(layer(x), tilejit.gemm(x, layer.weight, quantize_a="fp8-tensor", global_scale=scale))
    layer = load(CHECKPOINTS / "modelopt-nvfp4-qwen3", device, quantize_a="fp8-tensor").get_submodule(DOWN)
    assert torch.equal(layer(x), tilejit.gemm(x, layer.weight, quantize_a="fp8-tensor"))


# ---- FP8 as transformers and DeepSeek store it ----


@pytest.mark.parametrize("width", [128, 160], ids=["whole blocks", "straddling"])
@pytest.mark.parametrize(
    ("block", "suffix", "dtype"),
    [
        ([128, 128], "weight_scale_inv", torch.float32),
        ([128, 128], "scale", torch.float8_e8m0fnu),
        ([1, 128], "weight_scale_inv", torch.float32),
        ([1, 32], "weight_scale_inv", torch.float8_e8m0fnu),
        ([32, 32], "scale", torch.float8_e8m0fnu),
        (None, "weight_scale_inv", torch.float32),
    ],
    ids=str,
)
def test_fused_layers_and_experts_keep_their_own_scales(device, block, suffix, dtype, width, tmp_path):
    def encode(name, n, k):
        data, scale, values = random_layer(n, k, *(block or (n, k)))
        return {"weight": data, suffix: scale.to(dtype) if block else scale.reshape(())}, values

    model = random_model("mixtral", **MOE, hidden_size=160, intermediate_size=width)
    expected = write(model, tmp_path, encode, {"quant_method": "fp8", "weight_block_size": block})
    layer = assert_loads_and_saves(tmp_path, expected, device).model.layers[0]
    assert isinstance(layer.self_attn.qkv_proj, tilejit.Linear)
    if block == [128, 128]:
        assert layer.mlp.experts.down_proj.format == ("fp8-block" if width == 128 else "fp8-group")


def test_deepseek_v4_loads_with_its_own_names_and_fp4_experts(device, tmp_path):
    def encode(name, n, k):
        if ".experts." not in name:
            data, scale, values = random_layer(n, k, 128, 128)
            return {"weight": data, "scale": scale.to(torch.float8_e8m0fnu)}, values
        w = tilejit.quantize(torch.randn(n, k).bfloat16() / 16, "mxfp4")
        return {"weight": w.data.view(torch.int8), "scale": w.scale.view(torch.float8_e8m0fnu)}, decode(w).float()

    sizes = {"num_key_value_heads": 1, "head_dim": 64, "q_lora_rank": 32, "o_groups": 2, "o_lora_rank": 128}
    sizes |= {"n_routed_experts": 4, "num_experts_per_tok": 4, "mlp_layer_types": ["moe"], "expert_dtype": "fp4"}
    model = random_model("deepseek_v4", **sizes, layer_types=["sliding_attention"])
    expected = write(model, tmp_path, encode, {"quant_method": "fp8", "weight_block_size": [128, 128]})
    assert any(key.endswith("attn.wo_a.scale") for key in stored(tmp_path))
    assert_loads_and_saves(tmp_path, expected, device)
    assert {("mxfp4", "fp8-group"), ("fp8-block", "fp8-group")} <= forms(load(tmp_path))


def ue8m0_folder(folder, scale_fmt="ue8m0"):
    def encode(name, n, k):
        data, scale, values = random_layer(n, k, 128, 128)
        return {"weight": data, "weight_scale_inv": scale}, values

    scheme = {"quant_method": "fp8", "weight_block_size": [128, 128], "scale_fmt": scale_fmt}
    write(random_model("mixtral", **MOE, hidden_size=128, intermediate_size=128), folder, encode, scheme)
    return folder


def rules(model):
    return {layer.scale_rule for layer in model.modules() if isinstance(layer, Projection)}


def test_ue8m0_rounds_the_scales_of_inputs_up_to_powers_of_two(device, tmp_path):
    model, x = load(ue8m0_folder(tmp_path), device), torch.randn(5, 128).bfloat16()
    scale = 2 ** (x.float().abs().amax(1, keepdim=True) / 448).log2().ceil()
    rounded = (x / scale).to(torch.float8_e4m3fn).float() * scale
    whole, x = model.get_submodule(ATTENTION).qkv_proj, x.to(device)
    assert error(whole(x.float()), rounded.double() @ decode(whole.weight).T) < 2**-8

    experts, ids = model.model.layers[0].mlp.experts, torch.arange(5, device=device)[:, None] % 4
    operands = x, experts.gate_up_proj.weight, experts.down_proj.weight, ids, torch.ones(5, 1, device=device)
    assert torch.equal(experts(x, *operands[3:]), tilejit.moe(*operands, quantize_a="fp8-group", scale_rule="rceil"))
    assert not torch.equal(experts(x, *operands[3:]), tilejit.moe(*operands, quantize_a="fp8-group"))


def test_only_ue8m0_gives_a_rule_and_only_to_inputs_in_groups(tmp_path):
    assert rules(load(ue8m0_folder(tmp_path), quantize_a="fp8-row")) == {""}
    assert rules(load(ue8m0_folder(tmp_path, "float"))) == {""}
    with pytest.raises(ValueError, match="scale_fmt: e5m2 is neither float nor ue8m0"):
        load(ue8m0_folder(tmp_path, "e5m2"))


@pytest.mark.parametrize("original_format", [True, False])
def test_the_scale_rule_is_pickled_saved_and_listed_by_the_command(original_format, tmp_path):
    model = load(ue8m0_folder(tmp_path))
    model.save_pretrained(tmp_path / "saved", save_original_format=original_format)
    for again in (load(tmp_path / "saved"), pickle.loads(pickle.dumps(model))):
        assert rules(again) == {"rceil"}
        assert torch.equal(run(again), run(model))
    assert {problem["scale_rule"] for problem in listed(tmp_path / "saved")} == {"rceil"}


def test_saving_warns_of_layers_that_differ_in_their_scale_rule(tmp_path):
    model = load(ue8m0_folder(tmp_path))
    model.get_submodule(ATTENTION).o_proj.scale_rule = ""
    with pytest.warns(UserWarning, match="scale_rule is not saved"):
        model.save_pretrained(tmp_path / "saved", save_original_format=False)


def test_a_layer_refuses_a_scale_rule_that_its_quantizer_lacks():
    w = tilejit.quantize(torch.randn(128, 128).bfloat16(), "fp8-block")
    with pytest.raises(ValueError, match="scale_rule: fp8-group has no rule floor"):
        tilejit.Linear(w, quantize_a="fp8-group", scale_rule="floor")


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("block", [[128, 128], None], ids=str)
def test_stacked_experts_load_under_transformers_names(device, block, transposed, tmp_path):
    model = random_model("mixtral", **MOE, hidden_size=256, intermediate_size=128)
    tensors, prefix = model.state_dict(), "model.layers.0.mlp.experts"
    for name, stack in model.get_submodule(prefix).named_parameters():
        layers = [random_layer(*stack.shape[1:], *(block or stack.shape[1:])) for _ in stack]
        data, scale, values = map(torch.stack, zip(*layers, strict=True))
        stack.copy_(values)
        tensors[f"{prefix}.{name}"], tensors[f"{prefix}.{name}_scale_inv"] = (
            t.mT if transposed else t for t in (data, scale)
        )
        if block is None:
            tensors[f"{prefix}.{name}_activation_scale"] = torch.full((4,), 0.03)
    model.config.save_pretrained(tmp_path)
    scheme = {"quant_method": "fp8", "weight_block_size": block, "activation_scheme": "dynamic" if block else "static"}
    store(tensors, edit_config(tmp_path, quantization_config=scheme) / "model.safetensors")
    assert_loads_and_saves(tmp_path, run(model.float()), device)


# ---- Saving ----


@pytest.mark.parametrize("name", NAMES)
def test_any_checkpoint_can_be_saved_under_a_config_of_tilejits_own(name, tmp_path):
    model = load(CHECKPOINTS / name)
    model.save_pretrained(tmp_path, save_original_format=False)
    assert forms(load(tmp_path)) == forms(model)
    assert all(tensor.dim() < 4 for key, tensor in stored(tmp_path).items() if "scale" in key)
    assert torch.equal(logits(load(tmp_path), name), logits(model, name))


@pytest.mark.parametrize("quantize_a", ["none", "fp8-row"])
@pytest.mark.parametrize("format", ["fp8-row", "fp8-tensor"])
def test_a_converted_model_is_saved_with_its_inputs(format, quantize_a, tmp_path):
    model = converted(random_model("llama"), format, quantize_a=quantize_a)
    model.save_pretrained(tmp_path)
    assert forms(load(tmp_path)) == forms(model) == {(format, quantize_a.removeprefix("none"))}


@pytest.mark.parametrize("format", FORMATS)
def test_embeddings_load_in_any_format(device, format, tmp_path):
    model = converted(random_model("llama", vocab_size=160), format)
    model.save_pretrained(tmp_path)
    tensors = {key: tensor.clone() for key, tensor in stored(tmp_path).items()}
    head = {key.replace("lm_head", "model.embed_tokens"): t for key, t in tensors.items() if "lm_head" in key}
    del tensors["model.embed_tokens.weight"]
    store(tensors | head, tmp_path / "model.safetensors")
    ids = torch.tensor([[0, 159, 128], [127, 5, 5]])
    found = load(tmp_path, device).half().model.embed_tokens(ids.to(device))
    assert found.dtype == torch.float16
    assert error(found, decode(model.lm_head.weight)[ids]) < 2**-11


# ---- Refusals ----


def ints(*shape):
    return torch.zeros(shape, dtype=torch.int32)


@pytest.mark.parametrize(
    ("name", "suffix", "tensor", "message"),
    [
        ("gptq", "g_idx", torch.arange(128).flip(0).int() // 32, "g_idx: it reorders the columns"),
        ("gptq", "g_idx", ints(64), r"g_idx: its shape is \[64\], and these weights have 128 columns of 4 bits"),
        ("gptq", "qzeros", ints(4, 32), r"qzeros: it is torch.int32 \[4, 32\], and .* \[4, 16\]. Other widths"),
        ("gptq", "qzeros", None, "qzeros: these int4 weights lack this tensor"),
        ("gptq", "scales", torch.ones(3, 128).half(), r"qweight: .* scales of .* Expected floats \[groups, 128\]"),
        ("awq", "scales", torch.zeros(2, 128).half(), "scales: .* a scale of 0 erases weights"),
        ("awq", "scales", torch.full((2, 128), torch.inf).half(), "scales: .* a scale must be finite"),
        ("awq", "pre_quant_scale", torch.ones(128), "pre_quant_scale: weights smoothed"),
        (INT4, "weight_shape", torch.tensor([256, 64]), "weight_shape: .* Only integers of 4 bits"),
        (INT4, "weight_g_idx", ints(128) + 1, "weight_g_idx: it reorders"),
        (INT4, "weight_zero_point", torch.ones(256, 1, dtype=torch.int8), "weight_zero_point: it is not all zero"),
        (INT4, "weight_scale", torch.ones(256, 2).bfloat16(), "weight_scale: its groups have 64 .* group_size of 128"),
        (BLOCK, "weight_scale", torch.ones(4, 2), r"weight: .* weight_scale of .* floats \[2, 1\] for fp8-block"),
        (
            BLOCK,
            "weight_scale",
            torch.tensor([[1.0], [0.0]]),
            r"weight_scale: 1 of its 2 values, such as 0.0 at \[1, 0",
        ),
        (BLOCK, "weight_scale", torch.tensor(torch.nan), "weight_scale: it is nan"),
    ],
)
def test_what_does_not_fit_its_weights_is_refused_by_name(name, suffix, tensor, message, tmp_path):
    def edit(tensors):
        tensors[f"{DOWN}.{suffix}"] = tensor
        if tensor is None:
            del tensors[f"{DOWN}.{suffix}"]

    with pytest.raises(ValueError, match=f"{DOWN}.{message}"):
        load(edited(name, tmp_path, edit))


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("gptq", {"bits": 8}, "gptq with bits 8 is not"),
        ("awq", {"version": "gemv"}, "awq with bits 4, version gemv is not"),
        (
            BLOCK,
            {"quant_method": "fp8", "weight_block_size": [192, 128]},
            r"fp8 with weight_block_size \[192, 128\] is",
        ),
    ],
)
def test_a_scheme_that_tilejit_lacks_is_named(name, keys, message, tmp_path):
    with pytest.raises(ValueError, match=f"quantization_config: {message}"):
        load(edit_config(edited(name, tmp_path), quantization_config=scheme_of(name) | keys))
