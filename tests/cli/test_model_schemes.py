"""--model: from a quantization config to each layer's formats."""

import json

import pytest
from models import (
    ATTENTION,
    DENSE,
    DOWN,
    EXPERTS,
    FP8,
    GATE_UP,
    HEAD,
    INT4,
    MLP,
    MXFP4,
    NVFP4,
    O_PROJ,
    QKV,
    ROUTED,
    compressed,
    group,
    shape,
)

QUARK_MXFP4 = {"dtype": "fp4", "qscheme": "per_group", "group_size": 32, "scale_format": "e8m0"}
QUARK_NVFP4 = [{"dtype": "fp4", "group_size": 16}, {"dtype": "fp8_e4m3", "is_scale_quant": True}]
QUARK_FP8 = {"dtype": "fp8_e4m3", "qscheme": "per_channel"}


def quark(weight, **keys):
    return {"quant_method": "quark", "global_quant_config": {"weight": weight}, "exclude": ["lm_head"], **keys}


def modelopt(algorithm, **keys):
    return {"quant_method": "modelopt", "quant_algo": algorithm, **keys}


def quark_with_inputs(weight, inputs):
    return quark(weight, global_quant_config={"weight": weight, "input_tensors": inputs})


TOKEN, TENSOR, BY_128 = (
    {**FP8, "strategy": "token"},
    {**FP8, "strategy": "tensor"},
    {**FP8, "strategy": "group", "group_size": 128},
)
BLOCK, MXFP8 = {**FP8, "strategy": "block", "block_structure": [128, 128]}, {**BY_128, "group_size": 32}
QUARK_TENSOR = {**QUARK_FP8, "qscheme": "per_tensor"}
FP8_BLOCKS = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}


@pytest.mark.parametrize(
    ("scheme", "b", "quantize_a"),
    [
        (modelopt("NVFP4"), "nvfp4", None),
        (modelopt("W4A16_NVFP4"), "nvfp4", None),
        (modelopt("MXFP4", group_size=32), "mxfp4", None),
        (modelopt("W4A16_MXFP4"), "mxfp4", None),
        (modelopt("W4A8_MXFP4_FP8"), "mxfp4", None),
        (modelopt("FP8_PER_CHANNEL_PER_TOKEN"), "fp8-row", "fp8-row"),
        (modelopt("FP8"), "fp8-tensor", "fp8-tensor"),
        (modelopt("FP8_PB_WO", group_size=128), "fp8-block", None),
        (modelopt("MXFP8"), "mxfp8", None),
        (compressed(group(NVFP4, NVFP4)), "nvfp4", None),
        (compressed(group(MXFP4)), "mxfp4", None),
        (compressed(group(FP8, TOKEN)), "fp8-row", "fp8-row"),
        (compressed(group(FP8, TENSOR)), "fp8-row", "fp8-row"),
        (compressed(group(FP8)), "fp8-row", None),
        (compressed(group(TENSOR, TENSOR)), "fp8-tensor", "fp8-tensor"),
        (compressed(group(TENSOR, TOKEN)), "fp8-tensor", "fp8-row"),
        (compressed(group(TENSOR)), "fp8-tensor", None),
        (compressed(group(BLOCK, BY_128)), "fp8-block", "fp8-group"),
        (compressed(group(BY_128)), "fp8-group", None),
        (compressed(group(MXFP8, MXFP8)), "mxfp8", None),
        (compressed(group(INT4, TOKEN)), "int4", None),
        (quark(QUARK_MXFP4), "mxfp4", None),
        (quark(QUARK_NVFP4), "nvfp4", None),
        (quark(QUARK_FP8), "fp8-row", None),
        (quark_with_inputs(QUARK_FP8, QUARK_FP8), "fp8-row", "fp8-row"),
        (quark_with_inputs(QUARK_TENSOR, QUARK_TENSOR), "fp8-tensor", "fp8-tensor"),
        ({"quant_method": "MXFP4"}, "mxfp4", None),
        ({"quant_method": "fbgemm_fp8"}, "fp8-row", "fp8-row"),
        (FP8_BLOCKS, "fp8-block", "fp8-group"),
        ({**FP8_BLOCKS, "weight_block_size": [32, 32]}, "mxfp8", None),
        ({**FP8_BLOCKS, "weight_block_size": None}, "fp8-tensor", "fp8-row"),
        ({"quant_method": "fp8", "activation_scheme": "static"}, "fp8-tensor", "fp8-tensor"),
        ({"quant_method": "mxfp8"}, "mxfp8", None),
    ],
)
def test_the_scheme_gives_the_weights_and_only_fp8_quantizes_activations(model, scheme, b, quantize_a):
    problems = model.problems(DENSE, quantization_config=scheme, dtype="float16")
    assert {(p["a"], p.get("quantize_a"), p["b"]) for p in problems} == {("f16", quantize_a, b)}


