"""The layers of published models fit the 99 KiB that sm_86 and sm_89 give a block."""

from functools import partial

import pytest
import torch

from attnc import kernels
from bench import sparse_cases as cases
from harness.tolerance import check_rows

LAYERS = {
    "v32-h128": partial(cases.v32_decode, 128, 1, context=128, top=70),
    "v32-h16": partial(cases.v32_decode, 16, 2, context=128, top=70),
    "v32-prefill": partial(cases.v32_prefill, 64, 128, tokens=2, top=70),
    "v4": partial(cases.v4_decode, 1),
    "minimax": partial(cases.blocks, cases.MINIMAX._replace(top=2), 1, 2, context=512),
    "qwen4": partial(cases.blocks, cases.QWEN4._replace(top=20), 2, 1, context=256),
    "indexer-prompt": partial(cases.indexer_prompt, 64, tokens=5, context=200),
    "indexer-decode": partial(cases.indexer_decode, 2, context=128),
}


@pytest.mark.devices("cuda", "sm_80")
@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_fits_and_is_right(device, layer):
    with torch.device(device):
        case = LAYERS[layer]()
    with kernels.configure(smem_budget=99 * 1024):
        got, want = case.compare(case.run())
    check_rows(got, want, got.dtype, layer)
