"""vLLM's CPU worker, with the operators that only a wheel for the CPU has compiled: attention, chiefly."""

import torch
from vllm.compilation.passes.utility.fix_functionalization import FixFunctionalizationPass
from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackend, ops
from vllm.v1.worker.cpu_worker import CPUWorker


class Worker(CPUWorker):
    pass


def store_keys_and_values(key, value, key_cache, value_cache, slots, *_, **__):
    """A cache is [blocks, heads, tokens of a block, head size]. Padding has a negative slot."""
    (tokens,) = torch.where(slots >= 0)
    blocks, places = slots[tokens] // key_cache.shape[2], slots[tokens] % key_cache.shape[2]
    key_cache[blocks, :, places] = key[tokens]
    value_cache[blocks, :, places] = value[tokens]


def read_cache(cache, blocks, length, heads):
    """[heads, length, head size] of one sequence."""
    blocks = blocks[: -(-length // cache.shape[2])].long()
    tokens = cache[blocks].transpose(0, 1).flatten(1, 2)[:, :length]
    return tokens.float().repeat_interleave(heads // cache.shape[1], 0)


def attend(query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, block_table, **options):
    window, sinks = options["sliding_window"], options["s_aux"]
    if not isinstance(window, int):  # the tokens before and after, or -1
        window = window[0] + 1
    starts = query_start_loc.tolist()
    for first, end, length, blocks in zip(starts, starts[1:], seq_lens.tolist(), block_table, strict=False):
        keys, values = (read_cache(cache, blocks, length, query.shape[1]) for cache in (key_cache, value_cache))
        scores = query[first:end].float().transpose(0, 1) @ keys.mT * scale
        distance = torch.arange(length - (end - first), length)[:, None] - torch.arange(length)
        scores.masked_fill_((distance < 0) | (distance >= (window if window > 0 else length)), -torch.inf)
        if sinks is not None:
            scores = torch.cat([scores, sinks.float()[:, None, None].expand(-1, end - first, 1)], -1)
        output[first:end] = (scores.softmax(-1)[..., :length] @ values).transpose(0, 1)


def do_nothing(*_, **__):
    pass


ops.cpu_attn_reshape_and_cache = store_keys_and_values
ops.cpu_attention_with_kv_cache = attend
ops.cpu_attn_get_scheduler_metadata = do_nothing
CPUAttentionBackend.supports_batch_invariance = classmethod(lambda _: True)  # `attend` takes one sequence at a time
torch.ops._C.init_cpu_memory_env = do_nothing
FixFunctionalizationPass.__call__ = do_nothing  # it names compiled operators, to save copies around them