@pytest.mark.parametrize(
    ("scheme", "words"),
    [
        (compressed(group(INT4)), "group_size=32"),
        (compressed(group({**INT4, "symmetric": False})), "group_size=32 zeros=yes"),
        (compressed(group({**INT4, "strategy": "channel", "group_size": None})), "group_size=256"),
        ({"quant_method": "gptq", "bits": 4, "group_size": 64, "sym": True}, "group_size=64 b_scale_type=f16"),
        (
            {"quant_method": "gptq", "bits": 4, "group_size": -1, "sym": False},
            "group_size=256 zeros=yes b_scale_type=f16",
        ),
        ({"quant_method": "awq", "bits": 4, "group_size": 128, "version": "GEMM"}, "zeros=yes b_scale_type=f16"),
    ],
)
def test_the_scheme_gives_the_groups_zero_points_and_scales_of_integers(model, scheme, words):
    found, expected = model.problems(DENSE, quantization_config=scheme), model.problems(DENSE, "b=int4", *words.split())
    assert [p for p in found if p["k"] == 256] == [p for p in expected if p["k"] == 256]
    assert set(map(shape, found)) == ATTENTION | MLP


def gptq(dynamic):
    return {"quant_method": "gptq", "bits": 4, "group_size": 64, "sym": True, "dynamic": dynamic}


def integers(model, dynamic, config=DENSE):
    problems = model.problems(config, quantization_config=gptq(dynamic))
    return {(shape(p), p["group_size"], p.get("zeros", False)) for p in problems}


@pytest.mark.parametrize(
    ("dynamic", "attention", "mlp"),
    [
        (None, (64, False), (64, False)),
        ({r"+:.*\.mlp\.": {"group_size": 32, "desc_act": False}}, (64, False), (32, False)),
        ({".*attn": {"sym": False}, ".*": {"group_size": 32}}, (64, True), (32, False)),
        ({"+:.*": {"group_size": 32}, "-:.*attn": {}}, None, (32, False)),
        ({"+:.*mlp": {"bits": 8}, "-:.*mlp": {}}, (64, False), None),
        ({"-:down_proj": {}, "mlp": {"bits": 8}, "lm_head": {"bits": 4}}, (64, False), (64, False)),
    ],
    ids=["none", "override", "first match", "exclusions first", "same pattern", "from the start"],
)
def test_gptq_overrides_or_excludes_the_layers_that_dynamic_matches(model, dynamic, attention, mlp):
    expected = {(each, *form) for shapes, form in ((ATTENTION, attention), (MLP, mlp)) if form for each in shapes}
    assert integers(model, dynamic) == expected


def test_a_product_has_zero_points_if_a_part_has_and_so_do_both_of_an_expert_layer(model):
    expected = {(QKV, 64, True), (O_PROJ, 64, False)} | {(each, 64, True) for each in ROUTED}
    assert integers(model, {".*(k|down)_proj": {"sym": False}}, EXPERTS) == expected


