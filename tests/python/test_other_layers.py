"""Experts of each kind, embeddings and batches, against transformers with the decoded weights."""

import copy
import os
import pickle

import pytest
import tilejit
import torch
import transformers
from folders import (
    MOE,
    NVFP4,
    SIZES,
    assert_same_tensors,
    edit_config,
    load,
    random_model,
    random_model_of,
    random_nvfp4,
    run,
    store,
    stored,
    write_quantized,
)
from oracle import error, python

pytestmark = pytest.mark.filterwarnings("ignore:.*does not read these experts", "ignore:.*is left as it is")

# Each token goes to every expert, so that no rounding can tip the routing.
ALL_FOUR = {"n_routed_experts": 4, "num_experts_per_tok": 4, "moe_intermediate_size": 32}
GEMMA = {"global_head_dim": 16, "vocab_size_per_layer_input": 64, "hidden_size_per_layer_input": 16}
DEEPSEEK = {"num_key_value_heads": 1, "head_dim": 32, "q_lora_rank": 32, "o_groups": 2, "o_lora_rank": 48}
DEEPSEEK |= ALL_FOUR | {"intermediate_size": 32, "mlp_layer_types": ["moe"], "layer_types": ["sliding_attention"]}
NEMOTRON = ALL_FOUR | {"layers_block_type": ["attention", "moe"], "moe_shared_expert_intermediate_size": 32}
M3 = MOE | {"shared_intermediate_size": 32, "rotary_dim": 8}
MODELS = {
    "gemma4_text": (
        GEMMA | {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 4, "moe_intermediate_size": 32},
        "geglu",
    ),
    "nemotron_h": (NEMOTRON | {"num_hidden_layers": 2}, "relu2"),
    "deepseek_v4": (DEEPSEEK | {"swiglu_limit": 0.25}, "swiglu-clamped"),
    "minimax_m3_vl_text": (M3, "swiglu-oss-halves"),
    "llama4_text": (MOE | {"intermediate_size_mlp": 96}, "swiglu"),
}


def experts_of(model):
    return next((name, module) for name, module in model.named_modules() if name.endswith(".experts"))


def each_expert(name, stack):
    tensors = {}
    for expert, matrix in enumerate(stack):
        parts = ["gate_proj", "up_proj"] if name == "gate_up_proj" else [name]
        for part, rows in zip(parts, matrix.chunk(len(parts)), strict=True):
            packed, values = random_nvfp4(f"{expert}.{part}", *rows.shape)
            rows.copy_(values)
            tensors |= packed
    return tensors


def stacked(name, stack, transposed):
    """As ModelOpt writes them."""
    packed, values = random_nvfp4(name, stack.shape[0] * stack.shape[1], stack.shape[2])
    stack.copy_(values.view(stack.shape))
    data, scale = (packed[f"{name}.{end}"].unflatten(0, stack.shape[:2]) for end in ("weight", "weight_scale"))
    data, scale = (data.mT, scale.mT) if transposed else (data, scale)
    scales = {
        "_weight_scale": scale,
        "_weight_scale_2": packed[f"{name}.weight_scale_2"],
        "_input_scale": torch.ones(()),
    }
    return {name: data} | {name + suffix: tensor for suffix, tensor in scales.items()}


def write_experts(model, folder, layout):
    prefix, experts = experts_of(model)
    tensors = {key: tensor for key, tensor in model.state_dict().items() if not key.startswith(f"{prefix}.")}
    transposed = model.config.model_type == "llama4_text"
    for name, parameter in experts.named_parameters():
        stack = parameter.mT if transposed else parameter
        own = each_expert(name, stack) if layout == "each" else stacked(name, stack, transposed)
        tensors |= {f"{prefix}.{key}": tensor for key, tensor in own.items()}
    model.config.architectures = [type(model).__name__]
    model.config.save_pretrained(folder)
    store(tensors, edit_config(folder, quantization_config=NVFP4) / "model.safetensors")


def model_of(model_type):
    return random_model(model_type, **MODELS[model_type][0])


def call_experts(model, device="cpu", dtype=torch.bfloat16):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(8, 64, generator=generator).bfloat16().mul(4).to(device, dtype)
    x[1::3] = 0
    routing = torch.arange(16).view(8, 2).to(device) % 4, torch.rand(8, 2, generator=generator).to(device)
    return experts_of(model)[1](x, *(() if model.config.model_type == "llama4_text" else routing))


