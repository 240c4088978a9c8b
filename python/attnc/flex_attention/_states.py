"""Turns the lists of a BlockMask into a table of its blocks' states, and remembers that."""

import ctypes
import operator
import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask

from attnc._launch.operands import INTEGERS, refuse
from attnc._mods.compose import HIDDEN, PARTIAL, WHOLE
from attnc._runtime.ops import go_direct

_CAPTURE_IS_ACTIVE = 1


class _Remembered(NamedTuple):
    lists: list[Tensor]
    stamp: list[object]
    states: Tensor


_remembered: weakref.WeakKeyDictionary[BlockMask, _Remembered] = weakref.WeakKeyDictionary()


def find_states(mask: BlockMask, columns: int) -> Tensor:
    """[sequences, heads, rows, `columns`], as the mask's tensors are now."""
    lists: list[Any] = [mask.kv_num_blocks, mask.kv_indices]
    if mask.full_kv_num_blocks is not None:
        lists += [mask.full_kv_num_blocks, mask.full_kv_indices]
    if torch.compiler.is_compiling() or (stamp := _stamp(lists, columns)) is None:
        return _convert(lists, columns)
    known = _remembered.get(mask)
    if not (known and known.stamp == stamp and all(map(operator.is_, known.lists, lists))):
        known = _remembered[mask] = _Remembered(lists, stamp, _convert(lists, columns))
    return known.states


def _stamp(lists: list[Tensor], columns: int) -> list[object] | None:
    """Changes whenever the states must be made again. None if nothing would show that."""
    if not go_direct(lists) or any(map(Tensor.is_inference, lists)):
        return None
    stamp: list[object] = [columns, *[(tensor._version, tensor.data_ptr()) for tensor in lists]]
    if not lists[0].is_cuda:
        return stamp
    # Another stream might not wait for the states.
    stamp.append(stream := torch._C._cuda_getCurrentRawStream(lists[0].get_device()))
    if not torch.cuda.is_current_stream_capturing():
        return stamp
    # Each graph makes its own, so that its replays follow edits too.
    capture = _identify_capture(stream)
    return None if capture is None else [*stamp, capture]


def _identify_capture(stream: int) -> int | None:
    """A number that no other capture of this process has. torch does not tell it."""
    status, capture = ctypes.c_int(), ctypes.c_uint64()
    ask = ctypes.CDLL("libcuda.so.1").cuStreamGetCaptureInfo_v2
    error = ask(ctypes.c_void_p(stream), ctypes.byref(status), ctypes.byref(capture), *[None] * 4)
    return capture.value if error == 0 and status.value == _CAPTURE_IS_ACTIVE else None


def _convert(lists: list[Tensor], columns: int) -> Tensor:
    rows, device = lists[0].shape, lists[0].device
    # A column on either side takes the entries that stand for no block.
    padded = torch.full((*rows, columns + 2), HIDDEN, dtype=torch.int8, device=device)
    for counts, indices, state in zip(lists[::2], lists[1::2], (PARTIAL, WHOLE), strict=False):
        if len(rows) != 3 or counts.shape != rows or indices.shape[:-1] != rows:
            expected = "counts of shape [B, H, rows] and indices of shape [B, H, rows, ?]"
            refuse("block_mask", expected, f"{list(counts.shape)} and {list(indices.shape)}")
        if counts.dtype not in INTEGERS or indices.dtype not in INTEGERS:
            refuse("block_mask", "lists of integers", f"{counts.dtype} and {indices.dtype}")
        is_listed = torch.arange(indices.shape[-1], device=device) < counts[..., None]
        places = (indices.clamp(-1, columns) + 1) * is_listed
        padded.scatter_(-1, places, state)
    return padded[..., 1:-1]
