"""Two ranks, each a process of its own, give the logits of one."""

import json

import pytest
import torch
from checkpoints import EXPERTS, stored, written
from engines import engine, error, log_probabilities, on_tilejit

pytestmark = pytest.mark.cpu


def assert_two_ranks_agree_with_one(checkpoint, layers, **options):
    """`layers` is how many each rank runs on tilejit."""
    with engine(checkpoint) as llm:
        one = log_probabilities(llm, checkpoint.ids)
    with engine(checkpoint, **options) as llm:
        assert llm.apply_model(on_tilejit) == [layers, layers]
        two = log_probabilities(llm, checkpoint.ids)
    assert error(two, checkpoint.logits[:, :-1]) < checkpoint.bound
    assert error(two, one) < checkpoint.bound


def test_tensor_parallel_linear_layers_in_four_formats(tmp_path):
    """One head of keys and values is copied to both ranks. The MLPs' shards are odd numbers of blocks."""
    dialects = {
        r".*0\.self_attn\..*_proj": "compressed-int4-zeros",
        r".*0\.mlp\..*_proj": "compressed-nvfp4",
        r".*1\.self_attn\..*_proj": "compressed-int4-row",
        r".*1\.mlp\..*_proj": "compressed-mxfp4",
        "lm_head": "compressed-mxfp8",
    }
    checkpoint = written(tmp_path, dialects, num_hidden_layers=2, num_key_value_heads=1, intermediate_size=192)
    assert_two_ranks_agree_with_one(checkpoint, 9, tensor_parallel_size=2)


def test_tensor_parallel_fp8_blocks_whose_rows_the_shards_cut(tmp_path):
    assert_two_ranks_agree_with_one(written(tmp_path, "fp8-block", **EXPERTS), 3, tensor_parallel_size=2)


def add_an_idle_block(tensors):
    """Widens gpt-oss's experts by 32 in front, with weights of zero."""
    for key, tensor in tensors.items():
        if "gate_up_proj" in key:
            tensors[key] = torch.cat([torch.zeros_like(tensor[:, :64]), tensor], 1)
        elif key.endswith(("down_proj_blocks", "down_proj_scales")):
            tensors[key] = torch.cat([torch.zeros_like(tensor[:, :, :1]), tensor], 2)


def test_tensor_parallel_experts_with_biases_and_unequal_shards(tmp_path):
    """Of three blocks, the second rank gets one and padding."""
    checkpoint = stored("gpt-oss", tmp_path)
    checkpoint.edit(add_an_idle_block)
    config = checkpoint.folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"intermediate_size": 96}))
    assert_two_ranks_agree_with_one(checkpoint, 1, tensor_parallel_size=2)


def test_expert_parallel(tmp_path):
    checkpoint = stored("modelopt-nvfp4-mixtral", tmp_path)
    assert_two_ranks_agree_with_one(checkpoint, 3, tensor_parallel_size=2, enable_expert_parallel=True)


def test_pipeline_parallel(tmp_path):
    assert_two_ranks_agree_with_one(stored("compressed-tensors-nvfp4-llama", tmp_path), 4, pipeline_parallel_size=2)
