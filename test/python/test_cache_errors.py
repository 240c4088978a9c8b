"""Bad calls of `attnc.cache` name their cause, and write nothing."""

import re

import pytest
import torch
from caches import Caches, make_rotary

import attnc
from attnc import cache

pytestmark = pytest.mark.devices("cpu")

T = torch.tensor
ROTARY = make_rotary("cpu", 32)


def tokens(*shape, dtype=torch.bfloat16):
    return torch.ones(shape, dtype=dtype)


def refused(function, arguments, changes, message, error=attnc.ArgumentError):
    caches = Caches("cpu")
    arguments = {"key_cache": caches.keys, "value_cache": caches.values} | arguments | changes
    with pytest.raises(error, match=re.escape(message)):
        function(**arguments)
    caches.check()


WRITE = {"key": tokens(3, 2, 64), "value": tokens(3, 2, 64), "slots": T([0, 1, 2])}
APPEND = {"key": tokens(2, 3, 2, 64), "value": tokens(2, 3, 2, 64), "lengths": T([0, 1])}
INT8 = {"key_cache": tokens(5, 16, 2, 64, dtype=torch.int8)}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"key": tokens(3, 128)}, "'key': expected shape [?, ?, ?], but got [3, 128]"),
        ({"key": tokens(3, 2, 60)}, "'key': expected heads whose size is a multiple of 8"),
        ({"value": tokens(4, 2, 64)}, "'value': expected shape [3, 2, ?]"),
        ({"value": tokens(3, 2, 32)}, "'value_cache': expected shape [?, ?, 2, 32]"),
        ({"value": None}, "'value_cache': expected None without 'value'"),
        ({"value": tokens(3, 2, 64).to("meta")}, "'value': expected a tensor on cpu, like 'key'"),
        ({"key_cache": tokens(5, 16, 2, 4, 8)}, "'key_cache': expected heads of size 64"),
        ({"key_cache": tokens(5, 16, 2, 64).byte()}, "'key_cache': expected elements of type"),
        ({"key_cache": tokens(5, 16, 2, 128)[..., ::2]}, "'key_cache': expected a stride of 1"),
        ({"key_cache": tokens(16, 2, 64).expand(5, -1, -1, -1)}, "elements must be distinct"),
        ({"slots": T([0, 1, 2, 3])}, "'slots': expected shape [3], but got [4]"),
        ({"slots": T([0.0, 1, 2])}, "'slots': expected elements of type torch.int32 or"),
        ({"k_scale": 2.0}, "'k_scale': expected None for a cache that is not of an 8-bit type"),
        (INT8 | {"k_scale": torch.ones(3)}, "'k_scale': expected a shape that broadcasts to [2]"),
        (INT8 | {"k_scale": 0}, "'k_scale': expected a finite number other than 0"),
        (INT8 | {"v_scale": float("nan")}, "'v_scale': expected a finite number other than 0"),
        (INT8 | {"k_token_scales": torch.ones(5, 2, 16)}, "expected shape [5, 16, 2]"),
        (INT8 | {"k_scale": 1, "k_token_scales": torch.ones(5, 16, 2)}, "None with 'k_token_"),
        ({"positions": T([0, 1, 2])}, "'positions': expected None without 'rotary'"),
        ({"rotary": make_rotary("cpu", 33), "positions": T([0, 1, 2])}, "from 1 to 32 columns"),
        ({"key": tokens(3, 2, 64).requires_grad_()}, "attnc computes no gradients"),
    ],
)
def test_write(device, changes, message):
    refused(cache.write, WRITE, changes, message)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"slots": [0, 1, 2]}, "'slots': expected a tensor, but got list"),
        ({"rotary": ROTARY}, "'positions': expected a tensor, but got None"),
        ({"rotary": ROTARY.cos}, "'rotary': expected a Rotary, but got Tensor"),
    ],
)
def test_types(device, changes, message):
    refused(cache.write, WRITE, changes, message, TypeError)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lengths": T([0, 1, 2])}, "'lengths': expected shape [2], but got [3]"),
        ({"page_table": T([[0]])}, "'page_table': expected shape [2, ?]"),
        ({"page_table": T([[0], [1]]), "rows": T([0, 1])}, "'rows': expected None with 'page_"),
        ({"starts": T([0, 3, 6])}, "'key': expected shape [?, ?, ?]"),
        ({"value_cache": tokens(1, 16, 2, 64)}, "'value_cache': expected a row for each of the 2"),
        ({"key_cache": tokens(5, 2, 2, 64)}, "at most the 2 tokens that a sequence has room for"),
        (
            {"rotary": cache.Rotary(*torch.ones(2, 2, 8))},
            "a row for each of 3 positions, but got 2",
        ),
    ],
)
def test_append(device, changes, message):
    refused(cache.append, APPEND, changes, message)