@pytest.mark.parametrize("layout", ["each", "stacked"])
@pytest.mark.parametrize("model_type", MODELS)
def test_experts_of_each_kind_load_and_are_saved_as_they_were(device, model_type, layout, tmp_path):
    write_experts(plain := model_of(model_type), tmp_path, layout)
    model = load(tmp_path, device)
    assert experts_of(model)[1].epilogue == MODELS[model_type][1]
    assert error(call_experts(model, device), call_experts(plain.float(), dtype=torch.float32)) < 0.01
    assert error(run(model), run(plain)) < 0.02
    model.load_state_dict(model.state_dict())
    model.save_pretrained(tmp_path / "saved")
    assert_same_tensors(stored(tmp_path / "saved"), stored(tmp_path))


@pytest.mark.parametrize("model_type", MODELS)
def test_experts_of_each_kind_are_converted_and_saved(model_type, tmp_path):
    plain = model_of(model_type)
    model = tilejit.convert(copy.deepcopy(plain), "fp8-row", exclude=["lm_head", "re:.*o_a_proj"])
    assert isinstance(experts_of(model)[1], tilejit.Experts)
    assert error(call_experts(model), call_experts(plain)) < 0.15
    model.save_pretrained(tmp_path)
    assert torch.equal(call_experts(load(tmp_path)), call_experts(model))


def test_a_stack_of_the_wrong_shape_is_refused_under_its_stored_name(tmp_path):
    write_experts(model_of("llama4_text"), tmp_path, "stacked")
    key = "model.layers.0.feed_forward.experts.down_proj_weight_scale_2"
    store(stored(tmp_path) | {key: torch.ones(3)}, tmp_path / "changed")
    (tmp_path / "changed").replace(tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match=f"{key}: its shape is"):
        load(tmp_path)


def test_a_layer_that_holds_a_batch_of_matrices_loads(device, tmp_path):
    expected = write_quantized(model_of("deepseek_v4"), tmp_path, "wo_a|o_a_proj")
    model = load(tmp_path, device)
    assert model.model.layers[0].self_attn.o_a_proj.weight.shape == (2, 48, 64)
    assert error(run(model), expected) < 0.02
    model.save_pretrained(tmp_path / "saved")
    assert_same_tensors(stored(tmp_path / "saved"), stored(tmp_path))


# ---- Embeddings ----


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(("model_type", "sizes"), [("llama", {}), ("gemma4_text", GEMMA)])
def test_quantized_embeddings_load_and_are_saved_as_they_were(device, model_type, sizes, tied, tmp_path):
    expected = write_quantized(random_model(model_type, **sizes, tie_word_embeddings=tied), tmp_path, "embed_tokens")
    model = load(tmp_path, device)
    assert error(run(model), expected) < 0.02
    assert isinstance(model.lm_head, tilejit.Linear) == tied
    assert sum(buffer.nbytes for buffer in model.model.embed_tokens.buffers()) < 64 * 64
    model.load_state_dict(model.state_dict())
    assert torch.equal(run(pickle.loads(pickle.dumps(model))), run(model))
    model.save_pretrained(tmp_path / "saved")
    assert_same_tensors(stored(tmp_path / "saved"), stored(tmp_path))


def test_embeddings_run_without_nvrtc_once_the_model_is_warmed(cuda, tmp_path):
    write_quantized(random_model("llama", tie_word_embeddings=True), tmp_path, "embed_tokens")
    layers = {"model.embed_tokens": {"quant_algo": "NVFP4"}}
    edit_config(tmp_path, quantization_config=NVFP4 | {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers})
    settings = os.environ | {"TILEJIT_CACHE_DIR": str(tmp_path / "cache")}
    python("-m", "tilejit", "warm", "--model", tmp_path, env=settings)
    script = """
import sys, tilejit, torch
print(*tilejit.from_pretrained(sys.argv[1])(torch.ones(2, 3).long().cuda()).logits.shape)
"""
    assert python("-c", script, tmp_path, env=settings | {"TILEJIT_NVRTC": "none"}).stdout.split() == ["2", "3", "64"]


def test_embeddings_compile_as_one_graph(device, tmp_path):
    write_quantized(random_model("llama"), tmp_path, "embed_tokens")
    embed, ids = load(tmp_path, device).model.embed_tokens, torch.tensor([[3, 60, 3]], device=device)
    assert torch.equal(torch.compile(embed, fullgraph=True, backend="aot_eager")(ids), embed(ids))


def test_embeddings_that_do_more_than_look_up_rows_are_refused(tmp_path):
    config = transformers.OPTConfig(**SIZES, ffn_dim=64, word_embed_proj_dim=64, max_position_embeddings=14)
    write_quantized(random_model_of(config), tmp_path, "embed_positions")
    with pytest.raises(ValueError, match=r"embed_positions\.weight: .* does more than to look up"):
        load(tmp_path)
