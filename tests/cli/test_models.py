"""`shapes` and --model: from a model's config.json to its problems."""

import json
from pathlib import Path

import pytest
from models import (
    ATTENTION,
    DENSE,
    DOWN,
    EXPERTS,
    GATE_UP,
    MLP,
    MODELS,
    O_PROJ,
    QKV,
    ROUTED,
    SHAPES,
    shape,
)

ROOT = Path(__file__).resolve().parents[2]

# ---- Shapes ----


@pytest.mark.parametrize(("name", "tp"), [(name, tp) for name in SHAPES for tp in SHAPES[name]])
def test_published_models_give_their_shapes_and_no_others(tilejit, name, tp):
    words = [] if "fp4" in name or "oss" in name else ["b=nvfp4"]
    problems = tilejit.json("shapes", "--model", MODELS / name, "--tp", tp, *words)
    assert set(map(shape, problems)) == set(map(tuple, SHAPES[name][tp]))
    assert len({json.dumps(problem) for problem in problems}) == len(problems)


@pytest.mark.parametrize("name", SHAPES)
def test_the_workload_file_reads_back_to_the_same_problems(tilejit, tmp_path, name):
    arguments = ("shapes", "--model", MODELS / name / "config.json", "b=mxfp4,fp8-row")
    (tmp_path / "work.yaml").write_text(tilejit(*arguments).stdout)
    assert tilejit.json("shapes", tmp_path / "work.yaml") == tilejit.json(*arguments)


def test_each_shape_covers_every_token_count_with_and_without_prepare_and_epilogue(model):
    problems = model.problems(EXPERTS, "op=gemm", mlp_only_layers=[3])
    expected = [(s, "1..16384" if s in ROUTED else "1..8192", "none") for s in ATTENTION | MLP | ROUTED]
    expected += [(GATE_UP, "1..8192", "swiglu"), ((384, 256, 8), "1..16384", "swiglu")]
    found = [(shape(p), p["m"], p.get("epilogue", "none"), p.get("prepare", False)) for p in problems]
    assert sorted(found) == sorted((*each, prepare) for each in expected for prepare in (False, True))


@pytest.mark.parametrize(
    ("name", "epilogues"), [("gpt-oss-20b", {None, "swiglu-oss"}), ("gemma-3-27b", {None, "geglu"})]
)
def test_the_epilogue_is_the_models_own_activation_or_none(tilejit, name, epilogues):
    assert {p.get("epilogue") for p in tilejit.json("shapes", "--model", MODELS / name, "b=mxfp4")} == epilogues


@pytest.mark.parametrize(
    ("activation", "epilogues"),
    [("silu", {None, "swiglu"}), ("swish", {None, "swiglu"}), ("gelu", {None}), ("relu2", {None})],
)
def test_hidden_act_decides_the_epilogue(model, activation, epilogues):
    assert {p.get("epilogue") for p in model.problems(EXPERTS, hidden_act=activation)} == epilogues


def test_the_class_name_does_not_matter(model):
    config = {"model_type": "kimi_k25", "architectures": ["KimiK25ForConditionalGeneration"], "text_config": DENSE}
    assert model.shapes(config) == model.shapes(DENSE, architectures=["LLaMAForCausalLM"]) == ATTENTION | MLP


def test_an_unknown_architecture_gets_the_list_that_the_manual_has(model):
    table = json.loads((ROOT / "configs" / "architectures.json").read_text())["architectures"]
    names = [name for key, row in table.items() for name in (key, *row.get("aliases", ()))]
    assert model.error(DENSE, model_type="gpt2").partition("Known:")[2].split() == names
    assert "TILEJIT_RECORD" in model.error(DENSE, model_type="gpt2")
    manual = (ROOT / "docs" / "models.md").read_text()
    assert [name for name in table if f"`{name}`" not in manual] == []


def test_words_replace_keys_and_leave_no_repeats(model):
    problems = model.problems(DENSE, "m=1,16", "prepare=no", "epilogue=none", "a=f16", "quantize_a=mxfp4")
    common = {"op": "gemm", "a": "f16", "quantize_a": "mxfp4", "b": "mxfp4", "out": "f16"}
    assert problems == [{**common, "m": m, "n": n, "k": k} for n, k, _ in (QKV, O_PROJ, GATE_UP, DOWN) for m in (1, 16)]


