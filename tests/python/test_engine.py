"""What an inference engine needs: batch invariance, masked groups, and a residual."""

import pickle

import pytest
import tilejit
import torch
from folders import CHECKPOINTS, NAMES
from oracle import assert_close, product, randn, swiglu, weights
from tilejit import QTensor


def layer(device, tokens=9, format="nvfp4"):
    """`moe`'s first five arguments."""
    ids = torch.randint(-1, 4, (tokens, 2), device=device)
    projections = weights(4, 128, 64, device=device, format=format), weights(4, 64, 64, device=device, format=format)
    return randn(tokens, 64, device=device), *projections, ids, torch.rand(tokens, 2, device=device)


def misaligned(tensor):
    """The same values, one element past an aligned address."""
    plain = tensor.view(torch.uint8) if tensor.element_size() == 1 else tensor
    moved = plain.new_empty(plain.numel() + 1)[1:].view(plain.shape)
    return moved.copy_(plain).view(tensor.dtype)


# ---- batch_invariant ----


@pytest.mark.parametrize(
    ("format", "options"),
    [("nvfp4", {}), ("nvfp4", {"precision": "fast"}), ("fp8-row", {"quantize_a": "fp8-row"}), ("int4", {})],
)
def test_a_row_has_the_same_bits_in_any_batch(device, format, options):
    x, w = randn(70, 1280, device=device), weights(192, 1280, device=device, format=format)

    def multiply(x, w=w):
        return tilejit.gemm(x, w, out_dtype=torch.float32, batch_invariant=True, **options)

    whole = multiply(x)
    for rows in (slice(69, 70), slice(3, 19), slice(20, 60)):
        assert torch.equal(multiply(x[rows]), whole[rows])
    assert torch.equal(multiply(misaligned(x)), whole)
    assert torch.equal(multiply(x, QTensor(format, misaligned(w.data), w.scale, w.global_scale)), whole)


@pytest.mark.parametrize("n", [512, 8192])  # with K in parts, and whole
def test_the_tensor_cores_give_the_same_bits_with_their_operands_swapped(cuda, n):
    x, w = randn(200, 1024, device=cuda), weights(n, 1024, device=cuda, format="fp8-block")
    options = {"quantize_a": "fp8-group", "out_dtype": torch.float32, "batch_invariant": True}
    swapped = tilejit.gemm(x, w, tile={"swap": True, "BLOCK_N": 256, "split": 1}, **options)
    assert torch.equal(swapped, tilejit.gemm(x, w, tile={"kernel": "wgmma", "BLOCK_M": 16}, **options))


def test_a_token_has_the_same_bits_whatever_the_others_choose(device):
    x, gate_up, down, ids, routing = layer(device, tokens=40)
    whole = tilejit.moe(x, gate_up, down, ids, routing, batch_invariant=True)
    alone = tilejit.moe(x[7:8], gate_up, down, ids[7:8], routing[7:8], batch_invariant=True)
    ids[:7], ids[8:] = ids[7], -1
    assert torch.equal(alone[0], whole[7])
    assert torch.equal(tilejit.moe(x, gate_up, down, ids, routing, batch_invariant=True)[7], whole[7])


def test_a_mistake_does_not_copy_aligned_weights(device, monkeypatch):
    monkeypatch.setattr("tilejit._results.packed_copy", lambda _: pytest.fail("a tensor was copied"))
    with pytest.raises(ValueError, match="global_scale"):
        tilejit.gemm(
            randn(3, 64, device=device), weights(32, 64, device=device), quantize_a="nvfp4", batch_invariant=True
        )


def test_a_global_scale_that_the_batch_would_decide_is_refused(device):
    x, w = randn(3, 64, device=device), weights(32, 64, device=device)
    with pytest.raises(ValueError, match=r"global_scale: .*batch_invariant needs one"):
        tilejit.gemm(x, w, quantize_a="nvfp4", batch_invariant=True)
    with pytest.raises(ValueError, match=r"down_input_scale: .*batch_invariant needs one"):
        tilejit.moe(*layer(device), quantize_a="nvfp4", gate_up_input_scale=0.01, batch_invariant=True)
    options = {"quantize_a": "nvfp4", "global_scale": 0.01}
    assert_close(tilejit.gemm(x, w, batch_invariant=True, **options), tilejit.gemm(x, w, **options).cpu().double())
    with pytest.raises(TypeError, match="batch_invariant: expected True or False"):
        tilejit.gemm(x, w, batch_invariant="no")


def test_layers_and_models_take_batch_invariant():
    linear = tilejit.Linear(weights(32, 64), quantize_a="nvfp4", batch_invariant=True)
    assert "batch_invariant=True" in repr(pickle.loads(pickle.dumps(linear)))
    with pytest.raises(ValueError, match="batch_invariant needs one"):
        linear(randn(2, 64))
    linear.batch_invariant = False
    assert linear(randn(2, 64)).shape == (2, 32)

    converted = tilejit.convert(torch.nn.Sequential(torch.nn.Linear(64, 32)), "nvfp4", batch_invariant=True)
    assert converted[0].batch_invariant
    for name in NAMES:
        model = tilejit.from_pretrained(CHECKPOINTS / name, device="cpu", batch_invariant=True)
        layers = [module for module in model.modules() if isinstance(module, (tilejit.Linear, tilejit.Experts))]
        assert layers and all(module.batch_invariant for module in layers)


