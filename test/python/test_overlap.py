"""Results that share memory with other arguments are right, or are refused."""

import pytest
import torch
from calls import keywords, small_call
from cases import PREFILL, SPLIT, same_bits

import attnc
from attnc import cache


def test_result_replaces_the_queries_of_a_split_mixed_batch(backend, device):
    call = keywords(backend.problem(PREFILL, [(1, 4096), (22, 4096)], poison=False))
    want = attnc.attention(**call).clone()
    assert attnc.attention(**call | {"out": call["q"]}) is call["q"]
    assert same_bits(call["q"], want)


@pytest.mark.parametrize("shift", [0, 7])
@pytest.mark.parametrize("name", "qkv")
def test_result_replaces_any_input_after_like_calls(device, name, shift):
    memory = torch.randn(3, 1, 207, 2, 64, device=device).half()
    inputs = dict(zip("qkv", memory[:, :, :200], strict=True))
    want = torch.empty_like(memory[0])[:, :200]
    for _ in range(2):
        attnc.attention(**inputs, out=want)
    out = memory["qkv".index(name), :, shift : 200 + shift]
    assert same_bits(attnc.attention(**inputs, out=out), want)


@pytest.mark.devices("cpu", "cuda")
def test_results_that_overlap_each_other_are_refused(device):
    call = small_call(device)
    out = torch.zeros_like(call["q"])
    with pytest.raises(attnc.ArgumentError, match="'out': it is written, but overlaps 'lse'"):
        attnc.attention(**call, out=out, lse=out.view(torch.float32)[..., 5])
    with pytest.raises(attnc.ArgumentError, match=r"'out'.*must be distinct"):
        attnc.attention(**call, out=out.as_strided(out.shape, (64, 64, 1)))
    assert (out == 0).all()


@pytest.mark.devices("cpu", "cuda")
def test_one_tensor_cannot_be_both_caches(device):
    new, pool = torch.ones(1, 2, 64, device=device), torch.zeros(1, 16, 2, 64, device=device)
    with pytest.raises(attnc.ArgumentError, match=r"'key_cache'.* overlaps 'value_cache'"):
        cache.write(new, new * 2, pool, pool, torch.tensor([0], device=device))
    assert (pool == 0).all()


def test_tokens_of_a_cache_are_written_into_it(device):
    pool = torch.randn(1, 16, 2, 64, device=device)
    want = pool.roll(1, 1)
    cache.write(pool[0], None, pool, None, torch.arange(1, 17, device=device) % 16)
    assert torch.equal(pool, want)


def test_merge_of_many_replaces_one_of_them(device):
    outs, lses = torch.randn(3, 5, 2, 64, device=device), torch.randn(3, 5, 2, device=device)
    want = cache.merge_many(outs, lses)
    assert all(map(same_bits, cache.merge_many(outs, lses, out=outs[1], out_lse=lses[2]), want))


def test_function_of_a_bundle_refuses_any_overlap(backend):
    problem = backend.problem(SPLIT, [(1, 500)], poison=False)
    function, arguments = backend.load(SPLIT)["attention"], problem.arguments
    q = arguments["q"].clone()
    with pytest.raises(attnc.ArgumentError, match="'out': it is written, but overlaps 'q'"):
        function(**arguments | {"out": arguments["q"]})
    with pytest.raises(attnc.ArgumentError, match="'keys': it overlaps the workspace"):
        function(**arguments, workspace=arguments["keys"])
    assert torch.equal(arguments["q"], q)
