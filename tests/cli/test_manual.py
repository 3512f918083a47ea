"""The manual: its links lead somewhere, its commands and examples work, and its tables leave nothing out."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from tensors import load, save, tensor

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests" / "data"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    """Without those that only show the syntax."""
    lines = re.findall(r"^(?:    |RUN |)(tilejit [a-z]+ [^\n]*(?:=|--|\.yaml)[^\n]*)$", page.read_text(), re.MULTILINE)
    return [line for line in lines if "[" not in line and "`" not in line]


def pages_with(find):
    return pytest.mark.parametrize("page", [page for page in PAGES if find(page)], ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_and_paths_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    folders = "benchmarks|configs|examples|include|python|scripts|src|templates|tests"
    for path in re.findall(rf"`((?:{folders})/[\w./-]*)`", page.read_text()):
        assert "NAME" in path or (ROOT / path).exists(), path


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name}) |" not in PAGES[0].read_text()] == []


def test_every_key_command_and_option_is_described(tilejit):
    text = {page.stem: page.read_text() for page in PAGES}
    problem_keys, tile_keys = tilejit("keys").stdout.split("keys of a tile")
    for keys, page in ((problem_keys, "commands"), (tile_keys, "tiles")):
        assert [key for key in re.findall(r"^  (\w+)", keys, re.MULTILINE) if f"`{key}`" not in text[page]] == []
    usage = tilejit("--help").stdout
    assert [name for name in re.findall(r"TILEJIT_\w+", usage) if name not in text["commands"]] == []
    for command in re.findall(r"^  ([a-z]+) ", usage, re.MULTILINE):
        assert f"`{command}`" in text["commands"]
        options = re.findall(r"^  (-[\w-]+)", tilejit(command, "--help").stdout, re.MULTILINE)
        described = text["commands"] + text["cache"] + text["models"]
        assert [option for option in options if option not in described] == [], command


def zeros(dtype, *shape):
    count = 1
    for size in shape:
        count *= size
    return tensor(dtype, list(shape), [0] * count)


@pytest.fixture
def shell(tilejit, tmp_path, fakes, monkeypatch):
    """Runs a line in a folder that has the files that the manual names, with no GPU and a hollow compiler."""
    folder = tmp_path / "folder"
    folder.mkdir()
    for name in ("benchmarks", "examples"):
        (folder / name).symlink_to(ROOT / name)
    (folder / "qwen3").symlink_to(DATA / "models" / "qwen3-32b")
    (folder / "gpt-oss-20b").symlink_to(DATA / "checkpoints" / "gpt-oss")
    shutil.copytree(DATA / "checkpoints" / "compressed-tensors-nvfp4-llama", folder / "llama")
    for name in ("llama/config.json", "config.json"):
        shutil.copy(DATA / "models" / "llama-3.1-8b-nvfp4" / "config.json", folder / name)
    for name in ("llama/hf_quant_config.json", "hf_quant_config.json"):
        shutil.copy(DATA / "models" / "llama-3.1-8b-nvfp4" / "hf_quant_config.json", folder / name)
    (folder / "tile.yaml").write_text(blocks(ROOT / "docs" / "walkthrough.md", "yaml")[0])
    for name in ("h100.yaml", "shard-0.yaml"):
        shutil.copy(DATA / "tuning-v1.yaml", folder / name)

    def weights(model, name):
        return next(found[name] for path in (folder / model).glob("*.safetensors") if name in (found := load(path)[1]))

    width = 2 * weights("llama", "model.layers.0.mlp.down_proj.weight_packed").shape[1]
    hidden = 32 * weights("gpt-oss-20b", "model.layers.0.mlp.experts.gate_up_proj_blocks").shape[2]
    inputs = {
        "operands": {"a": zeros("F16", 2, 32), "b": zeros("U8", 3, 16), "b_scale": zeros("U8", 3, 2)},
        "a": {"a": zeros("F16", 2, width)},
        "x": {"x": zeros("F16", 2, 32)},
        "tokens": {"a": zeros("F16", 2, hidden), "topk_ids": zeros("I32", 2, 1), "topk_weights": zeros("F32", 2, 1)},
    }
    for name, tensors in inputs.items():
        save(folder / f"{name}.safetensors", tensors)

    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", str(tilejit.path.parent), prepend=":")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(fakes), prepend=":")
    monkeypatch.setenv("FAKE_CUDA_FAIL", "cuInit:100")
    monkeypatch.setenv("TILEJIT_NVRTC", str(fakes / "libhollow_nvrtc.so"))
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "3")

    def run(line):
        """`bench` and `tune` get as far as looking for the GPU, and `run` uses the CPU."""
        command = line.split()[1]
        line += " --device cpu" if command == "run" else ""
        done = subprocess.run(line, shell=True, capture_output=True, text=True, check=False)
        assert done.returncode == (3 if command in ("bench", "tune") else 0), f"{line}\n{done.stderr}"

    return run


@pages_with(commands)
def test_commands_run(page, shell):
    for line in commands(page):
        shell(line)


@pages_with(lambda page: blocks(page, "yaml"))
def test_yaml_is_accepted(page, shell):
    problem = "a=bf16 b=nvfp4 m=64 n=4096 k=4096"
    readers = {"problems:": "shapes", "records:": "merge -o merged.yaml", "tiles:": f"tune {problem} --space"}
    for block in blocks(page, "yaml"):
        Path("block.yaml").write_text(block)
        reader = next((reader for key, reader in readers.items() if key in block), f"emit {problem} --tile")
        shell(f"tilejit {reader} block.yaml")


def test_the_walkthrough_quotes_what_the_command_prints(tilejit, tmp_path, monkeypatch):
    page = ROOT / "docs" / "walkthrough.md"
    [config] = blocks(page, "yaml")
    emit = commands(page)[0].split()[1:]
    monkeypatch.chdir(tmp_path)
    Path("tile.yaml").write_text(config)
    tilejit(*emit)
    quoted = re.findall(r"^    ((?:using|enum) .*)$", page.read_text(), re.MULTILINE)
    assert quoted
    assert set(quoted) <= set(Path("kernel.cu").read_text().splitlines())
    Path("tile.yaml").write_text(config.replace("stages: 4", "stages: 8"))
    assert tilejit(*emit, status=2).stderr in page.read_text()


each_language = pytest.mark.parametrize("language", [["-xc", "-std=c11"], ["-xc++", "-std=c++20"]], ids=["C", "C++"])


def assert_compiles(source, language):
    if "-xc++" in language and not shutil.which("c++"):
        pytest.skip("there is no C++ compiler")
    compiler = ["cc", *language, "-Wall", "-Werror", f"-I{ROOT / 'include'}", "-fsyntax-only", "-"]
    subprocess.run(compiler, input=source, text=True, check=True)


@each_language
def test_the_examples_compile(language):
    assert_compiles("".join(blocks(PAGES[0], "c")), language)
    assert_compiles((ROOT / "examples" / "embed.c").read_text(), language)


@each_language
@pages_with(lambda page: page != PAGES[0] and blocks(page, "c"))
def test_c_compiles(page, language):
    """A page's fragments follow each other in one function, where what they do not declare is global."""
    program = """#include <tilejit/tilejit.h>
        void die(const char *message), *device_memory(int64_t bytes);
        void *x, *y, *weights, *scales, *workspace, *stream, *ids, *w1, *s1, *b1, *w2, *s2, *b2;
        int64_t tokens;
        tilejit_context *context;
        tilejit_plan *plan;
        tilejit_gemm gemm;
        void fragments(void) {"""
    assert_compiles(program + "".join(blocks(page, "c")) + "}", language)


def test_the_image_gets_both_of_a_models_configs():
    (text,) = blocks(ROOT / "docs" / "deploying.md", "dockerfile")
    patterns = re.search(r"^COPY (.*) \./$", text, re.MULTILINE)[1].split()
    for name in ("config.json", "hf_quant_config.json"):
        assert any(Path(name).match(pattern) for pattern in patterns), name
