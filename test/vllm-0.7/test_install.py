"""`attnc.vllm_ops.install` in vLLM 0.7.2. scripts/test-vllm.sh makes the environment."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from vllm.attention.ops.paged_attn import PagedAttention

from attnc import vllm_ops

sys.path.append(str(Path(__file__).parents[1] / "python"))

from tokens import E4M3, Tokens


def test_install_names_what_it_replaces():
    assert {name.removeprefix("vllm._custom_ops.") for name in vllm_ops.install()} == {
        *vllm_ops.__all__
    } - {"install", "merge_attn_states", "unified_attention"}


def test_workers_inherit_the_ops():
    vllm_ops.install()
    code = (
        "import vllm.plugins, vllm._custom_ops as ops; vllm.plugins.load_general_plugins();"
        "print(ops.paged_attention_v1.__module__)"
    )
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ)
    assert output.split()[-1].startswith(b"attnc.")


@pytest.mark.parametrize("cache_dtype", ["auto", "fp8"])
@pytest.mark.parametrize("longest", [500, 9000], ids=["v1", "v2"])
def test_vllms_paged_attention_writes_copies_and_decodes(cache_dtype, longest):
    vllm_ops.install()
    tokens = Tokens("cpu", [(1, longest), (1, 37)])
    shape = PagedAttention.get_kv_cache_shape(tokens.pages, 16, 2, 64)
    cache = tokens.nans(*shape, dtype=E4M3).view(torch.uint8)
    cache = cache if cache_dtype == "fp8" else tokens.nans(*shape)
    caches, scales = PagedAttention.split_kv_cache(cache, 2, 64), torch.tensor([0.25, 0.5])
    PagedAttention.write_to_paged_cache(
        tokens.k, tokens.v, *caches, tokens.slots, cache_dtype, *scales
    )
    # The first sequence moves its first block to the spare block 0.
    PagedAttention.copy_blocks([cache], torch.tensor([[tokens.table[0, 0], 0]]))
    tokens.table[0, 0] = 0

    out = PagedAttention.forward_decode(
        tokens.q, *caches, tokens.table, tokens.lengths, longest, cache_dtype, 2, tokens.scale,
        None, *scales,
    )  # fmt: skip
    if cache_dtype == "fp8":
        tokens.quantise("k", 0.25)
        tokens.quantise("v", 0.5)
    tokens.check(out)
