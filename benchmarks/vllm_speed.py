"""Tokens a second in vLLM, on its default kernels and on tilejit's. It needs `pip install '.[vllm]'` and a GPU.

It writes a checkpoint with random weights, of up to 20 GB, and times one engine after another on it.
"""

import argparse
import json
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from random_checkpoints import FORMATS, MODELS, write

KERNELS = {
    "vllm": {"TILEJIT_VLLM": "0"},
    "full": {"TILEJIT_VLLM": "1", "TILEJIT_PRECISION": "full"},
    "fast": {"TILEJIT_VLLM": "1", "TILEJIT_PRECISION": "fast"},
}
BATCHES = (1, 32)
PROMPT_TOKENS = 32  # before decoding
PREFILL_PROMPTS, PREFILL_TOKENS = 8, 256
ENGINE = {
    "skip_tokenizer_init": True,
    "max_model_len": 512,
    "max_num_seqs": max(BATCHES),
    "max_num_batched_tokens": PREFILL_PROMPTS * PREFILL_TOKENS,
    "enable_prefix_caching": False,  # the same prompts come again
    "compilation_config": {"cudagraph_capture_sizes": list(BATCHES)},
}


def measure(folder: Path, options: argparse.Namespace) -> dict[str, float]:
    """Tokens a second by column. It runs in a process of its own, since the plugin is on or off for a whole process."""
    from vllm import LLM, SamplingParams

    llm = LLM(str(folder), **ENGINE | options.engine)
    vocabulary = json.loads((folder / "config.json").read_text())["vocab_size"]

    def generate(batch: int, prompt_tokens: int, new_tokens: int, **more: int) -> tuple[float, Any]:
        ids = torch.randint(vocabulary, (batch, prompt_tokens), generator=torch.Generator().manual_seed(0))
        prompts = [{"prompt_token_ids": row} for row in ids.tolist()]
        sampling = SamplingParams(temperature=0, max_tokens=new_tokens, ignore_eos=True, detokenize=False, **more)
        start = time.perf_counter()
        outputs = llm.generate(prompts, sampling, use_tqdm=False)
        return time.perf_counter() - start, outputs[0].outputs[0]

    def decode(batch: int) -> float:
        """The difference of two runs leaves out the prompts."""
        short, long = (generate(batch, PROMPT_TOKENS, 2 + more)[0] for more in (0, options.tokens))
        return float(batch * options.tokens / (long - short))

    def prefill() -> float:
        return PREFILL_PROMPTS * PREFILL_TOKENS / generate(PREFILL_PROMPTS, PREFILL_TOKENS, 1)[0]

    if not math.isfinite(generate(1, PROMPT_TOKENS, 2, logprobs=1)[1].cumulative_logprob):
        sys.exit("The logits are not finite, so the times would not be those of a working model.")
    rounds = [
        {f"batch {batch}": decode(batch) for batch in BATCHES} | {"prefill": prefill()}
        for _ in range(1 + options.rounds)
    ]
    return {column: statistics.median(each[column] for each in rounds[1:]) for column in rounds[0]}  # one warms up


def run_engine(folder: Path, kernels: str) -> dict[str, float]:
    command = [sys.executable, __file__, *sys.argv[1:], "--measure", str(folder)]
    variables = os.environ | KERNELS[kernels] | {"VLLM_NO_USAGE_STATS": "1", "VLLM_LOGGING_LEVEL": "INFO"}
    done = subprocess.run(
        command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )
    result, summary = (
        re.search(r"^rates: (.*)", done.stdout, re.MULTILINE),
        re.search(r"tilejit .* runs .*", done.stdout),
    )
    if done.returncode or not result:
        sys.exit(f"{done.stdout}\nThe engine on the {kernels} kernels failed, with the output above.")
    if kernels != "vllm" and not summary:
        sys.exit("vLLM did not load the plugin. Install tilejit where vLLM is, and leave VLLM_PLUGINS unset.")
    if summary:
        print(summary[0], file=sys.stderr)
    rates: dict[str, float] = json.loads(result[1])
    return rates


def cells(rates: dict[str, float], default: dict[str, float] | None) -> str:
    """In brackets is a rate over that of vLLM's kernels."""
    return " | ".join(
        f"{rate:.0f}" + (f" ({rate / default[key]:.2f})" if default else "") for key, rate in rates.items()
    )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS), help="shapes")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=["nvfp4"], help="of the weights")
    parser.add_argument("--kernels", nargs="+", choices=KERNELS, default=list(KERNELS), help="vLLM's, or a precision")
    parser.add_argument("--tokens", type=int, default=96, help="to decode for each prompt")
    parser.add_argument("--rounds", type=int, default=3, help="of which the median counts")
    parser.add_argument("--config", type=json.loads, default={}, help="JSON that replaces keys of config.json")
    parser.add_argument("--engine", type=json.loads, default={}, help="JSON with more arguments for vllm.LLM")
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if min(options.tokens, options.rounds) < 1:
        parser.error("--tokens and --rounds must be at least 1")
    return options


def main() -> None:
    options = parse_options()
    if options.measure:
        print("\nrates:", json.dumps(measure(options.measure, options)), flush=True)
        return

    print("Tokens a second on", torch.cuda.get_device_name() if torch.cuda.is_available() else "the CPU")
    columns = [*(f"batch {batch}" for batch in BATCHES), f"prefill, {PREFILL_PROMPTS} × {PREFILL_TOKENS}"]
    print(f"\n| model | format | kernels | {' | '.join(columns)} |\n|---|---|---|{'---:|' * len(columns)}")
    for model in options.models:
        for format in options.formats:
            with tempfile.TemporaryDirectory() as scratch:
                folder, default = Path(scratch, f"{model}-{format}"), None
                write(folder, model, format, options.config)
                torch.cuda.empty_cache()
                for kernels in (name for name in KERNELS if name in options.kernels):
                    rates = run_engine(folder, kernels)
                    print(f"| {model} | {format} | {kernels} | {cells(rates, default)} |", flush=True)
                    default = rates if kernels == "vllm" else default


if __name__ == "__main__":
    main()
