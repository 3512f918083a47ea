"""`run --weight` on FP8 and integer layers, written here value by value as each producer lays them out."""

import json
import math
import random

import pytest
from tensors import save, tensor, zeros

N, K, GROUP = 136, 160, 32
E4M3 = {0x38: 1, 0x40: 2, 0xB0: -0.5, 0x44: 3, 0: 0}
X = [float(column % 7 - 3) for column in range(K)]


@pytest.fixture
def run_layer(run, tmp_path):
    """The values that a layer, given by suffix, makes of X; or with a status of failure, the message."""

    def call(layer, status=0, device="cpu"):
        path = save(tmp_path / "model.safetensors", {f"layer.{suffix}": value for suffix, value in layer.items()})
        result = run(
            {"a": tensor("F16", [1, K], X)}, "out=f32", "--weight", f"{path}:layer", status=status, device=device
        )
        return result if status else result["out"].values()

    return call


def draw(choices, rows, columns):
    generator = random.Random(rows * columns)
    return [[generator.choice(list(choices)) for _ in range(columns)] for _ in range(rows)]


def matrix(dtype, rows):
    return tensor(dtype, [len(rows), len(rows[0])], [value for row in rows for value in row])


def product(value_at):
    """Each value is a small multiple of a power of two, so every sum is exact."""
    return [sum(X[k] * value_at(n, k) for k in range(K)) for n in range(N)]


# ---- FP8 ----

CODES = draw(E4M3, N, K)


