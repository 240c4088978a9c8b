"""Sequences that begin with the same pages read them once, and get the same results."""

import itertools
import math

import pytest
import torch

import attnc
from attnc import kernels
from harness.emulator import counting
from harness.tolerance import check_logarithms, check_rows

HEADS, KV_HEADS, SIZE, PAGE = 8, 2, 32, 16

# Runs of (sequences, shared keys). Together they save just enough for a plan to have groups.
ONE = [(18, 2048)]
SEVERAL = [(9, 3008), (3, 0), (35, 304), (2, 1200)]


class Step:
    """The runs' sequences are shuffled, and each has from 9 to 60 keys of its own."""

    def __init__(self, runs, device, queries=(1,), heads=HEADS, page=PAGE, size=SIZE):
        rows, free = [], itertools.count()
        for count, shared in runs:
            common = [next(free) for _ in range(shared // page)]
            for own in torch.randint(9, 61, (count,)).tolist():
                pages = common + [next(free) for _ in range(math.ceil(own / page))]
                rows.append((pages, len(common) * page + own))
        rows = [rows[i] for i in torch.randperm(len(rows))]
        pool = next(free)
        places = torch.randperm(pool)
        # So wide a table makes a call large enough to use a plan on any GPU.
        width = (5 << 20) // len(rows) // page * (kernels.target_for(device) != "cpu")
        table = torch.full((len(rows), max(width, *(len(pages) for pages, _ in rows))), -7)
        for row, (pages, _) in zip(table, rows, strict=True):
            row[: len(pages)] = places[pages]
        counts = list(itertools.islice(itertools.cycle(queries), len(rows)))
        self.starts = [0, *itertools.accumulate(counts)]
        self.page, self.lengths = page, [length for _, length in rows]
        self.q = torch.randn(sum(counts), heads, size).half().to(device)
        self.k, self.v = torch.randn(2, pool, page, KV_HEADS, size).half().to(device)
        self.layout = {
            "page_table": table.int().to(device),
            "lengths": torch.tensor(self.lengths).int().to(device),
            "q_starts": torch.tensor(self.starts).int().to(device),
            "max_queries": max(counts),
        }

    def plan(self):
        return attnc.plan_prefixes(**self.layout, page_size=self.page)

    def attend(self, plan, **options):
        return attnc.attention(
            self.q, self.k, self.v, causal=True, prefixes=plan, **self.layout | options
        )

    def check(self, out, lse=None, change=lambda scores: scores, sinks=None, skip=()):
        out, table = out.cpu(), self.layout["page_table"].cpu()
        q, k, v = (x.cpu().double() for x in (self.q, self.k, self.v))
        for b in set(range(len(table))) - set(skip):
            rows, length = slice(*self.starts[b : b + 2]), self.lengths[b]
            pages = table[b, : math.ceil(length / self.page)]
            keys, values = (x[pages].flatten(0, 1)[:length] for x in (k, v))
            grouped = q[rows].unflatten(1, (KV_HEADS, -1))
            scores = change(torch.einsum("qhgd,khd->qhgk", grouped, keys) / q.shape[-1] ** 0.5)
            later = torch.arange(length) > torch.arange(length - len(grouped), length)[:, None]
            scores = scores.masked_fill(later[:, None, None], -math.inf)
            total = scores.logsumexp(-1)
            if sinks is not None:
                total = total.logaddexp(sinks.cpu().double().view(KV_HEADS, -1))
            want = torch.einsum("qhgk,khd->qhgd", (scores - total[..., None]).exp(), values)
            check_rows(out[rows], want.flatten(1, 2), out.dtype, f"sequence {b}")
            if lse is not None:
                check_logarithms(lse[rows].cpu(), total.flatten(1), f"LSE of sequence {b}")


@pytest.mark.parametrize("queries", [(1,), (4, 0, 2), (1, 1, 1, 9)], ids=str)
def test_several_prefixes(device, queries):
    step = Step([(2 * count, shared) for count, shared in SEVERAL], device, queries)
    plan = step.plan()
    assert plan[:, 0].unique().tolist()[-2:] == [1200, 3008]
    step.check(step.attend(plan))


@pytest.mark.devices("cpu", "cuda", "sm_90a")
def test_sinks_softcap_and_lse_on_pages_of_one_token(device):
    step = Step(ONE, device, heads=16, page=1)
    sinks = 8 * torch.rand(16, device=device)
    lse = torch.empty(step.q.shape[:2], device=device)
    out = step.attend(step.plan(), sinks=sinks, softcap=2.0, lse=lse)
    step.check(out, lse, lambda scores: 2 * (scores / 2).tanh(), sinks)


@pytest.mark.devices("sm_90a")
def test_shared_keys_are_read_once(device):
    step = Step(ONE, device)
    plan = step.plan()
    with counting() as counters:
        step.attend(plan)
    for name in "kv":
        # The last tile of a sequence may begin in the prefix.
        assert counters.traffic[name].bytes_read < 1.1 * step.k.nbytes


@pytest.mark.devices("cpu", "cuda")
@pytest.mark.parametrize("for_each", [False, True])
def test_scales_must_be_common(device, for_each):
    step = Step(ONE, device)
    plan, table = step.plan(), step.layout["page_table"]
    keys, values = (x.to(torch.float8_e4m3fn) for x in (step.k, step.v))
    scales = torch.full((len(table), KV_HEADS), 0.5, device=device) if for_each else 0.5
    # Only a call that uses the plan finds it stale.
    table[3, 77] = table[3, 128]
    step.k, step.v = keys, values
    out = step.attend(plan, k_scale=scales, v_scale=2.0)
    assert out[3].isnan().all() != for_each
    step.k, step.v = keys.float() / 2, values.float() * 2
    step.check(out, skip=() if for_each else (3,))


@pytest.mark.devices("cpu")
@pytest.mark.parametrize(
    ("runs", "shared"),
    [
        (SEVERAL, {0: 3, 304: 35, 1200: 2, 3008: 9}),
        ([(16, 2048)], {0: 16}),
        ([(300, 240)], {0: 300}),
        ([(1, 40000), (1, 40000)], {0: 2}),
        ([(2, 512)] * 130, {0: 4, 512: 256}),
    ],
)
def test_groups(device, runs, shared):
    lengths, counts = Step(runs, device).plan()[:, 0].unique(return_counts=True)
    assert dict(zip(lengths.tolist(), counts.tolist(), strict=True)) == shared


@pytest.mark.devices("cpu", "cuda")
def test_a_page_that_differs_ends_the_prefix(device):
    step = Step([(40, 2048)], device)
    table = step.layout["page_table"]
    table[7, 100] = table[7, 128]
    plan = step.plan()
    assert plan[:, 0].tolist() == [1600] * 40
    step.check(step.attend(plan))


@pytest.mark.devices("cpu", "cuda", "sm_90a")
def test_a_stale_plan_gives_nan_where_it_no_longer_holds(device):
    step = Step(ONE, device)
    plan, table = step.plan(), step.layout["page_table"]
    table[3, 77] = table[3, 128]
    step.layout["lengths"][5] = 2000
    out = step.attend(plan)
    assert out[[3, 5]].isnan().all()
    step.check(out, skip=(3, 5))


@pytest.mark.devices("cpu", "cuda", "sm_90a")
@pytest.mark.parametrize("bound", [3, 2**31 - 1])
def test_no_plan_gives_a_wrong_number(device, bound):
    step = Step(ONE, device)
    plan = step.plan()
    junk = torch.randint(-bound, bound, plan.shape, dtype=torch.int32, device=device)
    for share in (0.02, 0.2, 1):
        out = step.attend(torch.where(torch.rand(plan.shape, device=device) < share, junk, plan))
        step.check(out, skip=out.isnan().flatten(1).all(1).nonzero().flatten().tolist())


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("options", [{"window": (100, 0)}, {"invariant": True}], ids=str)
def test_some_calls_pass_the_plan_over(device, options):
    step = Step(ONE, device)
    assert torch.equal(step.attend(step.plan(), **options), step.attend(None, **options))


@pytest.mark.devices("cpu", "cuda")
def test_decodes_without_offsets(device):
    step = Step(ONE, device)
    step.layout |= {"q_starts": None, "max_queries": None}
    step.check(step.attend(step.plan()))


@pytest.mark.devices("cuda")
def test_a_graph_plans_anew(device):
    step = Step(ONE, device)
    step.attend(step.plan())
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = step.attend(step.plan())
    table = step.layout["page_table"]
    table[:, :128] = table[:, :128].roll(1, 1)
    table[4, 3] = table[4, 128]
    graph.replay()
    step.check(out)


@pytest.mark.devices("cpu")
def test_bad_arguments(device):
    step = Step([(4, 32)], device)
    with pytest.raises(attnc.ArgumentError, match=r"'prefixes'.*\[4, 16\]"):
        step.attend(step.plan()[:3])
    with pytest.raises(attnc.ArgumentError, match="'page_size'"):
        attnc.plan_prefixes(**step.layout, page_size=0)
    with pytest.raises(attnc.ArgumentError, match=r"'prefixes'.*page_table"):
        attnc.attention(step.q, step.k[:4], step.v[:4], prefixes=step.plan())
