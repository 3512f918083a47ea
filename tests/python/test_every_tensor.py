"""Each tensor of a checkpoint is used, known to be harmless, or refused by name."""

import json
import re
import shutil

import pytest
import tilejit
import torch
import transformers
from folders import (
    DOWN,
    EXPERTS,
    GEMMA,
    LLAMA,
    MIXTRAL,
    MOE,
    MX_QWEN,
    QWEN,
    SIZES,
    assert_gives_its_logits,
    assert_same_tensors,
    edit_config,
    edited,
    load,
    random_model,
    random_model_of,
    read_json,
    run,
    store,
    stored,
    with_tensors,
    write_quantized,
)
from oracle import CHECKPOINTS, error
from safetensors.torch import load_file
from transformers import conversion_mapping
from transformers.core_model_loading import Interleave, Transpose, WeightConverter

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*has no quantized layer")

ATTENTION = "model.layers.0.self_attn"


@pytest.mark.parametrize(
    ("name", "key"),
    [
        (QWEN, f"{DOWN}.input_rotation"),
        (QWEN, f"{ATTENTION}.k_proj.input_prescale"),
        (QWEN, "model.layers.0.mlp.gate_proj.lora_A.weight"),
        (QWEN, "model.layers.0.mlp.ffn_sub_norm.weight"),
        (QWEN, "lm_head.input_rotation"),
        (QWEN, "model.layers.1.mlp.down_proj.weight"),
        (LLAMA, f"{DOWN}.weight_g_idx"),
        (LLAMA, f"{DOWN}.weight_zero_point"),
        (LLAMA, f"{DOWN}.weight_scale_2"),
        (GEMMA, f"{DOWN}.weight_scale_2"),
        (MX_QWEN, f"{DOWN}.weight_global_scale"),
        (MIXTRAL, f"{EXPERTS}.2.w1.input_rotation"),
        (MIXTRAL, f"{EXPERTS}.norm.weight"),
        (MIXTRAL, f"{EXPERTS}.4.w2.weight"),
        ("gpt-oss", "model.layers.0.mlp.experts.down_proj_zeros"),
    ],
)
def test_a_tensor_that_may_change_a_result_is_refused_by_name(name, key, tmp_path):
    with pytest.raises(ValueError, match=re.escape(key)):
        load(with_tensors(name, tmp_path, {key: torch.ones(128)}))


def test_the_caller_may_vouch_for_a_tensor(tmp_path):
    folder = with_tensors(QWEN, tmp_path, {f"{DOWN}.note": torch.ones(3)})
    assert_gives_its_logits(load(folder, unused_tensors="*.note"), QWEN)


def test_harmless_tensors_load_without_a_word_and_are_saved_again(tmp_path):
    scales = "k_proj.k_scale v_proj.output_scale v_scale kv_scale prob_output_scale"
    harmless = {f"{ATTENTION}.{suffix}": torch.rand(()) for suffix in scales.split()}
    harmless[f"{DOWN}.weight_zero_point"] = torch.zeros(128, 8, dtype=torch.int8)
    harmless[f"{ATTENTION}.k_zero_point"] = torch.zeros(1, dtype=torch.int8)
    harmless[f"{DOWN}.weight_shape"] = torch.tensor([128, 128])
    harmless[f"{ATTENTION}.rotary_emb.inv_freq"] = torch.rand(16)
    model = load(with_tensors(LLAMA, tmp_path, harmless))
    assert_gives_its_logits(model, LLAMA)
    model.load_state_dict(model.state_dict())
    model.save_pretrained(tmp_path / "saved")
    assert_same_tensors(stored(tmp_path / "saved"), stored(tmp_path))


@pytest.mark.parametrize("key", ["mtp.fc.weight", "model.layers.1.eh_proj.weight"])
def test_a_draft_models_tensors_are_named_and_saved_again(key, tmp_path):
    edit_config(with_tensors(QWEN, tmp_path, {key: torch.rand(4, 4)}), num_nextn_predict_layers=1)
    with pytest.warns(UserWarning, match=f"no use for the checkpoint's {key}"):
        model = load(tmp_path)
    assert_gives_its_logits(model, QWEN)
    model.save_pretrained(tmp_path / "saved")
    assert_same_tensors(stored(tmp_path / "saved"), stored(tmp_path))


