"""The sparse models of transformers, against eager attention."""

import copy
import math
from unittest import mock

import pytest
import torch
import transformers
from tiny_models import GREEDY, PROMPTS, SPARSE, assert_close, padded, through_both, tiny
from transformers import CONFIG_MAPPING
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

import attnc
import attnc.transformers

pytestmark = pytest.mark.devices("cpu", "cuda")

MINIMAX = "minimax_m3_vl_text"
WITH_LOGITS = {"output_logits": True, "return_dict_in_generate": True, "disable_compile": True}
LEAST = torch.finfo().min


def installed(*kinds):
    return [kind for kind in kinds if kind in CONFIG_MAPPING]


ONE_OF_EACH_WAY = installed("deepseek_v32", "qwen4_text", MINIMAX, "deepseek_v4", "kolibri1_1")


@pytest.fixture(autouse=True)
def _inference():
    attnc.transformers.register()
    with torch.no_grad():
        yield


def attend(*args, **kwargs):
    return ALL_ATTENTION_FUNCTIONS["attnc"](*args, **kwargs)[0]


@pytest.mark.parametrize("kind", installed(*SPARSE))
def test_plain_padded_and_generated(backend, kind):
    if kind == "qwen4_exp_text" and transformers.__version__.startswith("5.17."):
        pytest.skip("its eager attention adds two masks, and so gives NaN for a padded batch")
    model, holed = tiny(backend, kind), padded(backend, "right")
    holed["attention_mask"][0, 4:7] = 0

    def logits():
        batches = ({"input_ids": holed["input_ids"][:1]}, padded(backend), holed)
        steps = model.generate(**padded(backend), **GREEDY, **WITH_LOGITS).logits
        return *steps, *(model(**batch).logits for batch in batches)

    assert_close(*through_both(model, logits))


@pytest.mark.parametrize("kind", installed("deepseek_v32", MINIMAX, "kolibri1_1"))
def test_a_static_cache(backend, kind):
    model = tiny(backend, kind)
    options = GREEDY | WITH_LOGITS | {"cache_implementation": "static", "max_cache_len": 40}
    assert_close(*through_both(model, lambda: model.generate(**padded(backend), **options).logits))


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("kind", installed("deepseek_v32", MINIMAX, "kolibri1_1"))
def test_a_compiled_model(backend, kind):
    model, inputs = tiny(backend, kind), padded(backend) | {"use_cache": False}
    want = model(**inputs).logits
    assert_close(torch.compile(model, fullgraph=True, backend="eager")(**inputs).logits, want)


@pytest.mark.filterwarnings("ignore:.*past_key_values")
@pytest.mark.parametrize("kind", ONE_OF_EACH_WAY)
def test_keys_that_eager_attention_hides_are_not_read(backend, kind):
    """A step of decoding is the same with NaN in their place. A mask would let that through."""
    model, prompt = tiny(backend, kind), torch.arange(3, 100, device=backend.memory)[None]
    model.set_attn_implementation("eager")
    cache = model.generate(prompt, max_new_tokens=1, **WITH_LOGITS)
    step = {"input_ids": prompt[:, :1], "past_key_values": cache.past_key_values}
    want = model(**copy.deepcopy(step), output_attentions=True)
    weights, unread = list(want.attentions), []

    def poison(module, query, key, value, *args, **kwargs):
        is_hidden = weights.pop(0).unflatten(1, (key.shape[1], -1)).sum((2, 3)) == 0
        unread.append(int(is_hidden.sum(-1).min()))
        key, value = (t.masked_fill(is_hidden[..., None], math.nan) for t in (key, value))
        return own(module, query, key, value, *args, **kwargs)

    model.set_attn_implementation("attnc")
    own = ALL_ATTENTION_FUNCTIONS["attnc"]
    with mock.patch.dict(ALL_ATTENTION_FUNCTIONS._global_mapping, attnc=poison):
        assert_close(model(**step).logits, want.logits)
    # Of 98 keys, or of V4's 24 compressed ones.
    assert unread[0] >= (22 if kind == "deepseek_v4" else 87)


