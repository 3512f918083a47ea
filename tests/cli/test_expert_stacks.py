"""`run --weight ... op=moe`: every way to stack a layer's experts gives the same result."""

import math
import random

import pytest
from tensors import save, tensor, turned, zeros

EXPERT_COUNT, HIDDEN = 2, 256
E4M3 = ("F8_E4M3", (0x38, 0xB0, 0x44))
# By format: the elements' suffix, type and codes, and the weights in each.
ELEMENTS = {"nvfp4": (".weight", "U8", range(256), 2), "int4": (".weight_packed", "I32", range(-(2**31), 2**31), 8)}
# By format: the scales' suffix, type and values, and the rows and columns that one covers.
SCALES = {
    "nvfp4": (".weight_scale", "F8_E4M3", (0x18, 0x20, 0x24), 1, 16),
    "int4": (".weight_scale", "F16", (2**-6, 2**-7), 1, 32),
    "fp8-block": (".weight_scale_inv", "F32", (2**-4, 2**-5, 3 / 32), 128, 128),
}
ROUTER = {"moe.gate.weight": zeros("F16", 2, HIDDEN, size=2), "moe.router_bias": zeros("F32", 2, size=4)}


def random_stack(format, n, k, seed):
    """By the suffixes that a layer has."""
    draw = random.Random(seed).choices

    def drawn(dtype, choices, *shape):
        return tensor(dtype, [EXPERT_COUNT, *shape], draw(choices, k=EXPERT_COUNT * math.prod(shape)))

    suffix, dtype, codes, packed = ELEMENTS.get(format, (".weight", *E4M3, 1))
    stack = {suffix: drawn(dtype, codes, n, k // packed), ".bias": drawn("F32", (-1, 0, 0.5), n)}
    if format in SCALES:
        suffix, dtype, scales, rows, columns = SCALES[format]
        stack[suffix] = drawn(dtype, scales, -(-n // rows), -(-k // columns))
    if format in ("nvfp4", "fp8-tensor"):
        suffix = ".weight_scale_2" if format == "nvfp4" else ".weight_scale"
        stack[suffix] = tensor("F32", [EXPERT_COUNT], [(seed + 1) / 32, (seed + 2) / 64])
    return stack


def three_stacks(format, width):
    sizes = {"gate_proj": (width, HIDDEN), "up_proj": (width, HIDDEN), "down_proj": (HIDDEN, width)}
    return {name: random_stack(format, *size, seed) for seed, (name, size) in enumerate(sizes.items())}


TOKENS = [[(i * (3 + token) % 7 - 3) / 8 for i in range(HIDDEN)] for token in range(EXPERT_COUNT)]


@pytest.fixture
def run_module(run, tmp_path):
    """Each token goes to the expert of its own number. A `projection` runs alone, on these `rows`."""

    def call(stacks, epilogue="swiglu", status=0, projection=None, rows=TOKENS):
        tensors = {f"moe.{name}{suffix}": each for name in stacks for suffix, each in stacks[name].items()}
        path, flat = save(tmp_path / "model", tensors | ROUTER), [value for row in rows for value in row]
        if projection:
            a = tensor("F16", [EXPERT_COUNT, 1, len(rows[0])], flat)
            return run({"a": a}, "out=f32", "--weight", f"{path}:moe.{projection}")["out"].values()
        tokens = {
            "a": tensor("F16", [EXPERT_COUNT, HIDDEN], flat),
            "topk_ids": tensor("I32", [EXPERT_COUNT, 1], range(EXPERT_COUNT)),
            "topk_weights": tensor("F32", [EXPERT_COUNT, 1], [1] * EXPERT_COUNT),
        }
        words = ["op=moe", "out=f32", "--weight", f"{path}:moe", *([f"epilogue={epilogue}"] if epilogue else [])]
        result = run(tokens, *words, status=status)
        return result if status else result["out"].values()

    return call


def assert_is_its_three_products(run_module, stacks, width):
    gate, up = (run_module(stacks, projection=name) for name in ("gate_proj", "up_proj"))
    activated = [g * u / (1 + math.exp(-g)) for g, u in zip(gate, up, strict=True)]
    expected = run_module(stacks, projection="down_proj", rows=[activated[:width], activated[width:]])
    assert math.dist(run_module(stacks), expected) < 2**-10 * math.hypot(*expected)


@pytest.mark.parametrize("width", [128, 160], ids=["whole blocks", "straddling"])
@pytest.mark.parametrize("format", ["nvfp4", "int4", "fp8-block", "fp8-tensor"])
def test_steps_three_stacks_keep_their_own_scales_and_biases(run_module, format, width):
    assert_is_its_three_products(run_module, three_stacks(format, width), width)


@pytest.mark.parametrize("name", ["gate_proj", "up_proj", "down_proj"])
def test_one_stack_alone_may_have_zero_points(run_module, name):
    stacks = three_stacks("int4", 64)
    count, n, groups = stacks[name][".weight_scale"].shape
    stacks[name][".weight_zero_point"] = tensor(
        "I32", [count, n // 8, groups], [0x6789A987] * (count * n // 8 * groups)
    )
    assert_is_its_three_products(run_module, stacks, 64)


@pytest.mark.parametrize("format", ["nvfp4", "fp8-block", "fp8-tensor"])
@pytest.mark.parametrize(
    ("epilogue", "first"), [("relu2", "up_proj"), ("relu2", "gate_up_proj"), ("swiglu", "up_proj")]
)
def test_stacks_without_a_fused_gate_may_be_transposed(run_module, format, epilogue, first):
    stacks = three_stacks(format, 128)
    stacks[first] = stacks.pop("up_proj")
    if epilogue == "relu2":
        del stacks["gate_proj"]
    transposed = {name: {suffix: turned(each) for suffix, each in stack.items()} for name, stack in stacks.items()}
    assert run_module(transposed, epilogue) == run_module(stacks, epilogue)


@pytest.mark.parametrize(
    ("up", "epilogue", "message"),
    [
        (
            random_stack("fp8-block", 128, HIDDEN, 1),
            "swiglu",
            "holds fp8-block weights, and moe.gate_proj.weight holds",
        ),
        (random_stack("nvfp4", 64, HIDDEN, 1), "swiglu", "moe.up_proj.weight (U8 [2, 64, 128]): expected"),
        ({".bias": None}, "swiglu", "moe.gate_proj.bias (F32 [2, 128]): gate and up both need such a tensor"),
        ({".weight_scale_2": tensor("F32", [2], [1, 0])}, "swiglu", "moe.up_proj.weight_scale_2 (F32 [2]): value 1"),
        ({".rotation": zeros("U8", 2)}, "swiglu", "moe.up_proj.rotation: this tensor may change"),
        ({}, "swiglu-oss", "swiglu-oss takes rows of gate and up in turn"),
        ({}, "relu2", "moe.gate_proj.weight: this tensor may change"),
        ({}, None, "epilogue: a checkpoint does not say"),
    ],
)
def test_three_stacks_that_do_not_make_a_layer_are_refused(run_module, up, epilogue, message):
    stacks = three_stacks("nvfp4", 128)
    changed = up if ".weight" in up else stacks["up_proj"] | up
    stacks["up_proj"] = {suffix: each for suffix, each in changed.items() if each}
    assert message in run_module(stacks, epilogue, status=2)
