"""Experts behind the kinds of dispatch that otherwise need several GPUs."""

import pytest
import torch
from checkpoints import EXPERTS, stored, written
from engines import assert_gives_its_logits, engine, model_of
from tilejit.vllm import _hooks
from vllm.model_executor.layers.fused_moe import all2all_utils
from vllm.model_executor.layers.fused_moe.prepare_finalize.batched import BatchedPrepareAndFinalize


def experts_of(llm):
    (layer,) = (layer for layer in model_of(llm).modules() if isinstance(layer, _hooks.RoutedExperts))
    return layer


def batched_dispatch(moe, *_, **__):
    """vLLM's reference for the format of DeepEP's low-latency mode."""
    return BatchedPrepareAndFinalize(moe.max_num_tokens, moe.num_local_experts, num_dispatchers=1, rank=0)


@pytest.mark.parametrize("name", ["gpt-oss", "modelopt-nvfp4", "fp8-block", "fp8-static", "compressed-fp8-row", "awq"])
def test_the_batched_format(name, tmp_path, monkeypatch):
    monkeypatch.setattr(_hooks, "maybe_make_prepare_finalize", batched_dispatch)
    checkpoint = stored(name, tmp_path) if name == "gpt-oss" else written(tmp_path, name, **EXPERTS)
    with engine(checkpoint) as llm:
        assert type(experts_of(llm).quant_method.moe_kernel.fused_experts).__name__ == "TilejitBatchedExperts"
        assert_gives_its_logits(llm, checkpoint)


@pytest.mark.parametrize("name", ["modelopt-nvfp4", "fp8-block", "compressed-int4"])
def test_a_hidden_size_that_the_dispatch_pads(name, tmp_path, monkeypatch):
    monkeypatch.setattr(all2all_utils, "maybe_roundup_layer_hidden_size", lambda size, *_: size + 128)
    dialects = {r".*(_proj|\.w[123])": name}
    checkpoint = written(tmp_path, dialects, model_type="mixtral", num_local_experts=4, num_experts_per_tok=2)
    with engine(checkpoint) as llm:
        assert experts_of(llm).hidden_size == 256
        assert len(llm.log) == 1
        assert_gives_its_logits(llm, checkpoint)


@pytest.mark.parametrize(
    ("expert_map", "operators"),
    [([0, 1, 2, 3, -1, -1, -1, -1], 0), ([-1, -1, -1, 0, 1, 2, 3, -1], 1), ([-1, 0, -1, 1, -1, 2, -1, 3], None)],
)
def test_a_rank_skips_padding_and_the_experts_of_others(expert_map, operators, tmp_path):
    """`operators` is how many may run on the ids. On a GPU, each is a launch in every layer."""
    with engine(written(tmp_path, "modelopt-nvfp4", **EXPERTS)) as llm:
        layer = experts_of(llm)
        ids = [[-1, -1], [0, 7], [3, 4], [6, 2], [5, -1], [1, 3]]
        local = torch.tensor([[-1 if each < 0 else expert_map[each] for each in row] for row in ids])
        device = layer.w2_weight.device
        x, routing = torch.randn(6, 128, device=device).bfloat16(), torch.rand(6, 2, device=device)
        expected = layer.forward_modular(x, routing, local.to(device))

        layer._expert_map = torch.tensor(expert_map, dtype=torch.int32, device=device)
        layer.quant_method.moe_kernel = layer.quant_method._make_kernel(layer)
        ids = torch.tensor(ids, dtype=torch.int32, device=device)
        for skips_dispatch in (True, False):
            layer.quant_method.needs_no_dispatch = skips_dispatch
            assert torch.equal(layer.forward_modular(x, routing, ids), expected)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            layer.quant_method.moe_kernel.fused_experts.local_ids(ids, layer.expert_map)
    if operators is not None:
        assert sum(event.name.startswith("aten::") and not event.cpu_parent for event in profile.events()) == operators