def eager(q, k, v, mask):
    k, v = (tensor.repeat_interleave(2, 1) for tensor in (k, v))
    return ((q @ k.mT / 8 + mask).softmax(-1) @ v).transpose(1, 2)


def draw(backend, heads):
    """Lists with repeats and numbers that are no key, and the additive mask of their keys."""
    torch.manual_seed(0)
    q, k, v = (torch.randn(2, *s, 64, device=backend.memory) for s in ((4, 9), (2, 12), (2, 12)))
    lists = torch.randint(-2, 14, (2, heads, 9, 7), device=backend.memory)
    lists[0, 0, 3] = -1
    is_listed = (lists[..., None] == torch.arange(12, device=backend.memory)).any(-2)
    return q, k, v, lists, torch.where(is_listed, 0.0, LEAST).repeat_interleave(heads, 1)


@pytest.mark.parametrize("heads", [1, 2], ids=["shared", "per-head"])
def test_a_mask_that_repeats_the_lists_is_left_out(backend, heads):
    q, k, v, lists, mask = draw(backend, heads)
    with mock.patch("attnc._adapters.adapt.attention", wraps=attnc.attention) as kernel:
        assert_close(attend(None, q, k, v, mask, indices=lists), eager(q, k, v, mask))
    assert kernel.call_args.kwargs.get("mask") is kernel.call_args.kwargs.get("bias") is None


@pytest.mark.parametrize("is_boolean", [False, True], ids=["additive", "boolean"])
def test_a_mask_hides_and_shifts_listed_keys(backend, is_boolean):
    q, k, v, lists, listed = draw(backend, 2)
    terms = torch.randn(2, 4, 9, 12, device=backend.memory)
    is_shown = terms > 0
    terms = torch.where(is_shown, 0.0 if is_boolean else terms, LEAST)
    got = attend(None, q, k, v, is_shown if is_boolean else terms, indices=lists)
    assert_close(got, eager(q, k, v, torch.where(listed == 0, terms, LEAST)))


def test_lists_made_from_a_mask_keep_its_terms(backend):
    q, k, v, _, mask = draw(backend, 1)
    mask += torch.randn_like(mask)
    layer = mock.Mock(indexer=torch.nn.Identity())
    assert_close(attend(layer, q, k, v, mask), eager(q, k, v, mask))


def test_minimax_can_be_switched_to_attnc(backend):
    loaded, inputs = tiny(backend, MINIMAX), padded(backend)
    config = copy.deepcopy(loaded.config)
    model = type(loaded)._from_config(config, attn_implementation="eager").to(backend.memory)
    want = model.eval()(**inputs).logits
    model.config._attn_implementation = "attnc"
    with pytest.raises(attnc.ArgumentError, match="loaded for attnc, or switched to it"):
        model(**inputs)
    model.set_attn_implementation("attnc")
    assert_close(model(**inputs).logits, want)


class OtherBlockAttention(torch.nn.Module):
    def forward(self, *tensors):
        return ALL_ATTENTION_FUNCTIONS["attnc"](self, *tensors, block_indices=tensors[0])


class OtherBlockModel(transformers.LlamaPreTrainedModel):
    def __init__(self, config):
        super().__init__(config)
        self.attention = OtherBlockAttention()


@pytest.mark.devices("cpu")
def test_the_blocks_of_another_model_are_refused(backend):
    with pytest.raises(attnc.ArgumentError, match="OtherBlockAttention passes 'block_indices'"):
        OtherBlockModel._from_config(transformers.LlamaConfig(), attn_implementation="attnc")


@pytest.mark.parametrize("kind", ["deepseek_v32", MINIMAX])
def test_generate_batch_is_refused(backend, kind):
    with pytest.raises(attnc.ArgumentError, match=r"cannot use generate_batch: .*indices'"):
        tiny(backend, kind).generate_batch(PROMPTS, transformers.GenerationConfig(**GREEDY))
