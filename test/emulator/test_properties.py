"""Random programs, schedules, budgets and lengths agree with float64.

Each draw follows from its seed, which is in the test's name. ATTN_DRAWS sets how many there are.
"""

import os
import random
import re
from dataclasses import replace

import pytest

from harness import LEGACY, Backend, CompileError, Partitions, Program, features
from harness.program import BLOCKS, DTYPES
from harness.regions import MASKS, SCORES

DRAWS = int(os.environ.get("ATTN_DRAWS", "80"))
OPTIONAL_PASSES = (
    "attn-fold-scales",
    "attn-pipeline",
    "attn-split-masked-loop",
    "attn-rotate-loop",
    "attn-make-persistent",
    "attn-take-turns",
    "attn-pack-heads",
    "attn-separate-short",
    "attn-transpose-loads",
    "attn-prefetch",
    "attn-speculate-tanh",
)
SHARED_MEMORY = {"sm_80": 166912, "sm_86": 101376, "sm_89": 101376, "sm_90a": 232448}


def sometimes(draw, value, chance=0.25):
    return value if draw.random() < chance else None


def has_bytes(program):
    """Whether its tiles come into shared memory with 8 bits an element, or fewer."""
    if program.blocks:
        has_words = all(record.tail % 4 == 0 for record in program.records.values())
        is_exact = program.blocks == "nvfp4" or program.precision == "bf16"
        return has_words and is_exact and not program.kv_slice and program.v_size <= 256
    return DTYPES[program.cache_dtype].itemsize == 1


def suits_tensor_copies(program):
    has_plain_rows = program.layouts == ("rows", "rows") and not program.unaligned
    return has_plain_rows and (program.page_size or 0) % 8 == 0


