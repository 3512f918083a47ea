"""Every format and dialect gives its logits in a real engine, and runs on tilejit."""

import contextlib
import json

import pytest
from checkpoints import EXPERTS, PROJECTIONS, STORED, stored, written
from dialects import DIALECTS
from engines import assert_gives_its_logits, engine, summary
from tilejit import _calls, _library
from vllm.model_executor.layers.fused_moe.config import FusedMoEConfig

# vLLM's Llama 4 reads neither that checkpoint's names for stacked experts nor its two experts to a token.
NAMES = sorted(path.name for path in STORED.iterdir() if path.is_dir() and path.name != "modelopt-nvfp4-llama4")
# vLLM has no way to load experts in the first two, and loads the third's only for Marlin.
ONLY_LINEAR = ("modelopt-fp8-row", "compressed-fp8-row-a16", "compressed-int4-row")


@pytest.mark.parametrize("name", NAMES)
def test_a_producers_checkpoint_gives_its_logits(name, tmp_path):
    checkpoint = stored(name, tmp_path)
    with engine(checkpoint) as llm:
        assert "vLLM keeps no quantized layer" in summary(llm)
        assert "runs no layer" not in summary(llm)
        assert llm.log == [summary(llm)]
        assert_gives_its_logits(llm, checkpoint)


@pytest.mark.parametrize("name", DIALECTS)
def test_linear_layers(name, tmp_path):
    checkpoint = written(tmp_path, name, model_type="qwen2")  # which has biases
    with engine(checkpoint) as llm:
        assert f"runs 4 {DIALECTS[name].format} linear layers. vLLM keeps no " in summary(llm)
        assert_gives_its_logits(llm, checkpoint)


@pytest.mark.parametrize("name", [name for name in DIALECTS if name not in ONLY_LINEAR])
def test_experts(name, tmp_path):
    checkpoint = written(tmp_path, name, **EXPERTS)
    with engine(checkpoint) as llm:
        assert f"1 {DIALECTS[name].format} expert layer. vLLM keeps no " in summary(llm)
        assert_gives_its_logits(llm, checkpoint)


@pytest.mark.parametrize("name", ["compressed-nvfp4", "compressed-fp8-row", "compressed-int4"])
def test_a_quantized_head(name, tmp_path):
    checkpoint = written(tmp_path, {f"({PROJECTIONS}|lm_head)": name})
    with engine(checkpoint) as llm:
        assert "runs 5 " in summary(llm)
        assert_gives_its_logits(llm, checkpoint)


def test_experts_whose_router_weights_multiply_their_input(tmp_path):
    """Llama 4's, beside a shared expert."""
    sizes = {"num_local_experts": 2, "num_experts_per_tok": 1}
    checkpoint = written(tmp_path, "compressed-nvfp4", model_type="llama4_text", **sizes)
    with engine(checkpoint) as llm:
        assert "1 nvfp4 expert layer" in summary(llm)
        assert_gives_its_logits(llm, checkpoint)


@pytest.mark.parametrize("name", ["compressed-fp8-block", "fp8-block"])
def test_fused_parts_that_cut_a_block_keep_their_scales(name, tmp_path):
    checkpoint = written(tmp_path, name, num_key_value_heads=1, intermediate_size=320)
    with engine(checkpoint) as llm:
        assert "2 fp8-group linear layers" in summary(llm)
        assert_gives_its_logits(llm, checkpoint)


@pytest.mark.parametrize(
    ("name", "scale_fmt", "rule"),
    [
        ("fp8-block", "ue8m0", "rceil"),
        ("compressed-fp8-block", "ue8m0", "rceil"),
        ("fp8-block", "float", None),
        ("fp8-dynamic", "ue8m0", None),
    ],
)
def test_ue8m0_gives_its_rule_to_inputs_in_groups(name, scale_fmt, rule, tmp_path, monkeypatch):
    checkpoint, rules, run = written(tmp_path, name, **EXPERTS), set(), _calls._Call.__call__
    config = json.loads((tmp_path / "config.json").read_text())
    config["quantization_config"]["scale_fmt"] = scale_fmt
    (tmp_path / "config.json").write_text(json.dumps(config))

    def note_rule(call, tensors):
        kind = _library.Moe if call.operation is _library.OPERATIONS["moe"] else _library.Gemm
        rules.add((kind, kind.from_buffer_copy(call.problem).scale_rule))
        return run(call, tensors)

    with engine(checkpoint) as llm:
        monkeypatch.setattr(_calls._Call, "__call__", note_rule)
        assert_gives_its_logits(llm, checkpoint)
    expected = _library.SCALE_RULES[rule] if rule else 0
    assert rules == {(_library.Gemm, expected), (_library.Moe, expected)}


@pytest.mark.parametrize("name", ["compressed-nvfp4", "modelopt-fp8", "gptq-zeros"])
def test_float16(name, tmp_path):
    checkpoint = written(tmp_path, name, **EXPERTS)
    with engine(checkpoint, dtype="float16") as llm:
        assert "vLLM keeps no " in summary(llm)
        assert_gives_its_logits(llm, checkpoint)


@pytest.mark.parametrize("name", ["modelopt-nvfp4", "fp8-static", "fp8-block", "awq"])
def test_parts_that_the_checkpoint_has_fused_already(name, tmp_path):
    checkpoint = written(tmp_path, name, model_type="phi3", hidden_size=256, num_key_value_heads=1)
    with engine(checkpoint) as llm:
        assert "vLLM keeps no " in summary(llm)
        assert_gives_its_logits(llm, checkpoint)


def test_a_model_that_vllm_takes_from_transformers(tmp_path):
    checkpoint = written(tmp_path, "compressed-nvfp4")
    with engine(checkpoint, model_impl="transformers") as llm:
        assert "nvfp4 linear layers. vLLM keeps no " in summary(llm)
        assert_gives_its_logits(llm, checkpoint)


@pytest.mark.parametrize("name", ["modelopt-nvfp4", "modelopt-fp8"])
def test_experts_without_a_gate(name, tmp_path, monkeypatch):
    check = FusedMoEConfig.__post_init__

    def allow_on_the_cpu(config):
        with contextlib.suppress(NotImplementedError):  # its last check, that the platform has such kernels
            check(config)

    monkeypatch.setattr(FusedMoEConfig, "__post_init__", allow_on_the_cpu)
    sizes = {"layers_block_type": ["attention", "moe"], "num_hidden_layers": 2, "n_routed_experts": 4}
    sizes |= {"moe_intermediate_size": 96, "moe_shared_expert_intermediate_size": 64, "num_nextn_predict_layers": 0}
    checkpoint = written(tmp_path, name, model_type="nemotron_h", **sizes)
    with engine(checkpoint) as llm:
        assert "expert layer" in summary(llm)
        assert_gives_its_logits(llm, checkpoint)
