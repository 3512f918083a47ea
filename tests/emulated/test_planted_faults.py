"""The emulator finds faults that are planted in the real templates, and says what and where they are."""

import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

TEMPLATES = Path(__file__).resolve().parents[2] / "templates"

# Each is a problem and its tile.
PRODUCTS = {
    "gemv": ("a=nvfp4 b=nvfp4 m=1 n=20 k=4096", "{kernel: gemv, BLOCK_K: 4096, warps: 4}"),
    # A row of a_scale has 97 bytes, so a word that is read at its last reaches past the array.
    "mma": ("a=nvfp4 b=nvfp4 m=1 n=286 k=1552", "{kernel: mma}"),
    "split": ("a=bf16 b=mxfp4 m=16 n=70 k=1024", "{kernel: direct, BLOCK_M: 16, split: 2}"),
    "stream_k": ("a=bf16 b=nvfp4 m=8 n=64 k=1024", "{kernel: wgmma, BLOCK_M: 8, BLOCK_N: 64, stream_k: true}"),
    "wgmma": (
        "a=bf16 b=nvfp4 m=40 n=128 k=1024",
        "{kernel: wgmma, BLOCK_M: 32, BLOCK_N: 128, BLOCK_K: 128, warps: 8, stages: 2, decode_k: 64, arrange: true}",
    ),
}


class Fault(NamedTuple):
    product: str
    template: str
    text: str
    replacement: str
    message: str  # a pattern


WRONG = r"\d+ of \d+ .*, not "

FAULTS = {
    "a wrong constant": Fault("gemv", "product/gemv.cu", "0x0C080604", "0x0C080605", WRONG),
    "a swapped index": Fault("wgmma", "wgmma/pipeline.cuh", "row % 8 : row / 2 % 4", "row / 2 % 4 : row % 8", WRONG),
    "a counter that trusts garbage": Fault(
        "stream_k", "wgmma/parts.cuh", "? counter & 0xFF : 0", "? counter & 0xFF : counter & 1", WRONG
    ),
    "a missing barrier before a sum": Fault(
        "gemv", "product/gemv.cu", "__syncthreads();\n    if (threadIdx.x >=", "\n    if (threadIdx.x >=", WRONG
    ),
    "a missing barrier before a stage is refilled": Fault(
        "mma", "product/mma.cu", "__syncthreads();\n        if (ahead <", "\n        if (ahead <", WRONG
    ),
    "a copy that is not waited for": Fault("mma", "product/mma.cu", "copies<STAGES - 1>", "copies<STAGES>", WRONG),
    "a read past the end of an array": Fault(
        "mma",
        "product/mma.cu",
        " && row_bytes - first >= BYTES",
        "",
        r"a read of 4 bytes is out of bounds: offset 96 of a_scale, which has 97 bytes, at .*mma\.cu:\d+",
    ),
    "a write past the end of an array": Fault(
        "gemv",
        "product/gemv.cu",
        "result_row * (A_IS_VECTOR",
        "(result_row + 1) * (A_IS_VECTOR",
        r"a write of 2 bytes is out of bounds: offset 40 of out, which has 40 bytes, at .*gemv\.cu:\d+",
    ),
    "a misaligned read": Fault(
        "gemv", "product/gemv.cu", "vector.byte(0, 16 * chunk)", "vector.byte(0, 8 * chunk)", "misaligned"
    ),
    "a block that leaves its cluster early": Fault(
        "split", "product/reduce.cuh", "if (!alone) meet_cluster();", "", r"block \d+, which has ended"
    ),
    "a write before earlier kernels end": Fault(
        "gemv", "product/gemv.cu", "wait_for_earlier_kernels();", "", "without waiting for earlier kernels"
    ),
    "an mbarrier that counts too many": Fault(
        "wgmma", "wgmma/wgmma.cu", "empty.init(WARPS)", "empty.init(WARPS + 1)", r"deadlock\n.* waits for an mbarrier"
    ),
    "a stage that is released too soon": Fault(
        "wgmma",
        "wgmma/multiply.cuh",
        "if (first == 0 && previous >= 0) release(pipe, previous);",
        "if (first == 0) release(pipe, stage);",
        "shared memory was changed|an mbarrier gets more arrivals",  # whichever the order of warps shows first
    ),
    "shared memory that a wgmma still reads": Fault(
        "wgmma",
        "wgmma/multiply.cuh",
        "wgmma_commit();\n        wgmma_wait<1>();",
        "wgmma_commit(); if (threadIdx.x == 0) ++pipe.tokens[stage][0][0][0][0];\n        wgmma_wait<1>();",
        "shared memory was changed while a wgmma could still read it",
    ),
    "registers that a wgmma still reads": Fault(
        "wgmma",
        "wgmma/multiply.cuh",
        "wgmma_commit();\n        wgmma_wait<1>();",
        "wgmma_commit(); fragments[0][0][0] ^= 1;\n        wgmma_wait<1>();",
        r"registers were changed while a wgmma could still read them, at .*multiply\.cuh:\d+",
    ),
    "sums that a wgmma still has": Fault(
        "wgmma",
        "wgmma/multiply.cuh",
        "finish_stage = [&] {",
        "finish_stage = [&] { sums[0][0] = 0;",
        "sums were changed",
    ),
}


def emulate(built, product, **variables):
    problem, tile = PRODUCTS[product]
    command = [built / "emulate", built / "emulated_product", *problem.split(), tile]
    return subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("product", PRODUCTS)
def test_the_product_is_right_without_a_fault(built, product):
    done = emulate(built, product)
    assert (done.returncode, done.stdout[:3]) == (0, "ok "), done.stdout + done.stderr


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_a_planted_fault_is_found(built, fault):
    places = (TEMPLATES / fault.template).read_text().count(fault.text)
    assert places == 1, f"{fault.template} has changed, so this fault needs another text to replace"
    change = {
        "EMULATOR_REPLACE_IN": fault.template,
        "EMULATOR_REPLACE": fault.text,
        "EMULATOR_REPLACE_WITH": fault.replacement,
    }
    done = emulate(built, fault.product, **change)
    assert done.returncode == 1, done.stdout + done.stderr
    assert re.search(fault.message, done.stdout), done.stdout