def draw_warpgroups(draw, program):
    """A legal schedule with wgmma that surely fits the chip."""
    while True:
        warps, keys = draw.choice([4, 8, 8, 12]), draw.choice([16, 32, 48, 64, 80, 128])
        depth, query_depth = draw.choice([1, 2, 2, 3]), draw.choice([1, 2])
        widen = draw.choice([1, 2]) if has_bytes(program) else 0
        # Rows are padded to whole panels of 64 columns.
        k_bytes, v_bytes = (-(-size // 64) * 128 for size in (program.head_size, program.v_size))
        needed = (depth + widen) * keys * (k_bytes + v_bytes) + 16 * warps * query_depth * k_bytes
        if needed <= 0.9 * SHARED_MEMORY["sm_90a"] and (warps <= 8 or not widen):
            break
    rescale = draw.choice(["always", "lazy", "speculative"])
    fields = {"tile": [16 * warps, keys], "row_warps": warps, "mma": "wgmma", "depth": depth}
    fields |= {"rescale": rescale, "section": draw.choice([0, 1]), "splits": draw.choice([1, 1, 3])}
    fields["prefetch"] = draw.choice([0, 0, 1, 3])
    fields["backward"] = draw.choice(["false", "true"])
    if widen or (suits_tensor_copies(program) and not program.blocks and draw.random() < 0.75):
        fields |= {"load": "tma", "query_depth": query_depth, "widen": widen}
        switches = ["overlap", "persistent", *["ping_pong"] * (warps > 4)]
        fields |= {name: "true" for name in switches if draw.random() < 0.6}
        if "overlap" in fields and rescale == "speculative":
            fields["early"] = 8 * draw.randint(0, keys // 8)
    return ", ".join(f"{name} = {value}" for name, value in fields.items())


def draw_schedule(draw, program, target):
    """A legal one that surely fits the chip, so that some budget must do."""
    has_whole_chunks = not has_bytes(program) or program.head_size % 16 == program.v_size % 16 == 0
    suits_wgmma = has_whole_chunks and (suits_tensor_copies(program) or not has_bytes(program))
    if target == "sm_90a" and suits_wgmma and draw.random() < 0.8:
        return draw_warpgroups(draw, program)
    while True:
        mma = draw.choice(["sync", "swapped"])
        warps = draw.choice([1, 2, 4, 4, 8, 16])
        row_warps, kv_warps = (warps, 1) if mma == "sync" and draw.random() < 0.6 else (1, warps)
        rows = draw.choice([1, 1, 2, 3]) * (16 * row_warps if mma == "sync" else 8)
        keys, depth = draw.choice([16, 16, 32, 64, 128, 256]), draw.choice([1, 2, 2, 3, 4, 8])
        items = draw.choice([1, 1, 2, 3]) if warps <= 4 else 1
        rings = kv_warps * depth * keys * (program.head_size + program.v_size) * 2
        outputs = kv_warps * rows * max(program.head_size, program.v_size) * 4
        # Half as much again leaves room for the queries and for padding.
        if rows <= 512 and 1.5 * items * (rings + outputs) <= SHARED_MEMORY[target]:
            return (
                f"tile = [{rows}, {keys}], row_warps = {row_warps}, kv_warps = {kv_warps}, "
                f"mma = {mma}, query = {draw.choice(['shared', 'registers'])}, depth = {depth}, "
                f"rescale = {draw.choice(['always', 'lazy', 'speculative'])}, "
                f"load = {draw.choice(['async', 'streaming'])}, "
                f"splits = {draw.choice(['auto', 1, 1, 2, 5])}, "
                f"prefetch = {draw.choice([0, 1, 2])}, items = {items}, "
                f"backward = {draw.choice(['false', 'true'])}, "
                f"merge = {draw.choice(['auto', 'narrow', 'wide'])}"
            )


def draw_fields(draw):
    """One alternative of every feature, and then values that the factors do not list."""

    def head_size():
        return draw.choice([64, 128, 8 * draw.randint(1, 32), 8 * draw.randint(1, 16)])

    fields = features.fields_of(features.draw_choices(draw))
    kv_heads = draw.randint(1, 3)
    group = draw.choice([1, 2, 3, 4, 5, 6, 7, 8, 16])
    paged = {"page_size": draw.choice([1, 2, 5, 8, 16, 16, 24, 48, 256])}
    unpaged = {"page_size": None, "view": draw.choice(["batched", "batched_rows", "batched_left"])}
    partitions = Partitions(draw.choice([None, 48, 128]), draw.choice(["lse", "max_sum"]))
    changes = [
        (
            0.7,
            {
                "head_size": head_size(),
                "v_head_size": sometimes(draw, head_size()),
                "kv_slice": False,
            },
        ),
        (0.7, {"kv_heads": kv_heads, "q_heads": kv_heads * group}),
        (0.1, {"q_heads": draw.randint(1, 9), "head_map": True}),
        (0.5, paged if fields["page_size"] else unpaged),
        (0.2, {"dtype": draw.choice(["f16", "bf16", "f32", "f8E5M2"])}),
        (0.3, {"dtype": draw.choice(["f16", "bf16"]), "kv_dtype": None, "scales": None}),
        (0.5, {"layouts": None, "unaligned": False}),
        (0.1, {"layouts": draw.choice([(LEGACY[0], "rows"), ("rows", LEGACY[1])])}),
        (0.6, {"score": sometimes(draw, draw.choice(sorted(SCORES)))}),
        (0.6, {"mask": sometimes(draw, draw.choice(sorted(MASKS)))}),
        (0.6, {"partitions": sometimes(draw, partitions, 0.2)}),
    ]
    for chance, change in changes:
        if draw.random() < chance and features.has_meaning(fields | change):
            fields |= change
    return fields | {"layouts": fields.get("layouts") or ("rows", "rows")}


def draw_program(draw, target, has_blocks=False):
    program = Program(**draw_fields(draw))
    if has_blocks:
        program = features.with_blocks(program, draw.choice(["nvfp4", *BLOCKS]))
    # Large heads leave few schedules, and the budget chooses among those.
    if target == "cpu" or program.head_size > 256 or program.dtype == "f32":
        return program
    return replace(program, schedule=sometimes(draw, draw_schedule(draw, program, target), 0.6))


def draw_problem(draw, backend, program):
    def length(most):
        near_boundary = 2 ** draw.randint(0, most.bit_length() - 1) + draw.randint(-1, 1)
        return draw.choice([near_boundary, draw.randint(0, most)])

    sequences = [
        (program.tokens if program.op == "decode" else length(80), length(600))
        for _ in range(draw.randint(1, 4))
    ]
    window = (draw.choice([-1, length(200)]), draw.choice([-1, 0, length(20)]))
    return backend.problem(
        program,
        sequences,
        seed=draw.getrandbits(32),
        peak=draw.choice([1, 1, 4]),
        window=window if program.window else (-1, -1),
        layout=draw.choice(features.orders_for(program)),
    )


def fit_budget(backend, program, flags, budget):
    """Returns `budget`, or the one that the compiler names in refusing it."""
    try:
        backend.load(program, [*flags, f"--smem-budget={budget}"])
    except CompileError as refusal:
        named = re.search(r"the smallest budget that fits is (\d+)", str(refusal))
        if not named:
            raise
    else:
        return budget
    smallest = int(named[1])
    assert smallest > budget
    with pytest.raises(CompileError, match=f"the smallest budget that fits is {smallest}\\b"):
        backend.load(program, [*flags, f"--smem-budget={smallest - 1}"])
    return smallest


@pytest.mark.parametrize("seed", range(DRAWS))
def test_draw_matches_float64(seed):
    check_draw(seed)


@pytest.mark.parametrize("seed", range(DRAWS // 16))
def test_draw_with_a_block_scaled_cache_matches_float64(seed):
    check_draw(seed, has_blocks=True)


def check_draw(seed, has_blocks=False):
    draw = random.Random(seed)
    target = draw.choice(["sm_80", "sm_80", "sm_86", "sm_89", "sm_90a", "sm_90a", "sm_90a"])
    backend = Backend(f"emulator:seed={seed},processors={draw.choice([1, 4, 13, 132])}", target)
    program = draw_program(draw, target, has_blocks)
    problem = draw_problem(draw, backend, program)
    flags = ["--ptxas=none"]
    flags += [f"--skip-pass={name}" for name in OPTIONAL_PASSES if draw.random() < 0.3]
    budget = draw.choice([SHARED_MEMORY[target], 49152, draw.randint(1, 65536), 1000])
    print(backend, program, problem.sequences, problem.window, flags, budget, sep="\n")

    budget = fit_budget(backend, program, flags, budget)
    flags.append(f"--smem-budget={budget}")
    assert max(kernel.smem_bytes for kernel in backend.load(program, flags).kernels) <= budget
    backend.check(problem, flags)


@pytest.mark.parametrize("seed", range(DRAWS // 2))
def test_draw_on_the_cpu_matches_float64(seed):
    draw, backend = random.Random(f"cpu {seed}"), Backend("cpu", "cpu")
    problem = draw_problem(draw, backend, draw_program(draw, "cpu"))
    print(problem.program, problem.sequences, problem.window, sep="\n")
    backend.check(problem)
