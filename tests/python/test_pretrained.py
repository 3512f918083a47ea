import copy
import json
import os
import pickle
import shutil

import pytest
import tilejit
import torch
import transformers
from folders import (
    DOWN,
    GEMMA,
    LLAMA,
    MIXTRAL,
    NAMES,
    QWEN,
    assert_gives_its_logits,
    edit_config,
    edited,
    logit_error,
    logits,
    read_json,
    stored,
)
from oracle import CHECKPOINTS, error, python
from tilejit import _fusion, _gemm, _library, _moe

pytestmark = pytest.mark.filterwarnings("error:.*has no use for")


@pytest.mark.parametrize("name", NAMES)
def test_a_producers_checkpoint_gives_its_logits(device, name):
    model = tilejit.from_pretrained(CHECKPOINTS / name, device=device)
    assert_gives_its_logits(model, name)
    assert_gives_its_logits(pickle.loads(pickle.dumps(copy.deepcopy(model))), name)


def record_problems(monkeypatch):
    problems = []
    for calls in (_gemm.multiply.calls, _moe.route.calls):

        def run(tensors, options, calls=calls, run=calls.run):
            problems.append(calls.describe(tensors, options).problem)
            return run(tensors, options)

        monkeypatch.setattr(calls, "run", run)
    return problems


def test_qkv_and_gate_up_are_one_product_each(monkeypatch):
    model, problems = tilejit.from_pretrained(CHECKPOINTS / QWEN, device="cpu"), record_problems(monkeypatch)
    logits(model, QWEN)
    assert [(problem.n, problem.epilogue) for problem in problems] == [(256, 0), (128, 0), (256, 1), (128, 0)]


def test_a_fused_layer_called_out_of_turn_computes_its_own_result():
    attention = tilejit.from_pretrained(CHECKPOINTS / QWEN, device="cpu").model.layers[0].self_attn
    first, second = torch.randn(2, 3, 128).bfloat16()
    attention.q_proj(first)
    assert torch.equal(attention.k_proj(second), attention.qkv_proj(second)[:, 128:192])
    assert torch.equal(attention.v_proj(first), attention.qkv_proj(first)[:, 192:])


def test_only_a_plain_swiglu_or_geglu_becomes_an_epilogue():
    class Clamped(transformers.models.llama.modeling_llama.LlamaMLP):
        def forward(self, x):
            return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x).clamp(-30, 30))

    silu, gelu, tanh = (
        transformers.LlamaConfig(hidden_size=32, intermediate_size=32, hidden_act=f)
        for f in ("silu", "gelu", "gelu_new")
    )
    mlps = Clamped.__base__(silu), Clamped.__base__(gelu), Clamped.__base__(tanh), Clamped(silu)
    assert [_fusion.mlp_epilogue(mlp) for mlp in mlps] == ["swiglu", None, "geglu", None]


@pytest.mark.parametrize("name", NAMES)
def test_shapes_lists_every_product_that_the_model_plans(name, monkeypatch):
    def key(problem):
        formats = [_library.FORMATS[problem.get(name, "")] for name in ("a", "b", "quantize_a")]
        counts = [problem.get(name, 0) for name in ("n", "k", "groups", "top_k", "prepare")]
        return *counts, *formats, _library.EPILOGUES[problem.get("epilogue", "")]

    lines = python("-m", "tilejit", "shapes", "--model", CHECKPOINTS / name, "--json").stdout.splitlines()
    model = tilejit.from_pretrained(CHECKPOINTS / name, device="cpu")  # which tries epilogues on small products
    problems = record_problems(monkeypatch)
    logits(model, name)
    assert problems
    fields = "n", "k", "groups", "top_k", "prepared", "a", "b", "quantize_a", "epilogue"
    planned = {tuple(getattr(problem, field, 0) for field in fields) for problem in problems}
    assert planned <= {key(json.loads(line)) for line in lines}


