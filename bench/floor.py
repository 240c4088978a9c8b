"""The read floor: how long one launch takes merely to read a workload's bytes."""

import functools

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from bench.timing import count_copies, measure

_WARPS = 4
# Eight 16-byte loads a thread.
_CHUNK_WORDS = _WARPS * 32 * 8 * 4


@triton.jit(do_not_specialize=["chunks"])  # type: ignore[untyped-decorator]
def _read(  # type: ignore[no-untyped-def]
    words, sink, chunks, chunk_words: tl.constexpr, overlap: tl.constexpr
):
    if overlap:
        gdc_launch_dependents()
        gdc_wait()
    lanes = tl.arange(0, chunk_words)
    seen = tl.zeros([chunk_words], tl.int32)
    for chunk in range(tl.program_id(0), chunks, tl.num_programs(0)):
        first = tl.cast(chunk, tl.int64) * chunk_words
        seen |= tl.load(words + first + lanes, eviction_policy="evict_first")
    # No word is negative, but the compiler cannot know that.
    tl.store(sink + lanes, seen, mask=seen < 0)


def read_floor(traffic: int, device: torch.device) -> float:
    """Microseconds, with the best of several grids."""
    chunks, copies = max(1, traffic // (4 * _CHUNK_WORDS)), count_copies(traffic, device)
    shape = (copies, chunks * _CHUNK_WORDS)
    words = torch.randint(2**31 - 1, shape, dtype=torch.int32, device=device).unbind()
    sink = torch.empty(_CHUNK_WORDS, dtype=torch.int32, device=device)
    properties = torch.cuda.get_device_properties(device)
    overlap = properties.major >= 9

    def call(blocks: int, copy: int) -> None:
        _read[(blocks,)](
            words[copy], sink, chunks, _CHUNK_WORDS, overlap, num_warps=_WARPS, launch_pdl=overlap
        )

    grids = {chunks, *(min(chunks, n * properties.multi_processor_count) for n in (4, 8))}
    return min(measure(functools.partial(call, n), copies, device, pause=0)[0] for n in grids)