@pytest.mark.parametrize(
    ("function", "changes", "message"),
    [
        (cache.write, {"slots": T([0, -1, 80])}, "expected slots from 0 to 79, but got 80"),
        (cache.write, {"slots": T([4, -1, 4])}, "expected distinct slots, but got 4 more than"),
        (cache.write, {"rotary": ROTARY, "positions": T([0, 1, 200])}, "to 199, but got 200"),
        (cache.append, {"lengths": T([0, 14])}, "'lengths': expected room for the new tokens"),
        (cache.append, {"rows": T([0, 5])}, "'rows': expected numbers from 0 to 4, but got 5"),
        (cache.append, {"page_table": T([[0], [-1]])}, "'page_table': expected numbers from 0"),
        (cache.append, {"page_table": T([[2], [2]])}, "distinct slots for the new tokens"),
        (cache.append, WRITE | {"starts": T([0, 2, 1])}, "'starts': expected no number less"),
    ],
)
def test_bad_index(device, function, changes, message):
    if function is cache.append:
        changes = {name: value for name, value in changes.items() if name != "slots"}
    refused(function, WRITE if function is cache.write else APPEND, changes, message)


def test_padding_is_no_bad_index(device):
    caches, new = Caches("cpu"), tokens(3, 2, 64)
    cache.write(new, new, caches.keys, caches.values, T([-1, 7, -1]))
    cache.append(new, new, caches.keys, caches.values, T([-1, 3]), starts=T([0, 1, 2]))
    cache.copy_blocks([caches.keys], T([[-1, -1], [2, 2]]))
    caches.expect([7, 19], new, new)
    caches.check()


def test_indices_are_checked_whatever_the_default_device(device):
    changes = {"lengths": T([0, 14])}
    caches = Caches("cpu")
    with (
        torch.device("meta"),
        pytest.raises(attnc.ArgumentError, match="room for the new tokens"),
    ):
        cache.append(key_cache=caches.keys, value_cache=caches.values, **APPEND | changes)


@pytest.mark.parametrize(
    ("other", "pairs", "message"),
    [
        (tokens(5, 3), [[0, 1]], "'caches[8]': expected blocks made of aligned runs"),
        (tokens(5, 8), [0, 1], "'pairs': expected shape [?, 2]"),
        (tokens(2, 8), [[0, 2]], "destination blocks from 0 to 1, but got 2"),
        (tokens(5, 8), [[0, 1], [5, 2]], "source blocks from 0 to 4, but got 5"),
    ],
)
def test_no_block_is_copied_unless_all_can_be(device, other, pairs, message):
    pools = torch.randn(8, 5, 64)
    before = pools.clone()
    with pytest.raises(attnc.ArgumentError, match=re.escape(message)):
        cache.copy_blocks([*pools, other], T(pairs))
    assert torch.equal(pools, before)


@pytest.mark.parametrize("before", [0, 8], ids=["first launch", "second launch"])
def test_overlapping_caches_have_the_callers_names(device, before):
    pool = torch.zeros(8, 64)
    caches = [*torch.zeros(before, 8, 64), pool, pool.view(8, 4, 16)[:, :2]]
    message = f"'caches[{before}]': it is written, but overlaps 'caches[{before + 1}]'"
    with pytest.raises(attnc.ArgumentError, match=re.escape(message)):
        cache.copy_blocks(caches, T([[0, 1]]))


def test_swap_and_merge(device):
    with pytest.raises(attnc.ArgumentError, match=r"destinations\[0\].*shape \[8\], like"):
        cache.swap_blocks([tokens(5, 8)], [tokens(5, 16)], T([[0, 1]]))
    out, lse = tokens(3, 2, 64), torch.ones(3, 2)
    with pytest.raises(attnc.ArgumentError, match=r"'b_lse': expected shape \[3, 2\]"):
        cache.merge_states(out, lse, out, lse.T)
