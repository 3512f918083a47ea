"""load_state_dict writes in place, since a CUDA graph holds the addresses of a model's tensors."""

import pytest
import tilejit
import torch
from folders import (
    DOWN,
    LLAMA,
    MIXTRAL,
    MOE,
    NAMES,
    QWEN,
    assert_same_tensors,
    converted,
    edited,
    load,
    logits,
    random_model,
    run,
)
from oracle import CHECKPOINTS, FORMATS, assert_close, product, randn, weights

W4A4 = [(name, "nvfp4") for name in (LLAMA, QWEN, MIXTRAL)]
MODELS = [(name, None) for name in NAMES] + W4A4


def places(model):
    """The tensors are held, so that no address is used again."""
    tensors = {**dict(model.named_parameters()), **dict(model.named_buffers())}
    return {key: (t.data_ptr(), t.shape, t.stride(), t.dtype) for key, t in tensors.items()}, tensors


def retrain(tensors):
    """Turns every quantized weight round, and gives each layer other global and input scales."""
    for key, tensor in tensors.items():
        if tensor.element_size() == 1 and "scale" not in key:
            tensor.view(torch.uint8).bitwise_xor_(0x88 if tensor.dtype == torch.uint8 else 0x80)
        elif key.endswith(("qweight", "weight_packed")):
            tensor.bitwise_not_()
        elif key.endswith(("scale_2", "global_scale", "input_scale")):
            tensor.mul_(1 + torch.rand(()))


@pytest.mark.parametrize(("name", "quantize_a"), MODELS)
def test_a_reload_keeps_every_address(device, name, quantize_a, tmp_path):
    model = load(CHECKPOINTS / name, device, quantize_a=quantize_a)
    other = load(edited(name, tmp_path, retrain), device, quantize_a=quantize_a)
    (before, _held), first, own = places(model), logits(model, name), model.state_dict()
    assert not torch.equal(first, logits(other, name))
    for state, expected in ((own, first), (other.state_dict(), logits(other, name)), (own, first)):
        model.load_state_dict(state)
        assert places(model)[0] == before
        assert torch.equal(logits(model, name), expected)
        assert_same_tensors(model.state_dict(), state)


@pytest.mark.filterwarnings("ignore:.*is left as it is")
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("model_type", ["mixtral", "gpt_oss"])
def test_a_reload_of_a_converted_model_keeps_every_address(model_type, format):
    model, other = random_model(model_type, **MOE), random_model(model_type, **MOE)
    for parameter in other.parameters():
        parameter.mul_(-1.5)
    before, _held = places(converted(model, format))
    model.load_state_dict(converted(other, format).state_dict())
    assert places(model)[0] == before
    assert torch.equal(run(model), run(other))


def test_scales_that_change_shape_or_appear_move_nothing(device):
    w, x = weights(48, 128, device=device), randn(3, 128, device=device)
    layer = tilejit.Linear(w)
    before, _held = places(layer)
    of_rows = torch.rand(48, device=device)
    layer.load_state_dict(layer.state_dict() | {"weight_scale_2": of_rows, "input_scale": torch.tensor(0.5)})
    assert places(layer)[0] == before
    assert_close(layer(x), product(x, tilejit.QTensor("nvfp4", w.data, w.scale, of_rows)))
    assert float(layer.input_scale) == 0.5


@pytest.mark.parametrize(
    ("name", "layer"),
    [
        (QWEN, DOWN),
        (QWEN, "model.layers.0.self_attn.k_proj"),
        (QWEN, "model.layers.0.mlp.up_proj"),
        (MIXTRAL, "model.layers.0.mlp.experts.1.w3"),
    ],
)
def test_some_of_a_products_tensors_can_be_reloaded_alone_from_the_host(device, name, layer):
    model = load(CHECKPOINTS / name, device)
    (before, _held), state = places(model), model.state_dict()
    update = {f"{layer}.weight_scale_2": 2 * state[f"{layer}.weight_scale_2"].cpu()}
    update[f"{layer}.weight_scale"] = (
        state[f"{layer}.weight_scale"].cpu().view(torch.uint8).flip(0).view(torch.float8_e4m3fn)
    )
    assert not model.load_state_dict(update, strict=False).unexpected_keys
    assert places(model)[0] == before
    assert_same_tensors(model.state_dict(), state | update)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("late", [("weight_scale", "_scales"), ("weight_scale_2", "weight_global_scale")])
def test_shards_that_part_a_layers_tensors_can_be_reloaded_one_by_one(name, late, tmp_path):
    model, other = load(CHECKPOINTS / name), load(edited(name, tmp_path, retrain))
    state = other.state_dict()
    second = {key: state.pop(key) for key in list(state) if key.endswith(late)}
    assert set(model.load_state_dict(state, strict=False).missing_keys) == second.keys()
    assert not model.load_state_dict(second, strict=False).unexpected_keys
    assert torch.equal(logits(model, name), logits(other, name))


@pytest.mark.parametrize("layer", [DOWN, "model.layers.0.self_attn.k_proj", "model.layers.0.mlp.up_proj"])
def test_a_reload_names_a_tensor_that_it_would_not_apply(layer):
    model = load(CHECKPOINTS / QWEN)
    with pytest.raises(RuntimeError, match=f"Unexpected.*{layer}.input_rotation"):
        model.load_state_dict(model.state_dict() | {f"{layer}.input_rotation": torch.ones(2)})


def test_a_reload_leaves_the_tensors_that_a_layer_was_made_from():
    w, input_scale = weights(48, 128), torch.tensor(0.5)
    global_scale = w.global_scale.clone()
    other = tilejit.Linear(weights(48, 128), input_scale=2.0)
    tilejit.Linear(w, input_scale=input_scale).load_state_dict(other.state_dict())
    assert (w.global_scale, input_scale) == (global_scale, 0.5)


@pytest.mark.parametrize(("name", "quantize_a"), MODELS)
def test_a_captured_graph_stays_right_after_a_reload(cuda, name, quantize_a, tmp_path):
    model = load(CHECKPOINTS / name, cuda, quantize_a=quantize_a)
    other = load(edited(name, tmp_path, retrain), cuda, quantize_a=quantize_a)
    token, position = torch.tensor([[5]], device=cuda), torch.zeros(1, 1, dtype=torch.long, device=cuda)
    mask, graph = torch.ones(1, 1, 1, 1, dtype=torch.bool, device=cuda), torch.cuda.CUDAGraph()

    def step(model):
        return model(token, attention_mask=mask, position_ids=position, use_cache=False).logits

    first, second = step(model), step(other)
    assert not torch.equal(first, second)
    with torch.cuda.graph(graph):
        replayed = step(model)
    for source, expected in ((model, first), (other, second)):
        model.load_state_dict(source.state_dict())
        # These take any memory that the reload has freed.
        _poison = [torch.full((size,), torch.nan, device=cuda) for size in (1, 256, 512, 4096) for _ in range(64)]
        graph.replay()
        assert torch.equal(replayed, expected)
