"""`run --weight`: layers of checkpoints, which are read rightly or refused."""

import json
import math
import random
from pathlib import Path

import pytest
from tensors import B_SCALE, PRODUCT, A, B, save, tensor, turned, zeros

TABLE = json.loads((Path(__file__).resolve().parents[2] / "configs" / "dialects.json").read_text())
DIALECTS = TABLE["dialects"]
LAYER = "model.layers.0.mlp.down_proj"
WEIGHTS = {f"{LAYER}.weight": B, f"{LAYER}.weight_scale": B_SCALE}

# ---- Files and names ----


def sharded(folder, encoding="utf-8"):
    """The layer's two tensors in two shards, beside another layer whose shard was never downloaded."""
    folder.mkdir()
    files = {name: save(folder / f"{i}.safetensors", {name: WEIGHTS[name]}).name for i, name in enumerate(WEIGHTS)}
    index = {"weight_map": {**files, "model.layers.1.mlp.down_proj.weight": "absent.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index), encoding=encoding)
    return folder


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_only_the_layers_shards_are_opened(run, tmp_path, encoding):
    folder = sharded(tmp_path / "model", encoding)
    for path in (folder, folder / "model.safetensors.index.json"):
        assert run({"a": A}, "--weight", f"{path}:{LAYER}")["out"].values() == PRODUCT
    error = run({"a": A}, "--weight", f"{folder}:model.layers.1.mlp.down_proj", status=2)
    assert "absent.safetensors: cannot open" in error


def test_a_single_file_comes_before_an_index_as_in_transformers(run, tmp_path):
    folder = sharded(tmp_path / "model")
    save(folder / "model.safetensors", {**WEIGHTS, f"{LAYER}.weight_scale": tensor("F8_E8M0", [2, 1], [127, 127])})
    assert run({"a": A}, "--weight", f"{folder}:{LAYER}")["out"].values() == [32, 32, 64, 64]


def test_the_index_may_join_other_shards_to_a_single_file(run, tmp_path):
    index = sharded(tmp_path / "model") / "model.safetensors.index.json"
    (index.parent / "0.safetensors").rename(index.parent / "model.safetensors")
    index.write_text(index.read_text().replace("0.safetensors", "model.safetensors"))
    assert run({"a": A}, "--weight", f"{index.parent}:{LAYER}")["out"].values() == PRODUCT


def test_paths_and_layer_names_stay_text(run, tmp_path):
    folder, layer = tmp_path / 'run:2 "best"\n%s', "it's:a %n\nlayer"
    folder.mkdir()
    save(folder / "model.safetensors", {f"{layer}.weight": B, f"{layer}.weight_scale": B_SCALE})
    assert run({"a": A}, "--weight", f"{folder}:{layer}")["out"].values() == PRODUCT


def test_a_missing_layer_gets_the_nearest_names(run, tmp_path):
    path = save(tmp_path / "model", {f"{name}.weight": B for name in ("lm_head", "embed", "norm", "rotary", LAYER)})
    for layer in ("model.layers.0.mlp.dwon_proj", f"{LAYER}.weight", "layers.0.mlp.down_proj"):
        assert f"The nearest: {LAYER}, " in run({"a": A}, "--weight", f"{path}:{layer}", status=2)
    assert "PATH:LAYER" in run({"a": A}, "--weight", path, status=2)


FP8 = zeros("F8_E4M3", 2, 32)


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"weight": A}, "unquantized weights"),
        ({"qweight": zeros("I32", 4, 2, size=4)}, "weights without scales"),
        ({"weight": FP8, "weight_scale_inv": tensor("F32", [1, 2], [1, 1])}, "floats [1, 1] for fp8-block"),
        ({"weight": FP8, "weight_scale": tensor("F32", [3], [1] * 3)}, "floats [] for fp8-tensor"),
        ({"weight": FP8, "weight_scale": zeros("U8", 2, 2)}, "F8_E8M0 [2, 1] for mxfp8"),
        ({"weight": zeros("F8_E5M2", 2, 32), "weight_scale": tensor("F32", [], [1])}, "other than E4M3"),
        ({"weight": zeros("I8", 2, 32), "weight_scale": tensor("F32", [2, 1], [1, 1])}, "integer weights"),
        ({"weight_packed": zeros("I32", 2, 4, size=4), "weight_scale": zeros("F16", 2, 2, size=2)}, "multiple of 32"),
        ({"weight": B, "scales": tensor("F16", [2, 1], [1, 1])}, "weights from MLX"),
        ({"weight": B, "weight_scale": tensor("F32", [2, 1], [1, 1])}, "packed integer"),
        ({"weight": B, "weight_scale": zeros("F8_E4M3", 2, 1)}, "scales of this type and shape"),
        ({"weight": B, "weight_scale": zeros("F8_E4M3", 2, 2)}, "weight_scale_2: these nvfp4 weights lack"),
        ({"weight": B, "weight_scale": B_SCALE, "pre_quant_scale": A}, "smoothed by AWQ"),
    ],
)
def test_an_unsupported_scheme_is_named(run, tmp_path, tensors, message):
    path = save(tmp_path / "model", {f"{LAYER}.{name}": value for name, value in tensors.items()})
    assert message in run({"a": A}, "--weight", f"{path}:{LAYER}", status=2)