def test_experts_with_a_norm_of_their_own_are_not_replaced(tmp_path, monkeypatch):
    modeling = transformers.models.mixtral.modeling_mixtral

    class NormedExperts(modeling.MixtralExperts):
        def forward(self, x, ids, weights):
            return torch.nn.functional.normalize(super().forward(x, ids, weights), dim=-1)

    monkeypatch.setattr(modeling, "MixtralExperts", NormedExperts)
    with pytest.raises(ValueError, match="NormedExperts is not a kind that tilejit runs"):
        load(CHECKPOINTS / MIXTRAL)


# ---- Shards ----

INDEX = "model.safetensors.index.json"


@pytest.fixture
def shards(tmp_path):
    return sorted(shutil.copytree(CHECKPOINTS / LLAMA, tmp_path / "model").glob("model-*.safetensors"))


def move_in_index(folder, key, shard):
    index = read_json(folder / INDEX)
    index["weight_map"][key] = shard
    (folder / INDEX).write_text(json.dumps(index))


@pytest.mark.parametrize("stale", [0, 1])
def test_the_index_decides_which_copy_of_a_tensor_counts(shards, stale):
    copies = {key: tensor ^ 0x88 for key, tensor in load_file(shards[1 - stale]).items() if "packed" in key}
    assert copies
    store(load_file(shards[stale]) | copies, shards[stale])
    assert_gives_its_logits(load(shards[0].parent), LLAMA)


def test_a_tensor_that_the_index_misplaces_or_leaves_out_is_named(shards):
    folder, key = shards[0].parent, next(iter(load_file(shards[0])))
    move_in_index(folder, key, shards[1].name)
    with pytest.raises(ValueError, match=f"{key}: .* does not hold it"):
        load(folder)
    move_in_index(folder, key, shards[0].name)
    own = {key: tensor.clone() for key, tensor in load_file(shards[0]).items()}
    for stray, message in (("input_rotation", "does not apply .*input_rotation"), ("bias", "bias: .* does not list")):
        store(own | {f"{DOWN}.{stray}": torch.ones(128)}, shards[0])
        with pytest.raises(ValueError, match=message):
            load(folder)


@pytest.mark.parametrize("end", ["weight_packed", "weight_global_scale", "input_global_scale", "norm.weight"])
def test_a_tensor_that_the_index_leaves_out_is_used_if_one_shard_has_it(shards, end, tmp_path):
    folder, tensors = shards[0].parent, {key: tensor.clone() for key, tensor in load_file(shards[0]).items()}
    index, key = read_json(folder / INDEX), next(key for key in tensors if key.endswith(end))
    del index["weight_map"][key]
    (folder / INDEX).write_text(json.dumps(index))
    assert_gives_its_logits(model := load(folder), LLAMA)
    model.save_pretrained(tmp_path / "saved")
    assert_same_tensors(stored(tmp_path / "saved"), stored(folder))
    store(load_file(shards[1]) | {key: tensors[key] + 1}, shards[1])
    with pytest.raises(ValueError, match=f"{key}: two shards hold different copies"):
        load(folder)


def test_the_index_may_join_other_shards_to_model_safetensors(shards):
    folder = shards[0].parent
    single = shards[0].rename(folder / "model.safetensors")
    for key in load_file(single):
        move_in_index(folder, key, single.name)
    assert_gives_its_logits(load(folder), LLAMA)


@pytest.mark.parametrize("absolute", [False, True])
def test_a_shard_outside_the_folder_is_refused(shards, absolute, tmp_path):
    outside = shutil.copy(shards[0], tmp_path / "outside.safetensors")
    move_in_index(shards[0].parent, next(iter(load_file(outside))), str(outside) if absolute else f"../{outside.name}")
    with pytest.raises(ValueError, match="outside the folder"):
        load(shards[0].parent)


def test_shards_may_be_links_as_in_a_hub_cache(shards, tmp_path):
    for shard in shards:
        shard.symlink_to(shard.rename(tmp_path / shard.name))
    assert_gives_its_logits(load(shards[0].parent), LLAMA)


# ---- transformers' converters ----


def qwen3_vl_moe(width):
    text = SIZES | {"num_experts": 4, "num_experts_per_tok": 4, "moe_intermediate_size": width}
    vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 64}
    config = transformers.Qwen3VLMoeConfig(text_config=text, vision_config=vision | {"deepstack_visual_indexes": []})
    return random_model_of(config, transformers.AutoModelForImageTextToText)


