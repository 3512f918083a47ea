"""What would cost time on a GPU, as far as the CPU can show it."""

import pytest
import torch
from checkpoints import EXPERTS, written
from engines import engine, log_probabilities
from tilejit import _calls
from tilejit.vllm import _startup

pytestmark = pytest.mark.cpu


@pytest.fixture
def settled(monkeypatch):
    """Whether each call's weights have the mark with which a GPU loads them early. `settle` marks none on the CPU."""
    seen, run = set(), _calls._Call.__call__

    def mark(prepared):
        vars(prepared)["_tilejit_settled"] = prepared.data_ptr(), prepared._version

    def note(call, tensors):
        seen.update(_calls.is_settled(tensors[index]) for index in call.weights)
        return run(call, tensors)

    monkeypatch.setattr(_startup, "settle", mark)
    monkeypatch.setattr(_calls._Call, "__call__", note)
    return seen


@pytest.mark.parametrize(("mode", "is_compiled"), [("layerwise", True), ("direct", False)])
def test_weights_stay_settled_through_compiling_and_reloading(mode, is_compiled, settled, tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_RELOAD_MODE", mode)
    checkpoint = written(tmp_path, "modelopt-nvfp4", **({} if is_compiled else EXPERTS))
    torch.compiler.reset()
    with engine(checkpoint, enforce_eager=not is_compiled) as llm:
        for _ in ("loaded", "reloaded"):
            settled.clear()
            log_probabilities(llm, checkpoint.ids)
            assert settled == {True}
            llm.collective_rpc("reload_weights")