def test_null_means_absent(model):
    assert model.shapes(DENSE, head_dim=None, num_key_value_heads=None) == {(768, 256, 0), (256, 256, 0)} | MLP


def test_an_omitted_key_has_the_architectures_default(model):
    config = {key: value for key, value in DENSE.items() if key != "head_dim"}
    assert model.shapes(config) == {(384, 256, 0), (256, 256, 0)} | MLP
    assert model.shapes(config, model_type="qwen3") == {(1536, 256, 0), (256, 1024, 0)} | MLP


def test_gemma_3_fills_in_what_its_text_config_leaves_out(model):
    text = {"model_type": "gemma3_text", "hidden_size": 2560, "intermediate_size": 10240}
    expected = {(4096, 2560, 0), (2560, 2048, 0), (20480, 2560, 0), (2560, 10240, 0)}
    assert model.shapes({"model_type": "gemma3", "text_config": text}, "b=nvfp4") == expected


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, ROUTED),
        ({"first_k_dense_replace": 1}, MLP | ROUTED),
        ({"first_k_dense_replace": 12}, MLP),
        ({"moe_layer_freq": 2}, MLP | ROUTED),
        ({"decoder_sparse_step": 2}, MLP | ROUTED),
        ({"decoder_sparse_step": 2, "moe_layer_freq": 2}, MLP),
        ({"mlp_only_layers": [12]}, ROUTED),
        ({"num_experts": 0}, MLP),
        ({"n_shared_experts": 2}, ROUTED | {(768, 256, 0), (256, 384, 0)}),
        ({"shared_expert_intermediate_size": 64}, ROUTED | {(128, 256, 0), (256, 64, 0)}),
    ],
)
def test_an_expert_model_lists_only_the_kinds_of_mlp_that_it_has(model, keys, expected):
    assert model.shapes(EXPERTS, **keys) == ATTENTION | expected


def test_llama_4_interleaves_wider_dense_layers_and_shares_an_expert(model):
    keys = {"num_local_experts": 8, "num_experts_per_tok": 1, "interleave_moe_layer_step": 2}
    text = {**DENSE, **keys, "model_type": "llama4_text", "intermediate_size": 192, "intermediate_size_mlp": 1024}
    shared = {(384, 256, 0), (256, 192, 0)}
    assert model.shapes({"model_type": "llama4", "text_config": text}) == ATTENTION | MLP | ROUTED | shared


def test_latent_attention_without_a_query_rank_projects_queries_from_the_hidden_size(model):
    sizes = {"kv_lora_rank": 96, "qk_nope_head_dim": 32, "qk_rope_head_dim": 16, "v_head_dim": 64}
    found = model.shapes(EXPERTS, model_type="deepseek_v2", q_lora_rank=None, n_shared_experts=0, **sizes)
    assert found == {(384, 256, 0), (112, 256, 0), (768, 96, 0), (256, 512, 0)} | ROUTED


def test_tp_divides_the_heads_of_linear_attention_and_copies_a_lone_group(model):
    sizes = {"mamba_num_heads": 16, "mamba_head_dim": 32, "ssm_state_size": 48, "hybrid_override_pattern": "M"}
    found = model.shapes(DENSE, "--tp", 4, model_type="nemotron_h", n_groups=1, **sizes)
    assert found == {(2 * 128 + 2 * 48 + 4, 256, 0), (256, 128, 0)}
    assert "n_groups: --tp 4 does not divide 6" in model.error(
        DENSE, "--tp", 4, model_type="nemotron_h", n_groups=6, **sizes
    )


