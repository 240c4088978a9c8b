"""The values that a mod computes, one by one, against those of eager torch.

Each query sees one key, so its log-sum-exp is that key's score. A kernel holds many expressions,
and the sequence's number picks one.
"""

import math
import operator
import os
import random

import pytest
import torch
import torch.nn.functional as F

import attnc

pytestmark = pytest.mark.devices("cpu", "cuda", "sm_90a")

HEADS, KEYS = 4, 16
NAN, INF = 7e4, 9e4
"""What stands for these in a score."""


class Samples:
    """For each of `count` expressions, `each` sequences of one query."""

    def __init__(self, count, each):
        random = torch.Generator().manual_seed(count)
        self.count = count
        self.b, self.h = torch.meshgrid(
            torch.arange(count * each), torch.arange(HEADS), indexing="ij"
        )
        self.i = torch.randint(KEYS, (count * each, 1), generator=random).expand_as(self.b)
        self.j = torch.randint(2**20, self.b.shape, generator=random) % (self.i + 1)

    def pick(self, b, values):
        score = b * 0.0
        for number, value in enumerate(values):
            score = torch.where(b % self.count == number, value.float(), score)
        return score.nan_to_num(NAN, INF, -INF).clamp(-1e37, 1e37)

    def run(self, device, expressions):
        """`expressions(b, h, i, j)` gives `count` values."""
        q = torch.zeros(*self.b.shape, 8, device=device)
        k = torch.zeros(len(q), KEYS, HEADS, 8, device=device)
        lse = torch.empty(self.b.shape, device=device)
        attnc.attention(
            *(q, k, k),
            lse=lse,
            lengths=(self.i[:, 0] + 1).to(device),
            mask=(self.j[..., None, None] == torch.arange(KEYS)).to(device),
            score_mod=lambda s, b, h, i, j: self.pick(b, expressions(b, h, i, j)),
        )
        return lse.cpu()

    def check(self, got, values, names, rtol, atol=1e-35):
        want = self.pick(self.b, values)
        for number, name in enumerate(names):
            rows = slice(number, None, self.count)
            torch.testing.assert_close(
                got[rows], want[rows], rtol=rtol, atol=atol, msg=lambda m, name=name: f"{name}: {m}"
            )


def interesting_reals(count, seed):
    random = torch.Generator().manual_seed(seed)
    edges = [
        0,
        0.5,
        1,
        1.5,
        2,
        2.5,
        3,
        10,
        100,
        1e-6,
        1e-20,
        0.999,
        1.001,
        60000,
        3e9,
        1e30,
        math.inf,
    ]
    edges = torch.tensor([*edges, *(-x for x in edges), -0.0, math.nan])
    spread = torch.randn(2, count, generator=random)
    values = torch.cat([edges, spread[0] * (spread[1] * 1.5).exp()])[:count]
    return values[torch.randperm(count, generator=random)]


