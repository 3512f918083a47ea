"""Checkpoints with expected logits: those of tests/data, and new ones whose logits transformers computes."""

import json
import re
import shutil
from pathlib import Path
from typing import NamedTuple

import torch
import transformers
from dialects import DIALECTS
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).resolve().parents[2]
STORED = ROOT / "tests" / "data" / "checkpoints"
VOCABULARY = 64

# The expected logits have float32 activations. These are the bounds of tests/python, for 16 bits and for FP8.
BOUND, FP8_BOUND = 0.02, 0.08

SIZES = {"vocab_size": VOCABULARY, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 1}
SIZES |= {"head_dim": 64, "num_attention_heads": 4, "num_key_value_heads": 2, "tie_word_embeddings": False}
SIZES |= {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
EXPERTS = {"model_type": "qwen3_moe", "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 256}
PROJECTIONS = r".*_proj"


class Checkpoint(NamedTuple):
    folder: Path
    ids: torch.Tensor
    logits: torch.Tensor
    bound: float
    decoded: torch.nn.Module | None = None  # the float32 model that gave the logits

    def edit(self, change):
        """Lets `change` edit the dictionary of tensors."""
        tensors = {key: tensor.clone() for key, tensor in load_file(self.folder / "model.safetensors").items()}
        change(tensors)
        save_file(tensors, self.folder / "model.safetensors")


def stored(name, scratch):
    """A copy without the expected logits, which vLLM would take for weights."""
    folder = shutil.copytree(STORED / name, scratch / name, ignore=shutil.ignore_patterns("expected*"))
    expected = load_file(STORED / name / "expected.safetensors")
    return Checkpoint(folder, expected["input_ids"], expected["logits"], FP8_BOUND if "fp8" in name else BOUND)


def quantization_config(by_pattern):
    first = next(iter(by_pattern.values()))
    if "quant_method" in first.config:
        return first.config
    groups = {
        f"group_{index}": dialect.config | {"targets": [f"re:{pattern}$"]}
        for index, (pattern, dialect) in enumerate(by_pattern.items())
    }
    config = {"quant_method": "compressed-tensors", "quantization_status": "compressed", "ignore": []}
    return config | {"format": first.config["format"], "config_groups": groups}


def random_tensors(config, folder):
    """In the names of a checkpoint, which has a layer for each expert."""
    transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    tensors = load_file(folder / "model.safetensors")
    for key in [key for key in tensors if key.endswith(".experts.down_proj")]:  # Llama 4 saves stacks, [E, K, N]
        name, stack = key.removesuffix(".down_proj"), tensors.pop(key)
        del tensors[f"{name}.gate_up_proj"]
        for index, down in enumerate(stack):
            parts = {"gate_proj": down, "up_proj": down, "down_proj": down.T}
            tensors |= {f"{name}.{index}.{part}.weight": tensor for part, tensor in parts.items()}
    return {
        key: tensor.clone() if "norm" in key else 0.08 * torch.randn_like(tensor) for key, tensor in tensors.items()
    }


def stack_llama4_experts(values, experts):
    for name in [key.removesuffix(".0.down_proj.weight") for key in values if key.endswith(".0.down_proj.weight")]:
        gate, up, down = (
            torch.stack([values.pop(f"{name}.{index}.{part}.weight").T for index in range(experts)])
            for part in ("gate_proj", "up_proj", "down_proj")
        )
        values |= {f"{name}.gate_up_proj": torch.cat([gate, up], -1), f"{name}.down_proj": down}


def draw_clear_routers(model, ids, top_k):
    """Draws each router until no token is near a tie that rounding could tip. Returns their weights by name."""
    routers = {name: module for name, module in model.named_modules() if name.endswith((".gate", ".router"))}
    for router in routers.values():
        inputs = []
        with router.register_forward_pre_hook(lambda _, arguments, inputs=inputs: inputs.append(arguments[0])):
            model(ids)
        while True:
            router.weight.copy_((0.08 * torch.randn_like(router.weight)).bfloat16())
            ranked = (inputs[0].flatten(0, -2) @ router.weight.T).sort(descending=True).values
            if top_k == ranked.shape[1] or (ranked[:, top_k - 1] - ranked[:, top_k]).min() > 0.3 * ranked.std():
                break
    return {f"{name}.weight": router.weight.bfloat16() for name, router in routers.items()}


@torch.no_grad()
def written(folder, dialects, seed=0, model_type="llama", **sizes):
    """`dialects` is a name for every projection, or has a dialect or its name for each pattern of layers' names."""
    by_pattern = {PROJECTIONS: dialects} if isinstance(dialects, str) else dialects
    by_pattern = {pattern: DIALECTS[each] if isinstance(each, str) else each for pattern, each in by_pattern.items()}
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(model_type, **SIZES | sizes)
    tensors = random_tensors(config, folder)
    values = {key: tensor.float() for key, tensor in tensors.items()}
    for name in sorted(key.removesuffix(".weight") for key in values if key.endswith(".weight")):
        for dialect in [dialect for pattern, dialect in by_pattern.items() if re.fullmatch(pattern, name)][:1]:
            quantized, values[f"{name}.weight"] = dialect.write(*tensors.pop(f"{name}.weight").shape)
            tensors |= {f"{name}.{suffix}": tensor.contiguous() for suffix, tensor in quantized.items()}

    if model_type == "llama4_text":
        stack_llama4_experts(values, config.num_local_experts)
    settings = json.loads((folder / "config.json").read_text())
    kind = getattr(transformers, settings["architectures"][0])
    model = kind.from_pretrained(None, config=config, state_dict=values, dtype=torch.float32)
    ids = torch.randint(3, VOCABULARY, (2, 5))
    for key, router in draw_clear_routers(model, ids, getattr(config, "num_experts_per_tok", 0)).items():
        tensors[key if key in tensors else key.replace(".mlp.", ".block_sparse_moe.")] = router  # Mixtral's name
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(settings | {"quantization_config": quantization_config(by_pattern)}))
    bound = FP8_BOUND if any(dialect.fp8_inputs for dialect in by_pattern.values()) else BOUND
    return Checkpoint(folder, ids, model(ids).logits, bound, model)
