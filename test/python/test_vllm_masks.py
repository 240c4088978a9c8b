"""The vLLM backend's images, reference windows, chunks and shards, without vLLM."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from tokens import Tokens, deal, merge

import attnc
from attnc._adapters.shards import Shard
from attnc.vllm._batch import Batch
from attnc.vllm._images import find_images
from attnc.vllm._layer import Layer
from attnc.vllm._reference import ReferenceWindow
from harness.emulator import counting

pytestmark = pytest.mark.sweep

SEQUENCES = [(60, 60), (1, 70), (25, 45), (0, 3), (9, 30), (1, 12)]
# Out of order and adjacent; behind a decode; begun in an earlier step, and going on in a later one.
IMAGES = {0: [(30, 55), (2, 8), (9, 12)], 1: [(5, 40)], 2: [(10, 28), (38, 50)], 5: [(0, 11)]}
FLAGS = (0, 1, 1, 1, 0, 0)
# As in a model, there is one size. Any other would be an argument of the kernel, and skip less.
CHUNK = 128


def batch_of(tokens, images=None, causal=True):
    if isinstance(causal, tuple):
        causal = tokens.ints(causal)
    requests = images and find_images(images, tokens.q_starts.tolist(), tokens.lengths.tolist())
    return Batch(
        tokens.q_starts, tokens.lengths, tokens.table, None, tokens.max_q, causal, requests=requests
    )


def as_cache(keys, values):
    return torch.cat([keys, values], -1).transpose(1, 2)


def attend(tokens, layer, batch, **attributes):
    cache = as_cache(tokens.paged(tokens.k), tokens.paged(tokens.v))
    return layer.attend(SimpleNamespace(**attributes), tokens.q, cache, batch)


def attend_to_shards(tokens, layers, batch, interleave):
    results = []
    for rank, layer in enumerate(layers):
        k, v, lengths = deal(tokens, rank, len(layers), interleave)
        shard = Shard(rank, len(layers), interleave, tokens.lengths)
        own = replace(batch, seq_lens=lengths, shard=shard)
        lse = tokens.nans(*tokens.q.shape[:2], dtype=torch.float32)
        results.append((layer.attend(None, tokens.q, as_cache(k, v), own, lse=lse), lse))
    return merge(results)


def sees(window=None, causal=True, images=None, clamps=False, lookback=None):
    def visible(b, h, qpos, kpos):
        is_causal = causal[b] if isinstance(causal, tuple) else causal
        seen = (kpos <= qpos) | (not is_causal)
        if lookback is not None:
            size = window // (lookback + 1)
            seen &= qpos // size - kpos // size <= lookback
        elif window:
            seen &= (qpos - kpos).abs() < window
        for first, last in (images or {}).get(b, ()):
            together = (first <= qpos) & (qpos <= last) & (first <= kpos) & (kpos <= last)
            seen |= together & (qpos - kpos < window) if clamps and window else together
        return seen

    return visible


@pytest.mark.devices("cpu", "cuda", "sm_90a")
@pytest.mark.parametrize("causal", [True, False, FLAGS], ids=str)
@pytest.mark.parametrize(("window", "clamps"), [(None, False), (6, False), (6, True), (30, False)])
def test_images(device, window, clamps, causal):
    tokens = Tokens(device, SEQUENCES)
    layer, batch = Layer(64, tokens.scale, sliding_window=window), batch_of(tokens, IMAGES, causal)
    out = attend(tokens, layer, batch, mm_prefix_clamp_sliding_window=clamps)
    tokens.check(out, visible=sees(window, causal, IMAGES, clamps))


@pytest.mark.devices("cpu", "cuda")
def test_layers_of_one_step_see_images_each_in_its_own_way(device):
    tokens = Tokens(device, SEQUENCES)
    batch = batch_of(tokens, IMAGES)
    for window, images in [(None, IMAGES), (6, IMAGES), (None, None)] * 2:
        layer = Layer(64, tokens.scale, sliding_window=window)
        out = attend(tokens, layer, batch, use_mm_prefix=images is not None)
        tokens.check(out, visible=sees(window, images=images))


@pytest.mark.devices("cpu", "cuda")
def test_the_host_may_overstate_the_length_of_a_decode(device):
    tokens = Tokens(device, SEQUENCES)
    batch, bounds = batch_of(tokens), [60, 73, 45, 3, 32, 12]
    batch.requests = find_images(IMAGES, tokens.q_starts.tolist(), bounds)
    out = attend(tokens, Layer(64, tokens.scale, sliding_window=6), batch)
    tokens.check(out, visible=sees(6, images=IMAGES))


def test_images_without_a_query_are_no_reason_to_plan():
    assert find_images({0: [(2, 9), (12, 12), (20, 25)], 1: [(0, 5)]}, [0, 10, 10], [20, 4]) is None


def count_keys_read(run):
    with counting() as counters:
        result = run()
    # The values lie between the keys, and are counted with them.
    return counters.traffic["k"].bytes_read // (2 * 64 * 2), result


@pytest.mark.devices("emulator")
@pytest.mark.parametrize("window", [None, 128])
def test_images_skip_the_tiles_that_text_does(device, window):
    tokens, images = Tokens(device, [(1536, 1536)], heads=(1, 1)), {0: [(256, 383), (1024, 1151)]}
    layer = Layer(64, tokens.scale, sliding_window=window)
    text, _ = count_keys_read(lambda: attend(tokens, layer, batch_of(tokens)))
    every, _ = count_keys_read(
        lambda: attend(tokens, Layer(64, tokens.scale), batch_of(tokens, causal=False))
    )
    read, out = count_keys_read(lambda: attend(tokens, layer, batch_of(tokens, images)))
    tokens.check(out, visible=sees(window, images=images))
    assert read <= 1.25 * text
    assert read <= every * (0.3 if window else 0.7)


@pytest.mark.devices("cpu", "cuda", "sm_90a")
@pytest.mark.parametrize("causal", [True, FLAGS], ids=str)
@pytest.mark.parametrize(("window", "lookback"), [(2 * CHUNK, 1), (3 * CHUNK + 2, 2), (CHUNK, 0)])
def test_chunks(device, window, lookback, causal):
    tokens = Tokens(device, [(20, 400), (1, 385), (1, 384), (30, 270), (9, 130), (0, 5)])
    layer = Layer(64, tokens.scale, sliding_window=window, chunk_lookback=lookback)
    out = attend(tokens, layer, batch_of(tokens, causal=causal))
    tokens.check(out, visible=sees(window, causal, lookback=lookback))


@pytest.mark.devices("sm_80")
def test_chunks_skip_tiles(device):
    tokens = Tokens(device, [(1, 16 * CHUNK + 1)], heads=(1, 1))
    layer = Layer(64, tokens.scale, sliding_window=2 * CHUNK, chunk_lookback=1)
    read, out = count_keys_read(lambda: attend(tokens, layer, batch_of(tokens)))
    tokens.check(out, visible=sees(2 * CHUNK, lookback=1))
    assert read < 1.5 * CHUNK


def attend_with_reference(tokens, reference, prefixes, images=None):
    """Like vLLM, gives up the blocks between the prompt and the window."""
    batch = batch_of(tokens, images)
    batch.block_table = tokens.table.clone()
    for row, (queries, keys), prefix in zip(
        batch.block_table, tokens.sequences, prefixes, strict=True
    ):
        row[-(-prefix // 16) : max(prefix, keys - queries - reference.window) // 16] = 0
    return attend(tokens, Layer(64, tokens.scale), reference.apply(batch, tokens.ints(prefixes)))


def sees_reference(prefixes, window, images=None):
    others = sees(images=images)
    return lambda b, h, qpos, kpos: (
        others(b, h, qpos, kpos) & ((kpos < prefixes[b]) | (qpos - kpos < window))
    )


@pytest.mark.devices("cpu", "cuda", "sm_90a")
@pytest.mark.parametrize("window", [1, 16, 21])
@pytest.mark.parametrize("images", [None, {0: [(3, 20)]}], ids=["text", "image"])
def test_a_reference_window(device, window, images):
    sequences = [(40, 40), (1, 150), (1, 112), (4, 131), (0, 0), (50, 120), (1, 20), (10, 10)]
    tokens, prefixes = Tokens(device, sequences), [40, 17, 32, 1, 0, 5, 18, 30]
    out = attend_with_reference(tokens, ReferenceWindow(window, 16, 8), prefixes, images)
    tokens.check(out, visible=sees_reference(prefixes, window, images))


@pytest.mark.devices("sm_80")
def test_a_reference_window_reads_no_gap(device):
    tokens, reference = Tokens(device, [(1, 2048)], heads=(1, 1)), ReferenceWindow(64, 16, 1)
    read, out = count_keys_read(lambda: attend_with_reference(tokens, reference, [100]))
    tokens.check(out, visible=sees_reference([100], 64))
    assert read <= 256


@pytest.mark.devices("cpu", "cuda")
def test_what_a_graph_captured_without_prompt_lengths_follows_later_steps(device):
    tokens, reference = Tokens(device, [(1, 150), (2, 90)]), ReferenceWindow(20, 16, 4)
    layer, captured = Layer(64, tokens.scale), reference.apply(batch_of(tokens), None)
    tokens.check(attend(tokens, layer, captured), visible=sees())
    reference.apply(batch_of(tokens), tokens.ints([17, 3]))
    tokens.check(attend(tokens, layer, captured), visible=sees_reference([17, 3], 20))


SHARDED = {
    "window": {"window": 9},
    "both sides": {"window": 9, "causal": False},
    "flags": {"window": 9, "causal": FLAGS},
    "flags alone": {"causal": FLAGS},
    "chunks": {"window": 16, "lookback": 1},
    "images": {"window": 9, "images": IMAGES},
}


@pytest.mark.devices("cpu", "cuda")
@pytest.mark.parametrize("interleave", [1, 4])
@pytest.mark.parametrize("name", SHARDED)
def test_masks_across_shards(device, name, interleave):
    tokens, case = Tokens(device, SEQUENCES), SHARDED[name]
    layer = Layer(
        64, tokens.scale, sliding_window=case.get("window"), chunk_lookback=case.get("lookback", -1)
    )
    batch = batch_of(tokens, case.get("images"), case.get("causal", True))
    tokens.check(*attend_to_shards(tokens, [layer] * 2, batch, interleave), visible=sees(**case))


@pytest.mark.devices("cpu", "cuda", "sm_80", "sm_90a")
@pytest.mark.parametrize("window", [None, 1, 9])
def test_a_sink_counts_once_across_shards(device, window):
    """With a window of 1, one rank has no key for a query, and may have its sink."""
    tokens = Tokens(device, SEQUENCES, heads=(4, 1))
    sinks = tokens.normal(4) + 2
    layers = [Layer(64, tokens.scale, sliding_window=window, sinks=own) for own in sinks.split(2)]
    results = attend_to_shards(tokens, layers, batch_of(tokens), 1)
    tokens.check(*results, visible=sees(window), sinks=sinks)


@pytest.mark.devices("sm_80")
@pytest.mark.parametrize("interleave", [1, 16])
def test_a_window_skips_tiles_across_shards(device, interleave):
    tokens = Tokens(device, [(1, 4096)], heads=(1, 1))
    layers = [Layer(64, tokens.scale, sliding_window=128)] * 2
    read, results = count_keys_read(
        lambda: attend_to_shards(tokens, layers, batch_of(tokens), interleave)
    )
    tokens.check(*results, visible=sees(128))
    assert read <= 256


def test_what_cannot_be_combined_is_refused():
    tokens = Tokens("cpu", SEQUENCES)
    text, images = batch_of(tokens), batch_of(tokens, IMAGES)
    sharded = replace(text, shard=Shard(0, 2, 1, tokens.lengths))
    reference = ReferenceWindow(8, 16, 6)
    alibi = {"alibi_slopes": torch.ones(4)}
    for options, batch, message in [
        (alibi, images, "'alibi_slopes' .* an image"),
        (alibi, sharded, "'alibi_slopes' .* sharded"),
        (alibi, reference.apply(text, None), "'alibi_slopes' .* reference window"),
        ({"sliding_window": 4}, reference.apply(text, None), "'sliding_window' .* reference"),
        ({"sliding_window": 4, "chunk_lookback": 1}, images, "'chunk_lookback' .* an image"),
        ({"sliding_window": 4, "chunk_lookback": 4}, text, "fewer chunks than the window's 4"),
    ]:
        with pytest.raises(attnc.ArgumentError, match=message):
            attend(tokens, Layer(64, 1.0, **options), batch)
    with pytest.raises(attnc.ArgumentError, match="sharded"):
        reference.apply(sharded, None)
    with pytest.raises(attnc.ArgumentError, match="more than 5 sequences"):
        ReferenceWindow(8, 16, 5).apply(text, None)
