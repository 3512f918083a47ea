"""Checkpoints with the shapes of real models and random weights, for the benchmarks of whole models."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import save_file
from torch import Tensor

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

_COMMON: dict[str, Any] = {"dtype": "bfloat16", "hidden_act": "silu", "tie_word_embeddings": False}
_COMMON |= {"max_position_embeddings": 8192, "rms_norm_eps": 1e-5}
MODELS: dict[str, dict[str, Any]] = {
    "dense": {  # Llama-3.1-8B
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": 128256,
        "num_hidden_layers": 32,
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "head_dim": 128,
    },
    "experts": {  # Qwen3-30B-A3B, with half of its layers
        "architectures": ["Qwen3MoeForCausalLM"],
        "model_type": "qwen3_moe",
        "vocab_size": 151936,
        "num_hidden_layers": 24,
        "hidden_size": 2048,
        "moe_intermediate_size": 768,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "norm_topk_prob": True,
        "num_attention_heads": 32,
        "num_key_value_heads": 4,
        "head_dim": 128,
    },
}


def _bytes(n: int, columns: int, least: int = 0, end: int = 256) -> Tensor:
    return torch.randint(least, end, (n, columns), dtype=torch.uint8, device=DEVICE)


def _normal(n: int, k: int, deviation: float) -> Tensor:
    return (torch.randn(n, k, device=DEVICE) * deviation).bfloat16()


# Each format's weights are about 0.007 in size. Layers then add little to a token's embedding, so that tokens stay
# unlike each other and go to different experts.


def _nvfp4(n: int, k: int) -> dict[str, Tensor]:
    scale = _bytes(n, k // 16, 0x68, 0x78).view(torch.float8_e4m3fn)  # 64 to 240
    scalars = {"weight_scale_2": torch.tensor(2e-5), "input_scale": torch.tensor(0.01)}
    return {"weight": _bytes(n, k // 2), "weight_scale": scale} | scalars


def _fp8_block(n: int, k: int) -> dict[str, Tensor]:
    scale = (0.5 + torch.rand(-(-n // 128), -(-k // 128))) * 1e-4
    return {"weight": _normal(n, k, 70).clamp(-448, 448).to(torch.float8_e4m3fn), "weight_scale_inv": scale}


def _int4(n: int, k: int) -> dict[str, Tensor]:
    # Scales of either sign, since the mean of random codes is not the zero point.
    packed, scale = _bytes(n, k // 2).view(torch.int32), _normal(n, k // 128, 0.0015)
    return {"weight_packed": packed, "weight_scale": scale, "weight_shape": torch.tensor([n, k])}


class Format(NamedTuple):
    draw: Callable[[int, int], dict[str, Tensor]]  # by suffix, the tensors of N × K weights
    config: dict[str, Any]
    exclusions: str  # the config's key for the layers that are not quantized


_INT4 = {"type": "int", "num_bits": 4, "strategy": "group", "group_size": 128, "symmetric": True}
FORMATS = {
    "nvfp4": Format(_nvfp4, {"quant_method": "modelopt", "quant_algo": "NVFP4", "group_size": 16}, "ignore"),
    "fp8-block": Format(
        _fp8_block,
        {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]},
        "ignored_layers",
    ),
    "int4": Format(
        _int4,
        {
            "quant_method": "compressed-tensors",
            "format": "pack-quantized",
            "config_groups": {"group_0": {"targets": ["Linear"], "weights": _INT4}},
        },
        "ignore",
    ),
}


def _projections(config: dict[str, Any]) -> Iterator[tuple[str, int, int]]:
    """The name, N and K of each in one layer."""
    hidden = config["hidden_size"]
    queries, keys = (config[heads] * config["head_dim"] for heads in ("num_attention_heads", "num_key_value_heads"))
    for name, n, k in ("q", queries, hidden), ("k", keys, hidden), ("v", keys, hidden), ("o", hidden, queries):
        yield f"self_attn.{name}_proj", n, k
    width = config.get("moe_intermediate_size") or config["intermediate_size"]
    for mlp in [f"mlp.experts.{expert}" for expert in range(config.get("num_experts", 0))] or ["mlp"]:
        for name, n, k in ("gate", width, hidden), ("up", width, hidden), ("down", hidden, width):
            yield f"{mlp}.{name}_proj", n, k


def _layer(config: dict[str, Any], format: Format) -> dict[str, Tensor]:
    norms = dict.fromkeys(("input_layernorm", "post_attention_layernorm"), config["hidden_size"])
    tensors = {}
    if "num_experts" in config:
        norms |= dict.fromkeys(("self_attn.q_norm", "self_attn.k_norm"), config["head_dim"])
        tensors["mlp.gate.weight"] = _normal(config["num_experts"], config["hidden_size"], 0.02)
    tensors |= {f"{name}.weight": torch.ones(size, dtype=torch.bfloat16) for name, size in norms.items()}
    for name, n, k in _projections(config):
        tensors |= {f"{name}.{suffix}": tensor for suffix, tensor in format.draw(n, k).items()}
    return tensors


def write(folder: Path, model: str, format: str, changes: dict[str, Any]) -> None:
    """`changes` replace keys of the model's config."""
    torch.manual_seed(0)
    config, chosen = _COMMON | MODELS[model] | changes, FORMATS[format]
    folder.mkdir(parents=True)
    layers = [f"model.layers.{index}" for index in range(config["num_hidden_layers"])]
    files: dict[str, str] = {}  # by tensor

    def save(tensors: dict[str, Tensor], stem: str) -> None:
        save_file(tensors, folder / f"{stem}.safetensors")
        files.update(dict.fromkeys(tensors, f"{stem}.safetensors"))

    for layer in layers:
        save({f"{layer}.{name}": tensor for name, tensor in _layer(config, chosen).items()}, layer)
    shape = config["vocab_size"], config["hidden_size"]
    ends = {"model.embed_tokens.weight": _normal(*shape, 1), "lm_head.weight": _normal(*shape, 0.02)}
    save(ends | {"model.norm.weight": torch.ones(shape[1], dtype=torch.bfloat16)}, "ends")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))

    routers = [f"{layer}.mlp.gate" for layer in layers if "num_experts" in config]
    config["quantization_config"] = chosen.config | {chosen.exclusions: ["lm_head", *routers]}
    (folder / "config.json").write_text(json.dumps(config, indent=2))
