"""Every row of configs/architectures.json, through `shapes --model`, against the installed transformers."""

import json

import pytest
import tilejit
import torch
import transformers
from folders import listed
from oracle import EPILOGUES
from tilejit._layers import Projection
from tilejit._tables import read_table
from transformers.activations import ACT2FN

TABLE = read_table("architectures")
ARCHITECTURES = TABLE["architectures"]
# Where transformers has no default, or one that is not a whole number of heads or blocks.
GIVEN = {
    "deepseek_v2": {"num_experts_per_tok": 6, "moe_intermediate_size": 1408},
    "glm4_moe": {"head_dim": 128},
    "ministral": {"head_dim": 128},
    "nemotron_h": {"moe_intermediate_size": 1856, "moe_shared_expert_intermediate_size": 3712},
}
# Keys that change which layers a model has, as its vendor's config.json spells them.
GEMMA_EXPERTS = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 96}
M3_INDEXER = {"sparse_attention_freq": [0, 1, 0, 0], "sparse_num_index_heads": 3, "sparse_index_dim": 96}
KIMI_LAYERS = {"full_attn_layers": [4], "kda_layers": [1, 2, 3]}
STEP_LAYERS = ["full_attention", "sliding_attention"] * 2
VARIANTS = [
    ("qwen3_5_text", {"full_attention_interval": 5, "linear_num_key_heads": 6, "linear_value_head_dim": 96}),
    ("qwen3_next", {"layer_types": ["full_attention"] * 4, "mlp_only_layers": [1]}),
    ("gemma4_text", {"attention_k_eq_v": True, "num_global_key_value_heads": 2, "global_head_dim": 384}),
    ("gemma4_text", {"num_global_key_value_heads": 2, "global_head_dim": 256, "hidden_size_per_layer_input": 0}),
    ("gemma4_text", {"num_hidden_layers": 14, "num_kv_shared_layers": 3, "use_double_wide_mlp": True}),
    ("gemma4_text", GEMMA_EXPERTS),
    ("glm_moe_dsa", {"mlp_layer_types": ["sparse"] * 4, "index_n_heads": 24}),
    ("deepseek_v4", {"compress_ratios": [0, 0, 128, 0, 4], "o_groups": 4, "o_lora_rank": 768, "n_shared_experts": 2}),
    ("deepseek_v4", {"compress_ratios": [0, 4, 0, 0], "head_dim": 320, "q_lora_rank": 896, "index_head_dim": 96}),
    ("nemotron_h", {"hybrid_override_pattern": "ME*E", "moe_latent_size": 1024, "mamba_n_groups": 4}),
    ("nemotron_h", {"hybrid_override_pattern": "M-M-"}),
    ("minimax_m3_vl_text", {"moe_layer_freq": [0, 1, 1, 1], "sparse_attention_config": M3_INDEXER}),
    ("mimo_v2_flash", {"layer_types": ["sliding_attention"] * 4}),
    ("kimi_linear", {"num_hidden_layers": 5, "q_lora_rank": 96, "num_shared_experts": 2}),
    ("kimi_linear", {"linear_attn_config": KIMI_LAYERS | {"num_heads": 12, "head_dim": 96}, "num_experts": 12}),
    ("kimi_linear", {"linear_attn_config": {"full_attn_layers": [1, 2, 3, 4], "kda_layers": []}}),
    ("step3p5", {"layer_types": STEP_LAYERS, "attention_other_setting": {"num_attention_heads": 96}}),
    ("step3p5", {"moe_layers_enum": "0,1,2,3", "num_attention_groups": 4, "moe_num_experts": 12}),
]
# Sizes that no formula of the others gives by chance.
OTHER_SIZES = {"hidden_size": 3840, "num_attention_heads": 12, "num_key_value_heads": 3}
# Each architecture takes one of these in turn.
CONVERSIONS = [("nvfp4", []), ("mxfp4", ["lm_head", "q_proj", "up_proj"]), ("fp8-row", ["lm_head", "re:.*0.self_attn"])]
FUSED = [("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj")]
ROUTERS = ("gate", "router", "proj", "shared_expert_gate")  # proj is in Gemma 4's
# These run fused or apart.
ALSO_FUSED = [
    ("q_a_proj", "kv_a_proj_with_mqa"),
    ("q_a_proj", "kv_proj"),
    ("in_proj_qkv", "in_proj_z"),
    ("in_proj_b", "in_proj_a"),
]


@pytest.fixture
def problems(tmp_path):
    def call(config):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return listed(tmp_path, "b=nvfp4", "prepare=no")

    return call


def config_of(model_type, **keys):
    if model_type not in transformers.CONFIG_MAPPING:
        pytest.skip(f"transformers {transformers.__version__} has no {model_type}")
    return transformers.AutoConfig.for_model(model_type, **keys)