def check_functions(device, functions, arity, **tolerance):
    """The reference is float64, where that is more than a matter of rounding."""
    samples = Samples(len(functions), 64 * arity**2)
    shape = (len(samples.b) // len(functions), HEADS)
    tables = [interesting_reals(math.prod(shape), seed).view(shape) for seed in range(arity)]
    if arity == 2:
        tables = [t.clone() for t in tables]
        pairs = torch.cartesian_prod(*[torch.tensor(EDGES)] * 2)
        for table, column in zip(tables, pairs.T, strict=True):
            table.view(-1)[: len(column)] = column

    def expressions(tables, b, h):
        return [function(*(t[b // len(functions), h] for t in tables)) for function in functions]

    captured = [table.to(device) for table in tables]
    got = samples.run(device, lambda b, h, i, j: expressions(captured, b, h))
    want = expressions([table.double() for table in tables], samples.b, samples.h)
    samples.check(got, want, [f.__name__ for f in functions], **tolerance)


EDGES = [0.0, -0.0, 1, -1, 0.5, 2, -2, 3, -3, 0.1, 65, -65, 1e6, math.inf, -math.inf, math.nan]
S = torch.special


@pytest.mark.parametrize(
    "functions",
    [
        [
            torch.sin,
            torch.cos,
            torch.tan,
            torch.asin,
            torch.acos,
            torch.atan,
            torch.sinh,
            torch.cosh,
        ],
        [
            torch.log,
            torch.log2,
            torch.log10,
            torch.log1p,
            torch.expm1,
            torch.asinh,
            torch.acosh,
            torch.atanh,
            torch.erf,
            torch.erfinv,
        ],
        [
            torch.round,
            torch.trunc,
            torch.frac,
            torch.sign,
            torch.signbit,
            torch.ceil,
            torch.sqrt,
            torch.rsqrt,
            torch.reciprocal,
            torch.isinf,
            torch.isfinite,
            torch.angle,
            torch.deg2rad,
        ],
    ],
    ids=["trigonometric", "logarithmic", "algebraic"],
)
def test_elementary_functions_have_float32s_relative_accuracy(device, functions):
    check_functions(device, functions, 1, rtol=5e-6)


@pytest.mark.parametrize(
    "functions",
    [
        [
            F.softplus,
            F.gelu,
            F.silu,
            F.mish,
            F.elu,
            F.selu,
            F.leaky_relu,
            F.logsigmoid,
            F.hardswish,
            F.hardsigmoid,
            F.relu6,
            F.softsign,
            F.softshrink,
            torch.sigmoid,
            torch.logit,
            torch.exp,
            torch.erfc,
            S.entr,
        ],
        [torch.lgamma, torch.digamma, S.erfcx, S.ndtri, S.log_ndtr],
        [S.i0e, S.i1e, S.bessel_j0, S.bessel_y1],
        [S.modified_bessel_i0, S.bessel_j1, S.bessel_y0],
    ],
    ids=["activations", "gamma", "bessel", "more bessel"],
)
def test_other_functions(device, functions):
    check_functions(device, functions, 1, rtol=2e-5, atol=1e-5)


def test_functions_of_two_reals(device):
    functions = [torch.pow, torch.atan2, torch.fmod, torch.remainder, torch.hypot, torch.copysign]
    check_functions(
        device, [*functions, torch.fmax, torch.min, torch.xlogy, torch.heaviside], 2, rtol=2e-5
    )


def test_whole_results_are_exact(device):
    """A bucket or a distance would otherwise fall on the wrong side of its bound."""
    two, samples = torch.tensor(2.0), Samples(8, 16)

    def expressions(b, h, i, j):
        return [
            torch.log10(10.0 ** (j % 11)).floor(),
            torch.log2(2 ** (i + j)).floor(),
            (j - i) ** two < 100,
            torch.hypot(3.0 * j, -4.0 * j) == 5 * j,
            (j * 4000 + i) // 0.1 % 7,
            (i * 1.0).nextafter(j * 2.0) - i,
            torch.frexp(j - 2.5 * i).exponent + torch.frexp(j - 2.5 * i)[0],
            torch.exp2(127.75 + 0 * j).isfinite()
            + torch.ldexp(j + 0.5, h)
            + (j / 8).round(decimals=2),
        ]

    want = expressions(samples.b, samples.h, samples.i, samples.j)
    samples.check(samples.run(device, expressions), want, range(8), rtol=5e-7)


def test_what_torch_leaves_undefined_harms_no_other_score(device):
    samples = Samples(6, 16)

    def expressions(b, h, i, j, fix=lambda divisor: divisor):
        least = (j - j - 2) << 62
        return [
            torch.where(j != 0, i // fix(j) + i % fix(j), -1),
            torch.where(j != 2, torch.div(i, fix(j - 2), rounding_mode="trunc"), -1),
            torch.where(
                j > 2, least // torch.where(j > 2, j, fix(j * 0) - 2 + (fix(j * 0) == 0)) % 97, -1
            ),
            (i << (j * 9 - 20)) % 97,
            (-i >> (j * 9 - 20)) % 97,
            torch.where(j != 0, (100 / j).long() + (100 / j).int(), -1),
        ]

    place = samples.b, samples.h, samples.i, samples.j
    want = expressions(*place, fix=lambda divisor: divisor.where(divisor != 0, 4))
    samples.check(samples.run(device, expressions), want, range(6), rtol=5e-7)


TYPES = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32),
)
BINARY = (
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod),
    *(operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift, operator.pow),
    *(operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge),
    *(
        torch.fmod,
        torch.maximum,
        torch.minimum,
        torch.clamp_min,
        torch.clamp_max,
        torch.logical_xor,
    ),
)
UNARY = (
    *(operator.neg, operator.pos, operator.invert, abs, torch.sign, torch.square, torch.relu),
    *(torch.floor, torch.round, torch.logical_not),
)
NUMBERS = (1, 2, 3, 7, -1, -5, 40, 100, 46341, 2**31 - 1, -(2**31), 2**40, 0.1, 0.5, -2.5, 3.0)


class Expressions:
    """Random ones, of the operations that every device rounds alike.

    Each has a meaning for two sets of numbers. Torch, which evaluates them as they grow, decides
    which are allowed.
    """

    def __init__(self, seed, samples):
        self.random, self.samples = random.Random(seed), samples
        generator = torch.Generator().manual_seed(seed)
        self.tables = []
        for dtype in TYPES:
            wide = torch.randint(-(2**62), 2**62, (KEYS,), generator=generator)
            wide >>= torch.randint(30, 63, (KEYS,), generator=generator)
            table = wide % 2001 / 16 - 60 if dtype.is_floating_point else wide
            self.tables.append((table > 0 if dtype == torch.bool else table).to(dtype))
        self.numbers = ([], [])

    def evaluate(self, node, place, tables, numbers):
        kind, *rest = node
        if kind == "place":
            return place[rest[0]]
        if kind == "number":
            return numbers[rest[0]]
        if kind == "table":
            return tables[rest[0]][self.evaluate(rest[1], place, tables, numbers)]
        operands = [self.evaluate(operand, place, tables, numbers) for operand in rest]
        return operands[0].to(kind) if isinstance(kind, torch.dtype) else kind(*operands)

    def eagerly(self, node, numbers):
        place = [
            x.clone() for x in (self.samples.b, self.samples.h, self.samples.i, self.samples.j)
        ]
        return self.evaluate(node, place, self.tables, numbers)

    def number(self):
        first = self.random.choice(NUMBERS)
        self.numbers[0].append(first)
        self.numbers[1].append(self.random.choice([n for n in NUMBERS if type(n) is type(first)]))
        return ("number", len(self.numbers[0]) - 1)

    def grow(self, depth):
        choose = self.random.choice
        if depth == 0:
            index = choose([("place", 2), ("place", 3), (operator.sub, ("place", 3), ("place", 2))])
            table = ("table", self.random.randrange(len(TYPES)), index)
            return choose([("place", self.random.randrange(4)), table, table])
        while True:
            x, y = self.grow(depth - 1), self.grow(self.random.randrange(depth))
            binary = [(choose(BINARY), x, y)] * 3 + [
                (choose(BINARY), *pair) for pair in ((x, self.number()), (self.number(), x))
            ]
            node = choose(
                [
                    *binary,
                    (choose(UNARY), x),
                    (choose(TYPES), x),
                    (torch.where, (operator.lt, x, y), y, x),
                ]
            )
            if all(self.is_defined(node, numbers) for numbers in self.numbers):
                return node

    def is_defined(self, node, numbers):
        try:
            result = self.eagerly(node, numbers)
        except (RuntimeError, TypeError):
            return False
        kind, operands = node[0], [self.eagerly(operand, numbers) for operand in node[1:]]
        if not result.isfinite().all():
            return False
        if result.dtype in (torch.float16, torch.bfloat16):
            # Torch's devices differ in when these round.
            has_number = not all(isinstance(operand, torch.Tensor) for operand in operands)
            return kind not in (operator.floordiv, operator.pow) and not has_number
        if isinstance(kind, torch.dtype) and operands[0].is_floating_point():
            return kind.is_floating_point or bool((operands[0].abs() < 2**31).all())
        return kind is not operator.pow or not result.is_floating_point()


@pytest.mark.parametrize("seed", range(int(os.environ.get("ATTN_DRAWS", "3"))))
def test_random_expressions(device, backend, seed):
    samples = Samples(12, 16)
    expressions = Expressions(seed + (1000 if backend.kind == "cpu" else 0), samples)
    nodes = [expressions.grow(3) for _ in range(samples.count)]
    tables = [table.to(device) for table in expressions.tables]

    def shown(value):
        """A score has too few bits for all of an integer."""
        return value if value.dtype.is_floating_point else value.long() % 65521

    # In the second call, those that differ are arguments.
    for numbers in expressions.numbers:
        want = [expressions.eagerly(node, numbers) for node in nodes]

        def traced(*place, numbers=numbers, want=want):
            values = [expressions.evaluate(node, place, tables, numbers) for node in nodes]
            assert [value.dtype for value in values] == [value.dtype for value in want]
            return map(shown, values)

        names = [f"{node} with {numbers}" for node in nodes]
        samples.check(samples.run(device, traced), map(shown, want), names, rtol=5e-7)
