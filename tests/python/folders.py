"""Checkpoints for tests: edited copies of the producers', and new ones whose weights PyTorch alone decodes."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import tilejit
import torch
import transformers
from oracle import CHECKPOINTS, decode, error, raw
from safetensors.torch import load_file, save_file

COMMAND = os.environ.get("TILEJIT", Path(__file__).resolve().parents[2] / "build" / "tilejit")
NAMES = sorted(path.parent.name for path in CHECKPOINTS.glob("*/config.json"))
LLAMA, QWEN, MIXTRAL = "compressed-tensors-nvfp4-llama", "modelopt-nvfp4-qwen3", "modelopt-nvfp4-mixtral"
GEMMA, MX_QWEN = "compressed-tensors-fp8-gemma", "compressed-tensors-mxfp4-qwen2"
DOWN, EXPERTS = "model.layers.0.mlp.down_proj", "model.layers.0.block_sparse_moe.experts"

IDS = torch.tensor([[5, 9, 33, 60, 7]])
SIZES = {"vocab_size": 64, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1, "head_dim": 16}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
# Each token goes to every expert, so that no rounding can tip the routing.
MOE = {"num_local_experts": 4, "num_experts_per_tok": 4}
NVFP4 = {"quant_method": "modelopt", "quant_algo": "NVFP4"}


def load(folder, device="cpu", **options):
    return tilejit.from_pretrained(folder, device=device, **options)


def stored(folder):
    return {key: tensor for path in folder.glob("model*.safetensors") for key, tensor in load_file(path).items()}


def store(tensors, path):
    save_file({key: tensor.contiguous().clone() for key, tensor in tensors.items()}, path, {"format": "pt"})


def assert_same_tensors(found, expected):
    assert found.keys() == expected.keys()
    for key, tensor in expected.items():
        assert (found[key].dtype, found[key].shape) == (tensor.dtype, tensor.shape), key
        assert torch.equal(raw(found[key]), raw(tensor)), key


def read_json(path):
    return json.loads(path.read_text())


def listed(folder, *words):
    """The problems that the command lists for the model."""
    command = [COMMAND, "shapes", "--model", folder, "--json", *words]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def edit_config(folder, **settings):
    (folder / "config.json").write_text(json.dumps(read_json(folder / "config.json") | settings))
    return folder


# ---- The producers' ----


def logits(model, name):
    return model(load_file(CHECKPOINTS / name / "expected.safetensors")["input_ids"].to(model.device)).logits


def logit_error(model, name):
    return error(logits(model, name), load_file(CHECKPOINTS / name / "expected.safetensors")["logits"])


def assert_gives_its_logits(model, name):
    """The expected ones have float32 activations, and these bf16 or, where the name says fp8, FP8."""
    assert logit_error(model, name) < (0.08 if "fp8" in name else 0.02)


def edited(name, folder, edit=len):
    """A copy in one file, after `edit` has changed the dictionary of tensors."""
    shutil.copytree(CHECKPOINTS / name, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("model*"))
    tensors = {key: tensor.clone() for key, tensor in stored(CHECKPOINTS / name).items()}
    edit(tensors)
    store(tensors, folder / "model.safetensors")
    return folder


def with_tensors(name, folder, tensors):
    return edited(name, folder, lambda old: old.update(tensors))


# ---- New ones ----


def random_model_of(config, auto=transformers.AutoModelForCausalLM):
    torch.manual_seed(0)
    model = auto.from_config(config, dtype=torch.bfloat16)
    for parameter in model.eval().requires_grad_(False).parameters():
        if parameter.dim() > 1:
            parameter.normal_(std=0.06)
    return model


def random_model(model_type, **sizes):
    return random_model_of(transformers.AutoConfig.for_model(model_type, **SIZES | sizes))


def converted(model, format, exclude=(), **options):
    """int4 gets groups that divide any K."""
    return tilejit.convert(model, format, exclude, group_size=32 if format == "int4" else None, **options)


def run(model):
    return model(input_ids=IDS.to(model.device), use_cache=False).logits


def random_nvfp4(name, n, k):
    """A layer's tensors as ModelOpt names them, and its values, which bf16 holds exactly."""
    data, scale = torch.randint(256, (n, k // 2), dtype=torch.uint8), torch.rand(n, k // 16) + 1
    w = tilejit.QTensor("nvfp4", data, scale.to(torch.float8_e4m3fn), 2.0 ** -int(torch.randint(6, 9, ())))
    tensors = {"weight": w.data, "weight_scale": w.scale, "weight_scale_2": w.global_scale}
    return {f"{name}.{suffix}": tensor for suffix, tensor in tensors.items()}, decode(w).bfloat16()


def write_quantized(model, folder, pattern):
    """Saves the model with new NVFP4 weights for the layers that match, and returns transformers' logits for them."""
    model.save_pretrained(folder)
    plain, packed = stored(folder), {}
    for key, tensor in plain.items():
        name = key.removesuffix(".weight")
        if name != key and re.search(pattern, name):
            tensors, plain[key] = random_nvfp4(name, *tensor.shape)
            packed |= tensors
    store(plain, folder / "decoded")
    store(plain | packed, folder / "packed")
    (folder / "decoded").replace(folder / "model.safetensors")
    expected = run(type(model).from_pretrained(folder, dtype=torch.float32)).detach()
    (folder / "packed").replace(folder / "model.safetensors")
    edit_config(folder, quantization_config=NVFP4)
    return expected