def shapes_of(module):
    """(N, K, groups) of the products of one module's own layers, fused as a server fuses them."""
    sizes = {
        name: (*child.weight.shape, 0) for name, child in module.named_children() if type(child) is torch.nn.Linear
    }
    keys_are_values = [("q_proj", "k_proj", "k_proj")] if getattr(module, "use_alternative_attention", False) else []
    for parts in ALSO_FUSED + keys_are_values:
        if sizes.keys() >= set(parts):
            sizes[parts] = (sum(sizes[part][0] for part in parts), *sizes[parts[0]][1:])
    if hasattr(module, "o_a_proj"):  # a batch of products
        rows, columns = module.o_a_proj.weight.shape
        sizes["o_a"] = (rows // module.o_a_proj.n_groups, columns, module.o_a_proj.n_groups)
    for parts in FUSED:
        if sizes.keys() >= set(parts):
            rows, columns, _ = zip(*map(sizes.pop, parts), strict=True)
            sizes[parts] = (sum(rows), columns[0], 0)
    stacks = dict(module.named_parameters(recurse=False))
    if "gate_up_proj" in stacks:
        (groups, *gate_up), (_, *down) = stacks["gate_up_proj"].shape, stacks["down_proj"].shape
        if gate_up != [2 * down[1], down[0]]:  # it holds them as [K, N]
            gate_up, down = gate_up[::-1], down[::-1]
        sizes |= {"gate_up": (*gate_up, groups), "down": (*down, groups)}
    elif "up_proj" in stacks:
        sizes |= {name: (*stack.shape[1:], len(stack)) for name, stack in stacks.items()}
    return {shape for name, shape in sizes.items() if name not in ROUTERS}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_each_default_is_transformers_own(name):
    config, defaults = config_of(name), ARCHITECTURES[name]["defaults"]
    own = vars(config)  # an attribute that differs among layers cannot be read
    assert {key: own[key] if key in own else getattr(config, key) for key in defaults} == defaults


@pytest.mark.parametrize(
    ("name", "sizes"), [(name, sizes) for name in ARCHITECTURES for sizes in ({}, OTHER_SIZES)] + VARIANTS
)
def test_a_config_that_omits_keys_gives_the_shapes_of_transformers_model(problems, name, sizes):
    keys = {"num_hidden_layers": 4, **GIVEN.get(name, {}), **sizes}
    config = config_of(name, **keys)
    with torch.device("meta"):
        model = model_class(config)(config)
    found = {(p["n"], p["k"], p.get("groups", p.get("batch", 0))) for p in problems({"model_type": name, **keys})}
    assert found == set().union(*map(shapes_of, model.modules()))
    assert problems(json.loads(config.to_json_string(use_diff=False))) == problems({"model_type": name, **keys})


def model_class(config):
    """The decoder without a head. AutoModel lacks some that are only the text of a multimodal model."""
    if type(config) in transformers.MODEL_MAPPING:
        return transformers.MODEL_MAPPING[type(config)]
    return getattr(transformers, type(config).__name__.replace("Config", "Model"))


@pytest.mark.parametrize("name", [*TABLE["text_defaults"], "llava", "mistral3", "gemma3", "llama4", "qwen3_vl_moe"])
def test_a_text_config_that_omits_keys_gets_those_of_its_multimodal_model(problems, name):
    text = {"model_type": config_of(name).text_config.model_type}
    whole = config_of(name, text_config=dict(text)).text_config.to_dict() | {"dtype": None}
    assert problems({"model_type": name, "text_config": text}) == problems(whole)


def small_config(name):
    defaults = ARCHITECTURES[name]["defaults"]
    keys = {
        "vocab_size": 160,
        "hidden_size": 128,
        "intermediate_size": 192,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
    }
    keys |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "num_experts_per_tok": 2}
    if "kv_lora_rank" in defaults:
        keys |= {"num_key_value_heads": 4, "q_lora_rank": 96, "kv_lora_rank": 32, "n_group": 1, "topk_group": 1}
    else:
        keys |= {"num_key_value_heads": 2, "head_dim": 64}
    where_known = dict.fromkeys(TABLE["synonyms"]["experts"], 4) | {"first_k_dense_replace": 1}
    where_known |= {"moe_intermediate_size": 96, "shared_expert_intermediate_size": 224, "intermediate_size_mlp": 320}
    where_known |= {"dense_intermediate_size": 320, "shared_intermediate_size": 224, "share_expert_dim": 224}
    where_known |= {"moe_shared_expert_intermediate_size": 224, "o_groups": 2, "o_lora_rank": 96}
    if "vocab_size_per_layer_input" in config_of(name).to_dict():
        keys["vocab_size_per_layer_input"] = 160
    return config_of(name, **keys, **{key: value for key, value in where_known.items() if key in defaults})


@pytest.mark.filterwarnings("ignore::UserWarning")  # convert names what it leaves
@pytest.mark.parametrize("index", range(len(ARCHITECTURES)), ids=ARCHITECTURES)
def test_every_product_that_the_loader_builds_is_listed(tmp_path, index):
    config = small_config(list(ARCHITECTURES)[index])
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        pytest.skip("it is only the text of a multimodal model")
    format_name, exclude = CONVERSIONS[index % len(CONVERSIONS)]
    model = transformers.AutoModelForCausalLM.from_config(config).bfloat16()
    tilejit.convert(model, format_name, exclude=exclude).save_pretrained(tmp_path)
    loaded = tilejit.from_pretrained(tmp_path, device="cpu")
    held = {(layer.format, *layer.weight.shape[-2:]) for layer in loaded.modules() if isinstance(layer, Projection)}
    assert held
    assert held <= {(p["b"], p["n"], p["k"]) for p in listed(tmp_path)}


@pytest.mark.parametrize("name", TABLE["activations"])
def test_an_activation_has_the_epilogue_that_computes_it(name):
    if name not in ACT2FN:
        pytest.skip(f"transformers {transformers.__version__} has no {name}")
    x = torch.linspace(-4, 4, 33)
    known = {each: EPILOGUES[each](torch.cat([x, torch.ones_like(x)])) for each in ("swiglu", "geglu")}
    known["relu2"] = EPILOGUES["relu2"](x)
    same = [each for each, values in known.items() if torch.allclose(ACT2FN[name](x).float(), values, atol=1e-6)]
    assert [TABLE["activations"][name]] == (same or ["none"])