@pytest.mark.parametrize(
    ("dynamic", "message"),
    [
        ({"+:.*mlp": {"bits": 8}}, "quantization_config.dynamic.+:.*mlp: {bits 8} is not a scheme"),
        ({".*mlp": {"group_size": 16}}, "dynamic..*mlp.group_size: 16 is not a multiple of 32"),
        ({".*mlp": 4}, "dynamic..*mlp: expected an object"),
        ({"-:(": {}}, "dynamic.-:(: missing closing parenthesis"),
        (["-:.*mlp"], "dynamic: expected an object"),
    ],
)
def test_a_dynamic_entry_that_cannot_be_run_or_read_is_named(model, dynamic, message):
    assert message in model.error(DENSE, quantization_config=gptq(dynamic))


def test_where_a_block_would_straddle_fused_layers_each_row_has_its_own_scales(model):
    found = formats(model, FP8_BLOCKS, {**EXPERTS, "num_key_value_heads": 1})
    assert found == {((640, 256, 0), "fp8-group"), (O_PROJ, "fp8-block")} | {(each, "fp8-group") for each in ROUTED}


def test_deepseek_v4_has_fp4_experts_unless_modelopt_has_quantized_them_again(model):
    def experts(scheme):
        problems = model.problems(EXPERTS, expert_dtype="fp4", model_type="deepseek_v4", quantization_config=scheme)
        assert {p["b"] for p in problems if "groups" not in p} <= {"fp8-block", "fp8-group"}
        return {(p["b"], p.get("quantize_a")) for p in problems if "groups" in p}

    again = {f"layers.{layer}.ffn.experts": {"quant_algo": "NVFP4"} for layer in range(12)}
    assert experts(FP8_BLOCKS) == {("mxfp4", "fp8-group")}
    assert experts({**FP8_BLOCKS, "quantized_layers": again}) == {("nvfp4", None)}


@pytest.mark.parametrize(
    ("scale_fmt", "words", "expected"),
    [
        ("ue8m0", "", {("fp8-group", "rceil")}),
        ("UE8M0", "quantize_a=fp8-group,fp8-row,none", {("fp8-group", "rceil"), ("fp8-row", None), (None, None)}),
        ("ue8m0", "b=mxfp4 quantize_a=mxfp4", {("mxfp4", None)}),
        ("float", "", {("fp8-group", None)}),
        (None, "", {("fp8-group", None)}),
    ],
)
def test_ue8m0_rounds_up_the_scales_of_inputs_in_groups_and_no_others(model, scale_fmt, words, expected):
    problems = model.problems(EXPERTS, *words.split(), quantization_config={**FP8_BLOCKS, "scale_fmt": scale_fmt})
    assert {p["op"] for p in problems} == {"gemm", "moe"}
    assert {(p.get("quantize_a"), p.get("scale_rule")) for p in problems} == expected


def test_an_unknown_scale_fmt_is_named(model):
    error = model.error(DENSE, quantization_config={**FP8_BLOCKS, "scale_fmt": "e5m2"})
    assert "quantization_config.scale_fmt: e5m2 is neither float nor ue8m0" in error


def test_fp4_inputs_are_only_for_the_fp4_layers_of_a_mixed_model(model):
    scheme = compressed(group(TENSOR, TENSOR), group(NVFP4, targets=["re:.*mlp"]))
    for word, attention, mlp in (("nvfp4", "fp8-tensor", "nvfp4"), ("none", None, None)):
        problems = model.problems(DENSE, f"quantize_a={word}", quantization_config=scheme)
        assert {(p["b"], p.get("quantize_a")) for p in problems} == {("fp8-tensor", attention), ("nvfp4", mlp)}


@pytest.mark.parametrize(("word", "pair"), [("b=nvfp4", ("bf16", "nvfp4")), ("a=fp8-row", ("fp8-row", "fp8-row"))])
def test_a_word_that_makes_quantizing_needless_drops_it(model, word, pair):
    problems = model.problems(DENSE, word, quantization_config={"quant_method": "fbgemm_fp8"})
    assert {(p["a"], p["b"], p.get("quantize_a")) for p in problems} == {(*pair, None)}