@pytest.mark.parametrize("name", [LLAMA, "gpt-oss", "compressed-tensors-fp8-block", "gptq"])
def test_a_warmed_model_generates_without_nvrtc(cuda, name, tmp_path):
    settings = os.environ | {"TILEJIT_CACHE_DIR": str(tmp_path)}
    python("-m", "tilejit", "warm", "--model", CHECKPOINTS / name, env=settings)
    script = f"""
import tilejit, torch
model = tilejit.from_pretrained({str(CHECKPOINTS / name)!r})
print(model.generate(torch.full((2, 20), 5, device="cuda"), min_new_tokens=4, max_new_tokens=4).shape[1])
"""
    done = python("-c", script, env=settings | {"TILEJIT_NVRTC": "none"})
    assert done.stdout.split() == ["24"]
    assert "not cached" not in done.stderr


def test_a_head_in_another_format_than_the_layers_loads(device, tmp_path):
    def quantize_head(tensors):
        weight = tensors["lm_head.weight"].float()
        scale = tensors["lm_head.weight_scale"] = weight.abs().amax(1, keepdim=True) / 448
        tensors["lm_head.weight"] = (weight / scale).to(torch.float8_e4m3fn)

    scheme, fp8 = (read_json(CHECKPOINTS / name / "config.json")["quantization_config"] for name in (LLAMA, GEMMA))
    scheme["config_groups"]["head"] = next(iter(fp8["config_groups"].values())) | {"targets": ["re:.*lm_head"]}
    scheme |= {"ignore": [], "format": "mixed-precision"}
    edit_config(edited(LLAMA, tmp_path, quantize_head), quantization_config=scheme)
    model = tilejit.from_pretrained(tmp_path, device=device)
    assert model.lm_head.format == "fp8-row"
    assert logit_error(model, LLAMA) < 0.08


@pytest.mark.parametrize(("name", "suffix"), [(LLAMA, "input_global_scale"), (QWEN, "input_scale")])
def test_quantize_a_uses_the_checkpoints_activation_scale(device, name, suffix):
    layer = tilejit.from_pretrained(CHECKPOINTS / name, device=device, quantize_a="nvfp4").model.layers[0].mlp.down_proj
    scale = stored(CHECKPOINTS / name)[f"model.layers.0.mlp.down_proj.{suffix}"].to(device)
    x, scale = torch.randn(3, 128).to(device, torch.bfloat16), 1 / scale if name == LLAMA else scale
    assert torch.equal(layer(x), tilejit.gemm(x, layer.weight, quantize_a="nvfp4", global_scale=scale))
    assert not torch.equal(layer(x), tilejit.gemm(x, layer.weight, quantize_a="nvfp4"))


@pytest.mark.parametrize("name", [QWEN, MIXTRAL, "compressed-tensors-fp8-mixed", "modelopt-nvfp4-llama4"])
def test_a_loaded_model_compiles_as_one_graph(device, name):
    model = tilejit.from_pretrained(CHECKPOINTS / name, device=device)
    model.forward = torch.compile(model.forward, fullgraph=True, backend="aot_eager")
    with torch.no_grad():
        assert_gives_its_logits(model, name)


@pytest.mark.parametrize("name", [LLAMA, MIXTRAL])
def test_a_graph_replays_a_decoding_step(cuda, name):
    model, graph = tilejit.from_pretrained(CHECKPOINTS / name), torch.cuda.CUDAGraph()
    token, position = torch.tensor([[5]], device=cuda), torch.zeros(1, 1, dtype=torch.long, device=cuda)
    mask = torch.ones(1, 1, 1, 1, dtype=torch.bool, device=cuda)

    def step():
        return model(token, attention_mask=mask, position_ids=position, use_cache=False).logits

    step()
    with torch.cuda.graph(graph):
        replayed = step()
    token.fill_(9)
    graph.replay()
    assert torch.equal(replayed, step())


