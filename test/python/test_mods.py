"""`score_mod` and `mask_mod`: each is also run by torch, on tensors, as the reference."""

import math

import pytest
import torch
from calls import Batch
from torch.nn.attention.flex_attention import and_masks, noop_mask, or_masks

import attnc
from attnc._attention.mods import as_operands, bind_mod, record_mods
from attnc._ir.region import DirectIndex
from attnc._launch.operands import Operands

pytestmark = pytest.mark.devices("cpu", "cuda")


def check_score(batch, mod, passed=None):
    batch.check(lambda s, b, h, i, qpos, kpos: mod(s, b, h, qpos, kpos), score_mod=passed or mod)


def test_arithmetic(backend):
    def mod(s, b, h, i, j):
        d = i - j
        integers = (
            d // 3 + d % 5 - (j >> 2) + ((h << 1) ^ b) + 40 // (j + 1) + 9 % (h + 2) - d.abs()
        )
        reals = 2.0 ** -(h + 1) + s**2 / 8 + (j + 1) ** -0.5 + 1 / (j + 1.0) + (j / 4 + 0.1) // 2
        return torch.where(~(j % 7 == 3) | (i < 2), -s + integers / 16 + reals / 4, -math.inf)

    check_score(Batch(backend.memory), mod)


def test_torch_functions(backend):
    def mod(s, b, h, i, j):
        x = (j + 1).float()
        s = torch.tanh(s).clamp(min=-0.5, max=0.7) + s.sigmoid() + torch.relu(s) + torch.exp2(-x)
        s = s + torch.log(x) - x.sqrt() / 4 + x.rsqrt() + torch.maximum(i, j).to(s.dtype) / 32
        s = s + torch.div(i - j, 16, rounding_mode="trunc") / 4 + (x / 3).to(torch.bfloat16) / 8
        return s.masked_fill(torch.logical_and(j > 3, (j & 3) == 0), -2.0).where(h != 2, s)

    check_score(Batch(backend.memory), mod)


def test_captured_tensors_are_read_at_each_call(backend):
    batch = Batch(backend.memory)
    table, slopes = batch.normal(80, batch.H).T, batch.normal(batch.H).bfloat16()
    gain, steps = batch.normal(), torch.arange(batch.B, device=backend.memory)

    def mod(s, b, h, i, j):
        # i - j may be negative, and then counts from the end.
        return gain * s + table[h, i - j] + table[0][j] * slopes[h] + steps[b] - torch.tensor(1.0)

    traced = attnc.trace_score_mod(mod)
    check_score(batch, mod)
    table.mul_(-2)
    with attnc.kernels.configure(strict=True):
        check_score(batch, mod, traced)
        table = batch.normal(batch.H, 99)
        check_score(batch, mod)


def test_masks_of_flex_attention(backend):
    batch = Batch(backend.memory)
    documents = torch.arange(batch.SK, device=backend.memory) // 11
    prefix = torch.tensor([2, 0, 5, 1, 1], device=backend.memory)
    kept = batch.flags(batch.B, batch.SK)
    mod = or_masks(
        lambda b, h, i, j: j < prefix[b],
        and_masks(
            noop_mask,
            lambda b, h, i, j: i >= j,
            lambda b, h, i, j: documents[i] == documents[j],
            lambda b, h, i, j: kept[b][j],
        ),
    )
    batch.check_mask(lambda b, h, i, qpos, kpos: mod(b, h, qpos, kpos), mask_mod=mod)


def test_mods_come_after_the_built_in_variants(backend):
    def change(s, b, h, i, qpos, kpos):
        return (4 * torch.tanh(s / 2)).masked_fill((kpos > qpos) | (kpos % 2 == 1), -math.inf)

    mods = {"score_mod": lambda s, *_: 2 * s, "mask_mod": lambda b, h, i, j: j % 2 == 0}
    Batch(backend.memory).check(change, softcap=2.0, causal=True, **mods)


def test_where_takes_keywords_in_any_order(backend):
    usual = attnc.trace_score_mod(lambda s, b, h, i, j: torch.where(i > j, s, 0.0))
    named = attnc.trace_score_mod(lambda s, b, h, i, j: torch.where(i > j, other=0.0, input=s))
    assert named == usual


