import ctypes
import os
import re
import subprocess

import pytest
import tilejit
import torch
from oracle import CHECKPOINTS, FORMATS, PAIRS, ROOT, assert_close, product, python, randn, weights
from tilejit import _library, _plans


def compile_c(source, output, *options):
    """As a shared library, which finds the libtilejit that this process has loaded."""
    command = ["cc", "-std=c11", "-Wall", "-Werror", "-shared", "-fPIC", f"-I{ROOT / 'include'}", "-o", output]
    subprocess.run([*command, "-xc", "-", "-xnone", *options], input=source, text=True, check=True)
    return ctypes.CDLL(str(output))


def readme_blocks(language):
    blocks = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "README.md").read_text(), re.MULTILINE | re.DOTALL)
    assert blocks
    return blocks


def test_structs_and_enums_are_the_headers(tmp_path):
    facts = [
        "TILEJIT_EFFORT_MEASURE == 1",
        f"TILEJIT_WHOLE_ROW == {_library.WHOLE_ROW}",
        f"TILEJIT_WEIGHTS_SETTLED == {_library.WEIGHTS_SETTLED}",
    ]
    for struct in _library.Struct.__subclasses__():
        name = "tilejit" + re.sub("[A-Z]", lambda letter: f"_{letter[0].lower()}", struct.__name__)
        facts.append(f"sizeof({name}) == {ctypes.sizeof(struct)}")
        facts += [f"offsetof({name}, {field}) == {getattr(struct, field).offset}" for field, _ in struct._fields_]
    enums = {"": "FORMATS", "SCALES_": "SCALE_LAYOUTS", "WEIGHTS_": "WEIGHT_LAYOUTS", "RULE_": "SCALE_RULES"}
    for prefix, table in (enums | {"EPILOGUE_": "EPILOGUES"}).items():
        values = getattr(_library, table).items()
        facts += [f"TILEJIT_{prefix}{name.upper().replace('-', '_')} == {value}" for name, value in values if name]
    assert len(facts) > 150
    assertions = "".join(f'_Static_assert({fact}, "{fact}");\n' for fact in facts)
    compile_c(f"#include <tilejit/tilejit.h>\n{assertions}", tmp_path / "facts.so")


def test_the_tables_hold_what_the_manual_says():
    assert {"nvfp4", "mxfp4", "fp8-row"} <= set(FORMATS)
    assert {("bf16", "nvfp4"), ("f16", "mxfp4"), ("nvfp4", "nvfp4"), ("fp8-row", "mxfp4")} <= set(PAIRS)
    assert ("nvfp4", "fp8-row") not in PAIRS
    assert {"swiglu", "swiglu-oss"} <= set(_library.GATED_EPILOGUES)
    assert "none" not in _library.GATED_EPILOGUES


def test_importing_loads_no_pytorch():
    done = python(
        "-c", "import sys, tilejit; print(tilejit.__version__, 'torch' in sys.modules, 'gemm' in dir(tilejit))"
    )
    assert done.stdout.split() == [tilejit.__version__, "False", "True"]


def test_the_command_keeps_its_exit_status():
    assert tilejit.__version__ in python("-m", "tilejit", "--version").stdout
    with pytest.raises(AssertionError, match="frobnicate"):
        python("-m", "tilejit", "frobnicate")


def test_nvrtc_is_first_the_wheel_of_pytorchs_cuda_unless_the_user_chose(tmp_path, monkeypatch):
    wheels = {
        "12": tmp_path / "nvidia/cuda_nvrtc/lib/libnvrtc.so.12",
        "13": tmp_path / "nvidia/cu13/lib/libnvrtc.so.13",
    }
    for path in wheels.values():
        path.parent.mkdir(parents=True)
        path.touch()
    monkeypatch.setattr("sys.path", [str(tmp_path)])
    monkeypatch.delenv("TILEJIT_NVRTC", raising=False)
    for major, order in (("13", ["13", "12"]), ("12", ["12", "13"]), ("", ["12", "13"])):
        assert _library.find_nvrtc(major).split(":") == [*(str(wheels[version]) for version in order), "search"]
    monkeypatch.setenv("TILEJIT_NVRTC", "none")
    assert _library.find_nvrtc("13") is None


def test_the_readmes_python_runs(device, tmp_path):
    (tmp_path / "llama-nvfp4").symlink_to(CHECKPOINTS / "compressed-tensors-nvfp4-llama")
    check = f"assert y.device.type == tokens.device.type == {device!r} and y.isfinite().all() and tokens.shape[1] > 2"
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    python("-c", "\n".join([*readme_blocks("python"), check]), cwd=tmp_path, env=os.environ | hidden)


def test_the_readmes_c_runs(device, tmp_path):
    source = "\n".join(readme_blocks("c"))
    layer = compile_c(source, tmp_path / "layer.so", "-Wl,--no-undefined", _library.library._name)
    pointer, size, plan = ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p()
    layer.plan_layer.argtypes = pointer, size, size, ctypes.POINTER(pointer)
    layer.run_layer.argtypes = pointer, size, *[pointer] * 6
    if device == "cpu":  # it gets as far as the missing context
        with pytest.raises(ValueError, match="context"):
            _library.check(layer.plan_layer(None, 256, 128, plan))
        return

    x, w, y = randn(5, 128, device=device), weights(256, 128, device=device), randn(5, 256, device=device)
    w.global_scale = None
    _library.check(layer.plan_layer(_plans._context(0), 256, 128, plan))
    workspace = torch.empty(_library.library.tilejit_plan_workspace(plan, 5), dtype=torch.uint8, device=device)
    _library.check(layer.run_layer(plan, 5, *(t.data_ptr() for t in (x, w.data, w.scale, y, workspace)), None))
    assert_close(y, product(x, w))
    _library.library.tilejit_plan_destroy(plan)
