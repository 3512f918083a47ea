"""Streams, threads, graphs, torch.compile and autograd."""

import logging
from concurrent.futures import ThreadPoolExecutor

import pytest
import tilejit
import torch
from oracle import assert_close, product, randn, raw, weights
from torch._dynamo.testing import CompileCounterWithBackend

TILE = {"kernel": "mma", "BLOCK_M": 64, "BLOCK_N": 64, "BLOCK_K": 128, "stages": 2, "warps": 4}


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_one_compiled_graph_serves_every_m(device, backend):
    w, bias = weights(64, 128, device=device), randn(64, device=device)
    gate_up, down = weights(4, 128, 64, device=device), weights(4, 64, 64, device=device)
    layer = tilejit.Linear(weights(128, 128, device=device))

    def model(x, ids, routing, out):
        quantized = tilejit.quantize(layer(x), "nvfp4", scales="128x4")
        y = tilejit.gemm(tilejit.dequantize(quantized), w, bias)
        tilejit.gemm(x, w, out=out, tile=TILE)
        return tilejit.moe(y, gate_up, down, ids, routing), quantized.data

    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=counter)
    for m in (3, 17, 300):
        inputs = randn(m, 128, device=device), torch.randint(4, (m, 2), device=device), torch.rand(m, 2, device=device)
        outs = randn(m, 64, device=device), randn(m, 64, device=device)
        assert all(map(torch.equal, compiled(*inputs, outs[0]), model(*inputs, outs[1])))
        assert torch.equal(*outs)
    assert counter.frame_count == 1


def test_numbers_for_scales_compile_and_are_still_checked(device):
    x, w, w8 = randn(3, 64, device=device), weights(32, 64, device=device), weights(32, 64, format="fp8-row").to(device)

    def model(x, scale):
        y = tilejit.gemm(x, w, quantize_a="nvfp4", global_scale=scale)
        return y + tilejit.gemm(x, w8, quantize_a="fp8-row", scale_ub=2)

    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for scale in (0.01, 0.02, 0.03):
        assert torch.equal(compiled(x, scale), model(x, scale))
    with pytest.raises(Exception, match=r"global_scale|ValueError"):  # releases of PyTorch wrap it differently
        compiled(x, -1.0)


def test_fake_results_have_the_real_shapes_and_types(device):
    x, w = randn(2, 5, 64, device=device), weights(32, 64, device=device)
    options = ["", "rows", "nvfp4", "rows", "nk", "", "", "", "swiglu", "full", "", "0", "0"]
    calls = {
        torch.ops.tilejit.gemm: (x, None, None, None, w.data, w.scale.view(torch.uint8), *[None] * 6, options),
        torch.ops.tilejit.quantize: (x, None, None, None, "mxfp4", "rows", "", 1, 0),
        torch.ops.tilejit.dequantize: (w.data, w.scale.view(torch.uint8), None, None, "nvfp4", "rows", torch.bfloat16),
    }
    for operator, arguments in calls.items():
        assert set(torch.library.opcheck(operator.default, arguments).values()) == {"SUCCESS"}
    assert tilejit.gemm(x.to("meta"), w.to("meta")).shape == (2, 5, 32)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_backward_pass_is_refused_rather_than_left_out(compiled):
    x, layer = randn(3, 64).requires_grad_(), tilejit.Linear(weights(64, 64))
    y = (torch.compile(layer, fullgraph=True, backend="aot_eager") if compiled else layer)(x)
    assert_close(y, product(x, layer.weight))
    with pytest.raises(NotImplementedError, match="inference"):
        (y + x).sum().backward()


def test_threads_share_plans_and_keep_their_own_operands(device):
    w = weights(40, 192, device=device)
    inputs = [randn(1 + thread % 2, 192, device=device) for thread in range(8)]

    def work(x):
        with torch.cuda.stream(torch.cuda.Stream() if device == "cuda" else None):
            return torch.stack([tilejit.gemm(x, w) for _ in range(100)]).cpu()

    with ThreadPoolExecutor(len(inputs)) as threads:
        for x, results in zip(inputs, threads.map(work, inputs), strict=True):
            assert_close(results[0], product(x, w))
            assert (results == results[0]).all()


