"""precision="fast": what it rounds, what that costs, and that nothing else brings it along."""

import pickle

import pytest
import tilejit
import torch
from folders import CHECKPOINTS, NAMES, load, logits
from oracle import assert_close, decode, error, product, randn, swiglu, weights
from tilejit import QTensor

IN_BLOCKS = ["nvfp4", "mxfp4", "mxfp8"]
MOST_ERROR = 0.045  # against the exact product, on normal data
MOST_ERROR_OF_SUMS = 2**-7  # against the product of the rounded operands


def fast_gemm(x, w, **options):
    """A GPU would not choose to round a product this small."""
    if w.device.type == "cuda":
        if torch.cuda.get_device_capability() != (9, 0):
            pytest.skip("only sm_90 has fast tiles")
        options["tile"] = {"kernel": "wgmma", "BLOCK_M": 64, "fast": True}
    return tilejit.gemm(x, w, out_dtype=torch.float32, precision="fast", **options)


def rounded_tokens(x):
    x = x.cpu().float()
    multiplier = torch.tensor(448.0) / x.abs().amax(-1, keepdim=True)
    return (x * multiplier).to(torch.float8_e4m3fn).double() / multiplier.double()


def rounded_weights(w):
    """Four significant bits, which is E4M3 while no weight is far below its row's largest."""
    fraction, exponent = torch.frexp(decode(QTensor(w.format, w.data, w.scale)))
    rounded = torch.ldexp((fraction * 16).round() / 16, exponent)
    return rounded if w.global_scale is None else rounded * w.global_scale.cpu().double()


@pytest.mark.parametrize("prepared", [False, True])
@pytest.mark.parametrize("format", [*IN_BLOCKS, "fp8-tensor"])
def test_fast_rounds_both_operands_to_fp8(device, format, prepared):
    x, w = randn(70, 1056, device=device), weights(200, 1056, device=device, format=format)
    y = fast_gemm(x, tilejit.prepare(w) if prepared else w)
    assert error(y, rounded_tokens(x) @ rounded_weights(w).T) <= MOST_ERROR_OF_SUMS
    assert 0.01 < error(y, product(x, w)) <= MOST_ERROR


@pytest.mark.parametrize("format", ["fp8-row", "fp8-tensor", "mxfp4"])
@pytest.mark.parametrize("tokens", ["fp8-row", "fp8-tensor"])
def test_fp8_tokens_are_not_rounded_again(device, tokens, format):
    x, w = tilejit.quantize(randn(70, 1056), tokens).to(device), weights(200, 1056, device=device, format=format)
    assert error(fast_gemm(x, w), product(x, w)) <= MOST_ERROR_OF_SUMS


@pytest.mark.parametrize("prepared", [False, True])
@pytest.mark.parametrize(("format", "halvings"), [("nvfp4", 14), ("mxfp4", 60), ("mxfp8", 60)])
def test_a_small_row_keeps_its_precision(device, format, halvings, prepared):
    sizes = 2.0 ** -torch.linspace(0, halvings, 64).round()
    w = tilejit.quantize(randn(64, 512) * sizes[:, None].bfloat16(), format)
    # Some quantizers give a block of zeros a scale of 1, and here it gets the largest.
    w.data.view(torch.uint8)[:, : 32 if format == "mxfp8" else 16] = 0
    w.scale.view(torch.uint8)[:, 0] = 0x7E if format == "nvfp4" else 254
    x, w = randn(256, 512, device=device), w.to(device)
    y, exact = fast_gemm(x, tilejit.prepare(w) if prepared else w), product(x, w)
    assert max(error(y[:, column], exact[:, column]) for column in range(64)) <= MOST_ERROR