def test_words_may_not_contradict_a_checkpoint(run, tmp_path):
    weight = ("--weight", f"{save(tmp_path / 'model', WEIGHTS)}:{LAYER}")
    assert "holds mxfp4 weights" in run({"a": A}, "b=nvfp4", *weight, status=2)
    assert "b_layout: " in run({"a": A}, "b_layout=kn", *weight, status=2)


def test_the_index_decides_which_shard_holds_a_tensor(run, tmp_path):
    folder = sharded(tmp_path / "model")
    save(folder / "0.safetensors", {**WEIGHTS, f"{LAYER}.weight_scale": zeros("F8_E8M0", 2, 1)})
    save(folder / "1.safetensors", {**WEIGHTS, f"{LAYER}.weight": zeros("U8", 2, 16)})
    assert run({"a": A}, "--weight", f"{folder}:{LAYER}")["out"].values() == PRODUCT

    save(folder / "1.safetensors", {})
    assert "the index puts it in this file, which lacks it" in run({"a": A}, "--weight", f"{folder}:{LAYER}", status=2)


@pytest.mark.parametrize("suffix", [".input_rotation", ".bias"])
def test_a_tensor_that_the_index_leaves_out_is_refused(run, tmp_path, suffix):
    folder = sharded(tmp_path / "model")
    save(folder / "0.safetensors", {**WEIGHTS, LAYER + suffix: tensor("F32", [2], [1, 1])})
    assert f"{LAYER}{suffix}: the index does not list" in run({"a": A}, "--weight", f"{folder}:{LAYER}", status=2)


def index_of_one_shard(folder, shard):
    folder.mkdir(exist_ok=True)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": dict.fromkeys(WEIGHTS, shard)}))
    return "--weight", f"{folder}:{LAYER}"


@pytest.mark.parametrize("shard", ["../shard", "inner/../../shard", "{}/shard", "..", "", 7])
def test_a_shard_outside_the_folder_is_refused(run, tmp_path, shard):
    save(tmp_path / "shard", WEIGHTS)
    (tmp_path / "model" / "inner").mkdir(parents=True)
    weight = index_of_one_shard(tmp_path / "model", shard.format(tmp_path) if isinstance(shard, str) else shard)
    assert "a file within the index's folder" in run({"a": A}, *weight, status=2)


@pytest.mark.parametrize("shard", ["inner/shard", "./a..b"])
def test_a_shard_may_be_in_a_subfolder_or_a_link_as_in_a_hub_cache(run, tmp_path, shard):
    (tmp_path / "model" / "inner").mkdir(parents=True)
    (tmp_path / "model" / shard).symlink_to(save(tmp_path / "blob", WEIGHTS))
    assert run({"a": A}, *index_of_one_shard(tmp_path / "model", shard))["out"].values() == PRODUCT


