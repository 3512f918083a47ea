"""Writes the missing folders of tests/data/checkpoints with the producers' own libraries, and never with tilejit.

    pip install torch==2.11.0 transformers==5.17.0 accelerate compressed-tensors==0.21.0 nvidia-modelopt==0.49.0
    pip install --no-deps auto-gptq==0.7.1 autoawq==0.2.9
    python tests/python/make_checkpoints.py

Each folder's expected.safetensors has `input_ids`, and the float32 `logits` of the weights as their producer decodes
them.
"""

import copy
import importlib
import importlib.util
import sys
from pathlib import Path

import modelopt.torch.quantization as mtq
import torch
import transformers
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization import (
    QuantizationConfig,
    apply_quantization_config,
    disable_quantization,
    preset_name_to_scheme,
)
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from modelopt.torch.export import export_hf_checkpoint
from modelopt.torch.quantization.qtensor import FP8QTensor, MXFP4QTensor, MXFP8QTensor, NVFP4QTensor
from safetensors.torch import load_file, save_file

FOLDER = Path(__file__).resolve().parents[1] / "data" / "checkpoints"
INPUT_IDS = torch.randint(3, 64, (2, 5), generator=torch.Generator().manual_seed(0))
SIZES = {"vocab_size": 64, "hidden_size": 128, "intermediate_size": 128, "head_dim": 32, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
EXPERTS = {"num_hidden_layers": 1, "num_experts_per_tok": 2, "intermediate_size": 64}
# Two blocks of 128 along K. In the fused qkv a block would straddle k and v.
BLOCKS = {"num_hidden_layers": 1, "hidden_size": 256}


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


def weight_ranges(weight, arguments):
    if arguments.strategy == "tensor":
        return weight.aminmax()
    if arguments.strategy != "block":
        return weight.unflatten(1, (-1, arguments.group_size or weight.shape[1])).aminmax(dim=-1)
    blocks = [rows.split(128, 1) for rows in weight.split(128)]
    return (
        torch.stack([torch.stack([end(block) for block in row]) for row in blocks]) for end in (torch.min, torch.max)
    )


def write_compressed_tensors(folder, model, schemes, **options):
    """Calibrates as llm-compressor's min-max observer does. `schemes` has the targets of each preset."""
    peaks = {}
    hooks = [
        module.register_forward_pre_hook(lambda module, inputs: peaks.update({module: inputs[0].aminmax()}))
        for module in model.modules()
        if isinstance(module, torch.nn.Linear)
    ]
    model(INPUT_IDS)
    for hook in hooks:
        hook.remove()
    groups = {f"group_{index}": preset_name_to_scheme(*each) for index, each in enumerate(schemes.items())}
    apply_quantization_config(model, QuantizationConfig(config_groups=groups, ignore=["lm_head"]))
    for module in model.modules():
        if not hasattr(module, "quantization_scheme"):
            continue
        arguments, global_scale = module.quantization_scheme.weights, None
        if hasattr(module, "weight_global_scale"):
            global_scale = module.weight_global_scale.copy_(generate_gparam(*module.weight.aminmax()))
        if hasattr(module, "input_global_scale"):
            module.input_global_scale.copy_(generate_gparam(*peaks[module]))
        if hasattr(module, "input_scale"):
            module.input_scale.copy_(calculate_qparams(*peaks[module], module.quantization_scheme.input_activations)[0])
        scale, zero = calculate_qparams(*weight_ranges(module.weight, arguments), arguments, global_scale)
        module.weight_scale.copy_(scale)
        if not arguments.symmetric:
            module.weight_zero_point.copy_(zero)

    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder, **options)
    compressor.update_config(folder)
    compressor.decompress_model(model)
    model.apply(disable_quantization)
    save_expected(folder, model)