def test_ways_of_indexing(backend):
    batch = Batch(backend.memory)
    table, pairs = batch.normal(batch.H, 80), batch.normal(batch.SK, 2)

    def written(s, b, h, i, j):
        x, y = pairs[j]
        s = s + table[:, j][h] - table[h, 5:][j] + table[..., j][-1] + table[h][1::2][j // 2]
        return s + x * y + table.half().type_as(s)[h, None, j] + s.new_tensor([1, 0, 2, 0])[h]

    def meant(s, b, h, i, j):
        s = s + table[h, j] - table[h, j + 5] + table[-1, j] + table[h, j // 2 * 2 + 1]
        return s + pairs[j, 0] * pairs[j, 1] + table.half()[h, j] + (h == 0) + 2 * (h == 2)

    check_score(batch, meant, written)


def test_computed_index_reads_zero_out_of_bounds(backend):
    batch = Batch(backend.memory)
    band = batch.normal(6)

    def meant(s, b, h, i, j):
        return s + torch.where((i - j).abs() < 6, band[(i - j).abs().clamp(max=5)], 0)

    check_score(batch, meant, lambda s, b, h, i, j: s + band[(i - j).abs()] + band[j + 2**32])


def test_operators_in_place_keep_their_type_and_aliases(backend):
    def mod(s, b, h, i, j):
        small = (i * j + h).to(torch.int8)
        alias = small
        small *= 9
        small += j
        return s + alias.clamp_(-100, 100) / 64

    check_score(Batch(backend.memory), mod)


def test_positions_have_64_bits(backend):
    keys = 60_000
    q, k = (
        torch.zeros(1, 1, 8, device=backend.memory),
        torch.zeros(1, keys, 1, 8, device=backend.memory),
    )
    lse = torch.empty(1, 1, device=backend.memory)
    attnc.attention(q, k, k, lse=lse, score_mod=lambda s, b, h, i, j: s - (i - j) ** 2 / 2e4)
    assert lse.item() == pytest.approx(
        (torch.arange(keys) ** 2 / -2e4).logsumexp(0).item(), abs=1e-4
    )


def test_default_type_is_torchs(backend):
    batch = Batch(backend.memory)

    def mod(s, b, h, i, j):
        return s + (i * 37 + j) / 128

    check_score(batch, mod)
    torch.set_default_dtype(torch.bfloat16)
    try:
        traced = attnc.trace_score_mod(mod)
    finally:
        torch.set_default_dtype(torch.float32)
    check_score(batch, lambda s, b, h, i, j: s + ((i * 37 + j) / 128).bfloat16(), traced)


def test_expressions_of_captured_tensors_are_computed_at_each_call(backend):
    batch = Batch(backend.memory)
    heat, table = batch.normal(), batch.normal(3, batch.H).half()

    def mod(s, b, h, i, j):
        total = torch.zeros(batch.H, device=heat.device)
        total += table[1]
        first, second = table.T.float()[:, :2].unbind(1)
        return s * (1 / (heat.abs() + 1)) + total[h] + first[h] * second[h] + table.max() * j / 64

    traced = attnc.trace_score_mod(mod)
    for _ in range(2):
        check_score(batch, mod, traced)
        heat += 1
        table *= -0.5


def test_number_read_from_a_tensor_must_not_change_after_tracing(backend):
    batch, gain = Batch(backend.memory), torch.tensor(2.0)
    traced = attnc.trace_score_mod(lambda s, *_: s * math.sqrt(gain))
    check_score(batch, lambda s, *_: s * math.sqrt(2), traced)
    gain += 1
    with pytest.raises(attnc.ArgumentError, match=r"gave 2\.0 when it was traced, but gives 3\.0"):
        check_score(batch, None, traced)


@pytest.mark.parametrize(
    "count", [lambda t: len(t[t]), lambda t: t.nonzero().shape[0], lambda t: sum(t.nonzero())]
)
def test_shape_that_depends_on_a_tensor_must_not_change_after_tracing(backend, count):
    batch, flags = Batch(backend.memory), torch.arange(9, device=backend.memory) < 3
    traced = attnc.trace_score_mod(lambda s, *_: s * count(flags))
    check_score(batch, lambda s, *_: s * 3, traced)
    flags[5] = True
    with pytest.raises(attnc.ArgumentError, match=r"shapes \[\[3.* but gives \[\[4"):
        check_score(batch, None, traced)


@pytest.mark.parametrize("ahead", [False, True])
def test_changing_numbers_become_arguments(backend, ahead):
    batch = Batch(backend.memory)

    def check(step, gain):
        def mod(s, b, h, i, j):
            return (s * gain).clamp(min=-1, max=gain).masked_fill(j % 7 > step, -math.inf)

        check_score(batch, mod, attnc.trace_score_mod(mod) if ahead else None)

    check(1, 0.5)
    check(2, 1.5)
    with attnc.kernels.configure(strict=True):
        for step, gain in ((3, 0.25), (0, 2.0), (-1, 0.0), (1, 0.5), (2**31 - 1, -0.5)):
            check(step, gain)
    check(2**40, 1.0)


def bound(kind, mod):
    """The region that a call would get."""
    q = torch.empty(0)
    mods = record_mods(*((mod, None) if kind == "score" else (None, mod)), q)
    names, fixed, changing = as_operands(*mods)
    return bind_mod(Operands({"q": q} | dict(zip(names, fixed + changing, strict=True))), kind)


def test_only_numbers_that_change_are_arguments(backend):
    regions = [bound("mask", lambda b, h, i, j, n=n: (j % 3 == 0) & (j < n)) for n in (5, 5, 6, 7)]
    assert [region.arguments for region in regions] == [()] * 2 + [(("mask_number2", "i32"),)] * 2
    assert bound("mask", lambda b, h, i, j: (j % 4 == 1) & (j < 9)).arguments == ()


def test_number_that_torch_needs_as_such_stays_a_constant(backend):
    batch = Batch(backend.memory)
    for slope in (0.1, 0.7):
        check_score(
            batch, lambda s, *_, slope=slope: torch.nn.functional.leaky_relu(s, slope) * slope
        )


def test_divisor_that_changes_to_zero_is_refused(backend):
    def stripes(period):
        return bound("mask", lambda b, h, i, j: j.int() % period == 0)

    assert stripes(2) != stripes(3) == stripes(4)
    with pytest.raises(TypeError, match="an integer is divided by 0"):
        stripes(0)


def test_direct_indices_are_listed(backend):
    table, ids = torch.zeros(2, 3, 4), torch.zeros(5, dtype=torch.int64)
    region = bound("mask", lambda b, h, i, j: table[b][ids[i], j + 1] > table[0, h, j.long()])
    assert set(region.direct_indices) == {
        DirectIndex("mask_captured0", 0, "qpos"),
        DirectIndex("mask_captured1", 0, "seq"),
        DirectIndex("mask_captured1", 1, "head"),
        DirectIndex("mask_captured1", 2, "kpos"),
    }


def test_value_of_an_earlier_trace_is_refused(backend):
    kept = []
    attnc.trace_score_mod(lambda s, *_: kept.append(s) or s)
    for mod in (lambda s, *_: s + kept[0], lambda s, *_: kept[0] + s, lambda *_: kept[0] * 2):
        with pytest.raises(TypeError, match="a traced value of another call"):
            attnc.trace_score_mod(mod)


TABLE = torch.zeros(4, 8)


@pytest.mark.parametrize(
    ("mod", "error", "cause"),
    [
        (lambda s, b, h, i, j: s if i > j else -s, TypeError, "has no truth value"),
        (lambda s, b, h, i, j: s + max(i, j), TypeError, "has no truth value"),
        (lambda s, b, h, i, j: s + (h in (1, 2)), TypeError, "has no truth value"),
        (lambda s, b, h, i, j: s + (h in {1, 2}), TypeError, "set or a dict"),
        (lambda s, b, h, i, j: s + [1, 2][h], TypeError, "'__index__' needs a value"),
        (lambda s, b, h, i, j: math.exp(s), TypeError, "'__float__' needs a value"),
        (lambda s, b, h, i, j: s + (TABLE[h] == 0), IndexError, "needs 2 indices, but got 1"),
        (lambda s, b, h, i, j: s + (j == TABLE), IndexError, "needs 2 indices, but got 0"),
        (lambda s, b, h, i, j: TABLE[h, 8], IndexError, "index 8 is out of bounds"),
        (lambda s, b, h, i, j: TABLE[h, s], TypeError, "an index must be an integer"),
        (lambda s, b, h, i, j: TABLE[h, i > j], TypeError, "an index must be an integer"),
        (lambda s, b, h, i, j: TABLE[0, :j], TypeError, "cannot bound a slice"),
        (lambda s, b, h, i, j: TABLE[0, 0].add_(s), TypeError, "would write to a captured"),
        (lambda s, b, h, i, j: s + (j == TABLE.double()[h, j]), TypeError, "type torch.float64"),
        (lambda s, b, h, i, j: s.double(), TypeError, "cast to torch.float64, only to torch.bool"),
        (lambda s, b, h, i, j: torch.gcd(i, j), TypeError, "attnc has no 'gcd'"),
        (lambda s, b, h, i, j: torch.rand_like(s), TypeError, "in 'rand_like'"),
        (lambda s, b, h, i, j: torch.stack([s, s]).max(), TypeError, "in 'stack'"),
        (lambda s, b, h, i, j: j**-1, TypeError, "no negative power"),
        (lambda s, b, h, i, j: (i > j) - (i < j), TypeError, "Subtraction"),
        (lambda s, b, h, i, j: None, TypeError, "None"),
    ],
)
def test_what_cannot_be_traced_is_named(backend, mod, error, cause):
    with pytest.raises(error, match=f"argument 'score_mod'.*{cause}"):
        attnc.trace_score_mod(mod)


@pytest.mark.devices("cpu")
def test_a_custom_op_means_what_it_computes(device):
    @torch.library.custom_op("attnc_tests::tanh", mutates_args=())
    def doubled(x: torch.Tensor) -> torch.Tensor:
        return 2 * x.tanh()

    @torch.library.custom_op("attnc_tests::exp", mutates_args=(), device_types="cuda")
    def opaque(x: torch.Tensor) -> torch.Tensor:
        return x + 1

    Batch(device).check(lambda s, *_: 2 * s.tanh(), score_mod=lambda s, *_: doubled(s))
    with pytest.raises(TypeError, match="no implementation for all devices"):
        attnc.trace_score_mod(lambda s, *_: opaque(s))
