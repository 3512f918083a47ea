"""Scales are checked once, as they are loaded."""

import math
import re

import pytest
import tilejit
import torch
from folders import (
    DOWN,
    EXPERTS,
    GEMMA,
    LLAMA,
    MIXTRAL,
    MX_QWEN,
    QWEN,
    assert_gives_its_logits,
    edit_config,
    edited,
    load,
    logit_error,
    logits,
)
from oracle import CHECKPOINTS, FORMATS
from tilejit import _formats, _scales

BAD = [0.0, -1.0, math.inf, math.nan]


def set_first(key, value):
    """An integer is a byte's bits."""

    def edit(tensors):
        flat = tensors[key].view(-1)
        (flat.view(torch.uint8) if isinstance(value, int) else flat)[0] = value

    return edit


GLOBAL_SCALES = [
    (QWEN, f"{DOWN}.weight_scale_2"),
    (LLAMA, "model.layers.1.self_attn.v_proj.weight_global_scale"),
    (MIXTRAL, f"{EXPERTS}.3.w3.weight_scale_2"),
]
FAULTS = [(name, key, value) for name, key in GLOBAL_SCALES for value in BAD]
FAULTS += [(GEMMA, f"{DOWN}.weight_scale", value) for value in (0.0, math.inf, math.nan)]
FAULTS += [(QWEN, f"{DOWN}.weight_scale", 0x7F), (LLAMA, f"{DOWN}.weight_scale", 0xFF)]
FAULTS += [(MX_QWEN, f"{DOWN}.weight_scale", 0xFF), ("gpt-oss", "model.layers.0.mlp.experts.down_proj_scales", 0xFF)]


@pytest.mark.parametrize(("name", "key", "value"), FAULTS)
def test_a_weight_scale_that_would_spoil_the_result_is_refused_by_name(name, key, value, tmp_path):
    with pytest.raises(ValueError, match=re.escape(key)):
        load(edited(name, tmp_path, set_first(key, value)))


def test_a_reload_checks_scales_before_it_writes_the_layer():
    model = load(CHECKPOINTS / QWEN)
    state = model.state_dict()
    state[f"{DOWN}.weight_scale_2"].fill_(math.nan)
    state[f"{DOWN}.weight"].bitwise_xor_(0x88)
    with pytest.raises(ValueError, match=rf"{DOWN}\.weight_scale_2: it is nan"):
        model.load_state_dict(state)
    assert_gives_its_logits(model, QWEN)


def test_block_scales_of_zero_are_named_and_refused_if_all_are(tmp_path):
    key = f"{DOWN}.weight_scale"
    with pytest.warns(UserWarning, match=f"{key}: 1 of its 1024 values"):
        load(edited(QWEN, tmp_path, set_first(key, 0)))
    with pytest.raises(ValueError, match=f"{key}: 1024 of its 1024 values"):
        load(edited(QWEN, tmp_path, lambda tensors: tensors[key].view(torch.uint8).zero_()))


@pytest.mark.parametrize(("name", "value"), [(QWEN, 0xB8), (GEMMA, -1.0)])
def test_a_negative_scale_of_a_block_or_a_row_is_named(name, value, tmp_path):
    with pytest.warns(UserWarning, match=f"{DOWN}.weight_scale: 1 of its .* a negative scale"):
        load(edited(name, tmp_path, set_first(f"{DOWN}.weight_scale", value)))


@pytest.mark.parametrize(
    ("name", "key"), [(MX_QWEN, f"{DOWN}.weight_scale"), ("gpt-oss", "model.layers.0.mlp.experts.down_proj_scales")]
)
def test_powers_of_two_that_were_never_filled_are_named(name, key, tmp_path):
    with pytest.warns(UserWarning, match=f"{key}: a whole matrix has scales whose bytes are 0"):
        load(edited(name, tmp_path, lambda tensors: tensors[key].view(-1, *tensors[key].shape[-2:])[-1].zero_()))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("value", BAD)
def test_the_global_scale_of_a_pruned_expert_does_no_harm(value, tmp_path):
    def pruned(scale):
        def edit(tensors):
            tensors[f"{EXPERTS}.1.w2.weight"].zero_()
            tensors[f"{EXPERTS}.1.w2.weight_scale_2"].fill_(scale)

        return logits(load(edited(MIXTRAL, tmp_path / str(scale), edit)), MIXTRAL)

    assert torch.equal(pruned(value), pruned(1.0))


@pytest.mark.parametrize("value", [*BAD, 1e-42])
@pytest.mark.parametrize(
    ("name", "key"),
    [
        (QWEN, f"{DOWN}.input_scale"),
        (LLAMA, "model.layers.0.self_attn.k_proj.input_global_scale"),
        (MIXTRAL, f"{EXPERTS}.1.w2.input_scale"),
    ],
)
def test_an_uncalibrated_input_scale_is_named_and_does_no_harm(device, name, key, value, tmp_path):
    calibrated = logit_error(load(CHECKPOINTS / name, device, quantize_a="nvfp4"), name)
    with pytest.warns(UserWarning, match=f"{key}: .* not calibrated"):
        model = load(edited(name, tmp_path, set_first(key, value)), device, quantize_a="nvfp4")
    assert logit_error(model, name) < 1.3 * calibrated


@pytest.mark.filterwarnings("ignore:.*not calibrated")
@pytest.mark.parametrize("missing", [False, True])
def test_an_uncalibrated_expert_is_not_held_to_the_others_range(missing, tmp_path):
    def edit(tensors):
        for expert in (0, 2, 3):
            tensors[f"{EXPERTS}.{expert}.w2.input_scale"] /= 1000
        tensors[f"{EXPERTS}.1.w2.input_scale"].zero_()
        if missing:
            del tensors[f"{EXPERTS}.1.w2.input_scale"]

    calibrated = logit_error(load(CHECKPOINTS / MIXTRAL, quantize_a="nvfp4"), MIXTRAL)
    assert logit_error(load(edited(MIXTRAL, tmp_path, edit), quantize_a="nvfp4"), MIXTRAL) < 1.3 * calibrated


@pytest.mark.parametrize("value", BAD)
def test_a_configs_bound_on_activation_scales_is_checked(value, tmp_path):
    scheme = {"quant_method": "fbgemm_fp8", "activation_scale_ub": value}
    with pytest.raises(ValueError, match="activation_scale_ub"):
        load(edit_config(edited(GEMMA, tmp_path), quantization_config=scheme))


@pytest.mark.parametrize("format", FORMATS)
def test_the_bytes_that_count_as_zero_are_those_that_the_library_decodes_as_zero(format):
    w = tilejit.QTensor(format, torch.arange(256, dtype=torch.uint8)[:, None].repeat(1, 128))
    assert torch.equal(_scales._nonzero_bytes(w).any(-1), (tilejit.dequantize(w) != 0).any(-1))


def test_scales_of_a_kind_that_has_no_check_are_not_let_through(monkeypatch):
    monkeypatch.setitem(_formats.QUANTIZED, "nvfp4", _formats.QUANTIZED["nvfp4"]._replace(scale_kind="integer"))
    with pytest.raises(NotImplementedError, match="no check for integer scales"):
        load(CHECKPOINTS / QWEN)
