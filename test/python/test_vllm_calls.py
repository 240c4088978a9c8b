"""The calls that the vLLM backends make, without vLLM. test/vllm has the rest."""

from types import SimpleNamespace

import pytest
import torch
from tokens import E4M3, Tokens, causal, deal, latent_tokens, merge, window

from attnc import vllm_ops
from attnc._adapters.shards import Shard
from attnc.vllm._batch import Batch
from attnc.vllm._layer import Layer, attend_latent

SEQUENCES, TOKENS, KEYS = 4, 24, 1100
# The last step has only one sequence; vLLM pads the others with nothing.
STEPS = [
    [(1, 16), (1, 1), (1, 5), (1, 9)],
    [(20, 1025), (1, KEYS), (3, 3), (0, 0)],
    [(1, 1), (0, 0), (0, 0), (0, 0)],
]


class Buffers:
    """vLLM's own, which a graph reads anew at each replay."""

    def __init__(self, device, longest):
        def zeros(*shape, dtype=torch.int32):
            return torch.zeros(shape, dtype=dtype, device=device)

        self.width = -(-KEYS // 16)
        self.pages = SEQUENCES * self.width + 1
        self.batch = Batch(
            query_start_loc=zeros(SEQUENCES + 1),
            seq_lens=zeros(SEQUENCES),
            block_table=zeros(SEQUENCES, self.width),
            slot_mapping=zeros(TOKENS, dtype=torch.int64) - 1,
            max_query_len=longest,
        )

    def load(self, tokens):
        """Returns which of the keys are this step's."""
        is_new = [i >= keys - queries for queries, keys in tokens.sequences for i in range(keys)]
        is_new = torch.tensor(is_new, device=tokens.device)
        self.batch.query_start_loc.copy_(tokens.q_starts)
        self.batch.seq_lens.copy_(tokens.lengths)
        self.batch.block_table.zero_()[:, : tokens.table.shape[1]] = tokens.table
        self.batch.slot_mapping.fill_(-1)[: len(tokens.q)] = tokens.slots[is_new]
        return is_new


def replayable(backend, step):
    """On a GPU, the replay of a graph that was captured on an empty batch."""
    if backend.kind != "cuda":
        return step
    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


@pytest.mark.devices("cpu", "cuda")
@pytest.mark.parametrize("kv_cache_dtype", ["auto", "fp8"])
@pytest.mark.parametrize("longest", [1, TOKENS])
def test_one_graph_serves_every_step(backend, kv_cache_dtype, longest):
    device, is_fp8 = backend.memory, kv_cache_dtype == "fp8"
    buffers = Buffers(device, longest)
    k_scale, v_scale = torch.tensor([0.25, 0.5], device=device)
    scales = SimpleNamespace(_k_scale=k_scale, _v_scale=v_scale)
    sinks = torch.tensor([0.5, -1, 2, 0], dtype=torch.float16, device=device)
    layer = Layer(64, 0.125, kv_cache_dtype, sliding_window=1000, sinks=sinks)
    cache = torch.empty(buffers.pages, 16, 2, 128, device=device).to(E4M3 if is_fp8 else torch.half)
    as_vllm_has_it = (cache.view(torch.uint8) if is_fp8 else cache).transpose(1, 2)
    q, k, v = torch.zeros(TOKENS, 8, 64, dtype=torch.float16, device=device).split([4, 2, 2], 1)
    out = torch.empty_like(q)

    def step():
        layer.write(scales, k, v, as_vllm_has_it, buffers.batch.slot_mapping)
        layer.attend(scales, q, as_vllm_has_it, buffers.batch, out)

    replay = replayable(backend, step)
    for sequences in STEPS:
        tokens = Tokens(device, [(min(queries, longest), keys) for queries, keys in sequences])
        is_new, count = buffers.load(tokens), len(tokens.q)
        q[:count], k[:count], v[:count] = tokens.q, tokens.k[is_new], tokens.v[is_new]
        old = [tokens.k, tokens.v]
        if is_fp8:
            old = [tokens.quantise("k", 0.25).half(), tokens.quantise("v", 0.5).half()]
        old = torch.cat(old, -1).masked_fill(is_new[:, None, None], torch.nan)
        cache[: tokens.pages] = tokens.paged(old).to(cache.dtype)
        replay()
        tokens.check(out[:count], visible=window(999, 0), sinks=sinks)


@pytest.mark.devices("cpu", "cuda")
def test_one_graph_serves_every_step_of_mla(backend):
    device = backend.memory
    buffers, one = Buffers(device, 1), torch.ones((), device=device)
    cache = torch.empty(buffers.pages, 16, 576, dtype=torch.bfloat16, device=device)
    q, k = cache.new_zeros(TOKENS, 16, 576), cache.new_zeros(TOKENS, 576)
    results = []

    def step():
        vllm_ops.concat_and_cache_mla(*k.split(512, -1), cache, buffers.batch.slot_mapping)
        options = {"latent_size": 512, "scale": 576**-0.5, "k_scale": one, "with_lse": True}
        results[:] = attend_latent(q.split(512, -1), cache, buffers.batch, **options)

    replay = replayable(backend, step)
    for sequences in STEPS:
        tokens = latent_tokens(device, [(min(queries, 1), keys) for queries, keys in sequences])
        is_new, count = buffers.load(tokens), len(tokens.q)
        q[:count], k[:count] = tokens.q, tokens.k[is_new, 0]
        cache[: tokens.pages] = tokens.paged(tokens.k[:, 0].masked_fill(is_new[:, None], torch.nan))
        replay()
        tokens.check(results[0][:count], results[1][:count], visible=causal)


def test_shards_stay_causal_under_an_understated_query_length(device):
    tokens, results = Tokens(device, [(3, 37), (1, 1), (4, 4)]), []
    for rank in range(2):
        k, v, lengths = deal(tokens, rank, 2)
        shard = Shard(rank, 2, 1, tokens.lengths)
        batch = Batch(tokens.q_starts, lengths, tokens.table, None, max_query_len=1, shard=shard)
        lse = tokens.nans(*tokens.q.shape[:2], dtype=torch.float32)
        cache = torch.cat([k, v], -1).transpose(1, 2)
        results.append((Layer(64, tokens.scale).attend(None, tokens.q, cache, batch, lse=lse), lse))
    tokens.check(*merge(results), visible=causal)


@pytest.mark.devices("cpu", "cuda", "sm_90a")
def test_mla_without_rotary_columns(device):
    tokens = Tokens(device, [(1, 70), (2, 9)], heads=(16, 1), size=512, dtype=torch.bfloat16)
    tokens.v, cache = tokens.k, tokens.nans(tokens.pages, 16, 512)
    vllm_ops.concat_and_cache_mla(*tokens.k[:, 0].tensor_split([512], -1), cache, tokens.slots)
    batch = Batch(tokens.q_starts, tokens.lengths, tokens.table, None, max_query_len=2)
    options = {"latent_size": 512, "scale": tokens.scale, "k_scale": None, "with_lse": True}
    query = tokens.q.tensor_split([512], -1)
    tokens.check(*attend_latent(query, cache, batch, **options), visible=causal)