@pytest.mark.parametrize(
    ("scheme", "message"),
    [
        (None, "not quantized"),
        ({"quant_method": "hqq"}, "quantization_config.quant_method: hqq is not"),
        ({"quant_method": "awq", "bits": 4, "version": "gemv"}, "quantization_config: {bits 4, version gemv} is not"),
        ({"quant_method": "gptq", "bits": 8}, "quantization_config: {bits 8} is not"),
        ({"quant_method": "gptq", "bits": 4, "group_size": 16}, "group_size: 16 is not a multiple of 32"),
        ({**FP8_BLOCKS, "weight_block_size": [64, 64]}, "{weight_block_size 64 x 64} is not"),
        (modelopt("W4A8_AWQ"), "quant_algo: W4A8_AWQ is not"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4", "group_size": 32}, "group_size"),
        (compressed(group({**INT4, "num_bits": 8})), "config_groups.group_0.weights: {num_bits 8, type int"),
        (compressed(group(FP8, {**TOKEN, "type": "int"})), "input_activations: {num_bits 8, type int"),
        ({"quant_method": "modelopt", "quant_algo": "MXFP4", "group_size": 16}, "mxfp4 has blocks of 32, not 16"),
        ({"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION"}, "quant_algo: MIXED_PRECISION is not"),
        (quark({**QUARK_TENSOR, "dtype": "int8"}), "weight: {dtype int8, qscheme per_tensor}"),
        (quark({**QUARK_MXFP4, "scale_format": "float32"}), "scale_format float32"),
        (quark(None), "no group quantizes weights"),
        (compressed(), "no group quantizes weights"),
    ],
)
def test_another_scheme_is_named_and_needs_b(model, scheme, message):
    error = model.error(DENSE, quantization_config=scheme)
    assert message in error
    assert "b=" in error
    assert model.shapes(DENSE, "b=nvfp4", quantization_config=scheme) == ATTENTION | MLP


def test_hf_quant_config_counts_only_without_a_quantization_config(model):
    beside = {"quantization": {"quant_algo": "NVFP4", "exclude_modules": ["model.layers.*.mlp*", "lm_head"]}}
    (model.folder / "hf_quant_config.json").write_text(json.dumps(beside), encoding="utf-16")
    found = {(shape(p), p["b"]) for p in model.problems(DENSE, quantization_config=None)}
    assert found == {(QKV, "nvfp4"), (O_PROJ, "nvfp4")}
    assert {p["b"] for p in model.problems(DENSE)} == {"mxfp4"}


def test_a_layer_takes_the_format_of_the_group_that_names_it_most_closely(model):
    groups = group(FP8), group(NVFP4, targets=["re:.*mlp.*"]), group(MXFP4, targets=["model.layers.3.mlp.down_proj"])
    problems = model.problems(DENSE, quantization_config=compressed(*groups, group(INT4, targets=["lm_head"])))
    expected = {(QKV, "fp8-row"), (O_PROJ, "fp8-row"), (GATE_UP, "nvfp4"), (DOWN, "nvfp4"), (DOWN, "mxfp4")}
    assert {(shape(p), p["b"]) for p in problems} == expected


def test_a_layer_that_no_group_targets_is_left_out(model):
    assert model.shapes(DENSE, quantization_config=compressed(group(NVFP4, targets=["re:.*mlp"]))) == MLP


def formats(model, scheme, config=DENSE):
    return {(shape(p), p["b"]) for p in model.problems(config, quantization_config=scheme)}


def test_quark_takes_the_first_glob_then_the_class_then_its_global_config(model):
    layers = {"*self_attn.o*": {"weight": None}, "*self_attn*": {"weight": QUARK_FP8}}
    layers["model.layers.0.self_attn.o_proj"] = {"weight": QUARK_NVFP4}
    scheme = quark(QUARK_MXFP4, layer_quant_config=layers)
    assert formats(model, scheme) == {(QKV, "fp8-row"), (GATE_UP, "mxfp4"), (DOWN, "mxfp4")}
    scheme["layer_type_quant_config"] = {"Linear": {"weight": QUARK_NVFP4}}
    assert formats(model, scheme) == {(QKV, "fp8-row"), (GATE_UP, "nvfp4"), (DOWN, "nvfp4")}


def test_modelopt_may_give_each_layer_its_own_algorithm(model):
    layers = {"model.layers.1.mlp.experts": {"quant_algo": "NVFP4", "group_size": 16}}
    layers["lm_head"] = {"quant_algo": "FP8_PER_CHANNEL_PER_TOKEN"}
    scheme = {"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION", "quantized_layers": layers}
    assert formats(model, scheme, EXPERTS) == {(HEAD, "fp8-row")} | {(each, "nvfp4") for each in ROUTED}
    layers["model.layers.2.self_attn.o_proj"] = {"quant_algo": "W8A16"}
    assert "o_proj.quant_algo: W8A16 is not" in model.error(EXPERTS, quantization_config=scheme)


def test_parts_in_different_formats_are_products_of_their_own(model):
    scheme = compressed(group(FP8, targets=["re:.*q_proj"]), group(NVFP4, targets=["re:.*[kv]_proj"]))
    assert formats(model, scheme) == {((512, 256, 0), "fp8-row"), ((128, 256, 0), "nvfp4")}


@pytest.mark.parametrize(
    ("scheme", "b"),
    [
        (compressed(group(NVFP4), ignore=[]), "nvfp4"),
        (compressed(group(NVFP4), group(FP8, targets=["re:.*lm_head"]), ignore=[]), "fp8-row"),
        (compressed(group(NVFP4, targets=["re:model.layers"]), ignore=[]), None),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": []}, "nvfp4"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, None),
        (quark(QUARK_MXFP4, exclude=[]), "mxfp4"),
        (quark(QUARK_MXFP4), None),
        ({"quant_method": "fbgemm_fp8", "modules_to_not_convert": ["down_proj"]}, "fp8-row"),
        ({"quant_method": "fbgemm_fp8", "modules_to_not_convert": None}, None),
        ({"quant_method": "mxfp4", "modules_to_not_convert": []}, None),
        ({"quant_method": "gptq", "bits": 4, "lm_head": True}, "int4"),
        ({"quant_method": "gptq", "bits": 4, "lm_head": False}, None),
    ],
)
def test_lm_head_is_listed_where_the_producer_quantizes_it(model, scheme, b):
    assert dict(formats(model, scheme)).get(HEAD) == b


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("target", ["Embedding", "re:.*embed_tokens"])
def test_quantized_embeddings_are_listed_with_the_head_that_is_tied_to_them(model, target, tied):
    scheme = compressed(group(NVFP4), group({**INT4, "symmetric": False}, targets=[target]))
    problems = model.problems(DENSE, quantization_config=scheme, tie_word_embeddings=tied)
    [rows] = [p for p in problems if p["op"] == "dequantize"]
    assert (rows["to"], rows["k"], rows["group_size"], rows["zeros"]) == ("int4", 256, 32, True)
    assert {shape(p) for p in problems if p.get("b") == "int4"} == ({HEAD} if tied else set())
    scheme["ignore"] = ["lm_head", "model.embed_tokens"]
    assert model.shapes(DENSE, quantization_config=scheme) == ATTENTION | MLP


def test_the_shared_experts_gate_is_listed_only_if_the_config_quantizes_it(model):
    config, gate = {**EXPERTS, "model_type": "qwen2_moe"}, (1, 256, 0)
    assert gate in model.shapes(config, quantization_config=compressed(group(NVFP4)))
    assert gate not in model.shapes(config, quantization_config=compressed(group(NVFP4), ignore=["re:.*gate$"]))
    assert gate not in model.shapes(config, "b=nvfp4", quantization_config=None)


def test_a_rank_holds_its_share_of_the_padded_vocabulary(model):
    assert (512, 256, 0) in model.shapes(DENSE, "--tp", 2, quantization_config=compressed(group(NVFP4), ignore=[]))
