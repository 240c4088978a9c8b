"""How attnc and each peer run a case.

Each returns the call to time, or None if it cannot run the case. Planning that an
engine does once for all its layers happens here, outside the call.
"""

import functools
import importlib
import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

import attnc
from bench.case import Case
from bench.timing import Call
from harness.storage import integers

_GRAPH_TOKENS = 512


def run_attnc(function: attnc.Function, case: Case) -> Call:
    case.problem.clear_outputs()
    arguments = case.problem.arguments
    out: Tensor = arguments["out"]
    size = function.workspace_bytes(**arguments)
    workspace = torch.full((size,), 0xFF, dtype=torch.uint8, device=case.device)

    def call(copy: int) -> Tensor:
        inputs = {name: copies[copy] for name, copies in case.rotated.items()}
        function(**arguments | inputs, workspace=workspace)
        return out

    return call


def _sdpa(backend: SDPBackend, dtype: torch.dtype, case: Case) -> Call | None:
    """PyTorch has no paging, so it gets the same tokens in a dense batch."""
    workload = case.workload
    batch, queries, keys = workload.seqs[0]
    causal = workload.causal and queries > 1
    # Its causal mask starts at the first key, not at the last.
    if len(workload.seqs) > 1 or workload.window_left >= 0 or (causal and queries != keys):
        return None
    inputs = [
        [x.to(dtype).transpose(1, 2) for x in (q.unflatten(0, (batch, queries)), k, v)]
        for q, k, v in zip(case.q, *case.unpaged, strict=True)
    ]

    def call(copy: int) -> Tensor:
        q, k, v = inputs[copy]
        with sdpa_kernel(backend):
            out = torch.nn.functional.scaled_dot_product_attention(
                q, k, v, is_causal=causal, enable_gqa=True
            )
        return out.transpose(1, 2)

    return call


def _starts(counts: Iterable[int], case: Case) -> Tensor:
    return integers(itertools.accumulate(counts, initial=0), case.device)


def _fa3(case: Case) -> Call | None:
    import flash_attn_interface as fa3

    workload = case.workload
    queries, keys = zip(*workload.sequences, strict=True)
    mask = {"causal": workload.causal, "window_size": workload.window}
    if not workload.page_size:
        if len(workload.seqs) > 1:
            return None
        q = [torch.unflatten(copy, 0, (len(queries), -1)) for copy in case.q]
        k, v = case.unpaged
        return lambda copy: fa3.flash_attn_func(q[copy], k[copy], v[copy], **mask)

    lengths, q_starts = case.problem.arguments["lengths"], _starts(queries, case)
    plan = fa3.get_scheduler_metadata(
        batch_size=len(queries),
        max_seqlen_q=max(queries),
        max_seqlen_k=max(keys),
        num_heads_q=workload.q_heads,
        num_heads_kv=workload.kv_heads,
        headdim=workload.head_size,
        cache_seqlens=lengths,
        cu_seqlens_q=q_starts,
        page_size=workload.page_size,
        **mask,
    )
    return lambda copy: fa3.flash_attn_with_kvcache(
        case.q[copy],
        case.keys[copy],
        case.values[copy],
        cache_seqlens=lengths,
        page_table=case.problem.arguments["table"],
        cu_seqlens_q=q_starts,
        max_seqlen_q=max(queries),
        scheduler_metadata=plan,
        **mask,
    )


def _flashinfer(backend: str, case: Case) -> Call | None:
    import flashinfer

    workload = case.workload
    queries, keys = zip(*workload.sequences, strict=True)
    workspace = torch.zeros(1 << 29, dtype=torch.uint8, device=case.device)
    heads = (workload.q_heads, workload.kv_heads, workload.head_size)
    options = {
        "causal": case.problem.program.causal,
        "window_left": workload.window_left,
        "q_data_type": torch.bfloat16,
        "kv_data_type": torch.bfloat16,
    }
    if not (page := workload.page_size):
        ragged = flashinfer.BatchPrefillWithRaggedKVCacheWrapper(workspace, backend=backend)
        ragged.plan(_starts(queries, case), _starts(keys, case), *heads, **options)
        return lambda copy: ragged.run(case.q[copy], case.keys[copy], case.values[copy])

    table, lengths = (case.problem.arguments[name] for name in ("table", "lengths"))
    in_use = page * torch.arange(table.shape[1], device=case.device) < lengths[:, None]
    paged = flashinfer.BatchPrefillWithPagedKVCacheWrapper(workspace, backend=backend)
    paged.plan(
        _starts(queries, case),
        _starts((math.ceil(count / page) for count in keys), case),
        table[in_use],
        (lengths - 1) % page + 1,
        *heads,
        page,
        **options,
    )
    return lambda copy: paged.run(case.q[copy], (case.keys[copy], case.values[copy]))


