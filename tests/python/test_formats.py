"""What sets the FP8 formats and int4 apart: short blocks, no scales, group sizes and zero points."""

import pickle

import pytest
import tilejit
import torch
from oracle import FORMATS, assert_close, decode, error, product, quantized, randn, raw, swiglu, weights
from tilejit import QTensor


def integers(*shape, group_size, dtype=torch.bfloat16, zeros=True):
    *rows, k = shape
    scale = (torch.randn(*rows, k // group_size) / (6 * k**0.5)).to(dtype)
    zero = torch.randint(16, scale.shape, dtype=torch.uint8) if zeros else None
    return QTensor("int4", torch.randint(256, (*rows, k // 2), dtype=torch.uint8), scale, zero=zero)


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize(("group_size", "dtype"), [(32, torch.float16), (96, torch.bfloat16), (576, torch.float16)])
def test_int4_keeps_its_groups_and_zero_points_wherever_it_goes(device, group_size, dtype, zeros):
    x, w = randn(2, 5, 576, device=device), integers(2, 24, 576, group_size=group_size, dtype=dtype, zeros=zeros)
    prepared = tilejit.prepare(w.to(device))
    for form in (w.to(device), prepared, pickle.loads(pickle.dumps(prepared)), tilejit.unprepare(prepared)):
        assert (form.shape, form.group_size) == (w.shape, group_size)
        assert torch.equal(tilejit.dequantize(form, torch.float32).double().cpu(), decode(w))
        assert error(tilejit.gemm(x, form), product(x, w)) <= 2**-7
    original = tilejit.unprepare(prepared)
    assert (original.scale.dtype, original.zero is not None) == (dtype, zeros)
    assert tilejit.unprepare(tilejit.prepare(w.to("meta"))).scale.shape == w.scale.shape


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("group_size", [None, 32, -1])
def test_int4_is_quantized_as_the_manual_says(device, dtype, group_size):
    x = randn(7, 384, dtype=dtype)
    x[3] = 0
    groups = x.float().unflatten(-1, (-1, {None: 128, -1: 384}.get(group_size, group_size)))
    scale = (groups.abs().amax(-1) / 7.5).to(torch.bfloat16 if dtype == torch.float32 else dtype)
    codes = ((groups / scale[..., None].float()).nan_to_num().round().clamp(-8, 7) + 8).flatten(-2).byte()
    w = tilejit.quantize(x.to(device), "int4", group_size=group_size)
    assert torch.equal(w.scale.cpu(), scale)
    assert torch.equal(w.data.cpu(), codes[:, ::2] | codes[:, 1::2] << 4)


@pytest.mark.parametrize(("format", "height"), [("fp8-group", 1), ("fp8-block", 128)])
def test_each_matrix_has_its_own_blocks_and_the_last_may_be_short(device, format, height):
    x = randn(2, 130, 272)
    padded = torch.nn.functional.pad(x.float().abs(), (0, 112, 0, -130 % height))
    scale = padded.view(2, -1, height, 3, 128).amax((2, 4)) / 448
    spread = scale.repeat_interleave(height, 1).repeat_interleave(128, 2)[:, :130, :272]
    w = tilejit.quantize(x.to(device), format)
    assert torch.equal(w.scale.cpu(), scale)
    assert torch.equal(raw(w.data), raw((x.float() * (1 / spread)).to(torch.float8_e4m3fn)))
    assert torch.equal(tilejit.dequantize(tilejit.prepare(w), torch.float32).cpu(), decode(w).float())


def test_fp8_tensor_leaves_what_is_not_finite_out_of_its_scale(device):
    x = randn(3, 32)
    finite = x.clone()
    x[1, 2], x[2, 5], finite[1, 2], finite[2, 5] = torch.inf, torch.nan, 0, 0
    w = tilejit.quantize(x.to(device), "fp8-tensor")
    assert w.global_scale == finite.float().abs().max() / 448
    assert torch.equal(tilejit.dequantize(w).isnan().cpu(), ~x.isfinite())


def test_the_scales_of_tokens_may_have_m_contiguous(device):
    x, w = (
        weights(2, 6, 400, device=device, format="fp8-group"),
        weights(2, 130, 400, device=device, format="fp8-block"),
    )
    columns = torch.full((2, 4, 8), torch.nan, device=device)[..., :6].copy_(x.scale.mT).mT
    assert_close(tilejit.gemm(QTensor("fp8-group", x.data, columns), w), product(x, w))


@pytest.mark.parametrize("sizes", [(32, 32), (96, 64)], ids=["groups", "whole rows"])
def test_experts_take_zero_points(device, sizes):
    gate_up, down = integers(2, 128, 96, group_size=sizes[0]), integers(2, 96, 64, group_size=sizes[1])
    x, ids, routing = randn(3, 96), torch.ones(3, 1).int(), torch.ones(3, 1)
    expected = product(swiglu(product(x, gate_up)[1]).bfloat16(), down)[1]
    for form in (gate_up, down), (tilejit.prepare(gate_up), tilejit.prepare(down)):
        assert error(tilejit.moe(*(value.to(device) for value in (x, *form, ids, routing))), expected) <= 2**-6


def test_a_layer_with_row_scales_quantizes_its_input_unless_told_not_to(device):
    x, w = randn(5, 64, device=device), weights(32, 64, device=device, format="fp8-row")
    assert_close(tilejit.Linear(w)(x), product(tilejit.quantize(x, "fp8-row"), w))
    assert_close(tilejit.Linear(w, quantize_a="none")(x), product(x, w))


@pytest.mark.parametrize("shape", [(0, 64), (8, 0), (0, 8, 64)], ids=str)
@pytest.mark.parametrize("format", FORMATS)
def test_empty_weights_go_all_the_way(device, format, shape):
    w = quantized(randn(*shape, device=device), format)
    x, bias = randn(*shape[:-2], 3, shape[-1], device=device), randn(shape[-2], device=device)
    for form in (w, tilejit.prepare(w), tilejit.unprepare(tilejit.prepare(w))):
        assert tilejit.dequantize(form).shape == shape
        for quantize_a in (None, "fp8-group", "fp8-tensor"):
            assert torch.equal(tilejit.gemm(x, form, bias, quantize_a=quantize_a), bias.expand(*x.shape[:-1], -1))


def test_group_sizes_and_zero_points_compile(device):
    def layer(x, w):
        return tilejit.gemm(tilejit.quantize(x, "fp8-group"), w), tilejit.quantize(x, "int4", group_size=64).scale

    x, w = randn(5, 192, device=device), integers(16, 192, group_size=32).to(device)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    for form in (w, tilejit.prepare(w)):
        assert all(map(torch.equal, compiled(x, form), layer(x, form)))


X, W, W8 = randn(4, 64), integers(8, 64, group_size=32), weights(8, 64, format="fp8-tensor")
EXPERTS = integers(2, 128, 64, group_size=32), integers(2, 64, 64, group_size=32, zeros=False)
MISTAKES = [
    ("group_size", ValueError, lambda: tilejit.quantize(X, "int4")),
    ("group_size", ValueError, lambda: tilejit.quantize(X, "int4", group_size=16)),
    ("group_size", ValueError, lambda: tilejit.quantize(X, "mxfp8", group_size=32)),
    ("scale_rule", ValueError, lambda: tilejit.quantize(X, "mxfp8", scale_rule="even")),
    ("scale", ValueError, lambda: QTensor("int4", W.data, randn(8, 4))),
    ("scale", TypeError, lambda: QTensor("int4", W.data, W.scale.float())),
    ("scale", ValueError, lambda: QTensor("fp8-tensor", W8.data, torch.ones(()))),
    ("scale", ValueError, lambda: QTensor("fp8-block", W8.data, torch.ones(8, 1))),
    ("scales", ValueError, lambda: QTensor("fp8-group", W8.data, scales="128x4")),
    ("zero", ValueError, lambda: QTensor("int4", W.data, W.scale, zero=W.zero[:4])),
    ("zero", TypeError, lambda: QTensor("int4", W.data, W.scale, zero=W.zero.int())),
    ("zero", ValueError, lambda: QTensor("mxfp4", W.data, zero=W.zero)),
    ("x", ValueError, lambda: tilejit.gemm(W, W)),
    ("quantize_a", ValueError, lambda: tilejit.gemm(X, W, quantize_a="fp8-block")),
    ("w_down", ValueError, lambda: tilejit.moe(X, *EXPERTS, torch.zeros(4, 1).int(), torch.ones(4, 1))),
]


@pytest.mark.parametrize(("argument", "kind", "call"), MISTAKES)
def test_a_mistake_names_its_argument(argument, kind, call):
    with pytest.raises(kind, match=f"^{argument}: "):
        call()
