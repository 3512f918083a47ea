"""INT4 checkpoints in from_pretrained: zero points, overrides, scale types and reloading."""

import json

import pytest
import tilejit
import torch
from folders import (
    DOWN,
    assert_gives_its_logits,
    assert_same_tensors,
    edit_config,
    edited,
    listed,
    load,
    logit_error,
    logits,
    random_model,
    stored,
    with_tensors,
)
from oracle import CHECKPOINTS
from schemes import ATTENTION, assert_loads_and_saves, forms, scheme_of, write
from tilejit._layers import Projection

pytestmark = pytest.mark.filterwarnings("ignore:.*does not read these experts", "ignore:.*is left as it is")


def nibbles(words):
    return torch.stack([words >> 4 * place & 15 for place in range(8)], -1)


def words(values):
    """Packs the last dimension."""
    return (values.unflatten(-1, (-1, 8)) << 4 * torch.arange(8)).sum(-1).int()


@pytest.mark.parametrize("file", ["config.json", "quantize_config.json"])
def test_gptq_v2_stores_zero_points_as_they_are(file, tmp_path):
    def add_one(tensors):
        for key in [key for key in tensors if key.endswith("qzeros")]:
            tensors[key] = words((nibbles(tensors[key]).flatten(-2) + 1) & 15)

    folder, scheme = edited("gptq", tmp_path, add_one), scheme_of("gptq") | {"format": "gptq_v2"}
    if file == "config.json":
        edit_config(folder, quantization_config=scheme)
    else:
        (folder / file).write_text(json.dumps(scheme))
    model, expected = load(tmp_path), logits(load(CHECKPOINTS / "gptq"), "gptq")
    model.load_state_dict(model.state_dict())
    assert torch.equal(logits(model, "gptq"), expected)
    for original_format in (True, False):
        model.save_pretrained(tmp_path / "saved", save_original_format=original_format)
        assert torch.equal(logits(load(tmp_path / "saved"), "gptq"), expected)
    load(CHECKPOINTS / "gptq").save_pretrained(folder)  # no file may be left to call these zero points the second kind
    assert torch.equal(logits(load(folder), "gptq"), expected)


def test_symmetric_gptq_needs_no_zero_points_and_is_saved_with_them(tmp_path):
    sevens = {key: torch.full_like(t, 0x77777777) for key, t in stored(CHECKPOINTS / "gptq").items() if "qzeros" in key}
    del sevens[f"{ATTENTION}.k_proj.qzeros"]
    model = load(with_tensors("gptq", tmp_path, sevens))
    assert tilejit.unprepare(model.get_submodule(DOWN).weight).zero is None
    assert tilejit.unprepare(model.get_submodule(ATTENTION).qkv_proj.weight).zero[:128].unique().tolist() == [8]
    model.save_pretrained(tmp_path / "saved")
    assert_same_tensors(stored(tmp_path / "saved"), stored(tmp_path))


def test_gptqs_overrides_load_and_are_the_products_that_the_command_lists(tmp_path):
    def encode(name, n, k):
        if name.endswith("o_proj"):
            return {}, torch.randn(n, k).bfloat16() / 16
        size = 32 if name.endswith("up_proj") else 64
        q, scales = torch.randint(16, (k, n)), 2.0 ** torch.randint(-7, -5, (k // size, n))
        zeros = torch.randint(1, 16, scales.shape) if name.endswith("k_proj") else torch.full(scales.shape, 8)
        values = (q - zeros.repeat_interleave(size, 0)) * scales.repeat_interleave(size, 0)
        return {"qweight": words(q.T).T, "qzeros": words(zeros - 1), "scales": scales.half()}, values.T

    dynamic = {"+:.*k_proj": {"sym": False}, ".*up_proj": {"group_size": 32}, "-:.*o_proj": {}}
    scheme = {"quant_method": "gptq", "bits": 4, "group_size": 64, "sym": True, "dynamic": dynamic}
    expected = write(random_model("llama", intermediate_size=128), tmp_path, encode, scheme)
    model = assert_loads_and_saves(tmp_path, expected, "cpu")
    weights = [tilejit.unprepare(layer.weight) for layer in model.modules() if isinstance(layer, Projection)]
    held = {(*w.shape, w.group_size, w.zero is not None) for w in weights}
    assert held == {(128, 64, 64, True), (128, 64, 64, False), (128, 64, 32, False), (64, 128, 64, False)}
    assert held == {(p["n"], p["k"], p["group_size"], p.get("zeros", False)) for p in listed(tmp_path)}


@pytest.mark.parametrize("factor", [1, 1 + 2**-14])
def test_scales_of_32_bits_are_rounded_with_a_warning_unless_they_fit_16(factor, recwarn, tmp_path):
    key = f"{DOWN}.scales"
    model = load(with_tensors("awq", tmp_path, {key: stored(CHECKPOINTS / "awq")[key].float() * factor}))
    assert any(f"{key}: int4 scales have 16 bits" in str(each.message) for each in recwarn) == (factor != 1)
    assert torch.equal(logits(model, "awq"), logits(load(CHECKPOINTS / "awq"), "awq"))
    model.save_pretrained(tmp_path / "saved")
    assert_same_tensors(stored(tmp_path / "saved"), stored(tmp_path))


def test_a_reload_names_integers_in_other_groups_and_takes_shards_in_turn():
    model = load(CHECKPOINTS / "awq")
    state = {key: tensor for key, tensor in stored(CHECKPOINTS / "gptq").items() if key.startswith(DOWN)}
    with pytest.raises(RuntimeError, match=r"in groups of 32, .* the model has int4 \[128, 128\] in groups of 64"):
        model.load_state_dict(state, strict=False)
    own = model.state_dict()
    model.load_state_dict({key: ~tensor for key, tensor in own.items() if ".q" in key[-8:]}, strict=False)
    for ends in (("qweight", "scales"), ("qzeros",)):
        assert logit_error(model, "awq") > 0.1
        model.load_state_dict({key: tensor for key, tensor in own.items() if key.endswith(ends)}, strict=False)
    assert_gives_its_logits(model, "awq")


@pytest.mark.parametrize(("format", "group_size"), [("int4", 48), ("int4", 0), ("nvfp4", 32)])
def test_convert_checks_the_group_size_before_it_changes_the_model(format, group_size):
    with pytest.raises(ValueError, match="group_size"):
        tilejit.convert(model := random_model("llama"), format, group_size=group_size)
    assert not forms(model)