def decode_modelopt(data, scale, global_scale):
    if global_scale is not None:
        weight = NVFP4QTensor(torch.Size([*data.shape[:-1], 2 * data.shape[-1]]), torch.float32, data)
        return weight.dequantize(torch.float32, block_sizes={-1: 16}, scale=scale, double_scale=global_scale)
    if scale.dtype == torch.uint8:
        return MXFP8QTensor(data.shape, torch.float32, data).dequantize(torch.float32, scale=scale)
    blocks = {"block_sizes": {-1: 128, -2: 128}, "scale": scale[:, 0, :, 0]} if scale.dim() == 4 else {"scale": scale}
    return FP8QTensor(data.shape, torch.float32, data).dequantize(torch.float32, **blocks)


def write_modelopt(folder, model, recipe=mtq.NVFP4_DEFAULT_CFG):
    config = transformers.AutoConfig.for_model(**model.config.to_dict())
    model.config.architectures = [type(model).__name__]
    mtq.quantize(model, recipe, lambda model: model(INPUT_IDS))
    export_hf_checkpoint(model, export_dir=folder)

    tensors = load_file(folder / "model.safetensors")
    for name in [key.removesuffix("weight_scale") for key in tensors if key.endswith("weight_scale")]:
        scale, global_scale = tensors.pop(f"{name}weight_scale"), tensors.pop(f"{name}weight_scale_2", None)
        tensors.pop(f"{name}input_scale", None)
        if name.endswith("."):
            tensors[f"{name}weight"] = decode_modelopt(tensors[f"{name}weight"], scale, global_scale)
        else:  # a stack of experts, [E, K, N]
            tensors[name[:-1]] = decode_modelopt(
                tensors[name[:-1]].mT.contiguous(), scale.mT.contiguous(), global_scale
            ).mT
    kind = getattr(transformers, model.config.architectures[0])
    save_expected(folder, kind.from_pretrained(None, config=config, state_dict=tensors, dtype=torch.float32))


def with_fp8_attention(recipe):
    recipe = copy.deepcopy(recipe)
    for quantizer in ("weight_quantizer", "input_quantizer"):
        recipe["quant_cfg"].append(
            {"quantizer_name": f"*self_attn*{quantizer}", "cfg": {"num_bits": (4, 3), "axis": None}}
        )
    return recipe


def import_alone(name):
    """Without the __init__ of the packages around it, which need an older transformers."""
    parts = name.split(".")
    for package in (".".join(parts[:end]) for end in range(1, len(parts))):
        if package not in sys.modules:
            sys.modules[package] = importlib.util.module_from_spec(importlib.util.find_spec(package))
    return importlib.import_module(name)


def pack_gptq(linear, group_size):
    quantizer = import_alone("auto_gptq.quantization.quantizer").Quantizer()
    quantizer.configure(4, perchannel=True, sym=False)
    quantizer.find_params(linear.weight.float().view(-1, group_size), weight=True)
    linear.weight.copy_(quantizer.quantize(linear.weight.float().view(-1, group_size)).view_as(linear.weight))
    kind = import_alone("auto_gptq.nn_modules.qlinear.qlinear_cuda_old").QuantLinear
    packed = kind(4, group_size, linear.in_features, linear.out_features, linear.bias is not None, use_cuda_fp16=False)
    packed.pack(
        linear, *(each.view(linear.out_features, -1) for each in (quantizer.scale, quantizer.zero)), packed.g_idx
    )
    packed.autogptq_cuda_available = False
    identity = torch.eye(linear.in_features, dtype=torch.float16)
    return packed.state_dict(), (packed(identity) - packed(0 * identity)).T


def pack_awq(linear, group_size):
    """Rounds to the nearest of 16 steps between a group's least and greatest weight."""
    groups = linear.weight.float().unflatten(1, (-1, group_size))
    least, most = groups.aminmax(dim=-1)
    scales = ((most - least) / 15).half()
    zeros = (-least / scales).round().clamp(0, 15)
    codes = (groups / scales[..., None] + zeros[..., None]).round().clamp(0, 15)
    linear.weight.copy_(((codes - zeros[..., None]) * scales[..., None]).flatten(1))
    kind = import_alone("awq.modules.linear.gemm").WQLinear_GEMM
    packed = kind.from_linear(linear, 4, group_size, scales=scales.T.contiguous(), zeros=zeros.T.contiguous())
    decode = import_alone("awq.utils.packing_utils").dequantize_gemm
    return packed.state_dict(), decode(packed.qweight, packed.qzeros, packed.scales, 4, group_size).T