@pytest.mark.parametrize(
    ("keys", "layer", "expected"),
    [
        ({"model_type": "nemotron_h", "hybrid_override_pattern": "M*"}, "backbone.layers.1.mixer.o_proj", {O_PROJ}),
        ({"model_type": "nemotron_h", "hybrid_override_pattern": "M*"}, "backbone.layers.1.mixer.[qkv]*", {QKV}),
        ({"model_type": "deepseek_v4"}, "layers.2.ffn.experts", ROUTED),
        ({"model_type": "deepseek_v4"}, "layers.2.ffn.shared_experts.w2", {(256, 192, 0)}),
        ({"model_type": "deepseek_v4"}, "layers.3.attn.indexer.wq_b", {(8192, 1024, 0)}),
        ({"model_type": "gemma4_text", "enable_moe_block": True}, "model.layers.0.experts", ROUTED),
        ({"model_type": "gemma4_text", "enable_moe_block": True}, "model.layers.0.mlp*", MLP),
        ({"model_type": "gemma4_text"}, "model.per_layer_model_projection", {(3072, 256, 0)}),
    ],
)
def test_a_config_may_name_a_layer_as_its_vendor_does(model, keys, layer, expected):
    layers = {layer: {"quant_algo": "NVFP4"}}
    scheme = {"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION", "quantized_layers": layers}
    assert model.shapes(EXPERTS, quantization_config=scheme, **keys) == expected


def test_ep_divides_the_experts_and_tp_the_rest(model):
    found = model.shapes(EXPERTS, "--tp", 2, "--ep", 4, shared_expert_intermediate_size=64)
    assert found == {(384, 256, 0), (256, 256, 0), (64, 256, 0), (256, 32, 0), (384, 256, 2), (256, 192, 2)}


def test_gpt_oss_pads_a_ranks_share_of_an_expert(tilejit):
    problems = tilejit.json("shapes", "--model", MODELS / "gpt-oss-20b", "--tp", 8)
    assert set(map(shape, problems)) == {(768, 2880, 32), (2880, 384, 32)}


@pytest.mark.parametrize(
    ("config", "arguments", "message"),
    [
        (DENSE, ["--tp", 3], "num_attention_heads: --tp 3 does not divide 8"),
        ({**DENSE, "num_attention_heads": 12}, ["--tp", 3], "num_key_value_heads: --tp 3 does not divide 2"),
        ({**DENSE, "intermediate_size": 1026}, ["--tp", 4], "intermediate_size: --tp 4 does not divide 1026"),
        (EXPERTS, ["--tp", 4], "experts' down as --tp splits it: k"),
        (EXPERTS, ["--ep", 3], "num_experts: --ep 3 does not divide 8"),
        (DENSE, ["--ep", 2], "no experts"),
        (DENSE, ["--tp", 0], "--tp"),
        (DENSE, ["work.yaml"], "--model takes the place of a workload file"),
        ({**DENSE, "model_type": "gpt2", "architectures": ["GPT2Model"]}, [], "model_type: gpt2 (GPT2Model) is not"),
        ({**DENSE, "model_type": None}, [], "model_type: missing"),
        ({**DENSE, "num_local_experts": 8}, [], "num_local_experts"),
        ({**DENSE, "head_dim": None, "num_attention_heads": 6}, [], "head_dim: missing"),
        ({"text_config": {**DENSE, "hidden_size": None}}, [], "config.json: text_config.hidden_size: missing"),
        ({**EXPERTS, "num_experts_per_tok": 9}, [], "num_experts_per_tok: more than the 8 experts"),
        ({**EXPERTS, "num_experts": None}, [], "num_experts: missing"),
        ({**DENSE, "hidden_act": "swiglu2"}, [], "hidden_act: swiglu2 is not an activation that tilejit knows"),
        ({**DENSE, "model_type": "gemma2", "hidden_activation": "new"}, [], "hidden_activation: new is not"),
        ({**DENSE, "model_type": "deepseek_v2"}, [], "num_experts_per_tok: missing"),
        ({**EXPERTS, "num_experts": 2048}, [], "groups"),
        ({**EXPERTS, "moe_layer_freq": 0}, [], "moe_layer_freq"),
        ({**EXPERTS, "moe_layer_freq": [0, 1]}, [], "moe_layer_freq: expected an entry for each layer"),
        ({**EXPERTS, "moe_layers": "1,x"}, [], "moe_layers: expected a list"),
        ({**DENSE, "model_type": "qwen3_5", "layer_types": ["rnn"] * 12}, [], "layer_types: layer 0 is of a type"),
        ({**DENSE, "model_type": "nemotron_h", "hybrid_override_pattern": "M?"}, [], "pattern: layer 1 is of a type"),
        ({**DENSE, "model_type": "nemotron_h", "layers_block_type": []}, [], "layers_block_type: expected an entry"),
        ({**DENSE, "model_type": "gemma4", "per_layer_config": {"x": {}}}, [], "config.x: expected a layer's number"),
        ({**EXPERTS, "model_type": "deepseek_v4", "o_groups": 3}, [], "o_groups: 3 does not divide 512"),
        ({**DENSE, "num_hidden_layers": 1025}, [], "num_hidden_layers: the limit is 1024"),
    ],
)
def test_what_cannot_be_derived_is_named(model, config, arguments, message):
    assert message in model.error(config, *arguments)


