"""Calls that repeat a recorded launch."""

import pytest
from calls import keywords, small_call
from cases import same_bits

import attnc
from attnc._replay import replayed
from attnc.testing import Program, check_output

pytestmark = [pytest.mark.devices("cpu", "cuda"), pytest.mark.usefixtures("unchecked")]


@pytest.fixture
def counted():
    """Decorates like `replayed`; `counted.runs` says how often the Python ran."""

    def decorate(function):
        def count(*args, **kwargs):
            decorate.runs += 1
            return function(*args, **kwargs)

        count.__wrapped__ = function
        return replayed(hints=["hint"])(count)

    decorate.runs = 0
    return decorate


def test_like_calls_run_on_their_own_tensors(backend, counted):
    attend = counted(attnc.attention)
    for seed in range(3):
        for batch in ([(1, 700)], [(1, 17), (1, 40), (1, 3)]):
            problem = backend.problem(Program(), batch, seed=seed)
            assert attend(**keywords(problem)) is problem.arguments["out"]
            check_output(problem)
    assert counted.runs == 2


def test_views_are_replayed_and_results_are_new(backend, counted):
    @counted
    def attend(q, k, v, window, hint=0):
        return attnc.attention(q, k.transpose(1, 2), v.transpose(1, 2), window=window, **lists)

    def pass_lists(q, k, v, window, page_table, lengths, hint=0):
        k, v = k.transpose(1, 2), v.transpose(1, 2)
        return attnc.attention(q, k, v, window=window, page_table=page_table, lengths=lengths)

    call = small_call(backend.memory)
    lists = {name: call[name] for name in ("page_table", "lengths")}
    k, v = call["k"].transpose(1, 2), call["v"].transpose(1, 2)
    cases = [(call["q"] * n, left) for n in (1, 2, 3) for left in (5, 20)]
    want = [attnc.attention(**call | {"q": q}, window=(left, 0)) for q, left in cases]

    function = counted(pass_lists)
    got = [function(q, k, v, [left, 0], hint=n, **lists) for n, (q, left) in enumerate(cases)]
    assert all(map(same_bits, got, want))
    assert counted.runs == 2

    # Tensors that are not among the arguments could change unseen.
    assert all(map(same_bits, [attend(q, k, v, (left, 0)) for q, left in cases], want))
    assert counted.runs == 2 + len(cases)


def test_call_that_also_writes_the_cache_is_not_replayed(backend, counted):
    @counted
    def step(new, slots, **call):
        attnc.cache.write(new, new, call["k"], call["v"], slots)
        return attnc.attention(**call)

    call = small_call(backend.memory, sequences=[(1, 1)])
    slots = call["page_table"][0, :1].long() * 16
    for value in (1, 2, 3):
        assert step(call["q"].new_full((1, 2, 64), value), slots, **call).unique() == value


def test_arguments_that_were_one_tensor_may_differ_later(backend):
    call = small_call(backend.memory)
    with attnc.kernels.configure():
        want = attnc.attention(**call)
    attnc.attention(**call | {"v": call["k"]})
    assert same_bits(attnc.attention(**call), want)


def test_replay_still_refuses_gradients(backend):
    call = small_call(backend.memory)
    attnc.attention(**call)
    call["k"].requires_grad_()
    with pytest.raises(attnc.ArgumentError, match="no gradients"):
        attnc.attention(**call)