@pytest.mark.parametrize("transposed", [True, False])
@pytest.mark.parametrize("width", [48, 32, 64], ids=["oblong", "square gate_up", "square down"])
def test_experts_that_are_stored_transposed_are_turned(width, transposed, tmp_path):
    model = qwen3_vl_moe(width)
    model.config.architectures = [type(model).__name__]
    model.config.save_pretrained(tmp_path)
    tensors = {key: t.mT if transposed and ".experts." in key else t for key, t in model.state_dict().items()}
    store(tensors, tmp_path / "model.safetensors")
    loaded = load(tmp_path)
    assert torch.equal(run(loaded), run(model))
    loaded.save_pretrained(tmp_path / "saved")
    assert_same_tensors(stored(tmp_path / "saved"), stored(tmp_path))


LINEAR_ATTENTION = {"linear_key_head_dim": 16, "linear_value_head_dim": 16, "num_hidden_layers": 2}
CONVERTED = {
    "olmo_hybrid": (LINEAR_ATTENTION | {"layer_types": ["linear_attention", "full_attention"]}, "_proj"),
    "hrm_text": ({"num_key_value_heads": 4}, "_proj"),  # its fused layers are cut apart
    "mixtral": (MOE, "self_attn"),
    "nemotron_h": (
        {"layers_block_type": ["attention", "moe"], "n_routed_experts": 4, "num_experts_per_tok": 4}
        | {"moe_intermediate_size": 32, "moe_shared_expert_intermediate_size": 32, "num_hidden_layers": 2},
        "o_proj",
    ),
}


@pytest.mark.parametrize("model_type", CONVERTED)
def test_tensors_that_transformers_joins_or_cuts_load_and_are_saved_as_they_were(model_type, tmp_path):
    sizes, pattern = CONVERTED[model_type]
    expected = write_quantized(random_model(model_type, **sizes), tmp_path, pattern)
    model = load(tmp_path)
    assert any(isinstance(module, tilejit.Linear) for module in model.modules())
    assert error(run(model), expected) < 0.02
    model.save_pretrained(tmp_path / "saved")
    assert_same_tensors(stored(tmp_path / "saved"), stored(tmp_path))


def convert_down_with(operation, monkeypatch):
    """A converter whose result has the name of its input, so that skipping it would leave nothing missing."""
    rule = WeightConverter("down_proj.weight", "down_proj.weight", operations=[operation])
    monkeypatch.setattr(conversion_mapping, "get_model_conversion_mapping", lambda *_, **__: [rule])


def test_a_converter_that_moves_a_quantized_layers_rows_is_applied(monkeypatch, tmp_path):
    x = torch.randn(3, 128).bfloat16()
    as_stored = load(CHECKPOINTS / QWEN).get_submodule(DOWN)(x)
    convert_down_with(Interleave(dim=0), monkeypatch)
    model = load(CHECKPOINTS / QWEN)
    assert torch.equal(model.get_submodule(DOWN)(x), torch.cat([as_stored[:, 0::2], as_stored[:, 1::2]], 1))
    model.save_pretrained(tmp_path)
    assert_same_tensors(stored(tmp_path), stored(CHECKPOINTS / QWEN))


def test_a_converter_that_cannot_be_applied_to_a_quantized_layer_is_named(monkeypatch):
    convert_down_with(Transpose(0, 1), monkeypatch)
    with pytest.raises(ValueError, match=f"{DOWN}.weight: transformers rearranges"):
        load(CHECKPOINTS / QWEN)


def test_experts_of_another_kind_are_not_called_missing(tmp_path):
    write_quantized(
        random_model("nemotron_h", **CONVERTED["nemotron_h"][0], mlp_hidden_act="relu"), tmp_path, r"\.experts\."
    )
    with pytest.raises(ValueError, match="NemotronHExperts is not a kind that tilejit runs"):
        load(tmp_path)


@pytest.mark.parametrize(("name", "old", "new"), [(MIXTRAL, ".w1.", ".fc_gate."), (QWEN, ".q_proj.", ".wq.")])
def test_an_unknown_layout_is_not_called_missing(name, old, new, tmp_path):
    def rename(tensors):
        for key in list(tensors):
            tensors[key.replace(old, new)] = tensors.pop(key)

    with pytest.raises(ValueError, match="layout") as refusal:
        load(edited(name, tmp_path, rename))
    assert "lacks" not in str(refusal.value)
