"""`attnc.vllm_ops`."""

import math
import subprocess
import sys

import pytest
import torch
from tokens import DECODES, E4M3, Tokens, alibi, causal, softcap, window

import attnc
from attnc import vllm_ops as ops
from harness.tolerance import check_logarithms, check_rows

pytestmark = pytest.mark.devices("cpu", "cuda")


def legacy(tokens, k, v):
    """[blocks, Hk, D / x, block, x] and [blocks, Hk, D, block]; FP8 as bytes."""
    k, v = (tokens.paged(t).view(torch.uint8 if t.itemsize == 1 else t.dtype) for t in (k, v))
    k = k.unflatten(-1, (-1, 16 // k.itemsize))
    return k.permute(0, 2, 3, 1, 4).contiguous(), v.permute(0, 2, 3, 1).contiguous()


def head_major(tokens):
    return [tokens.paged(rows).transpose(1, 2).contiguous() for rows in (tokens.k, tokens.v)]


def common(tokens, caches, heads=2, slopes=None):
    """From `query` to `alibi_slopes`."""
    sizes = (tokens.page, tokens.max_k)
    return (tokens.q, *caches, heads, tokens.scale, tokens.table, tokens.lengths, *sizes, slopes)


def same(a, b):
    torch.testing.assert_close(a, b, rtol=0, atol=0, equal_nan=True)


def test_v1_with_a_head_mapping_and_alibi(backend):
    tokens = Tokens(backend.memory, DECODES)
    mapping, slopes = tokens.ints([1, 0, 0, 1]), tokens.normal(4).abs() / 8
    out = tokens.nans(*tokens.q.shape)
    caches = legacy(tokens, tokens.k, tokens.v)
    ops.paged_attention_v1(out, *common(tokens, caches, mapping, slopes))
    tokens.k, tokens.v = tokens.k[:, mapping], tokens.v[:, mapping]
    tokens.check(out, score=alibi(slopes.expand(3, 4)))


SPARSE_OFF = (0, 0, 0, 64, 0)


@pytest.mark.parametrize(
    ("k_scale", "v_scale", "tail", "named"),
    [
        pytest.param(1.0, 1.0, (), {}, id="0.3.3"),
        pytest.param(0.25, 0.25, (0.25,), {}, id="0.4.1"),
        pytest.param(0.25, 0.25, (0.25, *SPARSE_OFF), {}, id="0.4.3"),
        pytest.param(0.25, 0.25, (), {"kv_scale": 0.25}, id="0.4.3-named"),
        pytest.param(0.25, 0.5, (0.25, 0.5, *SPARSE_OFF), {}, id="0.6.3"),
        pytest.param(0.25, 0.5, (torch.tensor(0.25), torch.tensor([0.5])), {}, id="0.7.2"),
    ],
)
def test_each_generation_of_scales(backend, k_scale, v_scale, tail, named):
    tokens = Tokens(backend.memory, DECODES)
    tail = [a.to(tokens.device) if isinstance(a, torch.Tensor) else a for a in tail]
    k, v = tokens.k, tokens.v
    want = legacy(tokens, tokens.quantise("k", k_scale), tokens.quantise("v", v_scale))
    caches = legacy(tokens, *[tokens.nans(*k.shape, dtype=E4M3)] * 2)
    scales = [a for a in tail if not isinstance(a, int)]
    ops.reshape_and_cache(k, v, *caches, tokens.slots, "fp8", *scales, **named)
    same(caches, want)

    out = tokens.nans(*tokens.q.shape)
    ops.paged_attention_v1(out, *common(tokens, caches), "fp8", *tail, **named)
    tokens.check(out)


def test_the_oldest_names(backend):
    tokens = Tokens(backend.memory, DECODES)
    out = tokens.nans(*tokens.q.shape)
    ops.paged_attention_v1(
        out, tokens.q, *head_major(tokens),
        head_mapping=tokens.ints([0, 0, 1, 1]), scale=tokens.scale, block_tables=tokens.table,
        context_lens=tokens.lengths, block_size=16, max_context_len=70, alibi_slopes=None,
    )  # fmt: skip
    tokens.check(out)


@pytest.mark.parametrize("is_fork", [False, True])
def test_v2_fills_its_partitions(backend, is_fork):
    tokens = Tokens(backend.memory, [(1, 1100), (1, 37)])
    out, parts = tokens.nans(2, 4, 64), tokens.nans(2, 4, 3, 64)
    sums, maxima = (tokens.nans(2, 4, 3, dtype=torch.float32) for _ in range(2))
    if is_fork:
        rest = common(tokens, head_major(tokens), tokens.ints([0, 0, 1, 1]))
        ops.paged_attention_v2(out, 3, sums, maxima, parts, *rest)
    else:
        rest = common(tokens, legacy(tokens, tokens.k, tokens.v))
        ops.paged_attention_v2(out, sums, maxima, parts, *rest, "auto", 1.0, 1.0)
    tokens.check(out)

    k = tokens.k[:1100].double().repeat_interleave(2, 1)
    scores = torch.einsum("hd,khd->hk", tokens.q[0].double(), k) * tokens.scale
    for index, own in enumerate(scores.split(512, -1)):
        want, lse = tokens.expect(lambda b, h, qpos, kpos, index=index: kpos // 512 == index)
        check_rows(parts[0, :, index], want[0], torch.float16, "tmp_out")
        check_logarithms(maxima[0, :, index], own.amax(-1), "max_logits")
        check_logarithms(sums[0, :, index].log(), lse[0] - own.amax(-1), "exp_sums")


@pytest.mark.parametrize("step", [1, -1])
def test_blocksparse(backend, step):
    tokens = Tokens(backend.memory, [(1, 200), (1, 70)])
    out, caches = tokens.nans(2, 4, 64), legacy(tokens, tokens.k, tokens.v)
    ops.paged_attention_v1(out, *common(tokens, caches), "auto", 1.0, 1, 2, 3, 16, step)

    def visible(b, h, qpos, kpos):
        offset = (4 + h if step > 0 else 2 + h // 2) + 1
        return ((kpos // 16 + offset) % 3 == 0) | (kpos // 16 > qpos // 16 - 2)

    tokens.check(out, visible=visible)


def test_arguments_that_contradict_the_cache_raise(backend):
    tokens = Tokens(backend.memory, DECODES)
    out, arguments = tokens.nans(3, 4, 64), common(tokens, legacy(tokens, tokens.k, tokens.v))
    for place, name in ((3, "num_kv_heads"), (7, "block_size")):
        with pytest.raises(attnc.ArgumentError, match=f"'{name}'"):
            ops.paged_attention_v1(out, *arguments[:place], 1, *arguments[place + 1 :])
    for name in ("fp8", "fp8_ds_mla"):
        with pytest.raises(attnc.ArgumentError, match="'kv_cache_dtype'"):
            ops.paged_attention_v1(out, *arguments, name)
    with pytest.raises(TypeError, match="may be 'v_scale' or 'tp_rank'"):
        ops.paged_attention_v1(out, *arguments, "fp8", 0.5, 2)
    assert out.isnan().all()


def test_reshape_and_cache_flash_skips_padding(backend):
    tokens = Tokens(backend.memory)
    cache = tokens.nans(tokens.pages, 2, 16, 128)
    keys, values = cache.transpose(1, 2).split(64, -1)
    slots = torch.cat([tokens.slots, tokens.slots.new_tensor([-1])])
    k, v = (torch.cat([rows, rows[:3]]) for rows in (tokens.k, tokens.v))
    ops.reshape_and_cache_flash(k, v, keys, values, slots, "auto", 3.0, 3.0)
    same((keys, values), (tokens.paged(tokens.k), tokens.paged(tokens.v)))


@pytest.mark.parametrize("skip_scale", [False, True])
def test_concat_and_cache_mla(backend, skip_scale):
    tokens = Tokens(backend.memory, heads=(1, 1), size=576)
    cache = tokens.nans(tokens.pages, 16, 576, dtype=E4M3).view(torch.uint8)
    latent, rotary = tokens.k[:, 0].split(512, -1)
    scale = torch.tensor(0.25, device=tokens.device)
    ops.concat_and_cache_mla(latent, rotary, cache, tokens.slots, "fp8", scale, skip_scale)
    stored = tokens.quantise("k", 1.0 if skip_scale else 0.25)
    same(cache, tokens.paged(stored[:, 0]).view(torch.uint8))


@pytest.mark.parametrize("mapping", [{1: [0, 4], 2: [3]}, torch.tensor([[1, 0], [1, 4], [2, 3]])])
def test_copy_blocks(backend, mapping):
    caches = torch.randn(2, 3, 6, 2, 16, 8, device=backend.memory)
    want = caches[:, :, [1, 1, 2, 2, 1, 5]]
    ops.copy_blocks(list(caches[0]), list(caches[1]), mapping)
    same(caches, want)


@pytest.mark.parametrize(
    "rest",
    [({2: 0, 0: 1},), (torch.tensor([[2, 0], [0, 1]]),), (512, torch.tensor([[2, 0], [0, 1]]))],
)
def test_swap_blocks(backend, rest):
    source, target = torch.randn(3, 2, 64, device=backend.memory), torch.zeros(4, 2, 64)
    ops.swap_blocks(source, target, *rest)
    same(target, torch.cat([source[[2, 0]].cpu(), torch.zeros(2, 2, 64)]))


def test_merge_attn_states(backend):
    tokens = Tokens(backend.memory, [(4, 30), (3, 20)])
    halves = []
    for visible in (lambda b, h, qpos, kpos: kpos >= 20, lambda b, h, qpos, kpos: kpos < 20):
        out, lse = tokens.expect(visible)
        halves += [out.half(), lse.T.float().nan_to_num(neginf=math.inf).contiguous()]
    out, lse = tokens.nans(7, 4, 64), tokens.nans(4, 7, dtype=torch.float32)
    ops.merge_attn_states(out, *halves, lse)
    tokens.check(out, lse.T)

    # The second sequence has no prefix, so that its rows are not read.
    halves[0][4:], halves[1][:, 4:] = math.nan, math.nan
    scale, quantised = torch.tensor(0.25, device=out.device), tokens.nans(7, 4, 64, dtype=E4M3)
    ops.merge_attn_states(quantised, *halves, lse.fill_(math.nan), 4, scale)
    tokens.check(out, lse.T)
    same(quantised.float(), (out * 4).to(E4M3).float())


def unified(tokens, is_causal=True, window_size=(-1, -1), cap=0, caches=None, out=None, **options):
    k, v = caches or (tokens.paged(tokens.k), tokens.paged(tokens.v))
    out = tokens.nans(*tokens.q.shape) if out is None else out
    descales = [options.pop(f"{name}_descale", None) for name in "qkv"]
    ops.unified_attention(
        tokens.q, k, v, out, tokens.q_starts, tokens.max_q, tokens.lengths, tokens.max_k,
        tokens.scale, is_causal, window_size, tokens.table, cap, *descales, **options,
    )  # fmt: skip
    return out


@pytest.mark.parametrize("flags", [True, False, (0, 1, 0, 1, 1)], ids=str)
def test_unified_attention_has_a_window_on_both_sides_unless_causal(backend, flags):
    tokens = Tokens(backend.memory)
    each = torch.tensor(flags, device=tokens.device).bool().expand(5)
    out = unified(tokens, flags if isinstance(flags, bool) else each, (3, 0), 2.0)
    tokens.check(
        out, visible=lambda b, *at: window(3, 0 if each[b] else 3)(b, *at), score=softcap(2.0)
    )


@pytest.mark.parametrize("variant", ["plain", "sinks", "sqrt"])
def test_unified_attention_with_alibi_and_a_tree_bias(backend, variant):
    tokens = Tokens(backend.memory)
    slopes, bias = tokens.normal(4).abs() / 8, tokens.normal(9, 9)
    sinks = tokens.normal(4) if variant == "sinks" else None
    out = unified(
        tokens, alibi_slopes=slopes, use_alibi_sqrt=variant == "sqrt", qq_bias=bias, sinks=sinks
    )

    def score(s, b, h, qpos, kpos):
        context = tokens.sequences[b][1] - tokens.sequences[b][0]
        distance = -(qpos - kpos).abs().sqrt() if variant == "sqrt" else kpos - context
        tree = bias[qpos - context, (kpos - context).clamp(min=0)] * (kpos >= context)
        return s + slopes[h] * distance + tree

    tokens.check(out, visible=causal, score=score, sinks=sinks)


@pytest.mark.parametrize("variant", ["chunks", "prefix", "images", "clamped images"])
def test_unified_attentions_masks(backend, variant):
    tokens = Tokens(backend.memory, [(30, 30), (20, 50)])
    prefixes, ranges = tokens.ints([4, 11]), tokens.ints([[[2, 19], [0, 0]], [[5, 8], [25, 44]]])
    options = {
        "chunks": {"chunk_lookback": 1},
        "prefix": {"rswa_prefix_lens": prefixes, "rswa_window": 5},
        "images": {"mm_prefix_range": ranges},
        "clamped images": {"mm_prefix_range": ranges, "mm_prefix_clamp_sliding_window": True},
    }[variant]

    def visible(b, h, qpos, kpos):
        if variant == "chunks":
            return (kpos <= qpos) & (kpos >= (qpos // 4 - 1) * 4)
        if variant == "prefix":
            return (kpos <= qpos) & ((kpos < prefixes[b]) | (kpos > qpos - 5))
        first, last = ranges[b, b]
        image = (first <= qpos) & (qpos <= last) & (first <= kpos) & (kpos <= last)
        return window(7, 0)(b, h, qpos, kpos) | image & ((kpos > qpos - 8) | (variant == "images"))

    tokens.check(unified(tokens, True, (7, 0), **options), visible=visible)


def test_unified_attention_with_int8_scales_for_each_token(backend):
    tokens = Tokens(backend.memory)
    caches, options = [], {"kv_quant_mode": 2}
    for name in "kv":
        scales = getattr(tokens, name).float().abs().amax(-1, keepdim=True) / 127
        stored = tokens.quantise(name, scales, torch.int8)
        caches.append(tokens.paged(torch.cat([stored, scales.view(torch.int8)], -1)))
        options[f"{name}_scale_cache"] = caches[-1][..., 64:].view(torch.float32)[..., 0]
    tokens.check(unified(tokens, caches=caches, **options), visible=causal)
    with pytest.raises(attnc.ArgumentError, match="'kv_quant_mode'"):
        unified(tokens, caches=caches, kv_quant_mode=4)


def test_unified_attention_with_fp8_output(backend):
    tokens = Tokens(backend.memory)
    out, scale = tokens.nans(22, 4, 64, dtype=E4M3), torch.tensor(2**-9, device=tokens.device)
    unified(tokens, out=out, output_scale=scale)
    want = (unified(tokens).float() * 512).clamp(-448, 448).to(E4M3)
    same(out.float(), want.float())
    assert out.float().abs().max() == 448


def test_imports_leave_cuda_alone_so_that_vllm_can_fork(backend):
    code = (
        "import sys, torch; torch.cuda.is_available = torch.cuda.init = lambda: sys.exit(1);"
        "import attnc.flash_attn, attnc.vllm, attnc.vllm_flash_attn, attnc.vllm_ops"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=attnc.__path__[0] + "/..")