def test_loading_peaks_at_the_checkpoint_and_one_layer(cuda, tmp_path):
    sizes = {"hidden_size": 1024, "intermediate_size": 2048, "num_attention_heads": 8, "num_hidden_layers": 4}
    with torch.device(cuda):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=64, **sizes)).bfloat16()
    tilejit.convert(model, "nvfp4", exclude="lm_head").save_pretrained(tmp_path)
    size, before = (
        (tmp_path / "model.safetensors").stat().st_size,
        torch.cuda.memory_stats()["requested_bytes.all.current"],
    )
    torch.cuda.reset_peak_memory_stats()
    loaded = tilejit.from_pretrained(tmp_path)
    assert torch.cuda.memory_stats()["requested_bytes.all.peak"] - before <= size + size / sizes["num_hidden_layers"]
    assert error(logits(loaded, LLAMA), logits(model, LLAMA)) < 0.02


@pytest.mark.parametrize(("name", "part"), [(QWEN, "k_proj"), (QWEN, "up_proj"), (MIXTRAL, "experts")])
def test_layers_that_the_producer_excluded_stay_as_they_are(name, part, tmp_path):
    def dequantize(tensors):
        for layer in [key.removesuffix(".input_scale") for key in tensors if part in key and "input_scale" in key]:
            w = tilejit.QTensor("nvfp4", *(tensors.pop(f"{layer}.weight{end}") for end in ("", "_scale", "_scale_2")))
            tensors[f"{layer}.weight"] = tilejit.dequantize(w)

    assert_gives_its_logits(tilejit.from_pretrained(edited(name, tmp_path, dequantize), device="cpu"), name)


def test_a_converted_model_is_saved_and_loaded(tmp_path):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 2, "num_hidden_layers": 1}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=64, **sizes)).bfloat16()
    tilejit.convert(model, "mxfp4").save_pretrained(tmp_path)
    assert error(logits(tilejit.from_pretrained(tmp_path, device="cpu"), LLAMA), logits(model, LLAMA)) < 0.02


FAULTS = {
    "model.norm.weight": lambda tensors: tensors.pop("model.norm.weight"),
    "weight_scale_2: these nvfp4 weights lack": lambda tensors: tensors.pop(f"{DOWN}.weight_scale_2"),
    "down_proj.weight: it is quantized": lambda tensors: tensors.pop(f"{DOWN}.weight_scale"),
    "down_proj.weight: .* is not supported": lambda tensors: tensors.update({f"{DOWN}.weight_scale": torch.ones(())}),
    "AWQ": lambda tensors: tensors.update({f"{DOWN}.pre_quant_scale": torch.ones(128)}),
    "config.json gives": lambda tensors: tensors.update({"model.norm.weight": torch.ones(1)}),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_checkpoint_that_cannot_be_run_is_refused(message, tmp_path):
    with pytest.raises(ValueError, match=message):
        tilejit.from_pretrained(edited(QWEN, tmp_path, FAULTS[message]), device="cpu")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_files_load_as_windows_saves_them(encoding, tmp_path):
    for path in shutil.copytree(CHECKPOINTS / LLAMA, tmp_path / "model").glob("*.json"):
        path.write_text(path.read_text(), encoding, newline="\r\n")
    assert_gives_its_logits(tilejit.from_pretrained(tmp_path / "model", device="cpu"), LLAMA)


def test_a_failed_download_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"config\.json"):
        tilejit.from_pretrained(tmp_path)
    path = edited(QWEN, tmp_path, len) / "model.safetensors"
    for contents, message in ((path.read_bytes()[:-9], "cut off"), (b"version https://git-lfs.github.com/", "Git LFS")):
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=message):
            tilejit.from_pretrained(tmp_path, device="cpu")


@pytest.mark.parametrize("text", ["[]", "null"])
def test_a_config_that_is_not_an_object_is_named(text, tmp_path):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(ValueError, match=r"config\.json: it is not a JSON object"):
        tilejit.from_pretrained(tmp_path)