def test_the_output_may_not_replace_the_index(tilejit, tmp_path):
    folder = sharded(tmp_path / "model")
    index = folder / "model.safetensors.index.json"
    arguments = ("--in", save(tmp_path / "in", {"a": A}), "--weight", f"{folder}:{LAYER}", "--device", "cpu")
    assert "is an input" in tilejit("run", *arguments, "-o", index, status=2).stderr


# ---- Every dialect ----

E4M3 = {1: 0x38, 2: 0x40, 0: 0, math.nan: 0x7F}
# test_dialects.py has the others, whose rows share scales or are packed into words.
BY_ROWS = {name: row for name, row in DIALECTS.items() if row["format"] in ("nvfp4", "mxfp4", "fp8-row")}
each_dialect = pytest.mark.parametrize("dialect", BY_ROWS.values(), ids=BY_ROWS)
with_global_scale = pytest.mark.parametrize(
    "dialect", [row for row in BY_ROWS.values() if "global_scale" in row], ids=lambda row: row["global_scale"]
)


def layer_in(dialect, scales=(1, 2), experts=()):
    """By suffix: rows of 32 ones, each with its scale, and the same rows for each expert."""
    rows, count = [*experts, len(scales)], math.prod(experts)
    scales = list(scales) * count
    ones = tensor("U8", [*rows, 1, 16] if dialect.get("blocked") else [*rows, 16], [0x22] * 16 * len(scales))
    if dialect["format"] == "fp8-row":
        ones, stored = tensor("F8_E4M3", [*rows, 32], [E4M3[1]] * 32 * len(scales)), tensor("F32", [*rows, 1], scales)
    elif dialect["format"] == "nvfp4":
        stored = tensor("F8_E4M3", [*rows, 2], [E4M3[scale] for scale in scales for _ in range(2)])
    else:
        stored = tensor("U8", [*rows, 1], [255 if math.isnan(scale) else 126 + scale for scale in scales])
    tensors = {dialect["elements"]: ones, dialect["scales"]: stored}
    return tensors | ({dialect["global_scale"]: tensor("F32", [], [1])} if "global_scale" in dialect else {})


@pytest.fixture
def run_layer(run, tmp_path):
    """The values that a layer, given by suffix, makes of `a`; or with a status of failure, the message."""

    def call(layer, *words, a=A, status=0, device="cpu"):
        path = save(tmp_path / "model", {LAYER + suffix: value for suffix, value in layer.items()})
        if any(value.dtype == "F8_E4M3" and value.shape[-1] == 32 for value in layer.values()):
            words = (*words, "quantize_a=fp8-row")
        result = run({"a": a}, "--weight", f"{path}:{LAYER}", *words, status=status, device=device)
        return result if status else result["out"].values()

    return call


@each_dialect
def test_a_bias_is_applied_and_harmless_tensors_are_passed_over(run_layer, dialect):
    layer = layer_in(dialect) | {dialect["bias"]: tensor("F32", [2], [1, 2])}
    layer |= {f".{name}": tensor("F32", [], [3]) for name in TABLE["harmless"]}
    layer |= {f".{name}": zeros("U8", 2, 1) for name in TABLE["harmless_if_zero"]}
    layer |= {"_other.weight": A, "2.weight": A}
    assert run_layer(layer) == [33, 66, 65, 130]


@each_dialect
@pytest.mark.parametrize(
    "suffix",
    [".input_rotation", ".input_prescale", ".weight_zero_point", ".weight_g_idx", ".lora_A.weight", "_rotation", ""],
)
def test_any_other_tensor_beside_a_layer_is_refused(run_layer, dialect, suffix):
    error = run_layer(layer_in(dialect) | {suffix: tensor("F32", [1], [1])}, status=2)
    assert f"{LAYER}{suffix}: this tensor may change what the layer computes" in error


