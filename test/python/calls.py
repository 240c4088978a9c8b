"""Calls of `attnc.attention`, for its tests."""

import math

import torch

import attnc
from harness import Problem, Program
from harness.tolerance import check_logarithms, check_rows

_KEYWORDS = {
    "keys": "k",
    "values": "v",
    "table": "page_table",
    "indices": "page_table",
    "offsets": "page_starts",
    "cache_rows": "rows",
    "padding": "left_padding",
    "head_map": "kv_head_map",
    "longest": "max_queries",
    "parts": "partial_out",
    "part_max": "partial_max",
    "part_sum": "partial_sum",
}


def using(backend):
    """Has `backend` run the calls that the package compiles for itself."""
    return attnc.kernels.configure(
        target=backend.target if backend.kind == "cuda" else None,
        emulate=backend.target if backend.kind == "emulator" else None,
    )


def keywords(problem):
    """The problem's arguments, as `attention` names them."""
    program = problem.program
    kind = "token_scales" if program.scales == "token" else "scale"
    names = _KEYWORDS | {"k_scales": f"k_{kind}", "v_scales": f"v_{kind}"}
    call = {names.get(name, name): value for name, value in problem.arguments.items()}
    if program.window:
        call["window"] = (call.pop("left"), call.pop("right"))
    if program.kv_slice:
        call["v_head_size"] = program.v_size
    if program.partitions:
        call["partition_size"] = program.partitions.size
    return call | {"causal": program.causal, "invariant": program.invariant}


def small_call(device="cpu", op="decode", sequences=((1, 17), (1, 40)), **fields):
    """Without results, so that the call makes its own."""
    program = Program(op, lse=False, **fields)
    call = keywords(Problem(program, sequences, device=device, poison=False))
    del call["out"]
    return call


class Batch:
    """Ragged sequences whose every score can be changed by a function of its place."""

    SEQUENCES = ((5, 37), (1, 70), (9, 9), (0, 3), (7, 4))
    B, H, SQ, SK = len(SEQUENCES), 4, 9, 70

    def __init__(self, device):
        program = Program("prefill", page_size=None)
        self.problem = Problem(program, self.SEQUENCES, device=device, poison=False)
        self.random = torch.Generator().manual_seed(1)
        self.device = device

    def normal(self, *shape):
        return torch.randn(shape, generator=self.random).to(self.device)

    def flags(self, *shape):
        return self.normal(*shape) > -0.3

    def check(self, change, attend=attnc.attention, **options):
        """`change(score, b, h, i, qpos, kpos)` gives new scores; -inf hides a key."""
        self.problem.clear_outputs()
        call = keywords(self.problem) | options
        attend(**call)
        for b, (queries, keys) in enumerate(self.SEQUENCES):
            rows, span = self.problem.rows(b), slice(*call["k_starts"][b : b + 2].tolist())
            k, v = (call[name][span].double().repeat_interleave(2, 1) for name in "kv")
            score = torch.einsum("qhd,khd->hqk", call["q"][rows].double(), k) * call["scale"]
            h, i, kpos = (torch.arange(n, device=self.device) for n in (self.H, queries, keys))
            h, i = h[:, None, None], i[:, None]
            score = change(score, h.new_tensor(b), h, i, i + keys - queries, kpos)
            want = torch.einsum("hqk,khd->qhd", score.softmax(-1).nan_to_num(), v)
            check_rows(call["out"][rows], want, torch.float16, f"sequence {b}")
            check_logarithms(call["lse"][rows], score.logsumexp(-1).T, f"LSE of sequence {b}")

    def check_mask(self, visible, **options):
        self.check(lambda score, *at: score.masked_fill(~visible(*at), -math.inf), **options)