def _vllm_fa3(splits: int, case: Case) -> Call | None:
    """vLLM asks for 32 splits in the steps that fit a CUDA graph, and leaves others to it."""
    from vllm import vllm_flash_attn as fa

    workload, arguments = case.workload, case.problem.arguments
    queries, keys = zip(*workload.sequences, strict=True)
    if splits and (sum(queries) > _GRAPH_TOKENS or not workload.page_size):
        return None
    shared = {
        "cu_seqlens_q": _starts(queries, case),
        "max_seqlen_q": max(queries),
        "max_seqlen_k": max(keys),
        "causal": workload.causal,
        "window_size": workload.window,
        "num_splits": splits,
    }
    latent = case.problem.program.v_size if case.problem.program.kv_slice else 0
    if workload.page_size:
        plan = fa.get_scheduler_metadata(
            batch_size=len(keys),
            num_heads_q=workload.q_heads,
            num_heads_kv=workload.kv_heads,
            headdim=workload.head_size - latent,
            headdim_v=case.problem.program.v_size,
            cache_seqlens=arguments["lengths"],
            page_size=workload.page_size,
            **shared,
        )
        layout = {"seqused_k": arguments["lengths"], "block_table": arguments["table"]}
        layout["scheduler_metadata"] = plan
    else:
        layout = {"cu_seqlens_k": _starts(keys, case)}
    attend = functools.partial(
        fa.flash_attn_varlen_func,
        softmax_scale=case.problem.scale,
        fa_version=3,
        **shared,
        **layout,
    )

    def call(copy: int) -> Any:
        q, k, v = case.q[copy], case.keys[copy], case.values[copy]
        if latent:
            return attend(q[..., latent:], k[..., latent:], k[..., :latent], q_v=q[..., :latent])
        return attend(q, k, v)

    return call


def _flash_mla(case: Case) -> Call | None:
    from vllm.third_party.flashmla import flash_mla_interface as mla

    problem = case.problem
    if not problem.program.kv_slice or problem.program.op != "decode":
        return None
    # The first call fills it.
    plan, _ = mla.get_mla_metadata()
    table, lengths = problem.arguments["table"], problem.arguments["lengths"]
    return lambda copy: mla.flash_mla_with_kvcache(
        torch.unflatten(case.q[copy], 0, (len(lengths), -1)),
        case.keys[copy],
        table,
        lengths,
        problem.program.v_size,
        plan,
        softmax_scale=problem.scale,
        causal=problem.program.causal,
    )[0]


@dataclass(frozen=True)
class Peer:
    device: str
    module: str
    prepare: Callable[[Case], Call | None]
    features: frozenset[str] = frozenset()
    """Those of a workload that it has."""

    def imports(self) -> bool:
        try:
            importlib.import_module(self.module)
        except (ImportError, OSError, RuntimeError):
            return False
        return True


def _torch_peer(device: str, backend: SDPBackend, dtype: torch.dtype = torch.bfloat16) -> Peer:
    return Peer(device, "torch", functools.partial(_sdpa, backend, dtype))


_VLLM_FA3 = "vllm.vllm_flash_attn._vllm_fa3_C"
_MLA = frozenset({"kv_slice"})

PEERS = {
    "cudnn": _torch_peer("cuda", SDPBackend.CUDNN_ATTENTION),
    "fa2": _torch_peer("cuda", SDPBackend.FLASH_ATTENTION),
    "fa3": Peer("cuda", "flash_attn_interface", _fa3),
    "vllm-fa3": Peer("cuda", _VLLM_FA3, functools.partial(_vllm_fa3, 0), _MLA),
    "vllm-fa3-split": Peer("cuda", _VLLM_FA3, functools.partial(_vllm_fa3, 32), _MLA),
    "flashmla": Peer("cuda", "vllm._flashmla_C", _flash_mla, _MLA),
    "flashinfer-fa2": Peer("cuda", "flashinfer", functools.partial(_flashinfer, "fa2")),
    "flashinfer-fa3": Peer("cuda", "flashinfer", functools.partial(_flashinfer, "fa3")),
    "torch": _torch_peer("cpu", SDPBackend.FLASH_ATTENTION),
    # Many processors have no bf16 arithmetic, and PyTorch is then faster in f32.
    "torch-f32": _torch_peer("cpu", SDPBackend.FLASH_ATTENTION, torch.float32),
}
