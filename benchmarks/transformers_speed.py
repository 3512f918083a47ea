"""Tokens a second in transformers' generate(), for one prompt, in nvfp4 beside bf16.

The model has Llama-3.1-8B's shapes and random weights. It needs `pip install '.[transformers]'` and a GPU.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tilejit
import torch
from random_checkpoints import DEVICE, write
from transformers import AutoConfig, AutoModelForCausalLM

PROMPT_TOKENS, NEW_TOKENS, ROUNDS = 32, 64, 3
CACHES = ("dynamic", "static")


def in_bf16(folder: Path) -> torch.nn.Module:
    config = AutoConfig.from_pretrained(folder)
    del config.quantization_config
    with torch.device(DEVICE):
        model: torch.nn.Module = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    return model.eval()


def tokens_per_second(generate: Callable[..., torch.Tensor], cache: str) -> float:
    prompt = torch.arange(PROMPT_TOKENS, device=DEVICE)[None]
    seconds = []
    for _ in range(1 + ROUNDS):  # the first one compiles
        start = time.perf_counter()
        generate(prompt, min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS, cache_implementation=cache).cpu()
        seconds.append(time.perf_counter() - start)
    return NEW_TOKENS / statistics.median(seconds[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=json.loads, default={}, help="JSON that replaces keys of config.json")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        write(folder, "dense", "nvfp4", options.config)
        for weights, load in (("bf16", in_bf16), ("nvfp4", tilejit.from_pretrained)):
            model: Any = load(folder)
            rates = {cache: round(tokens_per_second(model.generate, cache)) for cache in CACHES}
            print(json.dumps({"weights": weights} | rates), flush=True)
            del model
            torch.compiler.reset()


if __name__ == "__main__":
    main()
