"""Plain torch for those of vLLM's CUDA ops that surround sparse attention."""

import torch
from vllm import _custom_ops

FP8 = torch.float8_e4m3fn


def _select(logits, ends, out):
    out.fill_(-1)
    for row, end, chosen in zip(logits, ends.flatten().tolist(), out, strict=True):
        count = min(end, len(chosen))
        chosen[:count] = row[:end].topk(count).indices


def top_k_per_row_prefill(logits, starts, ends, out, *sizes):
    assert not starts.any()
    _select(logits, ends, out)


def top_k_per_row_decode(logits, next_n, lengths, out, *sizes):
    _select(logits, lengths, out)


def _split_index_pages(kv_cache):
    """Views of the codes [pages, page, 128] and of their scales' bytes [pages, page, 4]."""
    page = kv_cache.shape[1]
    return [part.unflatten(1, (page, -1)) for part in kv_cache.flatten(1).split(page * 128, 1)]


def cp_gather_indexer_k_quant_cache(kv_cache, dst_k, dst_scale, block_table, cu_seq_lens):
    for pages, first, end in zip(block_table, cu_seq_lens, cu_seq_lens[1:], strict=False):
        for out, part in zip((dst_k, dst_scale), _split_index_pages(kv_cache), strict=True):
            out.view(torch.uint8)[first:end] = part[pages].flatten(0, 1)[: end - first]


def indexer_k_quant_and_cache(k, kv_cache, slots, group, scale_format):
    k, slots, page = k[: len(slots)][slots >= 0].float(), slots[slots >= 0], kv_cache.shape[1]
    scales = (k.abs().amax(1, keepdim=True) / 448).log2().ceil().exp2()
    for part, new in zip(_split_index_pages(kv_cache), ((k / scales).to(FP8), scales), strict=True):
        part[slots // page, slots % page] = new.view(torch.uint8)


def decode_latent(rows):
    """Of `fp8_ds_mla`."""
    codes, scales, rotary = (part.contiguous() for part in rows.split([512, 16, 128], -1))
    latent = codes.view(FP8).float() * scales.view(torch.float32).repeat_interleave(128, -1)
    return torch.cat((latent, rotary.view(torch.bfloat16).float()), -1)


def cp_gather_and_upconvert_fp8_kv_cache(
    src_cache, dst, block_table, workspace_starts, batch_size, seq_starts
):
    for b in range(batch_size):
        out = dst[workspace_starts[b] : workspace_starts[b + 1]]
        out[:] = decode_latent(src_cache[block_table[b]].flatten(0, 1)[seq_starts[b] :][: len(out)])


def install():
    for op in (
        top_k_per_row_prefill,
        top_k_per_row_decode,
        cp_gather_indexer_k_quant_cache,
        indexer_k_quant_and_cache,
        cp_gather_and_upconvert_fp8_kv_cache,
    ):
        setattr(_custom_ops, op.__name__, op)
