"""What only a GPU shows: CUDA graphs, sleep, the bits of the invariant mode, and a start with no compiler."""

import subprocess

import pytest
import torch
from checkpoints import EXPERTS, VOCABULARY, written
from engines import assert_gives_its_logits, decoding_error, engine, log_probabilities, logit_error, on_tilejit, summary
from tilejit import _library
from tilejit._plans import cached_plan
from vllm.compilation.counter import compilation_counter

pytestmark = pytest.mark.gpu

# Every token goes to every expert, so that no new token can be near a tie that rounding would tip.
ALL_EXPERTS = EXPERTS | {"num_experts_per_tok": EXPERTS["num_experts"]}
LONG_PROMPTS = {"max_model_len": 512, "max_num_batched_tokens": 2048}


@pytest.fixture
def own_process(monkeypatch):
    """For an engine that changes its process, or that must not find this one's kernels."""
    monkeypatch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "1")


@pytest.mark.parametrize("name", ["modelopt-nvfp4", "fp8-block", "awq"])
def test_a_compiled_model_in_cuda_graphs_plans_nothing_while_serving(name, tmp_path):
    checkpoint = written(tmp_path, name, **ALL_EXPERTS)
    torch.compiler.reset()
    graphs = compilation_counter.num_cudagraph_captured
    with engine(checkpoint, enforce_eager=False) as llm:
        assert "expert layer. vLLM keeps no " in summary(llm)
        assert compilation_counter.num_cudagraph_captured > graphs
        plans = cached_plan.cache_info().misses
        assert_gives_its_logits(llm, checkpoint)
        for prompts in (1, 2):
            assert decoding_error(llm, checkpoint, prompts) < checkpoint.bound
        assert cached_plan.cache_info().misses == plans


@pytest.mark.usefixtures("own_process")
def test_graphs_survive_both_levels_of_sleep(tmp_path):
    first, second = (written(tmp_path / str(seed), "modelopt-nvfp4", seed, **ALL_EXPERTS) for seed in (1, 2))
    graphs = {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"}
    options = {"enforce_eager": False, "compilation_config": graphs, "kv_cache_memory_bytes": 1 << 30}
    with engine(first, enable_sleep_mode=True, **options) as llm:
        assert llm.apply_model(on_tilejit) == [3]
        before = log_probabilities(llm, first.ids[:1])
        llm.sleep(level=1)
        llm.wake_up()
        assert torch.equal(log_probabilities(llm, first.ids[:1]), before)
        assert decoding_error(llm, first) < first.bound

        llm.sleep(level=2)
        llm.wake_up()
        llm.collective_rpc("reload_weights", kwargs={"weights_path": str(second.folder)})
        assert_gives_its_logits(llm, second)
        assert decoding_error(llm, second) < second.bound


@pytest.mark.usefixtures("own_process")
@pytest.mark.parametrize("name", ["modelopt-nvfp4", "fp8-block"])
def test_in_the_invariant_mode_a_prompt_gives_the_same_bits_in_any_batch(name, tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    checkpoint = written(tmp_path, name, **EXPERTS | {"hidden_size": 1024})
    prompts = torch.randint(3, VOCABULARY, (64, 5))
    with engine(checkpoint, attention_backend="FLASH_ATTN", max_num_seqs=64, **LONG_PROMPTS) as llm:
        assert llm.apply_model(on_tilejit) == [3]
        alone = log_probabilities(llm, prompts[:1])
        for batch in (3, 16, 64):
            assert torch.equal(log_probabilities(llm, prompts[:batch])[:1], alone)


def test_fast_precision_in_a_long_prefill(tmp_path, monkeypatch):
    """It rounds by up to 4.5% in each product."""
    monkeypatch.setenv("TILEJIT_PRECISION", "fast")
    checkpoint = written(tmp_path, "modelopt-nvfp4", **ALL_EXPERTS)
    ids = torch.randint(3, VOCABULARY, (4, 500))
    long = checkpoint._replace(ids=ids, logits=checkpoint.decoded(ids).logits.detach())
    with engine(checkpoint, **LONG_PROMPTS) as llm:
        assert "(precision=fast)" in summary(llm)
        assert logit_error(llm, long) < 3 * 0.045


@pytest.mark.usefixtures("own_process")
def test_a_warmed_recording_serves_with_no_compiler(tmp_path, monkeypatch):
    """The steps of docs/deploying.md."""
    checkpoint, workload = written(tmp_path / "model", "modelopt-nvfp4", **EXPERTS), tmp_path / "server.yaml"
    monkeypatch.setenv("TILEJIT_RECORD", str(workload))
    with engine(checkpoint):
        pass
    monkeypatch.delenv("TILEJIT_RECORD")
    monkeypatch.setenv("TILEJIT_CACHE_DIR", str(tmp_path / "image"))
    subprocess.run([_library.NATIVE / "tilejit", "warm", workload], check=True)

    monkeypatch.setenv("TILEJIT_NVRTC", "none")
    with engine(checkpoint) as llm:
        assert llm.apply_model(on_tilejit) == [3]
        assert_gives_its_logits(llm, checkpoint)