def test_a_tensor_of_another_dialect_is_refused(run_layer):
    layer = layer_in(DIALECTS["quark-mxfp4"]) | {".weight_scale_2": tensor("F32", [], [2])}
    assert "weight_scale_2: this tensor may change" in run_layer(layer, status=2)


def test_a_layout_that_is_not_read_is_named_as_that(run_layer):
    error = run_layer({"": B, "_weight_scale": B_SCALE}, status=2)
    assert "the layer is there, but its tensors are in a layout that tilejit does not read" in error


# ---- Scales ----


@each_dialect
def test_a_scale_that_is_nan_is_named(run_layer, dialect):
    error = run_layer(layer_in(dialect, (1, math.nan)), status=2)
    assert f"{LAYER}{dialect['scales']} (" in error
    assert "is NaN" in error


@pytest.mark.parametrize(
    ("name", "scales", "message"),
    [
        ("fbgemm-fp8", (1, math.inf), "value 1 is infinite"),
        ("fbgemm-fp8", (1, 0), "value 1 is 0, which erases weights"),
        ("modelopt-nvfp4", (0, 0), "value 0 is 0, which erases weights"),
    ],
)
def test_a_scale_that_loses_weights_is_named(run_layer, name, scales, message):
    assert message in run_layer(layer_in(DIALECTS[name], scales), status=2)


@pytest.mark.parametrize(("name", "negative_zeros"), [("fbgemm-fp8", 0x80), ("modelopt-nvfp4", 0x88)])
def test_weights_that_are_zero_may_have_scales_of_zero(run_layer, name, negative_zeros):
    layer = layer_in(DIALECTS[name], (0, 0))
    layer[".weight"] = layer[".weight"]._replace(data=bytes([negative_zeros]) * len(layer[".weight"].data))
    assert run_layer(layer) == [0] * 4


def test_a_block_whose_scale_rounded_to_zero_is_zero_as_for_its_producer(run_layer):
    assert run_layer(layer_in(DIALECTS["modelopt-nvfp4"], (1, 0))) == [32, 0, 64, 0]


@with_global_scale
@pytest.mark.parametrize("value", [0, -1, math.inf, math.nan])
def test_a_global_scale_that_is_not_positive_and_finite_is_named(run_layer, dialect, value):
    error = run_layer(layer_in(dialect) | {dialect["global_scale"]: tensor("F32", [1], [value])}, status=2)
    assert f"{dialect['global_scale']} (F32 [1]): value 0 is {value}" in error


def stacked(dialect, experts, n, shape, multipliers):
    stored = [1 / value if dialect.get("divides") else value for value in multipliers]
    return layer_in(dialect, [1] * n, [experts]) | {dialect["global_scale"]: tensor("F32", shape, stored)}


def rows_of(experts, value=1):
    return tensor("F16", [experts, 1, 32], [value] * 32 * experts)


@with_global_scale
@pytest.mark.parametrize("n", [4, 6], ids=["E equals N", "E differs"])
@pytest.mark.parametrize("shape", [[4], [4, 1], [4, 1, 1]], ids=str)
def test_each_stacked_expert_takes_its_own_global_scale(run_layer, device, dialect, n, shape):
    found = run_layer(stacked(dialect, 4, n, shape, [1, 2, 4, 8]), a=rows_of(4), device=device)
    assert found == [32 * scale for scale in (1, 2, 4, 8) for _ in range(n)]


