"""`run` on the tensors of int4 and of the FP8 formats. Expected values are worked out here."""

import pytest
from tensors import tensor, zeros

ONE, TWO = 0x38, 0x40  # in E4M3
X = tensor("F16", [1, 64], [1] * 32 + [2] * 32)
INTEGERS = {
    "b": tensor("U8", [2, 32], [0xA9] * 32 + [0x00] * 32),  # 9 and 10 in turn, and then 0
    "b_scale": tensor("F16", [2, 2], [1, -0.5, 2, 0.25]),
}
ZERO_POINTS = {"b_zero": tensor("U8", [2, 2], [9, 15, 0, 1])}
FP8 = {"a": X, "b": tensor("F8_E4M3", [2, 64], [ONE] * 64 + [TWO] * 64)}
ROUTING = {"topk_ids": tensor("I32", [1, 1], [0]), "topk_weights": tensor("F32", [1, 1], [1])}


@pytest.mark.parametrize("prepare", ["prepare=no", "prepare=yes"])
@pytest.mark.parametrize(("given", "expected"), [({}, [0, -640]), (ZERO_POINTS, [192, -16])])
def test_int4_takes_its_groups_and_zero_points_from_the_tensors(run, device, prepare, given, expected):
    assert run({"a": X, **INTEGERS, **given}, "b=int4", prepare, device=device)["out"].values() == expected


def test_int4_is_dequantized_with_its_zero_points(run, device):
    tensors = {"q": INTEGERS["b"], "scale": INTEGERS["b_scale"], "zero": ZERO_POINTS["b_zero"]}
    x = run(tensors, "op=dequantize", "to=int4", "a=f32", device=device)["x"]
    assert x.values() == [0, 1] * 16 + [3, 2.5] * 16 + [0] * 32 + [-0.25] * 32


def test_quantizing_to_int4_writes_scales_in_the_type_of_x(run, device):
    outputs = run(
        {"x": tensor("F16", [64], [7.5, -3] * 16 + [0] * 32)}, "op=quantize", "to=int4", "group_size=32", device=device
    )
    assert (outputs["scale"].dtype, outputs["scale"].values()) == ("F16", [1, 0])
    assert list(outputs["q"].data) == [0x5F] * 16 + [0x88] * 16


@pytest.mark.parametrize("prepare", ["prepare=no", "prepare=yes"])
def test_experts_may_have_one_scale_to_each_row_of_both_projections(run, device, prepare):
    tensors = {
        "gate_up": tensor("U8", [1, 32, 32], [0x99] * 1024),
        "gate_up_scale": tensor("F16", [1, 32, 1], [1 / 32] * 32),
        "down": tensor("U8", [1, 64, 16], [0x77] * 1024),
        "down_scale": tensor("F16", [1, 64, 1], [0.5] * 64),
    }
    out = run({"a": X, **ROUTING, **tensors}, "op=moe", "b=int4", "epilogue=relu2", prepare, device=device)["out"]
    assert out.values() == [-16 * 3**2] * 64


@pytest.mark.parametrize(
    "scales",
    [
        {"b_scale": tensor("F32", [2, 1], [2, 2])},
        {"b_scale": tensor("U8", [2, 2], [128] * 4)},
        {"b_global_scale": tensor("F32", [], [2])},
    ],
    ids=["fp8-row", "mxfp8", "fp8-tensor"],
)
def test_fp8_weights_show_their_format_by_their_scales(run, scales):
    assert run({**FP8, **scales})["out"].values() == [192, 384]


@pytest.mark.parametrize(
    ("tensors", "words", "cause"),
    [
        (FP8, "", "Give b=FORMAT"),
        ({**FP8, "b_scale": tensor("F32", [1, 1], [1])}, "", "Give b=FORMAT"),
        ({**FP8, "b_scale": tensor("F32", [2, 1], [1] * 2)}, "b=fp8-block", "[1, 1]"),
        ({**FP8, "b_scale": tensor("F32", [], [1])}, "b=fp8-tensor", "has only a global scale"),
        ({**FP8, "b_scale": zeros("U8", 2, 2), **ZERO_POINTS}, "", "mxfp8 has no zero points"),
        ({"a": X, **INTEGERS, "b_scale": tensor("F32", [2, 2], [1] * 4)}, "b=int4", "BF16 or F16"),
        ({"a": X, **INTEGERS, "b_scale": tensor("F16", [2, 4], [1] * 8)}, "b=int4", "multiple of 32"),
        ({"a": X, **INTEGERS}, "b=int4 group_size=64", "[2, 1]"),
        ({"a": X, **INTEGERS}, "b=int4 zeros=yes", "a word says zeros=yes"),
        ({"a": X, **INTEGERS}, "b=int4 b_scale_type=bf16", "a word says b_scale_type=bf16"),
        ({"a": X, **INTEGERS, "b_zero": tensor("U8", [2, 2], [0, 16, 0, 0])}, "b=int4", "value 1 is 16"),
        ({"a": X, **INTEGERS, "b_zero": zeros("U8", 2, 1)}, "b=int4", "[2, 2]"),
        ({"x": X}, "op=quantize to=mxfp8 scale_rule=even", "Use floor, rceil, or leave it out"),
    ],
)
def test_what_does_not_fit_the_weights_is_refused(run, tensors, words, cause):
    assert cause in run(tensors, *words.split(), status=2)