def test_calls_wait_their_turn_in_the_current_stream(cuda):
    source, w = randn(8, 128, device=cuda), weights(64, 128, device=cuda)
    x = torch.zeros_like(source)
    tilejit.gemm(x, w)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        y = tilejit.gemm(x.copy_(source), w)
    torch.cuda.synchronize()
    assert_close(y, product(source, w))


def test_calls_run_on_their_tensors_gpu(cuda):
    if torch.cuda.device_count() < 2:
        pytest.skip("it needs two GPUs")
    x, w = randn(8, 128, device="cuda:1"), weights(64, 128, device="cuda:1")
    assert_close(tilejit.gemm(x, w), product(x, w))
    assert torch.cuda.current_device() == 0


def test_a_graph_captures_a_first_call_and_replays_on_new_data(cuda):
    x, w, graph = randn(9, 320, device=cuda), weights(72, 320, device=cuda), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y, y_quantized = tilejit.gemm(x, w), tilejit.gemm(x, w, quantize_a="nvfp4", global_scale=0.01)
        q = tilejit.quantize(x, "nvfp4")
        with pytest.raises(tilejit.Error, match="capturing"):
            tilejit.tune(x, w)
    for _ in range(2):
        x.copy_(randn(9, 320))
        graph.replay()
        assert_close(y, product(x, w))
        assert_close(y_quantized, product(tilejit.quantize(x.cpu(), "nvfp4", global_scale=0.01), w))
        assert torch.equal(raw(q.data), raw(tilejit.quantize(x.cpu(), "nvfp4").data))


def test_torch_compile_makes_cuda_graphs(cuda):
    layer = tilejit.Linear(weights(64, 128, device=cuda))
    compiled = torch.compile(layer, fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        x = randn(4, 128, device=cuda)
        assert_close(compiled(x), product(x, layer.weight))


def test_a_tile_is_a_mapping_or_a_path_and_a_bad_one_is_explained(cuda, tmp_path):
    x, w = randn(70, 256, device=cuda), weights(96, 256, device=cuda)
    path = tmp_path / "tile.yaml"
    path.write_text("".join(f"{key}: {value}\n" for key, value in TILE.items()))
    for tile in (TILE, path):
        assert_close(tilejit.gemm(x, w, tile=tile), product(x, w))
    with pytest.raises(ValueError, match="BLOCK_M"):
        tilejit.gemm(x, w, tile=TILE | {"BLOCK_M": 7})


def test_tuning_touches_no_tensor_and_its_winner_then_runs(device, caplog):
    x, w, out = randn(5, 1056, device=device), weights(200, 1056, device=device), randn(5, 200, device=device)
    tilejit.gemm(x, w)
    before = out.clone()
    tile = tilejit.tune(x, w, out=out)
    assert torch.equal(out, before)
    assert (tile is None) == (device == "cpu")
    with caplog.at_level(logging.WARNING, "tilejit"):
        assert torch.equal(tilejit.gemm(x, w), tilejit.gemm(x, w, tile=tile))
    assert not caplog.records


@pytest.mark.parametrize(("m", "n"), [(1, 4096), (4096, 1), (1, 1)])
def test_a_tuned_tile_for_a_vector_is_taken(cuda, m, n):
    x, w = weights(m, 4096, device=cuda), weights(n, 4096, device=cuda)
    assert_close(tilejit.gemm(x, w, tile=tilejit.tune(x, w)), product(x, w))


def test_a_tile_for_one_row_is_taken_for_one_row_only(cuda):
    x, w = weights(1, 1024, device=cuda), weights(64, 1024, device=cuda)
    tile = {"kernel": "gemv", "BLOCK_M": 1, "BLOCK_N": 4}
    assert_close(tilejit.gemm(x, w, tile=tile), product(x, w))
    with pytest.raises(ValueError, match="gemv needs m=1"):
        tilejit.gemm(weights(2, 1024, device=cuda), w, tile=tile)


def test_a_tuned_tile_is_taken_for_a_misaligned_slice(cuda):
    x, w = randn(5, 1057, device=cuda)[:, 1:], weights(200, 1056, device=cuda)
    for tile in (tilejit.tune(x, w), {"kernel": "direct"}):
        assert_close(tilejit.gemm(x, w, tile=tile), product(x, w))
