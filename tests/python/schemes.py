"""What the tests of FP8 and integer checkpoints share: writing such checkpoints, and checking how they load."""

import torch
from folders import (
    assert_same_tensors,
    edit_config,
    load,
    read_json,
    run,
    store,
    stored,
)
from oracle import CHECKPOINTS, error
from tilejit._layers import Projection

ATTENTION = "model.layers.0.self_attn"


def forms(model):
    return {(layer.format, layer.quantize_a) for layer in model.modules() if isinstance(layer, Projection)}


def scheme_of(name):
    return read_json(CHECKPOINTS / name / "config.json")["quantization_config"]


def random_layer(n, k, rows, columns):
    """E4M3 elements, a power of two for each block, and their values."""
    data, powers = torch.randn(n, k).to(torch.float8_e4m3fn), torch.randint(-7, -3, (-(-n // rows), -(-k // columns)))
    scale = 2.0**powers
    return data, scale, data.float() * scale.repeat_interleave(rows, 0).repeat_interleave(columns, 1)[:n, :k]


def write(model, folder, encode, scheme):
    """Saves it with the tensors that `encode` gives for each projection, and returns transformers' logits for them."""
    model.save_pretrained(folder)
    plain, packed = {key: tensor.clone() for key, tensor in stored(folder).items()}, {}
    for key, tensor in plain.items():
        name = key.removesuffix(".weight")
        if tensor.dim() == 2 and name.endswith(("_proj", "w1", "w2", "w3", "wq_a", "wq_b", "wkv", "wo_a", "wo_b")):
            tensors, plain[key] = encode(name, *tensor.shape)
            packed |= {f"{name}.{suffix}": each for suffix, each in tensors.items()}
    store(plain, folder / "model.safetensors")
    expected = run(type(model).from_pretrained(folder, dtype=torch.float32)).detach()
    plain = {key: tensor for key, tensor in plain.items() if key.replace(".weight", ".qweight") not in packed}
    store(plain | packed, edit_config(folder, quantization_config=scheme) / "model.safetensors")
    return expected


def assert_loads_and_saves(folder, expected, device):
    assert error(run(load(folder, device)), expected) < 0.08
    model = load(folder, device, quantize_a="none")
    assert error(before := run(model), expected) < 0.02
    model.load_state_dict(model.state_dict())
    assert torch.equal(run(model), before)
    model.save_pretrained(folder / "saved")
    assert_same_tensors(stored(folder / "saved"), stored(folder))
    return model
