"""Times the host's part of eager calls on a GPU: python -m bench.host"""

import contextlib
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

import attnc
from attnc import attention, cache, flash_attn, vllm_flash_attn

# Few enough that the driver's queue of launches never fills.
_CALLS = 100


def _microseconds(call: Callable[[], object]) -> float:
    rounds = []
    for _ in range(32):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(_CALLS):
            call()
        rounds.append((time.perf_counter() - start) * 1e6 / _CALLS)
    return statistics.median(rounds[1:])


def make_calls(
    device: str, heads: int = 32, size: int = 128, pages: int = 128
) -> dict[str, Callable[[], object]]:
    """By default one Llama-3-8B sequence of 2048 keys, which takes a split and a merge."""

    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(shape, device=device).bfloat16()

    def integers(values: Any) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.int32, device=device)

    q, out, other = (normal(1, heads, size) for _ in range(3))
    k, v = (normal(pages, 16, heads // 4, size) for _ in range(2))
    key, value = (normal(1, heads // 4, size) for _ in range(2))
    k8, v8 = k.to(torch.float8_e4m3fn), v.to(torch.float8_e4m3fn)
    keys = 16 * pages - 1
    table, lengths, starts = integers([list(range(pages))]), integers([keys]), integers([0, 1])
    paged: dict[str, Any] = {"page_table": table, "lengths": lengths}
    wide: dict[str, Any] = paged | {"lengths": lengths.long()}
    slots, pairs = integers([3]).long(), integers([[0, 0]])
    slopes, lses = normal(heads).float(), [normal(1, heads).float() for _ in range(2)]
    rotary = cache.Rotary(normal(16, size // 2), normal(16, size // 2))
    step = q[None], k, v, key[None], value[None]

    def alibi(score: Any, seq: Any, head: Any, qpos: Any, kpos: Any) -> Any:
        return score - slopes[head] * (qpos - kpos)

    def cap(score: Any, seq: Any, head: Any, qpos: Any, kpos: Any) -> Any:
        return torch.tanh(score)

    def band(seq: Any, head: Any, qpos: Any, kpos: Any) -> Any:
        return (kpos <= qpos) & (qpos - kpos < 1024)

    def vllm(**options: Any) -> object:
        return vllm_flash_attn.flash_attn_varlen_func(
            q, k, v, 1, starts, keys, seqused_k=lengths, block_table=table, causal=True, **options
        )

    traced = attnc.trace_score_mod(alibi)
    return {
        "attention": lambda: attention(q, k, v, **paged),
        "attention, out=": lambda: attention(q, k, v, out=out, **paged),
        "attention, int64 lengths": lambda: attention(q, k, v, **wide),
        "attention, k as v": lambda: attention(q, k, k, **paged),
        "attention, a number as a scale": lambda: attention(q, k8, v8, k_scale=0.5, **paged),
        "attention, a traced mod": lambda: attention(q, k, v, score_mod=traced, **paged),
        "attention, a score_mod": lambda: attention(q, k, v, score_mod=alibi, **paged),
        "attention, a short score_mod": lambda: attention(q, k, v, score_mod=cap, **paged),
        "attention, a mask_mod": lambda: attention(q, k, v, mask_mod=band, **paged),
        "vllm_flash_attn": vllm,
        "vllm_flash_attn, with the LSE": lambda: vllm(return_softmax_lse=True),
        "flash_attn, with an append": lambda: flash_attn.flash_attn_with_kvcache(
            *step, cache_seqlens=lengths, block_table=table
        ),
        "cache.write": lambda: cache.write(key, value, k, v, slots),
        "cache.write, a number as a scale": lambda: cache.write(
            key, value, k8, v8, slots, k_scale=0.5
        ),
        "cache.write, rotary": lambda: cache.write(
            key, value, k, v, slots, rotary=rotary, positions=slots
        ),
        "cache.merge_states": lambda: cache.merge_states(q, lses[0], other, lses[1]),
        "cache.copy_blocks": lambda: cache.copy_blocks([k, v], pairs),
        "torch's add_, to compare": lambda: out.add_(q),
    }


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("python -m bench.host: error: there is no GPU")
    print(f"{'microseconds':34} {'plain':>6} {'with a default device':>22}")
    for name, call in make_calls("cuda").items():
        times = []
        for state in (contextlib.nullcontext(), torch.device("cuda")):
            # Each row starts with nothing remembered of the others.
            with attnc.kernels.configure(), torch.no_grad(), state:
                times.append(_microseconds(call))
        print(f"{name:34} {times[0]:6.1f} {times[1]:22.1f}")


if __name__ == "__main__":
    main()