@with_global_scale
@pytest.mark.parametrize("experts", [1, 2, 4])
@pytest.mark.parametrize("epilogue", ["swiglu", "swiglu-oss"])
def test_gate_and_up_may_each_have_a_global_scale(run_layer, dialect, experts, epilogue):
    pairs = [(1, 4), (2, 0.5), (4, 1), (0.5, 2)][:experts]
    layer = stacked(dialect, experts, 4, [experts, 2], [value for pair in pairs for value in pair])

    def activate(gate, up):
        if epilogue == "swiglu":
            return gate * up / (1 + math.exp(-gate))
        return gate * (up + 1) / (1 + math.exp(-1.702 * gate))

    found = run_layer(layer, f"epilogue={epilogue}", "out=f32", a=rows_of(experts, 1 / 32))
    assert found == pytest.approx([activate(*pair) for pair in pairs for _ in range(2)], rel=1e-6)
    assert "says which rows are which" in run_layer(layer, a=rows_of(experts), status=2)


def test_global_scales_of_another_shape_are_refused(run_layer):
    layer = stacked(DIALECTS["modelopt-nvfp4"], 2, 4, [2, 3], [1] * 6)
    assert "expected one value, or one for each expert" in run_layer(layer, a=rows_of(2), status=2)


@with_global_scale
def test_an_empty_expert_does_no_harm_whatever_its_global_scale(run_layer, dialect):
    layer = stacked(dialect, 2, 2, [2], [2, math.nan])
    elements = layer[dialect["elements"]]
    layer[dialect["elements"]] = elements._replace(data=elements.data[:32] + bytes(32))
    assert run_layer(layer, a=rows_of(2)) == [64, 64, 0, 0]


# ---- Expert layers ----


@pytest.fixture
def run_experts(run, tmp_path):
    """Two tokens, each to its own expert, through rows of ones. `tensors` go into the module."""

    def call(tensors, status=0, device="cpu", projections=(("gate_up_proj", 64), ("down_proj", 32)), epilogue="swiglu"):
        module = {}
        for name, n in projections:
            module |= {name + key: value for key, value in layer_in(DIALECTS["modelopt-nvfp4"], [1] * n, [2]).items()}
        path = save(tmp_path / "model", {f"mlp.experts.{name}": value for name, value in (module | tensors).items()})
        tokens = {
            "a": tensor("F16", [2, 32], [1 / 32] * 64),
            "topk_ids": tensor("I32", [2, 1], [0, 1]),
            "topk_weights": tensor("F32", [2, 1], [1, 1]),
        }
        words = ("op=moe", f"epilogue={epilogue}", "out=f32", "--weight", f"{path}:mlp.experts")
        result = run(tokens, *words, status=status, device=device)
        return result if status else result["out"].values()

    return call


def test_an_expert_layer_takes_stacked_global_scales(run_experts, device):
    scales = {
        "gate_up_proj.weight_scale_2": tensor("F32", [2, 2], [1, 4, 2, 0.5]),
        "down_proj.weight_scale_2": tensor("F32", [2], [0.5, 2]),
        "down_proj.input_scale": tensor("F32", [2], [1, 0]),
    }
    wanted = [32 * down * gate * up / (1 + math.exp(-gate)) for gate, up, down in ((1, 4, 0.5), (2, 0.5, 2))]
    assert run_experts(scales, device=device) == pytest.approx([wanted[0]] * 32 + [wanted[1]] * 32, rel=3 * 2**-11)


@pytest.mark.parametrize("name", ["post_norm.weight", "per_expert_scale", "down_proj_rotation", "0.up_proj.weight"])
def test_any_other_tensor_within_experts_is_refused(run_experts, name):
    assert f"mlp.experts.{name}: this tensor may change" in run_experts({name: A}, status=2)


def test_a_layer_for_each_expert_is_named_as_a_layout(run_experts):
    error = run_experts({"0.gate_proj.weight": B}, status=2, projections=())
    assert "this is a layout of experts that op=moe does not read" in error


def test_experts_without_a_gate_may_call_their_first_projection_up_proj(run_experts):
    for first in ("up_proj", "gate_up_proj"):
        assert run_experts({}, projections=((first, 32), ("down_proj", 32)), epilogue="relu2") == [32] * 64
    assert "as mlp.experts.gate_up_proj" in run_experts({}, status=2, projections=(("up_proj", 64), ("down_proj", 32)))


