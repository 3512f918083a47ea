"""Random weights as each producer stores them, with their values and the config that describes them.

Nothing here uses tilejit. A writer takes N and K, and gives the tensors by suffix and the [N, K] values.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


def around(value, *shape):
    """Scales differ by up to three times, so that one in another's place shows."""
    return value * (0.5 + torch.rand(shape))


def spread(scale, n, k, rows=1, columns=None):
    return scale.float().repeat_interleave(rows, 0)[:n].repeat_interleave(columns or k // scale.shape[1], 1)[:, :k]


def fp4(n, k):
    codes = torch.randint(16, (n, k))
    return (codes[:, 0::2] | codes[:, 1::2] << 4).to(torch.uint8), E2M1[codes]


def fp8(n, k):
    return (torch.randn(n, k) * 64).to(torch.float8_e4m3fn)


def words(codes, bits=4, order=None):
    """Packs the last dimension into int32, from the lowest bits."""
    groups = codes.unflatten(-1, (-1, 32 // bits))
    groups = groups[..., order] if order else groups
    return (groups << bits * torch.arange(32 // bits)).sum(-1).to(torch.int32)


def nvfp4(n, k, names=("weight", "weight_scale_2", "input_scale")):
    data, values = fp4(n, k)
    scale, global_scale = around(64, n, k // 16).to(torch.float8_e4m3fn), around(3e-4)
    stored = 1 / global_scale[None] if "global" in names[1] else global_scale
    tensors = dict(zip(names, (data, stored, torch.ones_like(stored)), strict=False))
    return tensors | {"weight_scale": scale}, values * spread(scale, n, k) * global_scale


def mxfp4(n, k):
    data, values = fp4(n, k)
    scale = torch.randint(120, 123, (n, k // 32), dtype=torch.uint8)
    return {"weight_packed": data, "weight_scale": scale}, values * spread(2 ** (scale - 127.0), n, k)


def mxfp8(n, k):
    data, scale = fp8(n, k), torch.randint(116, 118, (n, k // 32), dtype=torch.uint8)
    return {"weight": data, "weight_scale": scale}, data.float() * spread(2 ** (scale - 127.0), n, k)


def fp8_tensor(n, k, static=True):
    data, scale = fp8(n, k), around(8e-4)
    calibrated = {"input_scale": torch.tensor(0.0625)} if static else {}
    return {"weight": data, "weight_scale": scale} | calibrated, data.float() * scale


def fp8_row(n, k, flat=False):
    data, scale = fp8(n, k), around(8e-4, n, 1)
    return {"weight": data, "weight_scale": scale.flatten() if flat else scale}, data.float() * scale


def fp8_block(n, k, name="weight_scale", block=128):
    data, scale = fp8(n, k), around(8e-4, -(-n // block), -(-k // block))
    return {"weight": data, name: scale}, data.float() * spread(scale, n, k, block, block)


def integers(n, k, group_size, symmetric, bits=4):
    """Codes, scales that either 16-bit type holds exactly, zero points and values."""
    groups, middle = (k // group_size if group_size > 0 else 1), 1 << bits - 1
    codes, scale = torch.randint(1, 2 * middle, (n, groups * (k // groups))), around(0.1 / middle, n, groups).bfloat16()
    zero = torch.full((n, groups), middle) if symmetric else torch.randint(middle - 2, middle + 3, (n, groups))
    return codes, scale, zero, (codes - spread(zero, n, k)) * spread(scale, n, k)


def compressed_integers(n, k, group_size, symmetric, bits=4):
    codes, scale, zero, values = integers(n, k, group_size, symmetric, bits)
    tensors = {"weight_packed": words(codes, bits), "weight_scale": scale, "weight_shape": torch.tensor([n, k])}
    return tensors | ({} if symmetric else {"weight_zero_point": words(zero.T, bits).T}), values


def gptq(n, k, group_size, symmetric, zero_offset=1):
    codes, scale, zero, values = integers(n, k, group_size, symmetric)
    index = (torch.arange(k) // (group_size if group_size > 0 else k)).int()
    return {"qweight": words(codes).T, "scales": scale.T, "qzeros": words(zero.T - zero_offset), "g_idx": index}, values


def awq(n, k, group_size):
    codes, scale, zero, values = integers(n, k, group_size, symmetric=False)
    packed = {"qweight": words(codes.T, order=AWQ_ORDER), "qzeros": words(zero.T, order=AWQ_ORDER)}
    return packed | {"scales": scale.T}, values


class Dialect(NamedTuple):
    format: str  # in the plugin's log
    write: Callable
    config: dict  # the quantization_config, or for compressed-tensors one of its groups
    fp8_inputs: bool = False


def modelopt(format, algorithm, write, fp8_inputs=False, **more):
    config = {"quant_method": "modelopt", "quant_algo": algorithm, "ignore": ["lm_head", "*.gate", "*.router"]}
    return Dialect(format, write, config | more, fp8_inputs)


def compressed(format, layout, write, weights, inputs=None):
    group = {"format": layout, "weights": weights, "input_activations": inputs}
    return Dialect(format, write, group, fp8_inputs=format.startswith("fp8") and inputs is not None)


def compressed_int(group_size, symmetric=True, bits=4):
    grouping = {"strategy": "group", "group_size": group_size} if group_size > 0 else {"strategy": "channel"}
    write = functools.partial(compressed_integers, group_size=group_size, symmetric=symmetric, bits=bits)
    weights = {"type": "int", "num_bits": bits, "symmetric": symmetric} | grouping
    return compressed("int4", "pack-quantized", write, weights)


def plain_fp8(format, write, **config):
    usual = {"quant_method": "fp8", "activation_scheme": "dynamic", "ignored_layers": ["model.layers.0.mlp.gate"]}
    return Dialect(format, write, usual | config, fp8_inputs=True)


def gptq_dialect(group_size, symmetric, version=1):
    config = {"quant_method": "gptq", "bits": 4, "group_size": group_size, "desc_act": False, "sym": symmetric}
    config["checkpoint_format"] = "gptq" if version == 1 else "gptq_v2"
    write = functools.partial(gptq, group_size=group_size, symmetric=symmetric, zero_offset=2 - version)
    return Dialect("int4", write, config)


FP8 = {"type": "float", "num_bits": 8}
BY_TENSOR, BY_ROW = FP8 | {"strategy": "tensor"}, FP8 | {"strategy": "channel"}
BY_BLOCK = FP8 | {"strategy": "block", "block_structure": [128, 128]}
BY_TOKEN = FP8 | {"strategy": "token", "dynamic": True}
BY_GROUP = FP8 | {"strategy": "group", "group_size": 128, "dynamic": True}
NVFP4 = {"type": "float", "num_bits": 4, "strategy": "tensor_group", "group_size": 16}
MX = {"type": "float", "strategy": "group", "group_size": 32, "scale_dtype": "torch.uint8"}
COMPRESSED_NAMES = ("weight_packed", "weight_global_scale", "input_global_scale")
FLOATS = "float-quantized"

DIALECTS = {
    "modelopt-nvfp4": modelopt("nvfp4", "NVFP4", nvfp4, group_size=16),
    "modelopt-nvfp4-a16": modelopt("nvfp4", "W4A16_NVFP4", nvfp4, group_size=16),
    "modelopt-mxfp8": modelopt("mxfp8", "MXFP8", mxfp8),
    "modelopt-fp8": modelopt("fp8-tensor", "FP8", fp8_tensor, fp8_inputs=True),
    "modelopt-fp8-row": modelopt(
        "fp8-row", "FP8_PER_CHANNEL_PER_TOKEN", functools.partial(fp8_row, flat=True), fp8_inputs=True
    ),
    "compressed-nvfp4": compressed(
        "nvfp4",
        "nvfp4-pack-quantized",
        functools.partial(nvfp4, names=COMPRESSED_NAMES),
        NVFP4,
        NVFP4 | {"dynamic": "local"},
    ),
    "compressed-nvfp4-a16": compressed(
        "nvfp4", "nvfp4-pack-quantized", functools.partial(nvfp4, names=COMPRESSED_NAMES[:2]), NVFP4
    ),
    "compressed-mxfp4": compressed("mxfp4", "mxfp4-pack-quantized", mxfp4, MX | {"num_bits": 4}),
    "compressed-mxfp4-a8": compressed("mxfp4", "mxfp4-pack-quantized", mxfp4, MX | {"num_bits": 4}, BY_GROUP),
    "compressed-mxfp8": compressed("mxfp8", "mxfp8-quantized", mxfp8, MX | {"num_bits": 8}),
    "compressed-fp8": compressed("fp8-tensor", FLOATS, fp8_tensor, BY_TENSOR, BY_TENSOR),
    "compressed-fp8-row": compressed("fp8-row", FLOATS, fp8_row, BY_ROW, BY_TOKEN),
    "compressed-fp8-row-a16": compressed("fp8-row", FLOATS, fp8_row, BY_ROW),
    "compressed-fp8-block": compressed("fp8-block", FLOATS, fp8_block, BY_BLOCK, BY_GROUP),
    "compressed-int4": compressed_int(32),
    "compressed-int4-zeros": compressed_int(64, symmetric=False),
    "compressed-int4-row": compressed_int(-1),
    "fp8-static": plain_fp8("fp8-tensor", fp8_tensor, activation_scheme="static"),
    "fp8-dynamic": plain_fp8("fp8-tensor", functools.partial(fp8_tensor, static=False)),
    "fp8-block": plain_fp8(
        "fp8-block", functools.partial(fp8_block, name="weight_scale_inv"), weight_block_size=[128, 128]
    ),
    "mxfp8": Dialect("mxfp8", mxfp8, {"quant_method": "mxfp8", "ignored_layers": ["lm_head", "*.gate"]}),
    "gptq": gptq_dialect(64, symmetric=True),
    "gptq-row": gptq_dialect(-1, symmetric=True),
    "gptq-zeros": gptq_dialect(32, symmetric=False),
    "gptq-v2": gptq_dialect(32, symmetric=False, version=2),
    "awq": Dialect(
        "int4",
        functools.partial(awq, group_size=32),
        {"quant_method": "awq", "bits": 4, "group_size": 32, "zero_point": True, "version": "gemm"},
    ),
}
