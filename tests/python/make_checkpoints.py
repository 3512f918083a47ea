"""Writes tests/data/checkpoints with the producers' own libraries, and never with tilejit.

    pip install torch==2.11.0 transformers==5.17.0 accelerate compressed-tensors==0.21.0 nvidia-modelopt==0.49.0
    python tests/python/make_checkpoints.py

Each folder's expected.safetensors has `input_ids`, and the float32 `logits` of the weights as their producer decodes
them.
"""

import shutil
from pathlib import Path

import modelopt.torch.quantization as mtq
import torch
import transformers
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config, disable_quantization
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from modelopt.torch.export import export_hf_checkpoint
from modelopt.torch.quantization.qtensor import MXFP4QTensor, NVFP4QTensor
from safetensors.torch import load_file, save_file

FOLDER = Path(__file__).resolve().parents[1] / "data" / "checkpoints"
INPUT_IDS = torch.randint(3, 64, (2, 5), generator=torch.Generator().manual_seed(0))
SIZES = {"vocab_size": 64, "hidden_size": 128, "intermediate_size": 128, "head_dim": 32, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
EXPERTS = {"num_hidden_layers": 1, "num_experts_per_tok": 2, "intermediate_size": 64}


def random_model(model_type, seed=0, **sizes):
    """Layers differ in magnitude, so that one with another's global scale gives other logits."""
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(model_type, **SIZES | sizes)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        if "norm" not in name:
            parameter.normal_(std=0.04 + 0.08 * torch.rand(()).item())
    return model


def random_expert_model(model_type, **sizes):
    """One whose routing is far from any tie that rounding could tip."""
    for seed in range(1000):
        model = random_model(model_type, seed, **EXPERTS | sizes)
        mlp, seen = model.model.layers[0].mlp, []
        router = mlp.router if model_type == "gpt_oss" else mlp.gate
        with router.register_forward_hook(lambda module, inputs, outputs: seen.append(outputs[0])):  # noqa: B023
            model(INPUT_IDS)
        ranked = seen[0].float().sort(descending=True).values
        if (ranked[:, 1] - ranked[:, 2]).min() > 0.4 * ranked.std():
            return model
    raise RuntimeError("no seed gives a clear routing")


def save_expected(folder, decoded):
    logits = decoded.float()(INPUT_IDS).logits
    save_file({"input_ids": INPUT_IDS, "logits": logits}, folder / "expected.safetensors")


def write_compressed_tensors(folder, model, scheme, **options):
    """Calibrates as llm-compressor's min-max observer does."""
    peaks = {}
    hooks = [
        module.register_forward_pre_hook(lambda module, inputs: peaks.update({module: inputs[0].aminmax()}))
        for module in model.modules()
        if isinstance(module, torch.nn.Linear)
    ]
    model(INPUT_IDS)
    for hook in hooks:
        hook.remove()
    apply_quantization_config(model, QuantizationConfig(config_groups={scheme: ["Linear"]}, ignore=["lm_head"]))
    for module in model.modules():
        if not hasattr(module, "quantization_scheme"):
            continue
        arguments, global_scale = module.quantization_scheme.weights, None
        if hasattr(module, "weight_global_scale"):
            global_scale = module.weight_global_scale.copy_(generate_gparam(*module.weight.aminmax()))
        if hasattr(module, "input_global_scale"):
            module.input_global_scale.copy_(generate_gparam(*peaks[module]))
        blocks = module.weight.unflatten(1, (-1, arguments.group_size or module.in_features))
        module.weight_scale.copy_(calculate_qparams(*blocks.aminmax(dim=-1), arguments, global_scale)[0])

    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder, **options)
    compressor.update_config(folder)
    compressor.decompress_model(model)
    model.apply(disable_quantization)
    save_expected(folder, model)


def write_modelopt(folder, model):
    config = transformers.AutoConfig.for_model(**model.config.to_dict())
    model.config.architectures = [type(model).__name__]
    mtq.quantize(model, mtq.NVFP4_DEFAULT_CFG, lambda model: model(INPUT_IDS))
    export_hf_checkpoint(model, export_dir=folder)

    tensors = load_file(folder / "model.safetensors")
    for name in [key.removesuffix(".weight_scale_2") for key in tensors if key.endswith(".weight_scale_2")]:
        data = tensors[f"{name}.weight"]
        weight = NVFP4QTensor(torch.Size([data.shape[0], 2 * data.shape[1]]), torch.float32, data)
        scales = {"scale": tensors.pop(f"{name}.weight_scale"), "double_scale": tensors.pop(f"{name}.weight_scale_2")}
        tensors[f"{name}.weight"] = weight.dequantize(torch.float32, block_sizes={-1: 16}, **scales)
        del tensors[f"{name}.input_scale"]
    kind = getattr(transformers, model.config.architectures[0])
    save_expected(folder, kind.from_pretrained(None, config=config, state_dict=tensors, dtype=torch.float32))


def write_gpt_oss(folder, model):
    """transformers encodes MXFP4 only on a GPU, so ModelOpt does, as in its gpt-oss recipe. transformers decodes it."""
    tensors = model.state_dict()
    for name in [key for key in tensors if key.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
        weight = tensors.pop(name).transpose(1, 2).contiguous()
        quantized, scales = MXFP4QTensor.quantize(weight, block_size=32)
        tensors[f"{name}_blocks"] = quantized._quantized_data.view(*weight.shape[:2], -1, 16)
        tensors[f"{name}_scales"] = scales.view(*weight.shape[:2], -1)
    unquantized = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]
    model.config.quantization_config = {"quant_method": "mxfp4", "modules_to_not_convert": unquantized}
    model.config.architectures = [type(model).__name__]
    model.config.save_pretrained(folder)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    decode = transformers.Mxfp4Config(dequantize=True)
    save_expected(folder, type(model).from_pretrained(folder, quantization_config=decode))


def main():
    for folder in FOLDER.glob("*/"):
        shutil.rmtree(folder)
    torch.set_grad_enabled(False)
    write_compressed_tensors(
        FOLDER / "compressed-tensors-nvfp4-llama", random_model("llama"), "NVFP4", max_shard_size="100KB"
    )
    qwen = random_model("qwen2", num_hidden_layers=1, tie_word_embeddings=True)
    write_compressed_tensors(FOLDER / "compressed-tensors-mxfp4-qwen2", qwen, "MXFP4A16")
    write_compressed_tensors(
        FOLDER / "compressed-tensors-fp8-gemma", random_model("gemma", num_hidden_layers=1), "FP8_DYNAMIC"
    )
    write_gpt_oss(FOLDER / "gpt-oss", random_expert_model("gpt_oss", num_local_experts=4))
    write_modelopt(FOLDER / "modelopt-nvfp4-qwen3", random_model("qwen3", num_hidden_layers=1))
    write_modelopt(FOLDER / "modelopt-nvfp4-mixtral", random_expert_model("mixtral", num_local_experts=4))


if __name__ == "__main__":
    main()