# ---- counts ----


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_rows_past_a_count_are_neither_used_nor_written(device, dtype):
    x, w = randn(4, 20, 64, device=device), weights(4, 96, 64, device=device)
    expected = swiglu(product(x, w))
    largest = torch.iinfo(dtype).max
    counts, used = torch.tensor([5, -largest, largest, 17], dtype=dtype, device=device), [5, 0, 20, 17]
    for group, count in enumerate(used):
        x[group, count:] = torch.nan
    out = torch.full((4, 20, 48), 7.0, dtype=x.dtype, device=device)
    assert tilejit.gemm(x, w, epilogue="swiglu", counts=counts, out=out) is out
    assert_close(*(torch.cat([y[g, :count] for g, count in enumerate(used)]) for y in (out, expected)))
    assert all((out[g, count:] == 7).all() for g, count in enumerate(used))


def test_a_computed_global_scale_sees_only_counted_rows(device):
    x, w = randn(2, 8, 64, device=device), weights(2, 32, 64, device=device)
    expected = tilejit.gemm(x[:, :3], w, quantize_a="nvfp4").cpu().double()
    x[:, 3:] = 1e30
    counts = torch.tensor([3, 3], dtype=torch.int32, device=device)
    assert_close(tilejit.gemm(x, w, quantize_a="nvfp4", counts=counts)[:, :3], expected)


def test_one_graph_serves_changing_counts(cuda):
    x, w = randn(3, 300, 256, device=cuda), weights(3, 128, 256, device=cuda)
    counts, out = torch.zeros(3, dtype=torch.int32, device=cuda), torch.zeros_like(x[..., :128]).contiguous()
    tilejit.gemm(x, w, counts=counts, out=out)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        tilejit.gemm(x, w, counts=counts, out=out)
    for used in ([1, 0, 2], [300, 300, 299], [40, 7, 90], [0, 300, 0]):
        counts.copy_(torch.tensor(used))
        out.zero_()
        graph.replay()
        assert_close(out, product(x, w) * (torch.arange(300) < torch.tensor(used)[:, None])[..., None])


def test_counts_that_do_not_fit_are_refused():
    x, w, counts = randn(2, 8, 64), weights(2, 32, 64), torch.ones(2, dtype=torch.int32)
    with pytest.raises(ValueError, match=r"counts: its shape is \[1\], and 2 groups need \[2\]"):
        tilejit.gemm(x, w, counts=counts[:1])
    with pytest.raises(TypeError, match="counts: its type is"):
        tilejit.gemm(x, w, counts=counts.float())
    with pytest.raises(TypeError, match="counts: expected a tensor"):
        tilejit.gemm(x, w, counts=[1, 1])
    with pytest.raises(ValueError, match="counts: a masked product takes"):
        tilejit.gemm(x[0], w, counts=counts, offsets=torch.tensor([0, 4, 8]))


# ---- residual ----


def test_a_residual_is_added_before_the_one_rounding(device):
    x, w = randn(5, 256, device=device), weights(96, 256, device=device)
    exact = swiglu(product(x, w))
    residual = -exact.bfloat16().to(device)  # so that only what a first rounding would lose is left
    left = exact + residual.cpu().double()
    assert (tilejit.gemm(x, w, epilogue="swiglu", residual=residual).cpu() - left).norm() < 0.05 * left.norm()


def test_a_residual_may_be_the_output_or_a_view(device):
    x, w, residual = randn(2, 5, 64, device=device), weights(33, 64, device=device), randn(2, 5, 33, device=device)
    y = tilejit.gemm(x, w, residual=residual)
    assert_close(y, product(x, w) + residual.cpu())
    assert torch.equal(tilejit.gemm(x, w, residual=residual.mT.contiguous().mT), y)
    assert_close(tilejit.gemm(x, w, residual=residual[0, 0].expand(2, 5, 33)), product(x, w) + residual[0, 0].cpu())
    assert torch.equal(tilejit.gemm(x, w, residual=residual, out=residual), y)


@pytest.mark.parametrize("tokens", [1, 9])
def test_a_layer_adds_a_residual_and_writes_in_place(device, tokens):
    x, *rest = layer(device, tokens)
    y = tilejit.moe(x, *rest, residual=x)
    assert_close(y, tilejit.moe(x, *rest).cpu().double() + x.cpu())
    assert tilejit.moe(x, *rest, residual=x, out=x) is x
    assert torch.equal(x, y)


def test_a_residual_must_be_like_the_result():
    x, w = randn(5, 64), weights(32, 64)
    with pytest.raises(ValueError, match=r"residual: its shape is \[32\], and the result's is \[5, 32\]"):
        tilejit.gemm(x, w, residual=randn(32))
    with pytest.raises(TypeError, match=r"residual: its type is torch\.float32"):
        tilejit.gemm(x, w, residual=torch.zeros(5, 32))
    with pytest.raises(ValueError, match="out: its shape is"):
        tilejit.moe(*layer("cpu"), out=randn(8, 64))
    square = randn(32, 64)
    with pytest.raises(ValueError, match="residual: it has out's address but other strides"):
        tilejit.gemm(randn(16, 64), w, residual=square[:16, :32], out=square[::2, :32])
    with pytest.raises(NotImplementedError, match="no backward pass"):
        tilejit.gemm(x, w, residual=randn(5, 32).requires_grad_()).sum().backward()


def test_all_three_compile(device):
    x, gate_up, down, ids, routing = layer(device)
    counts = torch.tensor([9, 0, 3, 9], dtype=torch.int32, device=device)

    def model(x):
        y = x * 2
        tilejit.moe(x, gate_up, down, ids, routing, residual=y, out=y, batch_invariant=True)
        stacked = y.expand(4, 9, 64).contiguous()
        return tilejit.gemm(stacked * 2, down, counts=counts, residual=stacked, out=stacked)

    assert torch.equal(torch.compile(model, fullgraph=True, backend="aot_eager")(x), model(x))
