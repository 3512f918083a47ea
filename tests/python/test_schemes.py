"""FP8 and integer checkpoints in from_pretrained: their inputs, their fused scales, and what is refused."""

import pickle

import pytest
import tilejit
import torch
import transformers
from folders import (
    DOWN,
    MOE,
    NAMES,
    NVFP4,
    SIZES,
    assert_gives_its_logits,
    assert_same_tensors,
    converted,
    edit_config,
    edited,
    listed,
    load,
    logit_error,
    logits,
    random_model,
    random_model_of,
    random_nvfp4,
    read_json,
    run,
    store,
    stored,
    with_tensors,
)
from oracle import CHECKPOINTS, FORMATS, decode, error
from tilejit._layers import Projection

pytestmark = pytest.mark.filterwarnings("ignore:.*does not read these experts", "ignore:.*is left as it is")

BLOCK, MIXED, INT4 = (f"compressed-tensors-{name}" for name in ("fp8-block", "fp8-mixed", "int4"))
ATTENTION = "model.layers.0.self_attn"


def forms(model):
    return {(layer.format, layer.quantize_a) for layer in model.modules() if isinstance(layer, Projection)}


def scheme_of(name):
    return read_json(CHECKPOINTS / name / "config.json")["quantization_config"]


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


def test_an_input_scale_serves_only_the_format_that_it_was_calibrated_for(device):
    model, x = load(CHECKPOINTS / "modelopt-fp8-mixed", device), torch.randn(3, 128).to(device, torch.bfloat16)
    layer = model.get_submodule(f"{ATTENTION}.o_proj")
    scale = stored(CHECKPOINTS / "modelopt-fp8-mixed")[f"{ATTENTION}.o_proj.input_scale"].to(device)
    assert torch.equal(layer(x), tilejit.gemm(x, layer.weight, quantize_a="fp8-tensor", global_scale=scale))
    layer = load(CHECKPOINTS / "modelopt-nvfp4-qwen3", device, quantize_a="fp8-tensor").get_submodule(DOWN)
    assert torch.equal(layer(x), tilejit.gemm(x, layer.weight, quantize_a="fp8-tensor"))


# ---- FP8 as transformers and DeepSeek store it ----


