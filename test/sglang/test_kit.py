"""The cases and references of SGLang's own attention test kit."""

import dataclasses
from types import SimpleNamespace

import pytest
import torch
from sglang.srt.model_executor.forward_mode import ForwardMode
from sglang.test.kits.attention_unittest.attention_methods import dense_attention as dense
from sglang.test.kits.attention_unittest.attention_methods import mla_attention as mla
from sglang.test.kits.attention_unittest.runner_modes import cuda_graph_decode_runner as graphs
from sglang.test.kits.attention_unittest.runner_modes import (
    speculative_target_verify_runner as verify,
)
from sglang.test.kits.attention_unittest.runner_modes import split_op_runner as split

# The kit would skip a backend that fails to start.
STRICT = SimpleNamespace(skipTest=pytest.fail)
WINDOWED = (
    *dense.make_swa_no_prefix_input_config_cases("attnc"),
    *dense.make_swa_prefix_input_config_cases("attnc"),
)
DECODE = dense.DenseAttentionCase("decode", "attnc", ForwardMode.DECODE, 4, 2, 16, (14, 15, 40))
EXTEND = dataclasses.replace(DECODE, forward_mode=ForwardMode.EXTEND, extend_lens=(5, 1, 9))
# The kit's graph runners write a prefix again as if its pages were in order, so it may have one.
SHORT = dataclasses.replace(EXTEND, prefix_lens=(4, 7, 12), extend_lens=(5, 1, 3))
VERIFY = dataclasses.replace(SHORT, forward_mode=ForwardMode.TARGET_VERIFY, extend_lens=(3, 3, 3))


def cases(*listed):
    return pytest.mark.parametrize("case", listed, ids=lambda case: case.name)


@pytest.fixture(autouse=True)
def window_rule(monkeypatch):
    """The kit lists by name the backends whose window has the new token beside the earlier ones."""
    monkeypatch.setattr(dense, "_SWA_DECODE_EXTEND_WINDOW", {"attnc"})


@cases(*dense.make_dense_cases("attnc"), *WINDOWED)
def test_dense(device, case):
    dense.run_dense_attention_case(STRICT, case, device=device)


@pytest.mark.parametrize(
    ("page_size", "layout"), [(16, "interleaved_pages"), (1, "non_monotonic_extend")]
)
@pytest.mark.parametrize("window", [None, 6])
@pytest.mark.parametrize("case", [DECODE, EXTEND], ids=["decode", "extend"])
def test_scattered_slots(device, case, window, page_size, layout):
    case = dataclasses.replace(case, page_size=page_size, sliding_window_size=window)
    dense.run_dense_attention_case(STRICT, case, device=device, loc_layout=layout)


@cases(*mla.make_mla_cases("attnc"))
def test_mla(device, case):
    mla.run_mla_attention_case(STRICT, case, device=device)


@pytest.mark.parametrize(
    ("kind", "topk", "window"),
    [
        ("eagle", 1, None),
        ("eagle", 2, None),
        ("eagle", 2, 6),
        ("ngram", 2, None),
        ("dflash", 1, None),
    ],
)
@pytest.mark.parametrize(
    "run", [verify.run_dense_spec_verify_case, verify.run_dense_spec_verify_cuda_graph_case]
)
def test_drafted_trees(device, run, kind, topk, window):
    case = dataclasses.replace(VERIFY, sliding_window_size=window)
    run(STRICT, case, topk=topk, spec_kind=kind, device=device)


@pytest.mark.parametrize(
    "run", [verify.run_mla_eagle_verify_case, verify.run_mla_eagle_verify_cuda_graph_case]
)
def test_drafted_trees_with_mla(device, run):
    case = mla.MLAAttentionCase("tree", "attnc", ForwardMode.TARGET_VERIFY, 4, 16, (4, 17), (3, 3))
    run(STRICT, case, topk=2, device=device)


@pytest.mark.parametrize("breakable", [False, True])
def test_prefill_between_the_pieces_of_a_graph(device, breakable):
    split.run_dense_split_op_extend_case(
        STRICT, SHORT, breakable=breakable, static_num_tokens=32, device=device
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="it captures a CUDA graph")
@pytest.mark.parametrize("page_size", [1, 16])
def test_decode_in_a_graph(page_size):
    graphs.run_dense_cuda_graph_decode_case(
        STRICT, dataclasses.replace(DECODE, page_size=page_size)
    )