@pytest.mark.parametrize(
    ("suffix", "dtype", "rows", "columns", "shape"),
    [
        ("weight_scale", "F32", N, K, []),
        ("weight_scale_inv", "F16", N, K, [1]),
        ("weight_scale_inv", "F32", 128, 128, None),
        ("weight_scale", "F16", 128, 128, None),
        ("weight_scale", "F32", 128, 128, [2, 1, 2, 1]),
        ("scale", "F8_E8M0", 128, 128, None),
        ("scale", "F32", 128, 128, None),
        ("weight_scale", "F32", 1, 128, None),
        ("weight_scale_inv", "F32", 1, 128, None),
        ("weight_scale", "U8", 1, 32, None),
        ("weight_scale_inv", "F8_E8M0", 1, 32, None),
        ("scale", "F8_E8M0", 32, 32, None),
    ],
)
def test_each_fp8_scale_multiplies_the_weights_that_it_covers(run_layer, device, suffix, dtype, rows, columns, shape):
    powers = draw(range(-2, 3), math.ceil(N / rows), math.ceil(K / columns))
    stored = matrix(
        dtype, [[2.0**power if dtype in ("F16", "F32") else 127 + power for power in row] for row in powers]
    )
    layer = {"weight": matrix("F8_E4M3", CODES), suffix: stored if shape is None else stored._replace(shape=shape)}
    layer["input_scale"] = tensor("F32", [], [0.001])
    assert run_layer(layer, device=device) == product(
        lambda n, k: E4M3[CODES[n][k]] * 2.0 ** powers[n // rows][k // columns]
    )


@pytest.mark.parametrize(("value", "message"), [(0, "value 3 is 0, which erases"), (math.nan, "value 3 is NaN")])
def test_a_blocks_scale_that_loses_weights_is_named(run_layer, value, message):
    layer = {"weight": matrix("F8_E4M3", CODES), "weight_scale_inv": matrix("F32", [[1, 1], [1, value]])}
    assert f"weight_scale_inv (F32 [2, 2]): {message}" in run_layer(layer, status=2)


def test_a_block_of_zeros_may_have_a_scale_of_zero(run_layer):
    codes = CODES[:128] + [row[:128] + [0] * (K - 128) for row in CODES[128:]]
    layer = {"weight": matrix("F8_E4M3", codes), "weight_scale_inv": matrix("F32", [[1, 1], [1, 0]])}
    assert run_layer(layer) == product(lambda n, k: E4M3[codes[n][k]])


# ---- Integers ----

Q, ZEROS = draw(range(16), N, K), draw(range(16), N, K // GROUP)
SCALES = draw((0.25, -0.5, 1, 2), N, K // GROUP)


def turned(rows):
    return [list(column) for column in zip(*rows, strict=True)]


def packed(rows, order=range(8)):
    def word(values):
        unsigned = sum(values[source] << 4 * place for place, source in enumerate(order))
        return unsigned - (unsigned >> 31 << 32)

    return [[word(row[first : first + 8]) for first in range(0, len(row), 8)] for row in rows]


def compressed_tensors():
    layer = {"weight_packed": matrix("I32", packed(Q)), "weight_scale": matrix("F16", SCALES)}
    return layer | {
        "weight_zero_point": matrix("I32", turned(packed(turned(ZEROS)))),
        "weight_shape": tensor("I64", [2], [N, K]),
    }


def gptq(offset=1):
    stored = [[(zero - offset) % 16 for zero in row] for row in turned(ZEROS)]
    layer = {"qweight": matrix("I32", turned(packed(Q))), "scales": matrix("F16", turned(SCALES))}
    return layer | {
        "qzeros": matrix("I32", packed(stored)),
        "g_idx": tensor("I32", [K], [k // GROUP for k in range(K)]),
    }


def awq():
    elements, points = (matrix("I32", packed(turned(each), (0, 2, 4, 6, 1, 3, 5, 7))) for each in (Q, ZEROS))
    return {"qweight": elements, "qzeros": points, "scales": matrix("F16", turned(SCALES))}


WITH_ZEROS = product(lambda n, k: (Q[n][k] - ZEROS[n][k // GROUP]) * SCALES[n][k // GROUP])


@pytest.mark.parametrize("layer", [compressed_tensors, gptq, awq])
def test_each_producers_integers_are_unpacked(run_layer, device, layer):
    assert run_layer(layer(), device=device) == WITH_ZEROS


@pytest.mark.parametrize("points", [{}, {"weight_zero_point": zeros("I8", N, K // GROUP)}])
def test_without_zero_points_the_middle_is_eight(run_layer, points):
    layer = {key: value for key, value in compressed_tensors().items() if key != "weight_zero_point"}
    assert run_layer(layer | points) == product(lambda n, k: (Q[n][k] - 8) * SCALES[n][k // GROUP])


@pytest.mark.parametrize(
    ("file", "config", "offset"),
    [
        ("config.json", {"quantization_config": {"checkpoint_format": "gptq_v2"}}, 0),
        ("quantize_config.json", {"format": "gptq_v2"}, 0),
        ("config.json", {"quantization_config": {"checkpoint_format": "gptq"}}, 1),
    ],
)
def test_the_config_says_how_gptq_stores_its_zero_points(run_layer, tmp_path, file, config, offset):
    (tmp_path / file).write_text(json.dumps(config))
    assert run_layer(gptq(offset)) == WITH_ZEROS


@pytest.mark.parametrize("factor", [1, 1 + 2**-14])
def test_scales_of_32_bits_are_rounded_with_a_warning_unless_they_fit_16(tilejit, run_layer, tmp_path, factor):
    layer = gptq() | {"scales": matrix("F32", [[scale * factor for scale in row] for row in turned(SCALES)])}
    assert run_layer(layer) == WITH_ZEROS
    files = "--in", save(tmp_path / "x", {"a": tensor("F16", [1, K], X)}), "-o", tmp_path / "y"
    said = tilejit("run", *files, "--weight", f"{tmp_path}:layer", "--device", "cpu").stderr
    assert ("layer.scales: int4 scales have 16 bits" in said) == (factor != 1)


@pytest.mark.parametrize(
    ("layer", "changes", "message"),
    [
        (gptq, {"g_idx": tensor("I32", [K], [k % 5 for k in range(K)])}, "g_idx (I32 [160]): it reorders"),
        (gptq, {"g_idx": tensor("I32", [K // 2], [0] * (K // 2))}, "g_idx (I32 [80]): expected an integer for each"),
        (gptq, {"qzeros": zeros("I32", 5, N // 4, size=4)}, "qzeros (I32 [5, 34]): expected the shape [5, 17], for"),
        (gptq, {"qzeros": None}, "layer.qzeros: these int4 weights lack this tensor"),
        (awq, {"qzeros": zeros("F32", 5, 17, size=4)}, "qzeros (F32 [5, 17]): expected zero points of the type I32"),
        (awq, {"scales": zeros("F16", 4, N, size=2)}, "scales (F16 [4, 136]): packed integer weights, unless"),
        (awq, {"scales": zeros("F16", 5, N, size=2)}, "is 0, which erases weights"),
        (awq, {"pre_quant_scale": tensor("F16", [K], X)}, "pre_quant_scale: weights smoothed"),
        (awq, {"g_idx": zeros("I32", K, size=4)}, "g_idx: this tensor may change"),
        (compressed_tensors, {"weight_shape": tensor("I64", [2], [N, K // 2])}, "Other widths are not supported"),
        (compressed_tensors, {"weight_g_idx": zeros("I32", K, size=4)}, "weight_g_idx (I32 [160]): it reorders"),
    ],
)
def test_what_does_not_fit_the_integers_is_refused_by_name(run_layer, layer, changes, message):
    assert message in run_layer({key: value for key, value in (layer() | changes).items() if value}, status=2)
