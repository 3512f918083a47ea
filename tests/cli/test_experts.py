"""op=moe in the commands. Expected values are computed here, from the definition."""

import math
import random
from pathlib import Path

import pytest
from tensors import load, save, tensor

ROOT = Path(__file__).resolve().parents[2]
GPT_OSS = ROOT / "tests" / "data" / "models" / "gpt-oss-20b"
E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6, -0, -0.5, -1, -1.5, -2, -3, -4, -6]
GROUPS, N, K = 3, 128, 32
IDS = [[2, 0], [1, 1], [-1, 2], [GROUPS, -1], [2**32, 0]]
LAYER = ["op=moe", "a=bf16", "b=mxfp4", "groups=8", "top_k=2", "n=256", "k=512"]
PRODUCTS = [
    ["a=bf16", "b=mxfp4", "groups=8", *own] for own in (["n=256", "k=512", "epilogue=swiglu"], ["n=512", "k=128"])
]


def draw_projection(draw, name, rows, k):
    codes = [draw.randrange(256) for _ in range(GROUPS * rows * k // 2)]
    scales = [draw.randint(123, 126) for _ in range(GROUPS * rows * k // 32)]
    return {
        name: tensor("U8", [GROUPS, rows, k // 2], codes),
        f"{name}_scale": tensor("F8_E8M0", [GROUPS, rows, k // 32], scales),
        f"{name}_global_scale": tensor("F32", [GROUPS, 1], [0.5, 1, 0.75]),
        f"{name}_bias": tensor("F16", [GROUPS, rows], [draw.uniform(-2, 2) for _ in range(GROUPS * rows)]),
    }


@pytest.fixture
def layer():
    draw = random.Random(1)
    weights = [draw.random() if 0 <= expert < GROUPS else math.nan for ids in IDS for expert in ids]
    return {
        "a": tensor("F16", [len(IDS), K], [draw.gauss(0, 1) for _ in range(len(IDS) * K)]),
        "topk_ids": tensor("I64", [len(IDS), 2], [expert for ids in IDS for expert in ids]),
        "topk_weights": tensor("F16", [len(IDS), 2], weights),
        **draw_projection(draw, "gate_up", N, K),
        **draw_projection(draw, "down", K, N // 2),
    }


def project(layer, name, expert, x):
    codes, scales, bias = layer[name].data, layer[f"{name}_scale"].data, layer[f"{name}_bias"].values()
    rows, gain = layer[name].shape[1], layer[f"{name}_global_scale"].values()[expert]

    def weight(at):
        return E2M1[codes[at // 2] >> at % 2 * 4 & 15] * 2.0 ** (scales[at // 32] - 127)

    return [
        gain * sum(value * weight(row * len(x) + i) for i, value in enumerate(x)) + bias[row]
        for row in range(expert * rows, (expert + 1) * rows)
    ]


def activate(epilogue, y):
    if epilogue == "swiglu":
        return [gate * up / (1 + math.exp(-gate)) for gate, up in zip(y[: N // 2], y[N // 2 :], strict=True)]
    if epilogue == "swiglu-clamped":
        return activate(
            "swiglu", [min(gate, 0.5) for gate in y[: N // 2]] + [max(min(up, 2), -2) for up in y[N // 2 :]]
        )
    pairs = [(min(gate, 7), max(min(up, 7), -7)) for gate, up in zip(y[::2], y[1::2], strict=True)]
    return [gate * (up + 1) / (1 + math.exp(-1.702 * gate)) for gate, up in pairs]


def expected(layer, epilogue):
    tokens, weights, out = layer["a"].values(), layer["topk_weights"].values(), [0.0] * (len(IDS) * K)
    for token, ids in enumerate(IDS):
        for j, expert in enumerate(ids):
            if 0 <= expert < GROUPS:
                hidden = activate(epilogue, project(layer, "gate_up", expert, tokens[token * K : (token + 1) * K]))
                for i, value in enumerate(project(layer, "down", expert, tensor("F16", [], hidden).values())):
                    out[token * K + i] += weights[2 * token + j] * value
    return out


@pytest.fixture
def run_layer(tilejit, tmp_path):
    def call(tensors, *words, device="cpu", status=0):
        source, output = save(tmp_path / "in.safetensors", tensors), tmp_path / "out.safetensors"
        done = tilejit("run", "op=moe", *words, "--in", source, "-o", output, "--device", device, status=status)
        return done.stderr if status else load(output)[1]["out"]

    return call


@pytest.mark.parametrize("epilogue", ["swiglu", "swiglu-oss"])
def test_the_reference_follows_the_definition(run_layer, layer, epilogue):
    out = run_layer(layer, f"epilogue={epilogue}", "out=f32")
    assert out.shape == [len(IDS), K]
    assert out.values() == pytest.approx(expected(layer, epilogue), rel=1e-6, abs=1e-5)


def test_words_give_an_epilogue_its_limits(run_layer, layer):
    out = run_layer(layer, "epilogue=swiglu-clamped", "gate_limit=0.5", "up_limit=2", "out=f32")
    assert out.values() == pytest.approx(expected(layer, "swiglu-clamped"), rel=1e-6, abs=1e-5)
    assert "gate_limit: the epilogue swiglu takes no limits" in run_layer(layer, "gate_limit=3", status=2)
    for word in ("up_limit=0", "up_limit=-1", "up_limit=nan", "up_limit=ten"):
        assert word in run_layer(layer, "epilogue=situ", word, status=2)


def test_prepared_projections_give_the_same_bits(run_layer, layer):
    assert run_layer(layer, "prepare=yes") == run_layer(layer)


@pytest.mark.parametrize("prepare", ["prepare=no", "prepare=yes"])
@pytest.mark.parametrize("epilogue", ["swiglu", "swiglu-oss"])
def test_the_gpu_follows_the_definition(gpu, run_layer, layer, epilogue, prepare):
    got = run_layer(layer, f"epilogue={epilogue}", "out=f32", prepare, device="cuda").values()
    wanted = expected(layer, epilogue)
    assert math.dist(got, wanted) <= 3 * 2**-11 * math.hypot(*wanted)


def test_a_gpt_oss_checkpoint_gives_what_its_tensors_give(run_layer, layer, tmp_path):
    checkpoint, tokens = {}, {name: layer[name] for name in ("a", "topk_ids", "topk_weights")}
    for name in ("gate_up", "down"):
        del layer[f"{name}_global_scale"]
        scales = layer[f"{name}_scale"]._replace(dtype="U8")
        checkpoint[f"mlp.experts.{name}_proj_blocks"] = layer[name]._replace(shape=[*scales.shape, 16])
        checkpoint[f"mlp.experts.{name}_proj_scales"] = scales
        checkpoint[f"mlp.experts.{name}_proj_bias"] = layer[f"{name}_bias"]
    weight = ["--weight", f"{save(tmp_path / 'model.safetensors', checkpoint)}:mlp.experts"]
    assert run_layer(tokens, *weight, "epilogue=swiglu-oss") == run_layer(layer, "epilogue=swiglu-oss")
    assert "swiglu-oss" in run_layer(tokens, *weight, status=2)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("a", None),
        ("down", None),
        ("down_scale", None),
        ("topk_weights", None),
        ("topk_ids", {"dtype": "F64"}),
        ("topk_ids", {"shape": [2, len(IDS)]}),
        ("topk_weights", {"shape": [2, len(IDS)]}),
        ("down", {"shape": [GROUPS, 2 * K, N // 8]}),
        ("gate_up", {"shape": [GROUPS, N // 2, K]}),
        ("down_bias", {"shape": [K, GROUPS]}),
    ],
)
def test_a_tensor_that_is_missing_or_does_not_fit_is_named(run_layer, layer, name, change):
    found = layer.pop(name)
    if change:
        layer[name] = found._replace(**change)
    assert f"in.safetensors: {name}" in run_layer(layer, status=2)


def missing(tilejit, *arguments):
    return {line["missing"] for line in tilejit.json("warm", *arguments, "--gpu", "h100", "--check", status=1)[:-1]}


def test_a_layer_needs_its_products_kernels_and_four_of_its_own(tilejit):
    products = set().union(*(missing(tilejit, *product, "m=2..600") for product in PRODUCTS))
    needed = missing(tilejit, *LAYER, "m=1..300")
    gathering = {kernel for kernel in needed if "gather: true" in kernel}
    assert gathering and all("epilogue=swiglu" in kernel for kernel in gathering)
    plain = {kernel.replace(", gather: true", "") for kernel in needed}
    assert products <= plain
    assert sorted(kernel.split()[0] for kernel in plain - products) == ["combine", "few_down", "few_gate_up", "route"]


def test_a_model_lists_its_whole_layer(tilejit):
    [found] = tilejit.json("shapes", "--model", GPT_OSS, "op=moe", "prepare=no", "--ep", "16")
    wanted = {"m": "1..8192", "n": 5760, "k": 2880, "groups": 2, "top_k": 4, "epilogue": "swiglu-oss"}
    assert found.items() >= wanted.items()
    assert "route sm_90a" in missing(tilejit, "--model", GPT_OSS)


@pytest.mark.parametrize("word", ["op=gemm", "epilogue=none", "a=mxfp4"])
def test_a_word_that_no_layer_can_have_leaves_only_products(tilejit, word):
    assert all("top_k" not in problem for problem in tilejit.json("shapes", "--model", GPT_OSS, word))


def test_emit_gives_gate_ups_kernel(tilejit):
    assert tilejit("emit", *LAYER, "m=3").stdout == tilejit("emit", *PRODUCTS[0], "m=6").stdout


@pytest.mark.parametrize("formats", ["b=mxfp4", "b=nvfp4", "b=fp8-tensor quantize_a=fp8-tensor"])
def test_bench_checks_and_times_a_layer(gpu, tilejit, formats):
    layer = [word for word in LAYER if not word.startswith("b=")]
    for line in tilejit.json("bench", *layer, *formats.split(), "m=1,100", "--no-cublas"):
        assert line["us"] > 0
        assert line["error"] < 2**-7
