"""vLLM's features and the plugin's setting, each in an engine of its own."""

import json

import pytest
import torch
from checkpoints import EXPERTS, stored, written
from engines import assert_gives_its_logits, decoding_error, engine, log_probabilities, logit_error, summary
from safetensors.torch import save_file
from tilejit import _calls, _gemm, _moe
from vllm import SamplingParams
from vllm.compilation.counter import compilation_counter
from vllm.lora.request import LoRARequest


def test_decoding_follows_the_decoded_model(tmp_path):
    checkpoint = written(tmp_path, "modelopt-nvfp4")
    with engine(checkpoint) as llm:
        assert decoding_error(llm, checkpoint) < checkpoint.bound


@pytest.mark.cpu
def test_fast_precision_rounds_linear_layers_and_experts(tmp_path, monkeypatch):
    """On the CPU it always rounds, by up to 4.5% in each product."""
    for pattern in (r".*self_attn\..*_proj", r".*experts\..*_proj"):
        other = r".*experts\..*_proj" if "attn" in pattern else r".*self_attn\..*_proj"
        checkpoint = written(tmp_path, {pattern: "compressed-nvfp4", other: "compressed-mxfp8"}, **EXPERTS)
        errors = {}
        for precision in ("full", "fast"):
            monkeypatch.setenv("TILEJIT_PRECISION", precision)
            with engine(checkpoint) as llm:
                assert f"(precision={precision})" in summary(llm)
                errors[precision] = logit_error(llm, checkpoint)
        assert errors["full"] < checkpoint.bound
        assert 2 * errors["full"] < errors["fast"] < 3 * 0.045


@pytest.mark.parametrize("name", ["modelopt-nvfp4", "fp8-static", "fp8-dynamic", "fp8-block", "awq", "gptq"])
def test_the_invariant_mode_reaches_every_product(name, tmp_path, monkeypatch):
    """The CPU's sums do not depend on the batch in any mode, so this looks at the problems that a GPU would plan."""
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    # It would replace some of PyTorch's operators with kernels for a GPU, for the rest of this process.
    monkeypatch.setattr("vllm.model_executor.determinism.batch_invariant.init_batch_invariance", lambda: None)
    checkpoint, modes, describe = written(tmp_path, name, **EXPERTS), {}, _calls._Call.__init__

    def note_mode(call, description, *more):
        if description.operation in ("gemm", "moe"):
            modes.setdefault(description.operation, set()).add(description.problem.batch_invariant)
        describe(call, description, *more)

    monkeypatch.setattr(_calls._Call, "__init__", note_mode)
    for operator in (_gemm.multiply, _moe.route):
        operator.calls.known.clear()
    with engine(checkpoint) as llm:
        assert "(precision=full, batch-invariant)" in summary(llm)
        assert "vLLM keeps no " in summary(llm)
        assert_gives_its_logits(llm, checkpoint)
    assert modes == {"gemm": {1}, "moe": {1}}


@torch.no_grad()
def write_adapter(folder, model, rank=8):
    """A LoRA adapter on every projection, which is also merged into `model`."""
    tensors = {}
    for name, layer in model.named_modules():
        if name.endswith("_proj"):
            a, b = (
                (0.1 * torch.randn(shape)).bfloat16()
                for shape in ((rank, layer.in_features), (layer.out_features, rank))
            )
            tensors |= {f"base_model.model.{name}.lora_A.weight": a, f"base_model.model.{name}.lora_B.weight": b}
            layer.weight += b.float() @ a.float()
    folder.mkdir()
    save_file(tensors, folder / "adapter_model.safetensors")
    targets = sorted({key.split(".")[-3] for key in tensors})
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": targets}
    (folder / "adapter_config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("name", ["modelopt-nvfp4", "gptq"])
def test_lora(name, tmp_path):
    checkpoint = written(tmp_path / "model", name)
    write_adapter(tmp_path / "adapter", checkpoint.decoded)
    adapted = checkpoint._replace(logits=checkpoint.decoded(checkpoint.ids).logits.detach())
    with engine(checkpoint, enable_lora=True, max_lora_rank=8) as llm:
        assert "runs 4 " in summary(llm)
        assert logit_error(llm, adapted, lora_request=LoRARequest("one", 1, str(tmp_path / "adapter"))) < adapted.bound
        assert logit_error(llm, adapted) > 0.2
        assert_gives_its_logits(llm, checkpoint)


@pytest.mark.cpu
def test_a_compiled_model_is_cached_for_its_settings_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path / "cache"))
    checkpoint = stored("modelopt-fp8-mixed", tmp_path)

    def run():
        """Whether it had to trace the model, and its log-probabilities."""
        torch.compiler.reset()
        before = compilation_counter.num_graphs_seen
        with engine(checkpoint, enforce_eager=False) as llm:
            assert_gives_its_logits(llm, checkpoint)
            return compilation_counter.num_graphs_seen > before, log_probabilities(llm, checkpoint.ids)

    traced, first = run()
    assert traced
    traced, second = run()
    assert not traced
    assert torch.equal(first, second)
    monkeypatch.setenv("TILEJIT_PRECISION", "fast")
    traced, fast = run()
    assert traced
    assert not torch.equal(first, fast)


@pytest.mark.cpu
def test_a_draft_model_changes_no_token(tmp_path):
    target, draft = written(tmp_path / "target", "compressed-nvfp4"), written(tmp_path / "draft", "gptq", seed=1)
    prompts = [{"prompt_token_ids": row} for row in target.ids.tolist()]
    sampling = SamplingParams(temperature=0, max_tokens=6, ignore_eos=True, detokenize=False)

    def tokens(llm):
        return [output.outputs[0].token_ids for output in llm.generate(prompts, sampling, use_tqdm=False)]

    with engine(target) as llm:
        expected = tokens(llm)
    speculation = {"method": "draft_model", "model": str(draft.folder), "num_speculative_tokens": 2}
    with engine(target, speculative_config=speculation) as llm:
        assert tokens(llm) == expected
    assert ["nvfp4 linear" in line for line in llm.log] == [True, False]
    assert "int4 linear" in llm.log[1]
