"""The tests can fail: each way of breaking a generated kernel is caught."""

import re
from dataclasses import replace

import pytest

import attnc
from harness import Backend, Mismatch, Program
from harness.emulator import counting, replacing_ptx

# Written out, so that the kernels keep the instructions that are broken here.
KERNELS = {
    "decode": Program(
        page_size=None, schedule="tile = [8, 16], kv_warps = 4, mma = swapped, depth = 2"
    ),
    "prefill": Program(
        "prefill", page_size=None, schedule="tile = [64, 32], row_warps = 4, mma = sync, depth = 2"
    ),
}


WARP_ROLES = Program(
    "prefill",
    page_size=None,
    schedule="tile = [128, 64], row_warps = 8, mma = wgmma, depth = 2, load = tma, "
    "overlap = true, ping_pong = true, persistent = true",
)


def set_apart(tensor, margin=1 << 20):
    """A report names the nearest buffer, which must not be left to the allocator."""
    span = tensor.untyped_storage().nbytes() // tensor.itemsize
    room = tensor.new_empty(span + 2 * margin)
    return room.as_strided(tensor.shape, tensor.stride(), margin).copy_(tensor)


class Subject:
    """A kernel that has run correctly, and the problem on which it did."""

    def __init__(self, emulator, program):
        queries = 1 if program.op == "decode" else 40
        # With no spare rows, the last key is the end of its buffer.
        self.problem = emulator.problem(program, [(queries, 70), (queries, 1001)], poison=False)
        for name in ("q", "keys", "values"):
            self.problem.arguments[name] = set_apart(self.problem.arguments[name])
        self.emulator = emulator
        with counting() as self.counters:
            emulator.check(self.problem)
        self.kernel = max(emulator.load(program).kernels, key=lambda kernel: kernel.smem_bytes)
        self.lines = self.kernel.ptx.split("\n")

    def executed(self, opcode):
        """The numbers of the lines that ran such an instruction, the busiest first."""
        found = [
            (-line.executions, number)
            for (kernel, number), line in self.counters.lines.items()
            if kernel == self.kernel.name
            and line.executions
            and re.search(rf"\s{opcode}", self.lines[number - 1])
        ]
        assert found, f"the kernel ran no {opcode}"
        return [number for _, number in sorted(found)]

    def check_with(self, numbers, pattern, replacement):
        lines = self.lines.copy()
        for number in numbers:
            lines[number - 1], changes = re.subn(pattern, replacement, lines[number - 1], count=1)
            assert changes
        with replacing_ptx({self.kernel.ptx: "\n".join(lines)}):
            self.emulator.check(self.problem)


@pytest.fixture(params=KERNELS)
def subject(request, emulator):
    return Subject(emulator, KERNELS[request.param])


def report(kind):
    return pytest.raises(attnc.DeviceError, match=rf"PTX line \d+ .* thread \d+: {kind}")


def test_a_removed_wait(subject):
    with report("missing wait"):
        subject.check_with(subject.executed(r"cp\.async\.wait")[:1], ".*", "")


def test_a_wait_that_allows_one_group_too_many(subject):
    waits = subject.executed(r"cp\.async\.wait_group")[:1]
    with report("missing wait"):
        subject.check_with(waits, r"\d+(?=;)", lambda pending: str(int(pending[0]) + 1))


def test_a_removed_barrier(subject):
    with report("(race|missing wait)"):
        subject.check_with(subject.executed(r"bar(rier)?\.")[:1], ".*", "")


def test_a_wrong_swizzle(subject):
    """Odd rows are read with the lowest bit of their chunk's number flipped."""
    flipped = (
        r"{ .reg .b32 flip, at; cvt.u32.u32 at, \2; add.u32 at, at, 0\3; "
        r"and.b32 flip, %laneid, 1; shl.b32 flip, flip, 4; xor.b32 at, at, flip; \1[at]; }"
    )
    with pytest.raises(Mismatch):
        subject.check_with(subject.executed("ldmatrix")[:1], r"(.*)\[([%\w]+)(.*)\];", flipped)


def test_an_over_read(subject):
    """Copies ignore the size that stops them at the last key."""
    copies = subject.executed(r"cp\.async\.c[ag]")
    with report("out of bounds: reads 16 bytes at offset .* of '(q|keys|values)'"):
        subject.check_with(copies, r"\], 16(, [%\w]+)?", "], 16, 16")


@pytest.fixture(scope="module")
def hopper():
    return Subject(Backend("emulator", "sm_90a"), WARP_ROLES)


@pytest.mark.parametrize(
    ("opcode", "kind"),
    [
        (r"mbarrier\.try_wait", "(missing wait|race|uninitialised)"),
        (r"wgmma\.wait_group", "(missing wait|race)"),
        (r"mbarrier\.arrive\.shared", "deadlock"),
        (r"cp\.async\.bulk\.tensor", "deadlock"),
        (r"bar\.arrive", "deadlock"),
    ],
)
def test_a_removed_step_between_warp_roles(hopper, opcode, kind):
    with pytest.raises(attnc.DeviceError, match=kind):
        hopper.check_with(hopper.executed(opcode)[:1], ".*", "")


def test_removed_proxy_fences(hopper):
    with report("missing fence"):
        hopper.check_with(hopper.executed(r"fence\.proxy\.async"), ".*", "")


def test_a_descriptor_with_the_wrong_swizzle(hopper):
    """The mode is in the top two bits, and this makes 128 bytes 32."""
    flip = r"xor.b64 right, right, 0x8000000000000000; wgmma"
    with pytest.raises(Mismatch):
        hopper.check_with(hopper.executed(r"wgmma\.mma")[:1], "wgmma", flip)


@pytest.mark.parametrize(
    ("opcode", "kind"),
    [
        (r"barrier\.cluster\.wait", "missing wait: block .* may not have started"),
        (r"barrier\.cluster\.arrive", "deadlock"),
        (r"fence\.mbarrier_init", "race: reaches a block's shared memory"),
        (r"mbarrier\.try_wait", "(missing wait|uninitialised)"),
        (r"st\.async", "deadlock"),
    ],
)
def test_a_removed_step_of_a_cluster(opcode, kind):
    program = replace(KERNELS["decode"], schedule=KERNELS["decode"].schedule + ", cluster = 2")
    subject = Subject(Backend("emulator", "sm_90a"), program)
    with pytest.raises(attnc.DeviceError, match=kind):
        subject.check_with(subject.executed(opcode)[:1], ".*", "")
