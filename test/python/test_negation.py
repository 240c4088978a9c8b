"""A lazily negated tensor is read with its sign, or refused."""

import pytest
import torch
from calls import small_call
from cases import same_bits

import attnc
from attnc.testing import Program

pytestmark = pytest.mark.devices("cpu", "cuda")


def imaginary(values):
    """Two views of one memory, which hold `values` and their negations."""
    numbers = torch.complex(values, values)
    return numbers.imag, numbers.conj().imag


def refused(name):
    return pytest.raises(attnc.ArgumentError, match=f"'{name}' is lazily negated")


@pytest.mark.parametrize("is_repeat", [False, True])
def test_a_tensor_that_is_read_in_place_is_refused(device, is_repeat):
    call = small_call(device)
    plain, negated = imaginary(torch.rand(4, device=device))
    for _ in range(2 * is_repeat):
        attnc.attention(**call, alibi_slopes=plain)
    with refused("alibi_slopes"):
        attnc.attention(**call, alibi_slopes=negated)
    want = attnc.attention(**call, alibi_slopes=plain.contiguous())
    assert same_bits(attnc.attention(**call, alibi_slopes=plain), want)


def test_a_tensor_that_is_copied_keeps_its_sign(device):
    call = small_call(device, dtype="f32")
    plain, negated = imaginary(call.pop("q"))
    attnc.attention(plain, **call)
    assert same_bits(attnc.attention(negated, **call), attnc.attention(-plain, **call))


def test_a_dense_tensor_is_refused(device):
    call = small_call(device)
    with refused("k"):
        attnc.attention(**call | {"k": torch._neg_view(call["k"])})


def test_a_cache_write_refuses_it(device):
    key, pool = torch.ones(1, 2, 64, device=device), torch.zeros(1, 16, 2, 64, device=device).char()
    call = (key, None, pool, None, torch.tensor([3], device=device))
    plain, negated = imaginary(torch.ones((), device=device))
    attnc.cache.write(*call, k_scale=plain)
    with refused("k_scale"):
        attnc.cache.write(*call, k_scale=negated)


def test_a_bundles_function_refuses_it(backend):
    problem = backend.problem(Program(), [(1, 3)])
    with refused("q"):
        backend.run(problem, q=torch._neg_view(problem.arguments["q"]))
