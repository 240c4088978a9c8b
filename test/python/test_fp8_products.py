"""FP8 queries meet FP8 keys on the tensor cores, and nothing else loses bits for it."""

import math
import re
import subprocess
from dataclasses import replace

import pytest
import torch
from cases import programs, sequences

import attnc
from attnc._runtime.native import build_directory
from harness import Backend, Program
from harness.compiler import compile_bundle
from harness.tolerance import check_rows

FP8 = torch.float8_e4m3fn
HEADS, SIZE = 4, 128
PROMPT = Program("prefill", head_size=SIZE, dtype="f8E4M3FN", causal=True)

on_tensor_cores = pytest.mark.devices("cuda", "sm_90a")


def count_keys(backend):
    return 131072 if backend.kind == "cuda" else 4096


def attend(q, k, v):
    """One sequence, whose ragged keys are not split. Also gives its weights in float64."""
    q_starts, k_starts = (torch.tensor([0, len(x)], device=q.device).int() for x in (q, k))
    out = attnc.attention(q, k[:, None], v[:, None], q_starts=q_starts, k_starts=k_starts)
    return out, (q.double() @ k.double().T / SIZE**0.5).softmax(-1)


def along_one_axis(scores):
    """16 queries, and keys that give about those scores."""
    q = scores.new_zeros(16, HEADS, SIZE).index_fill(-1, scores.new_zeros(1).long(), SIZE**0.5)
    return q.to(FP8), torch.nn.functional.pad(scores[:, None], (0, SIZE - 1)).to(FP8)


@programs(
    PROMPT,
    replace(PROMPT, dtype="f8E5M2", head_size=96, scales="token"),
    replace(PROMPT, head_size=64, out_dtype="f16", page_size=None),
)
@pytest.mark.devices("emulator", "cuda")
def test_agrees_with_the_reference(backend, program):
    # The code for sm_80 widens both, as other tests see.
    for target in ["sm_89"] if backend.target == "sm_80" else [backend.target]:
        fp8 = Backend(backend.kind, target)
        fp8.check(fp8.problem(program, sequences(program, brief=True)))


@pytest.mark.parametrize("target", ["sm_89", "sm_90a"])
@pytest.mark.parametrize("queries", ["f8E4M3FN", "bf16"])
def test_only_fp8_queries_take_fp8_products_and_need_no_launch(target, queries):
    program = replace(PROMPT, dtype=queries, kv_dtype="f8E4M3FN")
    kernels = Backend("emulator", target).load(program).kernels
    assert any(".e4m3.e4m3" in kernel.ptx for kernel in kernels) == (queries != "bf16")
    # No kernel only widens queries.
    others = [kernel.name for kernel in kernels if not re.search(r"mma(\.|_async)", kernel.ptx)]
    assert all(re.search("_merge|_clear$|_copy_keys$|_place_copies$", name) for name in others)


def test_attn_run_holds_them_to_the_usual_bounds():
    program = replace(PROMPT, out_dtype="f16", scales="tensor")
    bundle = compile_bundle(program.text(), "sm_90a")
    lengths = ["--lengths=200", "--query-lengths=64"]
    command = [build_directory() / "bin" / "attn-run", bundle, "--check", "--device=emulator"]
    subprocess.run([*command, *lengths], check=True)


@on_tensor_cores
def test_a_planted_key_is_retrieved(backend, device):
    """It comes first. A sum of 14 bits would drop all that the later keys add to it."""
    keys = count_keys(backend)
    k, v = torch.randn(2, keys, SIZE, device=device)
    q = k[0].expand(16, HEADS, SIZE) * (math.log(keys) + 1) * SIZE**0.5 / k[0].square().sum()
    v[0] *= 8
    q, k, v = q.to(FP8), k.to(FP8), (v + 1).to(FP8)
    out, weights = attend(q, k, v)
    assert 0.3 < weights[0, 0, 0] < 0.8
    check_rows(out, weights @ v.double(), out.dtype, "the output")


@on_tensor_cores
@pytest.mark.parametrize("kind", ["small weights", "growing maximum"])
def test_a_constant_value_comes_back(backend, device, kind):
    keys = count_keys(backend)
    if kind == "small weights":
        scores = torch.full((keys,), -13.0, device=device)
        scores[0] = 0
    else:
        # Too slowly for the speculative softmax to renew its maximum in time.
        scores = torch.linspace(0, 8, keys, device=device)
    q, k = along_one_axis(scores)
    out, weights = attend(q, k, torch.full((keys, SIZE), 1.5, device=device).to(FP8))
    assert (out.double() / 1.5 - 1).abs().max() < 0.005

    # Weights in FP8, with the usual factor and the first tile's maximum, would miss that.
    scaled = 256 * weights[0, 0] / weights[0, 0, :128].max()
    assert scaled.clamp(max=448).to(FP8).double().sum() / scaled.sum() < 0.995