def random_layer(n, k, rows, columns):
    """E4M3 elements, a power of two for each block, and their values."""
    data, powers = torch.randn(n, k).to(torch.float8_e4m3fn), torch.randint(-7, -3, (-(-n // rows), -(-k // columns)))
    scale = 2.0**powers
    return data, scale, data.float() * scale.repeat_interleave(rows, 0).repeat_interleave(columns, 1)[:n, :k]


def write(model, folder, encode, scheme):
    """Saves it with the tensors that `encode` gives for each projection, and returns transformers' logits for them."""
    model.save_pretrained(folder)
    plain, packed = {key: tensor.clone() for key, tensor in stored(folder).items()}, {}
    for key, tensor in plain.items():
        name = key.removesuffix(".weight")
        if tensor.dim() == 2 and name.endswith(("_proj", "w1", "w2", "w3", "wq_a", "wq_b", "wkv", "wo_a", "wo_b")):
            tensors, plain[key] = encode(name, *tensor.shape)
            packed |= {f"{name}.{suffix}": each for suffix, each in tensors.items()}
    store(plain, folder / "model.safetensors")
    expected = run(type(model).from_pretrained(folder, dtype=torch.float32)).detach()
    plain = {key: tensor for key, tensor in plain.items() if key.replace(".weight", ".qweight") not in packed}
    store(plain | packed, edit_config(folder, quantization_config=scheme) / "model.safetensors")
    return expected


def assert_loads_and_saves(folder, expected, device):
    assert error(run(load(folder, device)), expected) < 0.08
    model = load(folder, device, quantize_a="none")
    assert error(before := run(model), expected) < 0.02
    model.load_state_dict(model.state_dict())
    assert torch.equal(run(model), before)
    model.save_pretrained(folder / "saved")
    assert_same_tensors(stored(folder / "saved"), stored(folder))
    return model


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


# ---- Step's experts: three stacks, and a limit on the gate after its activation ----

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


# ---- Integers ----


def nibbles(words):
    return torch.stack([words >> 4 * place & 15 for place in range(8)], -1)


def words(values):
    """Packs the last dimension."""
    return (values.unflatten(-1, (-1, 8)) << 4 * torch.arange(8)).sum(-1).int()


def test_gptq_v2_stores_zero_points_as_they_are(tmp_path):
    def add_one(tensors):
        for key in [key for key in tensors if key.endswith("qzeros")]:
            tensors[key] = words((nibbles(tensors[key]).flatten(-2) + 1) & 15)

    edit_config(edited("gptq", tmp_path, add_one), quantization_config=scheme_of("gptq") | {"format": "gptq_v2"})
    model, expected = load(tmp_path), logits(load(CHECKPOINTS / "gptq"), "gptq")
    model.load_state_dict(model.state_dict())
    assert torch.equal(logits(model, "gptq"), expected)
    for original_format in (True, False):
        model.save_pretrained(tmp_path / "saved", save_original_format=original_format)
        assert torch.equal(logits(load(tmp_path / "saved"), "gptq"), expected)


def test_symmetric_gptq_needs_no_zero_points_and_is_saved_with_them(tmp_path):
    sevens = {key: torch.full_like(t, 0x77777777) for key, t in stored(CHECKPOINTS / "gptq").items() if "qzeros" in key}
    del sevens[f"{ATTENTION}.k_proj.qzeros"]
    model = load(with_tensors("gptq", tmp_path, sevens))
    assert tilejit.unprepare(model.get_submodule(DOWN).weight).zero is None
    assert tilejit.unprepare(model.get_submodule(ATTENTION).qkv_proj.weight).zero[:128].unique().tolist() == [8]
    model.save_pretrained(tmp_path / "saved")
    assert_same_tensors(stored(tmp_path / "saved"), stored(tmp_path))


def test_gptqs_overrides_load_and_are_the_products_that_the_command_lists(tmp_path):
    def encode(name, n, k):
        if name.endswith("o_proj"):
            return {}, torch.randn(n, k).bfloat16() / 16
        size = 32 if name.endswith("up_proj") else 64
        q, scales = torch.randint(16, (k, n)), 2.0 ** torch.randint(-7, -5, (k // size, n))
        zeros = torch.randint(1, 16, scales.shape) if name.endswith("k_proj") else torch.full(scales.shape, 8)
        values = (q - zeros.repeat_interleave(size, 0)) * scales.repeat_interleave(size, 0)
        return {"qweight": words(q.T).T, "qzeros": words(zeros - 1), "scales": scales.half()}, values.T

    dynamic = {"+:.*k_proj": {"sym": False}, ".*up_proj": {"group_size": 32}, "-:.*o_proj": {}}
    scheme = {"quant_method": "gptq", "bits": 4, "group_size": 64, "sym": True, "dynamic": dynamic}
    expected = write(random_model("llama", intermediate_size=128), tmp_path, encode, scheme)
    model = assert_loads_and_saves(tmp_path, expected, "cpu")
    weights = [tilejit.unprepare(layer.weight) for layer in model.modules() if isinstance(layer, Projection)]
    held = {(*w.shape, w.group_size, w.zero is not None) for w in weights}
    assert held == {(128, 64, 64, True), (128, 64, 64, False), (128, 64, 32, False), (64, 128, 64, False)}
    assert held == {(p["n"], p["k"], p["group_size"], p.get("zeros", False)) for p in listed(tmp_path)}


@pytest.mark.parametrize("factor", [1, 1 + 2**-14])
def test_scales_of_32_bits_are_rounded_with_a_warning_unless_they_fit_16(factor, recwarn, tmp_path):
    key = f"{DOWN}.scales"
    model = load(with_tensors("awq", tmp_path, {key: stored(CHECKPOINTS / "awq")[key].float() * factor}))
    assert any(f"{key}: int4 scales have 16 bits" in str(each.message) for each in recwarn) == (factor != 1)
    assert torch.equal(logits(model, "awq"), logits(load(CHECKPOINTS / "awq"), "awq"))
    model.save_pretrained(tmp_path / "saved")
    assert_same_tensors(stored(tmp_path / "saved"), stored(tmp_path))


def test_a_reload_names_integers_in_other_groups_and_takes_shards_in_turn():
    model = load(CHECKPOINTS / "awq")
    state = {key: tensor for key, tensor in stored(CHECKPOINTS / "gptq").items() if key.startswith(DOWN)}
    with pytest.raises(RuntimeError, match=r"in groups of 32, .* the model has int4 \[128, 128\] in groups of 64"):
        model.load_state_dict(state, strict=False)
    own = model.state_dict()
    model.load_state_dict({key: ~tensor for key, tensor in own.items() if ".q" in key[-8:]}, strict=False)
    for ends in (("qweight", "scales"), ("qzeros",)):
        assert logit_error(model, "awq") > 0.1
        model.load_state_dict({key: tensor for key, tensor in own.items() if key.endswith(ends)}, strict=False)
    assert_gives_its_logits(model, "awq")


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


@pytest.mark.parametrize(("format", "group_size"), [("int4", 48), ("int4", 0), ("nvfp4", 32)])
def test_convert_checks_the_group_size_before_it_changes_the_model(format, group_size):
    with pytest.raises(ValueError, match="group_size"):
        tilejit.convert(model := random_model("llama"), format, group_size=group_size)
    assert not forms(model)
