"""The stand-ins take what the installed vLLM's functions take, in the same order."""

import ast
import inspect
from pathlib import Path

import pytest
import vllm

from attnc import vllm_flash_attn, vllm_ops

SOURCES = {
    "vllm_flash_attn/flash_attn_interface.py": [
        vllm_flash_attn.flash_attn_varlen_func,
        vllm_flash_attn.get_scheduler_metadata,
    ],
    "v1/attention/ops/triton_unified_attention.py": [vllm_ops.unified_attention],
    "_custom_ops.py": [
        vllm_ops.concat_and_cache_mla,
        vllm_ops.merge_attn_states,
        vllm_ops.reshape_and_cache,
        vllm_ops.reshape_and_cache_flash,
        vllm_ops.swap_blocks,
    ],
}


@pytest.mark.parametrize(("path", "ours"), [(p, f) for p, each in SOURCES.items() for f in each])
def test_parameters(path, ours):
    # Some of these modules cannot be imported without a GPU.
    module = ast.parse((Path(vllm.__file__).parent / path).read_text())
    theirs = next(node for node in module.body if getattr(node, "name", "") == ours.__name__)
    parameters = inspect.signature(ours).parameters.values()
    positional = [p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]
    assert positional == [argument.arg for argument in theirs.args.args]
