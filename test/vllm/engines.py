"""Starts small engines, and compares what they generate with transformers' eager attention."""

import contextlib
import os
from unittest import mock

import torch
from vllm import LLM, SamplingParams
from vllm.distributed import cleanup_dist_env_and_memory

import attnc

NEW_TOKENS = 6
TINY = {
    "vocab_size": 128,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    # Large weights make attention peaked, so that a wrong mask shows.
    "initializer_range": 0.2,
}
# MLA has no float32; 0.02 is about ten units of rounding in its logits.
PRECISION = {torch.float32: 1e-3, torch.float16: 0.02}


@contextlib.contextmanager
def serving(folder, backend, dtype, ranks=1, **options):
    """Two ranks share the heads, and also the keys, by decode context parallelism.

    The engine starts with no kernel and without vLLM's own warm-up, and then may compile none.
    """
    cache = str(folder / "kernels")
    settings = {
        "attention_backend": backend,
        "tensor_parallel_size": ranks,
        "decode_context_parallel_size": ranks,
        "distributed_executor_backend": "uni" if ranks == 1 else "mp",
        "worker_cls": "host.Worker",
        "dtype": dtype,
        "block_size": 16,
        "max_model_len": 128,
        "max_num_seqs": 4,
        "max_num_batched_tokens": 32,
        "kv_cache_memory_bytes": 1 << 22,
        "skip_tokenizer_init": True,
        "enforce_eager": True,
        "kernel_config": {"enable_jit_warmup": False},
        "compilation_config": {"custom_ops": ["none"]},
    }
    with (
        mock.patch.dict(os.environ, ATTN_CACHE_DIR=cache),
        attnc.kernels.configure(cache_dir=cache),
    ):
        llm = LLM(str(folder), **settings | options)
        try:
            llm.collective_rpc("forbid_compiling")
            yield llm
        finally:
            llm.llm_engine.engine_core.shutdown()
            cleanup_dist_env_and_memory()


def generate(llm, prompts, count=NEW_TOKENS):
    greedy = SamplingParams(
        temperature=0, max_tokens=count, ignore_eos=True, logprobs=0, detokenize=False
    )
    return llm.generate(prompts, greedy)


def check(result, get_logits, dtype):
    """`get_logits` takes all tokens but the last, as a batch of one."""
    tokens, steps = list(result.outputs[0].token_ids), result.outputs[0].logprobs
    got = torch.tensor([step[t].logprob for step, t in zip(steps, tokens, strict=True)])
    with torch.no_grad():
        logits = get_logits(torch.tensor([result.prompt_token_ids + tokens[:-1]]))
    want = logits[0, -len(tokens) :].log_softmax(-1)
    for expected in (want[range(len(tokens)), tokens], want.amax(-1)):
        torch.testing.assert_close(got, expected, rtol=0, atol=PRECISION[dtype])
