"""What tilejit cannot run stays with vLLM, layer by layer, and the log says why."""

import functools
from unittest import mock

import pytest
from checkpoints import EXPERTS, written
from dialects import compressed_int, fp8_block, plain_fp8
from engines import SMALL_ENGINE, assert_gives_its_logits, engine, summary
from tilejit.vllm import _choice, _configs, _hooks
from vllm import EngineArgs
from vllm.model_executor.layers.linear import UnquantizedLinearMethod
from vllm.model_executor.model_loader.utils import initialize_model

ATTENTION, MLP = r".*self_attn\..*_proj", r".*mlp\..*_proj"


def test_vllm_runs_the_layers_that_tilejit_cannot(tmp_path):
    dialects = {".*down_proj": "compressed-fp8-row", ".*_proj": "compressed-nvfp4"}
    checkpoint = written(tmp_path, dialects, intermediate_size=200, num_hidden_layers=2)
    with engine(checkpoint) as llm:
        assert (
            "runs 6 nvfp4 linear layers. vLLM keeps 2 layers (model.layers.*.mlp.down_proj) because their K is 200 on "
            "this rank, and fp8-row needs a multiple of 16."
        ) in summary(llm)
        assert_gives_its_logits(llm, checkpoint)


def test_a_backend_that_the_user_names_is_used(tmp_path):
    checkpoint = written(tmp_path, {ATTENTION: "compressed-fp8-row", MLP: "compressed-nvfp4"}, **EXPERTS)
    with engine(checkpoint, linear_backend="torch") as llm:
        assert "runs 1 nvfp4 expert layer. vLLM keeps 2 layers" in summary(llm)
        assert "because --linear-backend is torch" in summary(llm)
        assert_gives_its_logits(llm, checkpoint)


def test_gptq_with_zero_points_is_never_left_to_kernels_that_ignore_them(tmp_path):
    message = "no kernel for GPTQ weights with zero points .* --linear-backend is marlin"
    with pytest.raises(ValueError, match=message), engine(written(tmp_path, "gptq-zeros"), linear_backend="marlin"):
        pass


@pytest.fixture(scope="module")
def process_group(tmp_path_factory):
    """Layers ask an engine's for their rank."""
    with engine(written(tmp_path_factory.mktemp("any"), "compressed-nvfp4", **EXPERTS)):
        yield


def reasons(checkpoint, **options):
    """Why layers are left, by the last part of their names.

    vLLM has no kernels for them on the CPU. So the model is only built, and they get methods for unquantized weights.
    """
    choose, found = _choice.choose_method, {}

    def choose_or_unquantized(config, layer, name, vllms_method):
        def only_for_tilejit():
            if not hasattr(layer, "tilejit_left_because"):
                return vllms_method()
            if name.endswith(("_proj", ".experts")):
                found[name.rpartition(".")[2]] = layer.tilejit_left_because
            return UnquantizedLinearMethod() if isinstance(layer, _hooks.LinearBase) else None

        return choose(config, layer, name, only_for_tilejit)

    config = EngineArgs(str(checkpoint.folder), **SMALL_ENGINE | options).create_engine_config()
    with mock.patch.object(_configs, "choose_method", choose_or_unquantized), _hooks.without_kernels():
        initialize_model(config)
    return found


BESIDE_EXPERTS = ("qkv_proj", "o_proj", "experts")
LINEAR = ("qkv_proj", "o_proj", "gate_up_proj", "down_proj")
SMALL_BLOCKS = plain_fp8(
    "", functools.partial(fp8_block, name="weight_scale_inv", block=64), weight_block_size=[64, 64]
)
LATENT = {"model_type": "deepseek_v3", "kv_lora_rank": 512, "q_lora_rank": 128, "num_key_value_heads": 4}


@pytest.mark.usefixtures("process_group")
@pytest.mark.parametrize(
    ("dialect", "sizes", "options", "layers", "reason"),
    [
        (SMALL_BLOCKS, {}, {}, LINEAR, "their FP8 scales cover blocks of 64 x 64"),
        (compressed_int(16), {}, {}, LINEAR, "their groups have 16 elements, and int4 needs a multiple of 32"),
        (compressed_int(32, bits=8), EXPERTS, {}, BESIDE_EXPERTS, "their weights are integers of 8 bits"),
        ("compressed-int4-row", EXPERTS, {}, ["experts"], "vLLM loads them only for a kernel of its own"),
        ("fp8-block", EXPERTS | {"moe_intermediate_size": 192}, {}, ["experts"], "their width is 192"),
        ("compressed-nvfp4", {}, {"dtype": "float32"}, LINEAR, "the model's activations are torch.float32"),
        ("compressed-nvfp4", EXPERTS, {"cpu_offload_gb": 1}, BESIDE_EXPERTS, "vLLM offloads weights"),
        ("compressed-nvfp4", {}, {"offload_group_size": 1}, LINEAR, "vLLM offloads weights"),
        ("compressed-nvfp4", LATENT, {}, ["kv_b_proj"], "the model reads their weights"),
        ("compressed-nvfp4", EXPERTS, {"enable_lora": True}, ["experts"], "LoRA on experts"),
        ("compressed-nvfp4", EXPERTS, {"moe_backend": "marlin"}, ["experts"], "--moe-backend is marlin"),
    ],
)
def test_the_reason_is_given(dialect, sizes, options, layers, reason, tmp_path):
    found = reasons(written(tmp_path, {".*_proj(_with_mqa)?": dialect}, **sizes), **options)
    assert sorted(found) == sorted(layers)
    assert all(each.startswith(reason) for each in found.values()), found


@pytest.mark.usefixtures("process_group")
def test_a_model_with_kernels_of_its_own_is_left_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(_hooks, "model_module", lambda _: "vllm.models.minimax_m3.nvidia.model")
    found = reasons(written(tmp_path, "modelopt-nvfp4"))
    assert found == dict.fromkeys(LINEAR, "this model has kernels of its own that read their weights")
