"""Times the host's part of an eager decode call on a GPU: python -m bench.host"""

import statistics
import sys
import time
from collections.abc import Callable

import torch

import attnc
from attnc.vllm_flash_attn import flash_attn_varlen_func

# Few enough that the driver's queue of launches never fills.
_CALLS = 200


def _microseconds(call: Callable[[], object]) -> float:
    rounds = []
    for _ in range(16):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(_CALLS):
            call()
        rounds.append((time.perf_counter() - start) * 1e6 / _CALLS)
    return statistics.median(rounds[1:])


def main() -> None:
    """One Llama-3-8B sequence of 2048 keys, which takes a split and a merge."""
    if not torch.cuda.is_available():
        sys.exit("python -m bench.host: error: there is no GPU")
    q = torch.randn(1, 32, 128, device="cuda").bfloat16()
    k, v = torch.randn(2, 128, 16, 8, 128, device="cuda").bfloat16()
    table, lengths, starts = (
        torch.tensor(values, dtype=torch.int32, device="cuda")
        for values in ([list(range(128))], [2048], [0, 1])
    )
    out = torch.empty_like(q)
    calls = {
        "attention": lambda: attnc.attention(q, k, v, page_table=table, lengths=lengths),
        "attention, out=": lambda: attnc.attention(
            q, k, v, page_table=table, lengths=lengths, out=out
        ),
        "vllm_flash_attn": lambda: flash_attn_varlen_func(
            q, k, v, 1, starts, 2048, seqused_k=lengths, block_table=table, causal=True
        ),
        "torch's add_, to compare": lambda: out.add_(q),
    }
    for name, call in calls.items():
        print(f"{name:26} {_microseconds(call):5.1f} us")


if __name__ == "__main__":
    main()
