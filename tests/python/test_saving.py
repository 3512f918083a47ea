"""save_pretrained gives a loaded checkpoint back as it was, and says what a converted model holds."""

import copy
import json
import pickle
from pathlib import Path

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
    NAMES,
    QWEN,
    assert_gives_its_logits,
    assert_same_tensors,
    converted,
    edit_config,
    edited,
    load,
    logits,
    random_model,
    read_json,
    run,
    stored,
)
from oracle import CHECKPOINTS, FORMATS, error, python
from producers import is_excluded
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

pytestmark = pytest.mark.filterwarnings("ignore:.*is left as it is", "ignore:.*does not read these experts")


def settings(folder):
    return {path.name: read_json(path) for path in folder.glob("*config.json") if "generation" not in path.name}


# ---- Loaded models ----


@pytest.mark.parametrize("name", NAMES)
def test_saving_gives_the_checkpoint_back_bit_for_bit(device, name, tmp_path):
    load(CHECKPOINTS / name, device).save_pretrained(tmp_path)
    assert_same_tensors(stored(tmp_path), stored(CHECKPOINTS / name))
    assert settings(tmp_path) == settings(CHECKPOINTS / name)


def uneven(tensors):
    del tensors[f"{EXPERTS}.1.w1.input_scale"], tensors[f"{EXPERTS}.1.w3.input_scale"]
    tensors[f"{EXPERTS}.2.w2.input_scale"] *= 2
    tensors["model.layers.0.self_attn.k_proj.input_scale"] *= 3
    tensors["model.layers.0.self_attn.k_proj.k_scale"] = torch.tensor(0.25)
    tensors["model.norm.weight"] = torch.rand(128)  # which the model holds in 16 bits


