"""`--model` on layers whose experts are not all quantized alike."""

import json

import pytest
from models import EXPERTS, FP8, INT4, MODELS, MXFP4, NVFP4, compressed, group

MANY = {**EXPERTS, "num_experts": 128}


def scheme_with(weights, target, usual=NVFP4):
    return compressed(group(usual), group(weights, targets=[target]))


def layers(model, scheme, *words):
    return {
        (p["b"], p.get("zeros", False))
        for p in model.problems(MANY, *words, quantization_config=scheme)
        if p["op"] == "moe"
    }


@pytest.mark.parametrize(
    ("target", "named"),
    [
        ("model.layers.7.mlp.experts.93.up_proj", "layers.7.mlp.experts.93.up_proj"),
        (r"re:.*layers\.3\..*\.[5-7]\.down_proj", "layers.3.mlp.experts.5.down_proj"),
        (r"re:.*experts\.[0-9][0-9]\.", "layers.0.mlp.experts.10.gate_proj"),
        (r"re:.*s\.42\.up", "layers.0.mlp.experts.42.up_proj"),
        (r"re:.*\d7\.up", "layers.0.mlp.experts.17.up_proj"),
        (r"re:.*experts\.\d\d\d", "layers.0.mlp.experts.100.gate_proj"),
    ],
)
def test_an_expert_in_a_second_scheme_is_refused_by_name(model, target, named):
    scheme = scheme_with(MXFP4, target)
    assert f"{named}: its scheme is not that of expert 0" in model.error(MANY, quantization_config=scheme)
    assert layers(model, scheme, "b=nvfp4") == {("nvfp4", False)}


def test_a_scheme_that_tilejit_lacks_is_found_in_any_expert(model):
    scheme = scheme_with({**INT4, "num_bits": 3}, "model.layers.1.mlp.experts.5.down_proj")
    assert "is not a scheme that tilejit runs" in model.error(MANY, quantization_config=scheme)


def test_one_experts_zero_points_give_them_to_its_whole_layer(model):
    scheme = scheme_with({**INT4, "symmetric": False}, "model.layers.1.mlp.experts.5.down_proj", INT4)
    assert layers(model, scheme) == {("int4", False), ("int4", True)}


@pytest.mark.parametrize(
    "scheme",
    [
        scheme_with(FP8, "re:.*experts.*down_proj"),
        compressed(group(NVFP4), ignore=["re:.*experts.*down_proj"]),
        compressed(group(NVFP4), ignore=[r"re:.*experts\.77\."]),
    ],
)
def test_a_layer_that_is_no_one_operation_is_listed_as_products_with_a_warning(model, scheme):
    done = model.tilejit(*model.save(MANY, quantization_config=scheme))
    assert done.stderr.count("the experts of layer 0 are not all quantized in one scheme") == 1
    assert "groups" in done.stdout and not layers(model, scheme)


def test_the_other_layers_stay_whole(model):
    assert layers(model, scheme_with(FP8, r"re:.*layers\.0\..*down_proj")) == {("nvfp4", False)}


def test_patterns_that_number_only_layers_are_not_tried_on_every_expert(model):
    text = json.loads((MODELS / "deepseek-r1" / "config.json").read_text()) | {"n_routed_experts": 1024}
    forms = ("*.{}.self_attn*", "*.{}.mlp.shared_experts*", "*.layers.{}.gate", "*vision_tower.blocks.{}*")
    ignore = [form.format(layer) for layer in range(61) for form in forms]
    scheme = {"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ignore}
    assert (4096, 7168, 1024) in model.shapes({"text_config": text}, quantization_config=scheme)
