"""`attnc.sdpa`. PyTorch has no flash kernel for CPU tensors, so there the tests lend it one."""

import functools
import math

import pytest
import torch
import torch.nn.attention as registry
from tokens import MIXED, Tokens, alibi, causal, window
from torch.nn.attention.varlen import AuxRequest, varlen_attn

import attnc
from attnc import sdpa

pytestmark = pytest.mark.devices("cpu", "cuda")
aten = torch.ops.aten


def lent_forward(q, k, v, q_starts, k_starts, max_q, max_k, dropout_p, *flags, **options):
    """Tells the dropout that reached it, in place of a result."""
    state = torch.zeros(2, dtype=torch.uint64)
    return torch.full_like(q, 1 + dropout_p), torch.zeros(q.shape[:-1]), state, state[0], q[:0]


@pytest.fixture
def calls(backend, monkeypatch):
    """Activates attnc, and lists the queries that reach it."""
    lent, seen, flash = torch.library.Library("aten", "IMPL"), [], sdpa.adapt.flash
    if backend.kind == "cpu":
        lent.impl("_flash_attention_forward", lent_forward, "CPU")
        # torch lets Python give an op only one kernel for a key.
        torch.library._impls -= lent._op_impls
        monkeypatch.setattr(sdpa, "_Override", functools.partial(sdpa._Override, "CPU"))
    monkeypatch.setattr(sdpa.adapt, "flash", lambda q, *a, **k: seen.append(q) or flash(q, *a, **k))
    sdpa.activate()
    yield seen
    registry.restore_flash_attention_impl()
    lent._destroy()


def heads_first(tokens):
    batch = len(tokens.sequences)
    return [t.unflatten(0, (batch, -1)).transpose(1, 2) for t in (tokens.q, tokens.k, tokens.v)]


def ragged(tokens):
    starts = (tokens.q_starts, tokens.k_starts)
    return tokens.q, tokens.k, tokens.v, *starts, tokens.max_q, tokens.max_k


@pytest.mark.parametrize("arrange", [torch.clone, torch.Tensor.contiguous])
def test_results_are_laid_out_as_torch_compile_expects(backend, calls, arrange):
    tokens = Tokens(backend.memory, [(20, 13)] * 2)
    tokens.scale, inputs = 0.2, list(map(arrange, heads_first(tokens)))
    got = aten._scaled_dot_product_flash_attention(*inputs, 0.0, True, scale=0.2)
    tokens.check(got[0].transpose(1, 2), got[1].mT.flatten(0, 1), math.inf, visible=causal)

    def describe(result):
        is_tensor = isinstance(result, torch.Tensor)
        return (result.shape, result.stride(), result.dtype) if is_tensor else result

    want = aten._scaled_dot_product_flash_attention(*(t.to("meta") for t in inputs), 0.0, True)
    assert list(map(describe, got)) == list(map(describe, want))
    assert len(calls) == 1


def test_varlen_attn(backend, calls):
    tokens = Tokens(backend.memory, heads=(4, 4))
    out, lse = varlen_attn(*ragged(tokens), window_size=(6, 0), return_aux=AuxRequest(lse=True))
    tokens.check(out, lse.T, visible=window(6, 0))
    assert len(calls) == 1


def test_used_keys_and_alibi(backend, calls):
    tokens = Tokens(backend.memory)
    q, k, v, q_starts, _, *sizes = ragged(tokens)
    k, v = (tokens.batched(t).flatten(0, 1) for t in (k, v))
    k_starts, slopes = tokens.ints(range(0, len(k) + 1, 96)), tokens.normal(4).abs() / 8
    options = {"seqused_k": tokens.lengths, "alibi_slopes": slopes}
    out, *_ = aten._flash_attention_forward(
        q, k, v, q_starts, k_starts, *sizes, 0.0, False, False, **options
    )
    tokens.check(out, score=alibi(slopes.expand(len(MIXED), 4)))


@pytest.mark.skipif(torch.__version__ < "2.12", reason="varlen_attn has no pages yet")
def test_pages_into_a_given_tensor(backend, calls):
    tokens = Tokens(backend.memory)
    q, k, v, q_starts, _, *sizes = ragged(tokens)
    arguments = (q, tokens.paged(k), tokens.paged(v), q_starts, None, *sizes)
    options = {"seqused_k": tokens.lengths, "block_table": tokens.table, "enable_gqa": True}
    tokens.check(varlen_attn(*arguments, **options))
    out = tokens.nans(*q.shape)
    registry.varlen.varlen_attn_out(out, *arguments, num_splits=1, **options)
    tokens.check(out)
    assert len(calls) == 2


@pytest.mark.devices("cpu")
def test_training_goes_to_the_kernel_that_torch_had(backend, calls):
    tokens = Tokens(backend.memory, [(20, 20)] * 2, heads=(4, 4))
    assert (aten._scaled_dot_product_flash_attention(*heads_first(tokens), 0.5)[0] == 1.5).all()
    tokens.v.requires_grad_()
    for out in (
        aten._scaled_dot_product_flash_attention(*heads_first(tokens))[0],
        varlen_attn(*ragged(tokens)),
    ):
        assert out.requires_grad
        assert (out == 1).all()
    assert not calls


@pytest.mark.devices("cpu")
def test_restoring_gives_torch_its_kernel_back(backend, calls):
    tokens = Tokens(backend.memory, heads=(4, 4))
    assert registry.current_flash_attention_impl() == "attnc"
    registry.restore_flash_attention_impl()
    assert (varlen_attn(*ragged(tokens)) == 1).all()
    for _ in range(2):
        sdpa.activate()
    tokens.check(varlen_attn(*ragged(tokens), window_size=(6, 0)), visible=window(6, 0))
    assert len(calls) == 1


@pytest.mark.devices("cuda")
@pytest.mark.parametrize("dropout", [0.0, 0.5])
def test_training_has_the_bits_of_torchs_own(backend, calls, dropout):
    inputs = heads_first(Tokens(backend.memory, [(40, 40)] * 2, heads=(4, 4)))

    def train():
        torch.manual_seed(0)
        leaves = [t.detach().requires_grad_() for t in inputs]
        with registry.sdpa_kernel(registry.SDPBackend.FLASH_ATTENTION):
            out = torch.nn.functional.scaled_dot_product_attention(*leaves, dropout_p=dropout)
        return out, *torch.autograd.grad(out.square().sum(), leaves)

    got = train()
    registry.restore_flash_attention_impl()
    assert all(map(torch.equal, got, train()))
    assert not calls


@pytest.mark.devices("cuda")
def test_scaled_dot_product_attention(backend, calls):
    tokens = Tokens(backend.memory, [(40, 40)] * 2, size=60)
    with registry.sdpa_kernel(registry.SDPBackend.FLASH_ATTENTION):
        out = torch.nn.functional.scaled_dot_product_attention(
            *heads_first(tokens), is_causal=True, enable_gqa=True
        )
    tokens.check(out.transpose(1, 2), visible=causal)
    assert len(calls) == 1


def test_used_keys_without_starts_are_refused(backend, calls):
    tokens = Tokens(backend.memory, [(20, 20)] * 2)
    inputs = [t.transpose(1, 2) for t in heads_first(tokens)]
    with pytest.raises(attnc.ArgumentError, match=r"'seqused_k' .* needs 'cum_seq_q'"):
        aten._flash_attention_forward(
            *inputs, None, None, 20, 20, 0.0, False, False, seqused_k=tokens.lengths
        )
