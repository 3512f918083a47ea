"""Starts engines, and compares their logits with a checkpoint's expected ones."""

import contextlib
import logging

import torch
from checkpoints import VOCABULARY
from vllm import LLM, SamplingParams
from vllm.distributed import cleanup_dist_env_and_memory

SMALL_ENGINE = {
    "skip_tokenizer_init": True,
    "max_model_len": 64,
    "max_num_seqs": 4,
    "max_num_batched_tokens": 64,
    "max_logprobs": VOCABULARY,
    "kv_cache_memory_bytes": 1 << 24,
    "gpu_memory_utilization": 0.05,
    "enable_prefix_caching": False,
    "enforce_eager": True,
}


@contextlib.contextmanager
def plugin_log():
    """The plugin's lines in this process. vLLM's first engine would remove a handler, but keeps a filter."""
    lines, logger = [], logging.getLogger("vllm.tilejit")

    def record(entry):
        lines.append(entry.getMessage())
        return True

    logger.addFilter(record)
    try:
        yield lines
    finally:
        logger.removeFilter(record)


@contextlib.contextmanager
def engine(checkpoint, **options):
    """An LLM, whose `log` has the plugin's lines."""
    with plugin_log() as lines, contextlib.ExitStack() as stack:
        stack.callback(cleanup_dist_env_and_memory)  # an engine that fails to start leaves its process groups
        llm = LLM(str(checkpoint.folder), **SMALL_ENGINE | options)
        stack.callback(llm.llm_engine.engine_core.shutdown)
        llm.log = lines
        yield llm


def log_probabilities(llm, ids, **options):
    """[prompts, tokens - 1, vocabulary]"""
    sampling = SamplingParams(temperature=0, max_tokens=1, prompt_logprobs=VOCABULARY, detokenize=False)
    outputs = llm.generate([{"prompt_token_ids": row} for row in ids.tolist()], sampling, use_tqdm=False, **options)
    return torch.tensor(
        [
            [[place[token].logprob for token in range(VOCABULARY)] for place in out.prompt_logprobs[1:]]
            for out in outputs
        ]
    )


def error(got, expected):
    """‖got − expected‖ / ‖expected‖. Log-probabilities are logits less a constant, so each row loses its mean."""
    got, expected = (x.float() - x.float().mean(-1, keepdim=True) for x in (got, expected))
    return float((got - expected).norm() / expected.norm())


def logit_error(llm, checkpoint, **options):
    return error(log_probabilities(llm, checkpoint.ids, **options), checkpoint.logits[:, :-1])


def assert_gives_its_logits(llm, checkpoint):
    assert logit_error(llm, checkpoint) < checkpoint.bound


def model_of(llm):
    """Of an engine in this process."""
    return llm.apply_model(lambda model: model)[0]


def on_tilejit(model):
    """How many of its layers."""
    methods = [getattr(layer, "quant_method", None) for layer in model.modules()]
    return sum(type(method).__module__.startswith("tilejit.") for method in methods)


def decoding_error(llm, checkpoint, prompts=1):
    """Of four new tokens for each prompt, against the decoded model."""
    sampling = SamplingParams(temperature=0, max_tokens=4, logprobs=VOCABULARY, ignore_eos=True, detokenize=False)
    rows = checkpoint.ids[:prompts].tolist()
    outputs = llm.generate([{"prompt_token_ids": row} for row in rows], sampling, use_tqdm=False)
    answers = [output.outputs[0] for output in outputs]
    got = [[[step[token].logprob for token in range(VOCABULARY)] for step in answer.logprobs] for answer in answers]
    whole = torch.tensor([row + list(answer.token_ids) for row, answer in zip(rows, answers, strict=True)])
    return error(torch.tensor(got), checkpoint.decoded(whole).logits[:, len(rows[0]) - 1 : -1].detach())


def summary(llm):
    """The line that says which layers run on tilejit."""
    (line,) = (line for line in llm.log if " runs " in line)
    return line