def write_packed(folder, model, pack, scheme):
    tensors = {key: tensor.clone() for key, tensor in model.half().state_dict().items()}
    for name, module in model.named_modules():
        if name.endswith("_proj"):
            packed, values = pack(module, scheme["group_size"])
            module.weight.copy_(values)
            del tensors[f"{name}.weight"]
            tensors |= {f"{name}.{key}": tensor.contiguous() for key, tensor in packed.items()}
    model.config.update({"quantization_config": scheme, "architectures": [type(model).__name__], "dtype": "float16"})
    model.config.save_pretrained(folder)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    save_expected(folder, model)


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


def one_layer(model_type="llama", **sizes):
    return random_model(model_type, **{"num_hidden_layers": 1} | sizes)


def mixtral():
    return random_expert_model("mixtral", num_local_experts=4)


def llama4():
    return one_layer("llama4_text", num_local_experts=2, num_experts_per_tok=2, intermediate_size=64)


MIXED = {"FP8": ["re:.*self_attn"], "MXFP8A16": ["re:.*(gate|up)_proj"], "W4A16_ASYM": ["re:.*down_proj"]}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": False, "sym": False}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 64, "zero_point": True, "version": "gemm"}
ALL = ["Linear"]
WRITERS = {
    "compressed-tensors-nvfp4-llama": lambda to: write_compressed_tensors(
        to, random_model("llama"), {"NVFP4": ALL}, max_shard_size="100KB"
    ),
    "compressed-tensors-mxfp4-qwen2": lambda to: write_compressed_tensors(
        to, one_layer("qwen2", tie_word_embeddings=True), {"MXFP4A16": ALL}
    ),
    "compressed-tensors-fp8-gemma": lambda to: write_compressed_tensors(to, one_layer("gemma"), {"FP8_DYNAMIC": ALL}),
    "compressed-tensors-fp8-block": lambda to: write_compressed_tensors(to, one_layer(**BLOCKS), {"FP8_BLOCK": ALL}),
    "compressed-tensors-fp8-mixed": lambda to: write_compressed_tensors(to, one_layer(intermediate_size=256), MIXED),
    "compressed-tensors-int4": lambda to: write_compressed_tensors(to, one_layer(**BLOCKS), {"W4A16": ALL}),
    "gpt-oss": lambda to: write_gpt_oss(to, random_expert_model("gpt_oss", num_local_experts=4)),
    "modelopt-nvfp4-qwen3": lambda to: write_modelopt(to, one_layer("qwen3")),
    "modelopt-nvfp4-mixtral": lambda to: write_modelopt(to, mixtral()),
    "modelopt-nvfp4-llama4": lambda to: write_modelopt(to, llama4()),
    "modelopt-fp8-mixed": lambda to: write_modelopt(to, mixtral(), with_fp8_attention(mtq.NVFP4_DEFAULT_CFG)),
    "modelopt-blocks": lambda to: write_modelopt(
        to, one_layer(**BLOCKS, num_key_value_heads=4), mtq.FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG
    ),
    "modelopt-mx8": lambda to: write_modelopt(to, one_layer(), mtq.MXFP8_DEFAULT_CFG),
    "gptq": lambda to: write_packed(to, one_layer("qwen2"), pack_gptq, GPTQ),
    "awq": lambda to: write_packed(to, one_layer(), pack_awq, AWQ),
}


def main():
    torch.set_grad_enabled(False)
    for name, write in WRITERS.items():
        if not (FOLDER / name).exists():
            write(FOLDER / name)


if __name__ == "__main__":
    main()