# ---- Stacks under the names of a model's parameters ----

EXPERT_COUNT, HIDDEN = 2, 256
# By producer: the elements' type and codes, the scales' suffix, type and codes, and the weights that one scale covers.
STACKS = {
    "modelopt-nvfp4": ("U8", range(256), "weight_scale", "F8_E4M3", (0x18, 0x20, 0x24), (1, 16)),
    "transformers-fp8-block": ("F8_E4M3", (0x38, 0xB0, 0x44), "weight_scale_inv", "F32", (0.25, 0.125, 1), (128, 128)),
}


def random_stack(producer, n, k):
    """By the suffixes that a layer has."""
    dtype, codes, suffix, scale_type, scales, (rows, columns) = STACKS[producer]
    draw = random.Random(n + 2 * k).choices

    def drawn(dtype, choices, *shape):
        return tensor(dtype, list(shape), draw(choices, k=math.prod(shape)))

    layer = {
        ".weight": drawn(dtype, codes, EXPERT_COUNT, n, k // 2 if dtype == "U8" else k),
        f".{suffix}": drawn(scale_type, scales, EXPERT_COUNT, n // rows, k // columns),
    }
    if dtype == "U8":
        return layer | {".weight_scale_2": tensor("F32", [2], [0.5, 2]), ".input_scale": tensor("F32", [], [3])}
    return layer | {".activation_scale": tensor("F32", [2], [3, 3])}


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("width", [128, 256], ids=["square gate_up", "square down"])
@pytest.mark.parametrize("producer", STACKS)
def test_a_stack_gives_the_same_under_its_producers_names_and_transposed(run, tmp_path, producer, width, transposed):
    layers = {
        "gate_up_proj": random_stack(producer, 2 * width, HIDDEN),
        "down_proj": random_stack(producer, HIDDEN, width),
    }
    suffixes = {own: stored for stored, own in TABLE["stack_suffixes"].items()}

    def results(rename, change):
        tensors = {f"experts.{name}{rename(own)}": change(t) for name in layers for own, t in layers[name].items()}
        path = save(tmp_path / "model", tensors)
        tokens = {
            "a": tensor("F16", [2, HIDDEN], [(i % 7 - 3) / 8 for i in range(2 * HIDDEN)]),
            "topk_ids": tensor("I32", [2, 1], [1, 0]),
            "topk_weights": tensor("F32", [2, 1], [1, 1]),
        }
        whole = run(tokens, "op=moe", "epilogue=swiglu", "out=f32", "--weight", f"{path}:experts")
        rows = tensor("F16", [2, 1, width], [i % 5 for i in range(2 * width)])
        return whole["out"], run({"a": rows}, "out=f32", "--weight", f"{path}:experts.down_proj")["out"]

    expected, change = results(str, lambda t: t), turned if transposed else lambda t: t
    assert all(len(set(out.values())) > 50 for out in expected)
    assert results(suffixes.get, change) == results(str, change) == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"_weight_scale_2": None}, "down_proj_weight_scale_2: these nvfp4 weights lack this tensor"),
        ({"_weight_scale": None}, "down_proj (U8 [2, 2, 16]): weights without scales"),
        ({"_weight_scale": zeros("F8_E4M3", 2, 2, 3)}, "down_proj_weight_scale (F8_E4M3 [2, 2, 3]): FP4 weights with"),
        ({"_rotation": A}, "down_proj_rotation: this tensor may change"),
    ],
)
def test_a_stacks_tensor_that_is_missing_or_does_not_fit_is_named(run_layer, changes, message):
    layer = layer_in(DIALECTS["modelopt-nvfp4"], experts=[2])
    stack = {stored: layer[own] for stored, own in TABLE["stack_suffixes"].items() if own in layer}
    assert run_layer(stack, a=rows_of(2)) == [32, 64, 32, 64]
    assert message in run_layer({key: t for key, t in (stack | changes).items() if t}, a=rows_of(2), status=2)