@pytest.mark.parametrize("prepared", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_cpu_rounds_int4_in_each_rows_own_unit(dtype, prepared):
    sizes = 2.0 ** -torch.linspace(0, 10, 64).round()
    w = tilejit.quantize((randn(64, 512) * sizes[:, None]).to(dtype), "int4", group_size=64)
    w.scale[:, ::2] *= -1
    zero = torch.randint(16, w.scale.shape, dtype=torch.uint8)
    x, w = randn(256, 512), QTensor("int4", w.data, w.scale, zero=zero)
    fraction, exponent = torch.frexp(decode(w))
    expected = rounded_tokens(x) @ torch.ldexp((fraction * 16).round() / 16, exponent).T
    y = fast_gemm(x, tilejit.prepare(w) if prepared else w)
    assert max(error(y[:, column], expected[:, column]) for column in range(64)) <= 2**-20
    assert 0.01 < error(y, product(x, w)) <= MOST_ERROR


@pytest.mark.parametrize("format", ["mxfp4", "mxfp8"])
@pytest.mark.parametrize("doublings", [-30, 120])
def test_tokens_and_weights_of_opposite_sizes_give_ordinary_results(device, format, doublings):
    x = (randn(70, 1056) * 2.0**doublings).to(device)
    w = tilejit.quantize(randn(40, 1056) * 2.0**-doublings, format).to(device)
    assert error(fast_gemm(x, tilejit.prepare(w)), product(x, w)) <= MOST_ERROR


def test_a_negative_scale_negates_its_block(device):
    x, w = randn(70, 256, device=device), weights(40, 256, device=device)
    w.scale.view(torch.uint8)[::3, ::2] |= 0x80
    assert error(fast_gemm(x, w), rounded_tokens(x) @ rounded_weights(w).T) <= MOST_ERROR_OF_SUMS


@pytest.mark.parametrize("format", IN_BLOCKS)
def test_a_nan_stays_in_its_row_or_column(device, format):
    x, w = randn(20, 256, device=device), weights(40, 256, device=device, format=format)
    clean = fast_gemm(x, tilejit.prepare(w))
    x[3, 100] = torch.nan
    w.scale.view(torch.uint8)[7, 2] = 0xFF
    y = fast_gemm(x, tilejit.prepare(w))
    clean[3], clean[:, 7] = torch.nan, torch.nan
    torch.testing.assert_close(y, clean, rtol=0, atol=0, equal_nan=True)


def test_fp4_tokens_are_left_alone(device):
    x, w = tilejit.quantize(randn(9, 256), "nvfp4").to(device), weights(40, 256, device=device)
    assert torch.equal(tilejit.gemm(x, w, precision="fast"), tilejit.gemm(x, w))


def test_a_gpu_rounds_only_where_that_is_quicker(cuda):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("only sm_90 has fast tiles")
    x, w = randn(1024, 2048, device=cuda), tilejit.prepare(weights(4096, 2048, device=cuda))
    exact = product(x, w)
    assert_close(tilejit.gemm(x, w), exact)
    assert_close(tilejit.gemm(x[:2], w, precision="fast"), exact[:2])
    assert 0.01 < error(tilejit.gemm(x, w, precision="fast"), exact) <= MOST_ERROR


def test_an_expert_layer_rounds_both_projections():
    x, gate_up, down = randn(12, 256), weights(1, 384, 256), weights(1, 256, 192)
    y = tilejit.moe(x, gate_up, down, torch.zeros(12, 1, dtype=torch.int32), torch.ones(12, 1), precision="fast")
    hidden = swiglu(rounded_tokens(x) @ rounded_weights(gate_up)[0].T).bfloat16()
    assert error(y, rounded_tokens(hidden) @ rounded_weights(down)[0].T) <= MOST_ERROR_OF_SUMS


def test_a_layer_keeps_its_precision_when_pickled_or_compiled(device):
    x, w = randn(5, 128, device=device), weights(48, 128, device=device)
    layer = pickle.loads(pickle.dumps(tilejit.Linear(w, precision="fast")))
    assert "precision=fast" in repr(layer)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(x), tilejit.gemm(x, tilejit.prepare(w), precision="fast"))
    layer.precision = "full"
    assert torch.equal(compiled(x), tilejit.gemm(x, tilejit.prepare(w)))


def test_convert_passes_the_precision_on():
    model = tilejit.convert(torch.nn.Sequential(torch.nn.Linear(64, 32, bias=False)), "nvfp4", precision="fast")
    x = randn(3, 64)
    assert torch.equal(model(x), tilejit.gemm(x, model[0].weight, precision="fast"))
    assert not torch.equal(model(x), tilejit.gemm(x, model[0].weight))


@pytest.mark.parametrize("name", NAMES)
def test_from_pretrained_passes_the_precision_on(name):
    model = load(CHECKPOINTS / name, precision="fast")
    layers = [module for module in model.modules() if isinstance(module, (tilejit.Linear, tilejit.Experts))]
    assert {layer.precision for layer in layers} == {"fast"}
    assert error(logits(model, name), logits(load(CHECKPOINTS / name), name)) < 0.15


def test_an_unknown_precision_is_named():
    x, w = randn(2, 64), weights(16, 64)
    for call in (
        lambda: tilejit.gemm(x, w, precision="quick"),
        lambda: tilejit.Linear(w, precision="quick"),
        lambda: tilejit.convert(torch.nn.Sequential(), "nvfp4", precision="quick"),
        lambda: load(CHECKPOINTS / NAMES[0], precision="quick"),
    ):
        with pytest.raises(ValueError, match="precision: 'quick' is not one of full, fast"):
            call()
