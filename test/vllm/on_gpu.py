"""Serves a small DeepSeek V3.2 on a GPU, with CUDA graphs, and compares it with float32.

Prints the figures as JSON. It fails if attnc compiles a kernel once the engine has started.
"""

import argparse
import contextlib
import json
import os
import random
import tempfile
from pathlib import Path
from unittest import mock

import torch
import v32

import attnc

BLOCKS, TOPK, WORDS, NEW_TOKENS = 512, 2048, 8192, 32
LENGTHS = (1, 7, 200, 1500, 2040, 2500, 3001, 5000)


def pretend_to_be_an_a100():
    """attnc and Triton compile for sm_80, and vLLM chooses for it. Its CUDA ops stay the GPU's."""
    os.environ["TRITON_OVERRIDE_ARCH"] = "sm80"
    attnc.kernels.configure(target="sm_80")
    from vllm.platforms import current_platform
    from vllm.platforms.interface import DeviceCapability

    type(current_platform).get_device_capability = lambda *_, **__: DeviceCapability(8, 0)


def start(folder, arguments):
    from vllm import LLM

    options = {}
    if drafts := arguments.drafts:
        options["speculative_config"] = v32.speculate(drafts)
    if arguments.dense:
        # vLLM does not apply torch.compile to the sparse model either.
        options["compilation_config"] = {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"}
    return LLM(
        str(folder),
        attention_backend="ATTNC_MLA",
        dtype="bfloat16",
        kv_cache_dtype=arguments.kv_cache_dtype,
        skip_tokenizer_init=True,
        max_model_len=8192,
        max_num_seqs=16,
        max_num_batched_tokens=2048,
        block_size=v32.BLOCK,
        num_gpu_blocks_override=BLOCKS,
        kv_cache_memory_bytes=1 << 30,
        gpu_memory_utilization=0.05,
        **options,
    )


def measure(folder, arguments):
    indexer = {} if arguments.dense else {"index_heads": 64, "topk": TOPK}
    if arguments.glm:
        indexer |= {"index_heads": 32, "indexer_rope_interleave": True}
        indexer["indexer_types"] = ["full", "shared"] * 2
    config = v32.configure(4, 2048, arguments.heads, vocabulary=WORDS, **indexer)
    model = v32.Model(folder, config, torch.bfloat16, "cuda")
    draw = random.Random(0)
    prompts = [draw.choices(range(WORDS), k=length) for length in LENGTHS]
    # A step of its own, after cached keys: within the top-k, and beyond it.
    later = [prompts[-1][:length] + draw.choices(range(WORDS), k=50) for length in (1000, 4000)]

    graph = torch.cuda.CUDAGraph
    with (
        contextlib.nullcontext() if arguments.dense else v32.Lists(model, BLOCKS).noting() as lists
    ):
        llm = start(folder, arguments)
        with (
            attnc.kernels.configure(strict=True),
            mock.patch.object(graph, "replay", autospec=True, side_effect=graph.replay) as replay,
        ):
            results = v32.generate(llm, prompts, NEW_TOKENS)
            for prompt in later:
                results += v32.generate(llm, [prompt], NEW_TOKENS)

    has_fp8_cache = arguments.kv_cache_dtype != "auto"
    long = [result for result in results if len(result.prompt_token_ids) > TOPK]
    figures = {
        "graphs": str(llm.llm_engine.vllm_config.compilation_config.cudagraph_mode),
        "replays": replay.call_count,
        "cached_tokens": [result.num_cached_tokens for result in results[-2:]],
        "all": v32.compare(model, results, lists, has_fp8_cache),
        "long": v32.compare(model, long, lists, has_fp8_cache),
    }
    if lists:
        figures["long_with_own_lists"] = v32.compare(model, long, None, has_fp8_cache)
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dense", action="store_true", help="the same model without its indexer")
    parser.add_argument("--glm", action="store_true", help="GLM-5's indexer; layers share lists")
    parser.add_argument("--sm80", action="store_true", help=pretend_to_be_an_a100.__doc__)
    parser.add_argument("--kv-cache-dtype", default="auto")
    parser.add_argument("--drafts", type=int, default=0, help="speculative tokens")
    parser.add_argument("--heads", type=int, default=16)
    arguments = parser.parse_args()
    os.environ |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_NO_USAGE_STATS": "1"}
    if arguments.sm80:
        pretend_to_be_an_a100()
    with tempfile.TemporaryDirectory() as name:
        # Strict mode still reads the cache, which must hold only what this start compiled.
        attnc.kernels.configure(cache_dir=Path(name, "kernels"))
        print(json.dumps(vars(arguments) | measure(Path(name), arguments)), flush=True)


if __name__ == "__main__":
    main()
