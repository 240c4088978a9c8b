"""`paged_attention_v1` and `paged_attention_v2`."""

from typing import Any

from torch import Tensor

from attnc._attention.api import attention
from attnc._launch.operands import refuse
from attnc._launch.replay import replayed
from attnc._mods.trace import MaskMod
from attnc.vllm_ops._formats import PLAIN, Scale, legacy_pools, scales_of

PARTITION_SIZE = 512

_OLD_NAMES = {
    "output": "out",
    "exp_sums": "exp_sum",
    "temp_output": "tmp_out",
    "head_mapping": "num_kv_heads",
    "context_lens": "seq_lens",
    "max_context_len": "max_seq_len",
}
_PARTIALS = {"exp_sum": "partial_sum", "max_logits": "partial_max", "tmp_out": "partial_out"}
# Of `kv_cache_dtype` among the arguments of v1.
_DTYPE_PLACE = 11


def paged_attention_v1(*args: Any, **kwargs: Any) -> None:
    """Decodes one token for each sequence. The last generation of its signature is:

        (out, query, key_cache, value_cache, num_kv_heads, scale, block_tables, seq_lens,
         block_size, max_seq_len, alibi_slopes, kv_cache_dtype, k_scale, v_scale, tp_rank=0,
         blocksparse_local_blocks=0, blocksparse_vert_stride=0, blocksparse_block_size=64,
         blocksparse_head_sliding_step=0)

    Earlier ones have a tensor `head_mapping` for `num_kv_heads`, end at `alibi_slopes` or at
    `kv_cache_dtype`, or have one `kv_scale`. The context may be of any length.
    """
    _decode(*_latest_order(args), **_latest_names(kwargs))


def paged_attention_v2(*args: Any, **kwargs: Any) -> None:
    """As v1, with (exp_sum, max_logits, tmp_out) after `out`, for each 512 keys' own result.

    Some forks have `partition`, the number of partitions, before those three.
    """
    kwargs, rest = _latest_names(kwargs), list(args[1:])
    partitions = kwargs.pop("partition", None)
    if rest and not isinstance(rest[0], Tensor):
        partitions = rest.pop(0)
    buffers = {}
    for name in _PARTIALS:
        buffers[name] = rest.pop(0) if rest else kwargs.pop(name, None)
        if not isinstance(buffers[name], Tensor):
            raise TypeError(f"argument '{name}': expected a tensor, but got {buffers[name]!r}")
    if partitions is not None:
        if not 0 < partitions <= buffers["tmp_out"].shape[2]:
            expected = f"a number from 1 to {buffers['tmp_out'].shape[2]}, as in 'tmp_out'"
            refuse("partition", expected, partitions)
        buffers = {name: buffer[:, :, :partitions] for name, buffer in buffers.items()}
    partial = {_PARTIALS[name]: buffer for name, buffer in buffers.items()}
    _decode(*_latest_order((*args[:1], *rest)), **kwargs | partial)


def _latest_names(kwargs: dict[str, Any]) -> dict[str, Any]:
    renamed = {_OLD_NAMES.get(name, name): value for name, value in kwargs.items()}
    if len(renamed) != len(kwargs):
        raise TypeError(f"an argument is given under both of its names: {', '.join(kwargs)}")
    if "kv_scale" in renamed:
        scale = renamed.pop("kv_scale")
        return dict(**renamed, k_scale=scale, v_scale=scale)
    return renamed


def _latest_order(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Repeats a lone `kv_scale`, which is known by the integer `tp_rank` after it."""
    head, scales = args[: _DTYPE_PLACE + 1], args[_DTYPE_PLACE + 1 :]
    if not 2 <= len(scales) <= 6 or not isinstance(scales[1], int):
        return args
    if len(scales) == 2 and head[-1] not in PLAIN:
        raise TypeError(f"{scales[1]} may be 'v_scale' or 'tp_rank': pass it by name")
    return (*head, scales[0], *scales)


@replayed(hints=["max_seq_len"])
def _decode(
    out: Tensor,
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    num_kv_heads: int | Tensor,
    scale: float,
    block_tables: Tensor,
    seq_lens: Tensor,
    block_size: int,
    max_seq_len: int,
    alibi_slopes: Tensor | None = None,
    kv_cache_dtype: str = "auto",
    k_scale: Scale = None,
    v_scale: Scale = None,
    tp_rank: int = 0,
    blocksparse_local_blocks: int = 0,
    blocksparse_vert_stride: int = 0,
    blocksparse_block_size: int = 64,
    blocksparse_head_sliding_step: int = 0,
    *,
    partial_out: Tensor | None = None,
    partial_max: Tensor | None = None,
    partial_sum: Tensor | None = None,
) -> None:
    keys, values = legacy_pools(key_cache, value_cache, kv_cache_dtype)
    _, page, kv_heads = keys.shape[:3]
    if block_size != page:
        refuse("block_size", f"{page}, as in 'key_cache'", block_size)
    head_map = num_kv_heads if isinstance(num_kv_heads, Tensor) else None
    if head_map is None and num_kv_heads != kv_heads:
        refuse("num_kv_heads", f"{kv_heads}, as in 'key_cache'", num_kv_heads)

    mask_mod: MaskMod | None = None
    if blocksparse_vert_stride > 1:
        if blocksparse_block_size < 1:
            refuse("blocksparse_block_size", "a positive number", blocksparse_block_size)
        heads, step = query.shape[1], blocksparse_head_sliding_step

        def mask_mod(seq: Any, head: Any, qpos: Any, kpos: Any) -> Any:
            if step >= 0:
                shift = (tp_rank * heads + head) * step
            else:
                kv_head = head // (heads // kv_heads) if head_map is None else head_map[head]
                shift = (tp_rank * kv_heads + kv_head) * -step
            block = kpos // blocksparse_block_size
            is_local = block > qpos // blocksparse_block_size - blocksparse_local_blocks
            return is_local | ((block + shift + 1) % blocksparse_vert_stride == 0)

    # Callers keep tables and lengths for more sequences than they run.
    if len(block_tables) > len(query) or len(seq_lens) > len(query):
        block_tables, seq_lens = block_tables[: len(query)], seq_lens[: len(query)]
    k_scale, v_scale = scales_of(keys, values, k_scale, v_scale)
    attention(
        query,
        keys,
        values,
        scale=scale,
        out=out,
        page_table=block_tables,
        lengths=seq_lens,
        kv_head_map=head_map,
        k_scale=k_scale,
        v_scale=v_scale,
        alibi_slopes=alibi_slopes,
        mask_mod=mask_mod,
        partial_out=partial_out,
        partial_max=partial_max,
        partial_sum=partial_sum,
        partition_size=PARTITION_SIZE,
    )
