"""Kernels read no keys that transformers' masks hide."""

import pytest
import torch
from tiny_models import tiny
from transformers import StaticCache

import attnc.transformers
from harness.emulator import counting

pytestmark = pytest.mark.devices("emulator")

TOKENS = 1024


@pytest.fixture
def model(backend, device):
    if backend.target != "sm_80":
        pytest.skip("the masks are the same for every target")
    attnc.transformers.register()
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 32}
    with torch.no_grad():
        yield tiny(backend, "llama", num_hidden_layers=1, initializer_range=0.1, **heads).half()


def count_keys(run):
    """How many keys the kernels read, with repeats, and what `run` gives."""
    with counting() as counters:
        result = run()
    return counters.traffic["k"].bytes_read // (32 * 2), result


def check_logits(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=1e-2)


@pytest.mark.parametrize("kind", ["right padding", "packed"])
def test_a_prompt(model, kind):
    ids, at = torch.randint(1, 128, (1, TOKENS)), torch.arange(TOKENS)[None]

    def run(length):
        if kind == "packed":
            return model(ids, position_ids=at % length, use_cache=False).logits
        return model(ids, attention_mask=at < length, use_cache=False).logits

    nearly_all, _ = count_keys(lambda: run(TOKENS - 1))
    read, got = count_keys(lambda: run(128))
    assert read <= nearly_all // 3
    model.set_attn_implementation("eager")
    check_logits(got, run(128))


def test_a_step_on_a_static_cache(model):
    ids = torch.randint(1, 128, (1, 3))

    def run():
        cache = StaticCache(model.config, max_cache_len=TOKENS)
        return [model(ids[:, [step]], past_key_values=cache).logits for step in range(3)][-1]

    read, got = count_keys(run)
    assert read <= 3 * TOKENS // 8
    model.set_attn_implementation("eager")
    check_logits(got, run())
