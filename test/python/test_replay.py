"""Calls that repeat a recorded launch."""

import numpy as np
import pytest
import torch
from calls import keywords, small_call
from cases import same_bits

import attnc
from attnc import flash_attn, vllm_flash_attn
from attnc._launch.replay import replayed
from harness import Program, check_output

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


def test_calls_that_copy_or_repeat_an_argument_are_replayed(backend, counted):
    attend, call = counted(attnc.attention), small_call(backend.memory)
    copied, repeated = {"lengths": call["lengths"].long()}, {"v": call["k"]}
    for change, same in [(copied, {}), (repeated, {"v": call["k"].clone()}), ({}, {})] * 2:
        call["q"] = torch.randn_like(call["q"])
        assert same_bits(attend(**call | change), attnc.attention(**call | same))
    assert counted.runs == 3


def test_a_replay_copies_a_result_back_and_counts_the_write(backend, counted):
    attend, call = counted(attnc.attention), small_call(backend.memory)
    for _ in range(3):
        call["q"] = torch.randn_like(call["q"])
        out = torch.stack([call["q"]] * 2, -1)[..., 0]
        assert attend(**call, out=out) is out
        assert out._version
        assert same_bits(out.contiguous(), attnc.attention(**call))
    assert counted.runs == 1


def test_a_number_for_a_scale_is_replayed_with_its_value(backend):
    call = small_call(backend.memory)
    call |= {name: call[name].to(torch.float8_e4m3fn) for name in "kv"}
    for scale in (0.5, 0.25) * 2:
        want = attnc.attention(**call | {"scale": call["scale"] * scale})
        torch.testing.assert_close(attnc.attention(**call, k_scale=scale), want, atol=2e-3, rtol=0)


def test_a_replayed_mod_has_its_own_tensors_and_numbers(backend, counted):
    attend, call = counted(attnc.attention), small_call(backend.memory)
    for gain in (1.0, 1.0, 0.0, 0.0):
        slopes = torch.rand(4, device=backend.memory)

        def mod(s, b, h, i, j, slopes=slopes, gain=gain):
            return s - slopes[h] * gain * (i - j)

        want = attnc.attention(**call, alibi_slopes=slopes * gain)
        for got in (
            attend(**call, score_mod=attnc.trace_score_mod(mod)),
            attnc.attention(**call, score_mod=mod),
        ):
            torch.testing.assert_close(got, want, atol=1e-2, rtol=0)
    assert counted.runs == 2


def test_a_replay_checks_the_indices_where_calls_do(backend, counted):
    attend, call = counted(attnc.attention), small_call(backend.memory)
    with attnc.kernels.configure(checked=True):
        attend(**call)
        attend(**call)
        assert counted.runs == 1
        call["page_table"][0, 0] = len(call["k"])
        with pytest.raises(attnc.ArgumentError, match="the pages of 'k'"):
            attend(**call)


def test_replays_go_on_in_every_plain_state_of_torch(backend, counted):
    attend, call = counted(attnc.attention), small_call(backend.memory)
    want = attend(**call)
    for state in (torch.no_grad(), torch.inference_mode(), torch.device(backend.memory)):
        with state:
            assert same_bits(attend(**call), want)
    assert counted.runs == 1


def test_an_array_for_a_number_is_read_at_each_call(backend):
    call = small_call(backend.memory)
    for left in (3, 3, 20):
        want = attnc.attention(**call, window=(left, 0))
        assert same_bits(attnc.attention(**call, window=(np.array(left), 0)), want)


def test_a_tensor_for_a_flag_is_read_at_each_call(backend):
    q = torch.randn(1, 9, 2, 64, device=backend.memory).half()
    cos, sin = torch.randn(2, 16, 32, device=backend.memory).half()
    offsets = torch.tensor([2], dtype=torch.int32, device=backend.memory)
    k, v, lengths = q.flip(1), q.flip(2), offsets + 7

    def attend(flag):
        return flash_attn.flash_attn_with_kvcache(q, k, v, cache_seqlens=lengths, causal=flag)

    def slide(flag):
        window = torch.stack([4 * flag] * 2) if torch.is_tensor(flag) else [4 * flag] * 2
        return flash_attn.flash_attn_with_kvcache(
            q, k, v, cache_seqlens=lengths, window_size=window
        )

    def rotate(flag):
        return attnc.cache.rotate(q, attnc.cache.Rotary(cos, sin), offsets=offsets, fixed=flag)

    for function in (attend, slide, rotate):
        assert not same_bits(function(True), function(False))
        for flag in (True, True, False):
            assert same_bits(function(torch.tensor(flag)), function(flag))


@pytest.mark.parametrize("module", [flash_attn, vllm_flash_attn])
def test_a_tensor_for_the_longest_query_is_not_read(backend, module):
    q, k, v = torch.randn(3, 300, 2, 64, device=backend.memory).half()
    for bounds in ([0, 100, 200, 300], [0, 1, 2, 300]):
        starts = torch.tensor(bounds, dtype=torch.int32, device=backend.memory)
        longest = starts.diff().max()
        got = module.flash_attn_varlen_func(
            q, k, v,
            cu_seqlens_q=starts, cu_seqlens_k=starts.clone(),
            max_seqlen_q=longest, max_seqlen_k=longest,
        )  # fmt: skip
        assert same_bits(got, attnc.attention(q, k, v, q_starts=starts, k_starts=starts))


def test_replay_still_refuses_gradients(backend):
    call = small_call(backend.memory)
    attnc.attention(**call)
    call["k"].requires_grad_()
    with pytest.raises(attnc.ArgumentError, match="no gradients"):
        attnc.attention(**call)