# ---- Files ----


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_any_unicode_encoding_gives_the_same_problems(model, encoding, mark):
    text = json.dumps({**DENSE, "_name_or_path": "modèle 🦙"}, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    assert model.problems((mark + text).encode(encoding)) == model.problems(DENSE)


def test_values_as_people_and_python_write_them_give_the_same_problems(model):
    loose = {"hidden_size": "256", "head_dim": 64.0, "model_type": " Llama ", "seed": 10**30, "note": 'a "NaN'}
    loose["limits"] = [float("nan"), float("inf"), -float("inf")]
    assert model.problems({key.upper(): value for key, value in {**DENSE, **loose}.items()}) == model.problems(DENSE)


def test_comments_and_trailing_commas_give_the_same_problems(model):
    text = json.dumps({**DENSE, "url": 'https://a/*b\\"/*,]', "list": [1]}, indent=1)
    text = '// a "comment\r\n' + text.replace("1\n ]", "1, /* two,\nlines */ ]")[:-2] + ", // last\n}"
    assert model.problems(text.encode()) == model.problems(DENSE)


@pytest.mark.parametrize("value", [0, -256, 256.5, 2**64 + 256, "big", True, [256], float("inf")])
def test_a_size_that_is_no_positive_whole_number_is_refused(model, value):
    assert "config.json: hidden_size: expected a whole number" in model.error(DENSE, hidden_size=value)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "config.json: the file is empty"),
        (b"```json\n{}\n```", "Markdown fence"),
        (b'/*\n*/ {\n/* "a": 1}', "config.json:3: not valid JSON"),
        (b"[]", "expected a JSON object"),
        (b'{\n"hidden_size": 4', "config.json:2: not valid JSON"),
        (b'{"hidden_size": 4, "hidden_size": 8}', "duplicate"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"[" * 100000, "depth"),
        (b"{}" + b" " * (8 << 20), "limit"),
    ],
    ids=lambda value: str(value[:12]),
)
def test_a_file_that_is_no_config_is_named(model, data, message):
    assert message in model.error(data)


def test_a_folder_without_a_config_is_named(tilejit, tmp_path):
    assert str(tmp_path / "config.json") in tilejit("shapes", "--model", tmp_path, status=2).stderr


def test_kimi_k3_has_gates_on_its_attention_and_experts_in_a_latent_size(model):
    linear = {"full_attn_layers": [2], "num_heads": 3, "head_dim": 64, "use_full_rank_gate": True}
    keys = {"model_type": "kimi_linear", "num_hidden_layers": 2, "linear_attn_config": linear, "hidden_act": "situ"}
    keys |= {"num_attention_heads": 5, "mla_use_output_gate": True, "routed_expert_hidden_size": 96}
    keys |= {"num_experts": 8, "num_experts_per_token": 3, "moe_intermediate_size": 160}
    plain = keys | {"linear_attn_config": linear | {"use_full_rank_gate": False}, "mla_use_output_gate": False}
    plain["routed_expert_hidden_size"] = None
    gates, around = {(192, 256, 0), (640, 256, 0)}, {(96, 256, 0), (256, 96, 0)}
    assert model.shapes(DENSE | keys) - model.shapes(DENSE | plain) == gates | around | {(320, 96, 8), (96, 160, 8)}
    assert {(p["k"], p["top_k"], p["epilogue"]) for p in model.problems(DENSE | keys, "op=moe")} == {(96, 3, "situ")}
    linear["full_attn_layers"] = [0]
    assert "full_attn_layers: expected a list of layer numbers, which start at 1" in model.error(DENSE | keys)
