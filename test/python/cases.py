"""What several test files share."""

import mmap

import pytest
import torch

from harness import Partitions, Program

# Both sides of every page and tile boundary, and enough keys to wrap any ring.
LENGTHS = [0, 1, 2, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257, 1100]

# (queries, keys): whole prompts, chunks after a prefix, more queries than keys, and nothing.
PROMPTS = [(1, 1), (15, 15), (0, 20), (17, 17), (64, 64), (5, 0), (65, 129), (40, 9), (131, 300)]


def sequences(program, brief=False):
    """A batch that suits the program. A brief one still has several tiles."""
    if program.op == "prefill":
        return [(19, 19), (0, 5), (3, 0), (37, 150)] if brief else PROMPTS
    return [(program.tokens, keys) for keys in ([17, 0, 300, 64] if brief else LENGTHS)]


def programs(*values):
    return pytest.mark.parametrize("program", values, ids=str)


DECODE = Program()
PREFILL = Program("prefill", causal=True)
RAGGED = Program("prefill", page_size=None)
PARTITIONED = Program(partitions=Partitions(64, "max_sum"))
SPLIT = Program(schedule="tile = [16, 32], row_warps = 1, splits = 8")

each_kernel = programs(DECODE, PREFILL, RAGGED, PARTITIONED, SPLIT)
each_paged_kernel = programs(DECODE, PREFILL, PARTITIONED, SPLIT)


def same_bits(a, b):
    return torch.equal(a.contiguous().view(torch.uint8), b.contiguous().view(torch.uint8))


def _spread(tensor, dim):
    """A copy that spans over 2^31 elements and 2^32 bytes. Only the memory in use is touched."""
    tensor = tensor.movedim(dim, 0).contiguous() if dim else tensor
    span = max(2**31, 2**32 // tensor.itemsize)
    step = (span // (len(tensor) - 1) // 16 + 1024) * 16
    size = step * (len(tensor) - 1) + tensor.stride(0)
    if tensor.is_cuda:
        storage = tensor.new_empty(size)
    else:
        no_reserve = getattr(mmap, "MAP_NORESERVE", 0x4000)
        pages = mmap.mmap(-1, size * tensor.itemsize, flags=mmap.MAP_PRIVATE | no_reserve)
        storage = torch.frombuffer(pages, dtype=tensor.dtype)
    spread = storage.as_strided(tensor.shape, (step, *tensor.stride()[1:])).copy_(tensor)
    return spread.movedim(0, dim)


def check_spread(backend, problem, names, dim=0):
    """Spreads out each of these arguments in turn: all at once would take too much memory."""
    for name in names:
        tensor = problem.arguments[name]
        problem.arguments[name] = _spread(tensor, dim)
        backend.check(problem)
        problem.arguments[name] = tensor
        torch.cuda.empty_cache()