@pytest.mark.parametrize("trip", [lambda model: model, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_saving_keeps_what_the_model_merges_rounds_or_does_not_use(trip, tmp_path):
    trip(load(edited(MIXTRAL, tmp_path, uneven), quantize_a="nvfp4")).save_pretrained(tmp_path / "saved")
    assert_same_tensors(stored(tmp_path / "saved"), stored(tmp_path))
    assert settings(tmp_path / "saved") == settings(tmp_path)


@pytest.mark.parametrize("name", [LLAMA, QWEN])
def test_saving_over_the_checkpoint_in_shards_or_whole_leaves_one_copy(name, tmp_path):
    edited(name, tmp_path)
    for size in ("30KB", "1GB"):
        model = load(tmp_path)
        model.save_pretrained(tmp_path, max_shard_size=size)
        assert (tmp_path / "model.safetensors").exists() == (size == "1GB")
        assert (tmp_path / "model.safetensors.index.json").exists() == (size != "1GB")
        assert_same_tensors(stored(tmp_path), stored(CHECKPOINTS / name))
        assert_gives_its_logits(model, name)


def test_a_save_that_fails_leaves_the_folder_as_it_was(tmp_path, monkeypatch):
    def fill_the_disk(tensors, path, **_):
        Path(path).write_bytes(b"half")
        raise OSError("no space left")

    before = {path: path.read_bytes() for path in edited(QWEN, tmp_path).iterdir()}
    monkeypatch.setattr(transformers.modeling_utils, "safe_save_file", fill_the_disk)
    with pytest.raises(OSError, match="no space left"):
        tilejit.convert(load(tmp_path), "fp8-row").save_pretrained(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_what_a_program_changed_is_saved(tmp_path):
    model = load(CHECKPOINTS / QWEN)
    model.get_submodule(DOWN).global_scale.mul_(2)
    model.get_submodule(DOWN).input_scale.fill_(0.5)
    model.model.norm.weight.mul_(2)
    model.config.rms_norm_eps = 0.5
    model.save_pretrained(tmp_path)
    expected = stored(CHECKPOINTS / QWEN)
    expected |= {key: 2 * expected[key] for key in (f"{DOWN}.weight_scale_2", "model.norm.weight")}
    assert_same_tensors(stored(tmp_path), expected | {f"{DOWN}.input_scale": torch.tensor(0.5)})
    before = read_json(CHECKPOINTS / QWEN / "config.json")["quantization_config"]
    assert read_json(tmp_path / "config.json")["quantization_config"] == before
    assert load(tmp_path).config.rms_norm_eps == 0.5


# ---- Converted models ----


def listed(folder):
    """The format, N, K and count of experts of each product that --model finds."""
    lines = python("-m", "tilejit", "shapes", "--model", folder, "--json").stdout.splitlines()
    return {(line["b"], line["n"], line["k"], line.get("groups", 0)) for line in map(json.loads, lines)}


def held(model):
    products = set()
    for module in model.modules():
        if isinstance(module, tilejit.Linear):
            products.add((module.format, *module.weight.shape, 0))
        elif isinstance(module, tilejit.Experts):
            for projection in module.children():
                count, n, k = projection.weight.shape
                products.add((projection.format, n, k, count))
    return products


def assert_says_what_it_holds(folder, model):
    """To from_pretrained, to --model, and to a reader that goes by the exclusions."""
    loaded, tensors = load(folder), stored(folder)
    # FP8 activations make much of the small differences that fusing layers brings.
    assert error(run(loaded), run(model)) < (0.08 if any("fp8-row" in each for each in held(model)) else 0.02)
    assert listed(folder) == held(loaded)
    scheme = read_json(folder / "config.json")["quantization_config"]
    for key, tensor in tensors.items():
        if key.endswith((".weight", ".weight_packed")) and tensor.dim() == 2:
            assert is_excluded(scheme, key.rpartition(".")[0]) == (tensor.dtype == torch.bfloat16), key
    return scheme


METHODS = {
    "nvfp4": "modelopt",
    "mxfp4": "quark",
}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("model_type", "exclude"),
    [
        ("llama", ()),
        ("llama", ("lm_head", "k_proj", "up_proj")),
        ("mixtral", "lm_head"),
        ("mixtral", "experts"),
        ("gpt_oss", "lm_head"),
    ],
)
def test_a_converted_model_is_saved_with_its_scheme(model_type, exclude, format, tmp_path):
    model = converted(random_model(model_type, **({} if model_type == "llama" else MOE)), format, exclude)
    model.save_pretrained(tmp_path)
    method = assert_says_what_it_holds(tmp_path, model)["quant_method"]
    assert method == METHODS.get(format, "compressed-tensors") or model_type == "gpt_oss"
    assert (tmp_path / "hf_quant_config.json").exists() == (method == "modelopt")
    assert not hasattr(model.config, "quantization_config")  # other models may share the config


@pytest.mark.parametrize("exclude", [(), "experts"])
@pytest.mark.parametrize("tied", [False, True])
def test_a_model_that_transformers_loaded_is_converted_and_saved_under_its_old_names(tied, exclude, tmp_path):
    random_model("mixtral", **MOE, tie_word_embeddings=tied).save_pretrained(tmp_path)
    model = tilejit.convert(transformers.AutoModelForCausalLM.from_pretrained(tmp_path), "nvfp4", exclude)
    model.save_pretrained(tmp_path / "saved")
    assert_says_what_it_holds(tmp_path / "saved", model)
    assert {key for key in stored(tmp_path / "saved") if "scale" not in key} == stored(tmp_path).keys()


def test_transformers_reads_gpt_oss_whose_experts_were_converted(tmp_path):
    model = tilejit.convert(random_model("gpt_oss", **MOE), "mxfp4", ["self_attn", "lm_head"])
    model.save_pretrained(tmp_path)
    assert assert_says_what_it_holds(tmp_path, model)["quant_method"] == "mxfp4"
    plain = random_model("gpt_oss", **MOE)
    for name in ("gate_up_proj", "down_proj"):
        parts = (stored(tmp_path)[f"model.layers.0.mlp.experts.{name}_{end}"] for end in ("blocks", "scales"))
        decoded = convert_moe_packed_tensors(*parts)
        plain.model.layers[0].mlp.experts.get_parameter(name).copy_(decoded)
    assert error(run(model), run(plain)) < 0.02


def test_a_model_in_several_formats_is_saved_with_a_group_for_each(tmp_path):
    model = random_model("llama")
    tilejit.convert(model.model.layers[0].mlp, "nvfp4")
    tilejit.convert(model.model.layers[0].self_attn, "fp8-row")
    model.lm_head = tilejit.Linear.from_linear(model.lm_head, "mxfp4")
    model.save_pretrained(tmp_path)
    scheme = assert_says_what_it_holds(tmp_path, model)
    assert (scheme["format"], len(scheme["config_groups"])) == ("mixed-precision", 3)


@pytest.mark.parametrize("name", [LLAMA, QWEN, "gpt-oss"])
def test_a_checkpoint_that_is_converted_further_gets_a_new_scheme(name, tmp_path):
    model = tilejit.convert(load(edited(name, tmp_path)), "fp8-row")
    model.save_pretrained(tmp_path)
    assert assert_says_what_it_holds(tmp_path, model)["quant_method"] == "compressed-tensors"
    assert not (tmp_path / "hf_quant_config.json").exists()
    assert error(logits(load(tmp_path), name), logits(model, name)) < 0.08


def test_a_new_scheme_keeps_the_bound_on_activation_scales_or_says_that_it_cannot(tmp_path):
    scheme = {"quant_method": "fbgemm_fp8", "activation_scale_ub": 0.5}
    model = load(edit_config(edited(GEMMA, tmp_path), quantization_config=scheme))
    model.save_pretrained(tmp_path / "saved", save_original_format=False)
    assert torch.equal(run(load(tmp_path / "saved")), run(model))
    model.get_submodule(DOWN).scale_ub = None
    with pytest.warns(UserWarning, match="scale_ub is not saved"):
        model.save_pretrained(tmp_path / "saved", save_original_format=False)


def test_a_new_scheme_keeps_a_kv_cache_that_only_modelopts_own_file_names(tmp_path):
    file = edit_config(edited(QWEN, tmp_path), quantization_config=None) / "hf_quant_config.json"
    file.write_text(json.dumps({"quantization": {"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8"}}))
    load(tmp_path).save_pretrained(tmp_path, save_original_format=False)
    assert read_json(file)["quantization"]["kv_cache_quant_algo"] == "FP8"
    assert read_json(tmp_path / "config.json")["quantization_config"]["kv_cache_scheme"]["num_bits"] == 8


def test_layers_that_engines_fuse_can_share_a_global_scale():
    state = tilejit.convert(random_model("llama"), "nvfp4", share_global_scales=True).state_dict()
    original = random_model("llama").state_dict()
    for parent, parts in (("self_attn", ("q", "k", "v")), ("mlp", ("gate", "up"))):
        names = [f"model.layers.0.{parent}.{part}_proj.weight" for part in parts]
        largest = max(float(original[name].abs().max()) for name in names)
        assert [float(state[f"{name}_scale_2"]) for name in names] == pytest.approx([largest / 6 / 448] * len(names))


def test_a_model_without_quantized_layers_is_saved_as_before(tmp_path):
    tilejit.convert(random_model("llama"), "nvfp4")
    (model := random_model("llama")).save_pretrained(tmp_path)
    assert "quantization_config" not in read_json(tmp_path / "config.json")
    assert_same_tensors(stored(tmp_path), model.state_dict())


SCRIPTS = {
    "has another library's wrapper": """
from transformers import PreTrainedModel
own = PreTrainedModel.save_pretrained
PreTrainedModel.save_pretrained = lambda self, *arguments, **options: own(self, *arguments, **options)
model = torch.load(folder + '/converted.pt', weights_only=False)
""",
    "unpickles": "model = torch.load(folder + '/converted.pt', weights_only=False)",
    "places layers itself": """
import tilejit
model = torch.load(folder + '/plain.pt', weights_only=False)
for name, module in list(model.named_modules()):
    if isinstance(module, torch.nn.Linear):
        model.set_submodule(name, tilejit.Linear.from_linear(module, 'nvfp4'))
""",
}


@pytest.mark.parametrize("how", SCRIPTS)
def test_a_process_that_never_converts_saves_the_scheme_too(how, tmp_path):
    torch.save(model := random_model("llama"), tmp_path / "plain.pt")
    torch.save(tilejit.convert(model, "nvfp4"), tmp_path / "converted.pt")
    python("-c", f"import sys, torch\nfolder = sys.argv[1]\n{SCRIPTS[how]}\nmodel.save_pretrained(folder)", tmp_path)
    assert_says_what_it_holds(tmp_path, model)
