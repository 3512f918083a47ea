"""benchmarks/vllm_speed.py, on models that are small enough for the CPU. Its figures mean nothing there."""

import json
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from checkpoints import ROOT, VOCABULARY
from engines import SMALL_ENGINE, engine, log_probabilities, summary

SMALL = {"vocab_size": VOCABULARY, "num_hidden_layers": 1, "hidden_size": 128, "num_attention_heads": 1}
SMALL |= {"num_key_value_heads": 1}
CONFIGS = {
    "dense": SMALL | {"intermediate_size": 128},
    "experts": SMALL | {"moe_intermediate_size": 128, "num_experts": 4, "num_experts_per_tok": 2},
}


@pytest.fixture
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")


@pytest.mark.usefixtures("benchmarks")
@pytest.mark.parametrize("format", ["nvfp4", "fp8-block", "int4"])
@pytest.mark.parametrize("model", CONFIGS)
def test_its_checkpoints_load_whole(model, format, tmp_path):
    from random_checkpoints import write

    write(tmp_path / "model", model, format, CONFIGS[model])
    with engine(SimpleNamespace(folder=tmp_path / "model")) as llm:
        assert llm.log == [summary(llm)]
        assert re.search(rf"runs (4 {format} linear|2 {format} linear layers, 1 {format} expert) layer", summary(llm))
        assert log_probabilities(llm, torch.arange(8)[None]).isfinite().all()


@pytest.mark.usefixtures("benchmarks")
def test_a_rate_is_compared_with_vllms():
    from vllm_speed import cells

    assert cells({"one": 300.2, "many": 50.0}, {"one": 200.0, "many": 100.0}) == "300 (1.50) | 50 (0.50)"


def test_it_prints_a_table():
    options = {key: SMALL_ENGINE[key] for key in ("kv_cache_memory_bytes", "gpu_memory_utilization", "enforce_eager")}
    command = [sys.executable, ROOT / "benchmarks" / "vllm_speed.py", "--models=dense", "--kernels=full"]
    command += ["--tokens=1", "--rounds=1", "--config", json.dumps(CONFIGS["dense"]), "--engine", json.dumps(options)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "runs 4 nvfp4 linear layers" in done.stderr
    assert re.search(r"^\| dense \| nvfp4 \| full( \| -?\d+){3} \|$", done.stdout, re.MULTILINE)
