"""What every command shares: help, options, exit statuses and output. Also `info`."""

import re

import pytest


def test_each_command_is_listed_once_and_has_help(tilejit):
    names = re.findall(r"^  ([a-z]+) ", tilejit("--help").stdout, re.MULTILINE)
    assert {"info", "emit", "warm", "cache"} <= set(names)
    assert len(names) == len(set(names))
    for name in names:
        text = tilejit(name, "--no-such-option", "--help").stdout
        assert text.startswith(f"usage: tilejit {name}")
        assert text == tilejit("help", name).stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "no command given"),
        (["wram"], "Did you mean 'warm'?"),
        (["info", "--jsno"], "Did you mean --json?"),
        (["info", "--colour"], "See `tilejit info --help`"),
        (["info", "extra"], "takes only options"),
        (["info", "--json=yes"], "takes no value"),
        (["emit", "--tile"], "--tile needs a value"),
        (["emit", "--tile", "--as", "ptx"], "--tile needs a value"),
        (["emit", "--as=ptx", "--as", "cubin"], "given twice"),
        (["emit", "--as", "sass"], "not one of cuda, ptx, cubin"),
        (["emit", "--", "--tile"], "--tile: cannot open"),
        (["warm", "a=bf16", "b=nvfp4", "m=1", "n=16", "k=16", "--gpu", "h100", "--jobs", "2x"], "not a whole number"),
    ],
)
def test_bad_usage_is_named(tilejit, arguments, words):
    done = tilejit(*arguments, status=2)
    assert words in done.stderr
    assert not done.stdout


def test_a_misspelt_log_level_is_refused(tilejit):
    assert "TILEJIT_LOG is 'verbose'" in tilejit("info", env={"TILEJIT_LOG": "verbose"}, status=2).stderr


def test_output_that_cannot_be_written_is_a_failure(tilejit):
    with open("/dev/full", "w") as full:
        assert "No space left" in tilejit("--version", stdout=full, status=1).stderr


def test_info_describes_a_gpu(tilejit, fakes, cache_dir):
    [info] = tilejit.json("info", env={"LD_LIBRARY_PATH": fakes})
    assert info["driver"] == {"cuda": "13.0"}
    assert info["gpus"] == [{"index": 0, "name": "Fake H100", "capability": 90, "sms": 132, "memory_bytes": 80 << 30}]
    assert info["cache"] == {"folders": [str(cache_dir)], "written": str(cache_dir)}
    assert "Fake H100: sm_90, 132 SMs, 80 GiB" in tilejit("info", env={"LD_LIBRARY_PATH": fakes}).stdout
    assert not cache_dir.exists()


def test_info_works_when_everything_is_missing(tilejit, fakes):
    env = {"LD_LIBRARY_PATH": fakes, "FAKE_CUDA_FAIL": "cuInit:100", "TILEJIT_NVRTC": "/no/libnvrtc.so"}
    env |= dict.fromkeys(["HOME", "XDG_CACHE_HOME", "TILEJIT_CACHE_DIR"])
    [info] = tilejit.json("info", env=env)
    assert "no usable GPU" in info["driver"]["error"]
    assert "/no/libnvrtc.so" in info["nvrtc"]["error"]
    assert (info["gpus"], info["cache"]["folders"]) == ([], [])
    assert "set TILEJIT_CACHE_DIR" in tilejit("info", env=env).stdout


def test_any_path_gives_valid_json(tilejit):
    [info] = tilejit.json("info", env={"TILEJIT_CACHE_DIR": '/a "b"\né\udcff'})
    assert info["cache"]["written"] == '/a "b"\né\ufffd'
