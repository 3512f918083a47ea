import copy
import io
import os
import pickle
from pathlib import Path

import pytest
import tilejit
import torch
import transformers
from oracle import FORMATS, assert_close, decode, error, product, randn, raw, weights
from tilejit._calls import is_settled
from torch import nn

STATES = {
    "nvfp4": {
        "weight": (torch.uint8, (48, 64)),
        "weight_scale": (torch.float8_e4m3fn, (48, 8)),
        "weight_scale_2": (torch.float32, ()),
    },
    "mxfp4": {"weight": (torch.uint8, (48, 64)), "weight_scale": (torch.uint8, (48, 4))},
    "fp8-row": {"weight": (torch.float8_e4m3fn, (48, 128)), "weight_scale": (torch.float32, (48, 1))},
    "fp8-tensor": {"weight": (torch.float8_e4m3fn, (48, 128)), "weight_scale": (torch.float32, (1,))},
    "fp8-group": {"weight": (torch.float8_e4m3fn, (48, 128)), "weight_scale": (torch.float32, (48, 1))},
    "fp8-block": {"weight": (torch.float8_e4m3fn, (48, 128)), "weight_scale_inv": (torch.float32, (1, 1))},
    "mxfp8": {"weight": (torch.float8_e4m3fn, (48, 128)), "weight_scale": (torch.uint8, (48, 4))},
    "int4": {
        "weight_packed": (torch.int32, (48, 16)),
        "weight_scale": (torch.bfloat16, (48, 4)),
        "weight_shape": (torch.int64, (2,)),
    },
}


def random_layer(device, format="nvfp4"):
    w = weights(48, 128, device=device, format=format)
    return tilejit.Linear(w, randn(48, device=device)), w


def expected(layer, w, x):
    return product(tilejit.quantize(x.cpu(), w.format) if w.format == "fp8-row" else x, w, layer.bias)


@pytest.mark.parametrize("format", FORMATS)
def test_the_state_dict_is_a_checkpoints_and_loads_in_place(device, format):
    (layer, w), (other, _), x = random_layer(device, format), random_layer(device, format), randn(3, 128, device=device)
    state = layer.state_dict()
    assert {key: (t.dtype, t.shape) for key, t in state.items()} == STATES[format] | {"bias": (torch.bfloat16, (48,))}
    elements, scales, *_ = STATES[format]
    assert torch.equal(raw(state[elements]), raw(w.data))
    assert torch.equal(raw(state[scales]), raw(w.global_scale if format == "fp8-tensor" else w.scale))
    addresses = [buffer.data_ptr() for buffer in other.buffers()]
    other.load_state_dict({key: tensor.cpu() for key, tensor in state.items()})
    assert [buffer.data_ptr() for buffer in other.buffers()] == addresses
    assert_close(other(x), expected(layer, w, x))


def test_any_layout_is_saved_as_checkpoints_store_it():
    values = randn(48, 128)
    plain, swizzled = tilejit.quantize(values, "mxfp4"), tilejit.quantize(values, "mxfp4", scales="aiter")
    w = tilejit.QTensor("mxfp4", plain.data.T.contiguous(), swizzled.scale, scales="aiter", layout="kn")
    state = tilejit.Linear(w).state_dict()
    assert torch.equal(state["weight"], plain.data)
    assert torch.equal(state["weight_scale"], plain.scale)


def test_another_dialect_loads_and_a_misfit_is_named():
    (layer, w), x = random_layer("cpu"), randn(3, 128)
    state = {"weight_packed": w.data, "weight_scale": w.scale, "weight_global_scale": torch.tensor([4.0])}
    with pytest.raises(RuntimeError, match=r'Missing key.*"bias"'):
        layer.load_state_dict(state)
    assert_close(layer(x), product(x, tilejit.QTensor("nvfp4", w.data, w.scale, 0.25), layer.bias))
    with pytest.raises(RuntimeError, match="mxfp4"):
        layer.load_state_dict(random_layer("cpu", "mxfp4")[0].state_dict())
    with pytest.raises(RuntimeError, match="no scales"):
        layer.load_state_dict(nn.Linear(128, 48).state_dict(), strict=False)


def saved_and_loaded(layer):
    file = io.BytesIO()
    torch.save(layer, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


def emptied_and_filled(layer):
    state, device = layer.state_dict(), layer.weight.device
    layer.to("meta").to_empty(device=device).load_state_dict(state)
    return layer


def emptied_and_assigned(layer):
    state = layer.state_dict()
    layer.to("meta").load_state_dict(state, assign=True)
    return layer


TRIPS = {
    "deepcopy": copy.deepcopy,
    "pickle": lambda layer: pickle.loads(pickle.dumps(layer)),
    "torch.save": saved_and_loaded,
    "types": lambda layer: layer.double().to(torch.bfloat16),
    "devices": lambda layer: (device := layer.weight.device) and layer.cpu().to(device),
    "to_empty": emptied_and_filled,
    "assign": emptied_and_assigned,
}


@pytest.mark.parametrize("trip", TRIPS)
@pytest.mark.parametrize("format", ["nvfp4", "fp8-row"])
def test_a_layer_survives(device, format, trip):
    (layer, _), x = random_layer(device, format), randn(3, 128, device=device)
    y = layer(x)
    layer = TRIPS[trip](layer)
    assert torch.equal(layer(x), y)
    assert is_settled(layer.prepared) == (device == "cuda")


def test_weights_are_settled_only_until_something_writes_them(cuda):
    layer, _ = random_layer(cuda)
    layer.weight.data[:8].zero_()
    assert not is_settled(layer.prepared)
    assert is_settled(layer.to(cuda).prepared)
    assert not is_settled(tilejit.quantize(randn(8, 64, device=cuda), "nvfp4").data)
    with torch.inference_mode():
        assert not is_settled(copy.deepcopy(layer).prepared)
        assert is_settled(tilejit.Linear.from_linear(nn.Linear(64, 8).to(cuda, torch.bfloat16), "nvfp4").prepared)


def test_a_pickle_holds_no_private_layout():
    layer, w = random_layer("cpu")
    for pickled in (pickle.dumps(layer), pickle.dumps(layer.weight)):
        assert bytes(w.data.flatten().tolist()) in pickled
        assert bytes(layer.prepared[:64].tolist()) not in pickled


def test_a_layer_that_version_0_1_saved_still_loads():
    """A pickle names private modules and attributes. Its rows are all 1 and all -6, and its bias is 1 and 2."""
    layer = torch.load(Path(__file__).parents[1] / "data" / "linear-0.1.pt", weights_only=False)
    assert layer(torch.ones(1, 16)).tolist() == [[16 * 0.5 + 1, -96 * 0.5 + 2]]
    assert set(layer.state_dict()) == {*STATES["nvfp4"], "bias"}


@pytest.mark.parametrize(("version", "count"), [("0.1", 15), ("0.2", 36)])
def test_whatever_a_release_pickled_gives_the_result_that_it_gave_then(version, count):
    """QTensors and layers of each format, a fused MLP and experts, each with its arguments and that result."""
    saved = torch.load(Path(__file__).parents[1] / "data" / f"pickles-{version}.pt", weights_only=False)
    assert len(saved) == count
    for name, (item, arguments, result) in saved.items():
        if isinstance(item, tilejit.QTensor):
            quantize_a = "fp8-row" if item.format == "fp8-row" else None
            assert torch.equal(tilejit.gemm(*arguments, item, quantize_a=quantize_a), result), name
            continue
        assert torch.equal(item(*arguments), result), name
        item.load_state_dict(item.state_dict())
        assert torch.equal(saved_and_loaded(item)(*arguments), result), name


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantize_a": "mxfp4"}, "quantize_a: there is no product"),
        ({"quantize_a": "bf16"}, "quantize_a: 'bf16' is not one of nvfp4"),
        ({"epilogue": "swiglu"}, "weight: it has 3 rows"),
    ],
)
def test_a_layer_that_could_never_run_is_refused_when_it_is_made(options, message):
    with pytest.raises(ValueError, match=message):
        tilejit.Linear(weights(3, 32, device="cpu", format="nvfp4"), **options)


def test_a_format_that_fills_tensors_late_is_refused():
    file = io.BytesIO()
    torch.save(random_layer("cpu")[0], file, _use_new_zipfile_serialization=False)
    with pytest.raises(ValueError, match="legacy"):
        torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def test_a_float32_model_keeps_its_type_unless_autocast_chooses():
    (layer, w), x = random_layer("cpu"), randn(3, 128).float()
    assert layer(x).dtype == torch.float32
    assert error(layer(x), expected(layer, w, x)) < 2**-22
    with torch.autocast("cpu", torch.float16):
        assert layer(x).dtype == torch.float16


def test_convert_says_what_it_leaves():
    names = ["gate", "gate_proj", "up_proj", "head", "tied", "aliased"]
    mlp = nn.ModuleDict({name: nn.Linear(64, 64) for name in names} | {"odd": nn.Linear(40, 8)})
    model = nn.ModuleDict({"mlp": mlp, "embedding": nn.Embedding(64, 64), "attention": nn.MultiheadAttention(64, 2)})
    model.embedding.weight, model["alias"] = mlp.tied.weight, mlp.aliased
    with pytest.raises(ValueError, match="quantize_a"):
        tilejit.convert(model, "nvfp4", quantize_a="mxfp4")
    with pytest.warns(UserWarning) as caught:
        assert tilejit.convert(model, "nvfp4", exclude=["mlp.gate", "*.up_*", r"re:.*\.h", "lm_haed"]) is model
    assert [name for name, layer in mlp.items() if isinstance(layer, tilejit.Linear)] == ["gate_proj", "aliased"]
    assert model.alias is mlp.aliased
    assert str(caught[0].message).splitlines() == [
        "exclude: 'lm_haed' matches no linear layer",
        "mlp.tied is left as it is: its weight is tied to another module's",
        "mlp.odd is left as it is: its 40 inputs are not a multiple of 16",
        "attention.out_proj is left as it is: MultiheadAttention reads its weight",
    ]


SENTENCES = [
    "The cat sat on the mat.",
    "A kitten is resting on a rug.",
    "Interest rates rose again in March.",
    "The compiler fused both loops.",
]


@pytest.mark.parametrize("format", FORMATS)
def test_a_pretrained_model_agrees_with_its_dequantized_weights(device, format):
    if not (name := os.environ.get("TILEJIT_TEST_MODEL")):
        pytest.skip("TILEJIT_TEST_MODEL does not name all-MiniLM-L6-v2")
    original = transformers.AutoModel.from_pretrained(name, dtype=torch.bfloat16).to(device)
    inputs = transformers.AutoTokenizer.from_pretrained(name)(SENTENCES, padding=True, return_tensors="pt").to(device)
    converted, dequantized = tilejit.convert(copy.deepcopy(original), format), copy.deepcopy(original).float()
    for layer in dequantized.modules():
        if isinstance(layer, nn.Linear):
            layer.weight.data = decode(tilejit.quantize(layer.weight.cpu(), format)).float().to(device)
            if format == "fp8-row":
                layer.register_forward_pre_hook(lambda _, x: decode(tilejit.quantize(x[0].cpu(), format)).to(x[0]))
    assert not any(type(layer) is nn.Linear for layer in converted.modules())

    @torch.no_grad()
    def embed(model):
        return (model(**inputs).last_hidden_state.float() * inputs.attention_mask[..., None]).sum(1)

    result, before = embed(converted), embed(original)
    disagreement, cosine = error(result, embed(dequantized)), torch.cosine_similarity(result, before).min()
    print(
        f"{format} on {device}: {disagreement:.4f} from dequantized; drift {error(result, before):.4f}, {cosine=:.4f}"
    )
    # bf16 activations are off by about 1% after six layers, and in FP8 such a difference tips roundings of 6%.
    assert disagreement < (0.08 if format == "fp8-row" else 0.02)
    assert cosine > 0.9


def test_convert_names_a_layer_that_another_library_has_packed():
    model = torch.nn.Sequential(torch.nn.Linear(32, 32))
    del model[0].weight
    with pytest.warns(UserWarning, match="0 is left as it is: another library has packed its weight"):
        tilejit.convert(model, "nvfp4")
