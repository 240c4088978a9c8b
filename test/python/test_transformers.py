"""`attnc.transformers`, against eager attention."""

import copy
import pickle
from unittest import mock

import pytest
import torch
import transformers
from packaging.version import Version
from tiny_models import GREEDY, PROMPTS, assert_close, padded, through_both, tiny
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer
from transformers.masking_utils import create_causal_mask

import attnc
import attnc.transformers

pytestmark = pytest.mark.devices("cpu", "cuda")

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MASKS_CACHED_KEYS = Version(transformers.__version__) >= Version("5.24")
"""Whether a layer sees them under `generate_batch`."""


@pytest.fixture(autouse=True)
def _inference():
    attnc.transformers.register()
    with torch.no_grad():
        yield


@pytest.mark.devices("cpu")
def test_a_real_model_generates_the_same_tokens(backend):
    tokenizer = AutoTokenizer.from_pretrained(SMOL, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(
        SMOL, attn_implementation="attnc", dtype=torch.float32
    )
    prompts = ["The capital of France is", "A compiler is a program that turns source code into"]
    inputs = tokenizer(prompts, padding=True, return_tensors="pt")
    got, want = through_both(
        model, lambda: model.generate(**inputs, do_sample=False, max_new_tokens=16)
    )
    assert got.tolist() == want.tolist()
    assert "Paris" in tokenizer.decode(got[0])


@pytest.mark.devices("cuda")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_llama_in_16_bits_is_as_accurate_as_eager(backend, dtype):
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
    model = tiny(backend, "llama", hidden_size=1024, initializer_range=0.04, **heads).to(dtype)
    ids = torch.randint(1, 128, (2, 700), device=backend.memory)

    def logits():
        prefill = model(ids[:, :-1], use_cache=True)
        step = model(ids[:, -1:], past_key_values=prefill.past_key_values)
        return torch.cat([prefill.logits, step.logits], 1).float()

    got, eager = through_both(model, logits)
    model.float()
    exact = logits()
    assert (got - exact).abs().max() <= 2 * (eager - exact).abs().max()
    assert (got - exact).norm() <= 1.1 * (eager - exact).norm()


@pytest.mark.parametrize(
    ("kind", "cache"),
    [
        ("llama", None),
        ("llama", "static"),
        ("gemma2", None),
        ("gemma2", "static"),
        ("gpt_oss", None),
        ("gemma4_text", None),
        ("gemma4_text", "static"),
    ],
)
def test_generate_with_a_padded_batch(backend, kind, cache):
    model = tiny(backend, kind)
    options = {"output_logits": True, "return_dict_in_generate": True, "disable_compile": True}
    got, want = through_both(
        model,
        lambda: model.generate(**padded(backend), **GREEDY, **options, cache_implementation=cache),
    )
    assert_close(got.logits, want.logits)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("llama", {}),
        ("gemma2", {}),
        ("phimoe", {}),
        ("gemma2", {"head_dim": 328}),
        # It makes a mask of its own.
        *([("doge", {})] if MASKS_CACHED_KEYS else []),
    ],
    ids=str,
)
def test_generate_batch(backend, kind, changes):
    model = tiny(backend, kind, **changes)
    # Small batches of tokens divide the prompts, and mix them with decodes.
    batching = transformers.ContinuousBatchingConfig(
        block_size=8, num_blocks=64, max_batch_tokens=16
    )
    generation = transformers.GenerationConfig(**GREEDY, eos_token_id=-1)
    results = model.generate_batch(PROMPTS, generation, batching)
    assert model.config._attn_implementation == "attnc"
    model.set_attn_implementation("eager")
    want = model.generate(**padded(backend), **GREEDY)[:, -8:]
    assert [result.generated_tokens for result in results.values()] == want.tolist()


@pytest.mark.skipif(MASKS_CACHED_KEYS, reason="Doge works in this release")
def test_generate_batch_refuses_masks_that_leave_out_the_cached_keys(backend):
    with pytest.raises(attnc.ArgumentError, match="DogeForCausalLM cannot use generate_batch"):
        tiny(backend, "doge").generate_batch(PROMPTS, transformers.GenerationConfig(**GREEDY))


@pytest.mark.parametrize("kind", ["gemma2", "gemma4_text", "deepseek_v4"])
def test_wide_heads_in_float32(backend, kind):
    sizes = {"global_head_dim" if kind == "gemma4_text" else "head_dim": 512}
    model, right = tiny(backend, kind, **sizes, initializer_range=0.05), padded(backend, "right")
    options = {"output_logits": True, "return_dict_in_generate": True}

    def logits():
        steps = model.generate(**padded(backend), **GREEDY, **options).logits
        return *steps, model(**right).logits[right["attention_mask"].bool()]

    assert_close(*through_both(model, logits))


@pytest.mark.parametrize("kind", ["llama", "bert"])
def test_padding_on_the_right(backend, kind):
    model, inputs = tiny(backend, kind, AutoModel), padded(backend, "right")
    is_real = inputs["attention_mask"].bool()
    assert_close(*through_both(model, lambda: model(**inputs).last_hidden_state[is_real]))


def test_packed_sequences(backend):
    model = tiny(backend, "llama")
    ids = torch.tensor([[token for prompt in PROMPTS for token in prompt]], device=backend.memory)
    positions = torch.cat([torch.arange(len(prompt)) for prompt in PROMPTS])[None].to(ids.device)
    assert_close(
        *through_both(model, lambda: model(ids, position_ids=positions, use_cache=False).logits)
    )


def test_sequences_packed_by_offsets(backend):
    model = tiny(backend, "gemma2")
    rows = [torch.tensor([prompt], device=backend.memory) for prompt in PROMPTS]
    positions = torch.cat([torch.arange(len(prompt)) for prompt in PROMPTS])[None]
    starts = torch.tensor([0, *map(len, PROMPTS)]).cumsum(0).int().to(backend.memory)
    got = model(
        torch.cat(rows, 1),
        position_ids=positions.to(backend.memory),
        cu_seq_lens_q=starts,
        cu_seq_lens_k=starts,
    )
    model.set_attn_implementation("eager")
    assert_close(got.logits, torch.cat([model(row).logits for row in rows], 1))


@pytest.mark.parametrize("use", ["logits_to_keep", "prompt lookup", "static cache"])
def test_queries_that_a_model_drops_leave_the_others_in_place(backend, use):
    model = tiny(backend, "gemma4_text")
    ids = torch.tensor([[5, 6, 7, 8, 9, 10, 11] * 3], device=backend.memory)
    options = GREEDY | {"output_logits": True, "return_dict_in_generate": True}
    static = {"cache_implementation": "static", "max_cache_len": 64, "disable_compile": True}
    run = {
        "logits_to_keep": lambda: model(ids, logits_to_keep=4),
        "prompt lookup": lambda: model.generate(ids, **options, prompt_lookup_num_tokens=3),
        "static cache": lambda: model.generate(ids, **options, **static),
    }[use]
    assert_close(*through_both(model, lambda: run().logits))


@pytest.mark.parametrize("kind", ["gemma2", "gpt_oss", "recurrent_gemma"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_queries_that_see_no_key_get_eagers_results(backend, kind, side):
    model = tiny(backend, kind)
    assert_close(*through_both(model, lambda: model(**padded(backend, side)).logits))


def test_an_encoder_that_does_not_say_that_it_is_one(backend):
    model, ids = tiny(backend, "splinter", AutoModel), padded(backend)["input_ids"][:1]
    assert_close(*through_both(model, lambda: model(ids).last_hidden_state))


def test_an_encoder_that_claims_to_be_causal(backend):
    sizes = {"hidden_size": 256, "intermediate_size": 16, "num_attention_heads": 4}
    config = transformers.Phi4MultimodalVisionConfig(**sizes, num_hidden_layers=1, image_size=56)
    model = transformers.Phi4MultimodalVisionModel._from_config(config, attn_implementation="attnc")
    model, pixels = (
        model.to(backend.memory).eval(),
        torch.randn(1, 3, 56, 56, device=backend.memory),
    )
    assert_close(*through_both(model, lambda: model(pixels).last_hidden_state))


def test_a_window_on_both_sides(backend):
    model = tiny(backend, "modernbert", AutoModel, local_attention=6, head_dim=16)
    assert_close(*through_both(model, lambda: model(**padded(backend, "right")).last_hidden_state))


def test_a_position_bias_over_a_static_cache(backend):
    model, (ids, padding) = tiny(backend, "llama"), padded(backend).values()
    cache = transformers.StaticCache(model.config, max_cache_len=32)
    mask = create_causal_mask(model.config, model.model.embed_tokens(ids), padding, cache)
    q, k, v, bias = (
        torch.randn(3, 4, *shape, device=backend.memory)
        for shape in ((21, 64), (32, 64), (32, 64), (21, 32))
    )
    got, _ = transformers.AttentionInterface()["attnc"](None, q, k, v, mask, position_bias=bias)
    scores = (q @ k.mT / 8 + bias).masked_fill(~mask, torch.finfo().min)
    assert_close(got, (scores.softmax(-1) @ v).transpose(1, 2))


def test_a_layer_without_a_mask_may_say_that_it_is_causal(backend):
    q, k, v = torch.randn(3, 2, 4, 9, 64, device=backend.memory)
    attend, layer = transformers.AttentionInterface()["attnc"], mock.Mock(is_causal=True)
    want = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    assert_close(attend(layer, q, k, v, None)[0], want.transpose(1, 2))
    with pytest.raises(attnc.ArgumentError, match="causal queries are not the keys"):
        attend(layer, q[:, :, 4:], k, v, None)


def test_a_sequence_that_is_all_padding(backend):
    model, inputs = tiny(backend, "llama"), padded(backend)
    inputs["attention_mask"][1] = 0
    assert_close(*through_both(model, lambda: model(**inputs).logits))


def test_a_sink_for_each_query(backend):
    q, k, v = torch.randn(3, 2, 4, 9, 64, device=backend.memory)
    sinks = torch.randn(2, 4, 9, 1, device=backend.memory) + 2
    got, _ = transformers.AttentionInterface()["attnc"](None, q, k, v, None, sinks=sinks)
    weights = torch.cat([q @ k.mT / 8, sinks], -1).softmax(-1)[..., :-1]
    assert_close(got, (weights @ v).transpose(1, 2))


@pytest.mark.parametrize("kind", ["llama", "gemma2", "gpt_oss"])
@pytest.mark.parametrize("rows", [1, 3], ids=["unpadded", "padded"])
def test_generate_neither_makes_nor_reads_a_mask(backend, kind, rows):
    model = tiny(backend, kind)
    inputs = {name: tensor[:rows] for name, tensor in padded(backend).items()}
    with (
        mock.patch("attnc._adapters.adapt.attention", wraps=attnc.attention) as kernel,
        mock.patch("transformers.masking_utils.sdpa_mask") as make_mask,
    ):
        model.generate(**inputs, **GREEDY)
    assert kernel.call_count == 2 * 8
    assert not make_mask.called
    for call in kernel.call_args_list:
        assert call.kwargs["causal"]
        assert call.kwargs.get("mask") is call.kwargs.get("bias") is None


EDITS = {
    "assignment": lambda mask: mask.__setitem__((..., slice(3, 9)), False),
    "view": lambda mask: mask[0].narrow(-1, 3, 6).zero_(),
    "operator": lambda mask: mask.tril_(-1),
    "out": lambda mask: torch.ones(mask.shape, dtype=torch.bool, device=mask.device, out=mask),
    "data": lambda mask: mask.data.fill_(True),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_mask_that_is_edited_in_place(backend, edit, mode):
    model, (ids, padding) = tiny(backend, "llama"), padded(backend).values()
    logits = []
    for name in ("attnc", "sdpa"):
        model.set_attn_implementation(name)
        with mode():
            mask = create_causal_mask(model.config, model.model.embed_tokens(ids), padding, None)
            before = model(ids, attention_mask=mask).logits[:, -1]
            edit(mask)
            logits.append(model(ids, attention_mask=mask).logits[:, -1])
        assert not torch.allclose(before, logits[-1])
    assert_close(*logits)


@pytest.mark.devices("cpu")
def test_a_mask_can_be_read_like_any_tensor(backend):
    model, (ids, padding) = tiny(backend, "gpt_oss"), padded(backend).values()

    def masks():
        embeddings = model.model.embed_tokens(ids)
        return [create_causal_mask(model.config, embeddings, padding, None) for _ in range(5)]

    (a, b, c, d, e), (want, *_) = through_both(model, masks)
    assert a.tolist() == b.numpy().tolist() == want.tolist()
    assert torch.equal(copy.deepcopy(c), want)
    assert torch.equal(pickle.loads(pickle.dumps(d)), want)
    assert torch.equal(torch.cat([e, e]), torch.cat([want, want]))


def test_a_mask_keeps_the_padding_that_it_was_made_with(backend):
    model, (ids, padding) = tiny(backend, "llama"), padded(backend).values()
    want, padding = model(ids, attention_mask=padding).logits[:, -1], padding.bool()
    mask = create_causal_mask(model.config, model.model.embed_tokens(ids), padding, None)
    padding.fill_(True)
    assert_close(model(ids, attention_mask=mask.clone()).logits[:, -1], want)


@pytest.mark.devices("cpu")
def test_a_compiled_model_with_a_static_cache(backend):
    model = tiny(backend, "llama", num_hidden_layers=1)
    options = {"max_new_tokens": 2, "output_logits": True, "return_dict_in_generate": True}
    options |= padded(backend) | {"cache_implementation": "static"}
    want = model.generate(**options).logits
    model.forward = torch.compile(model.forward, fullgraph=True, backend="eager")
    assert_close(model.generate(**options).logits, want)


def test_an_additive_mask_of_the_callers(backend):
    model, ids = tiny(backend, "llama"), padded(backend)["input_ids"]
    mask = torch.randn(3, 1, 21, 21, device=ids.device)
    mask[mask < -0.5] = torch.finfo(mask.dtype).min
    assert_close(*through_both(model, lambda: model(ids, attention_mask=mask).logits))


def test_an_encoder_and_decoder_with_a_position_bias(backend):
    torch.manual_seed(0)
    config = transformers.T5Config(
        vocab_size=128, d_model=32, d_kv=12, d_ff=32, num_layers=1, num_heads=4
    )
    inputs = padded(backend, "right")
    inputs["decoder_input_ids"] = inputs["input_ids"][:, :3]
    models = []
    for name in ("attnc", "eager"):
        torch.manual_seed(0)
        model = AutoModel.from_config(type(config)(**config.to_dict()), attn_implementation=name)
        models.append(model.to(backend.memory).eval())
    assert_close(*(model(**inputs).last_hidden_state for model in models))


def test_what_is_not_supported_raises(backend):
    model, inputs = tiny(backend, "llama", attention_dropout=0.1), padded(backend)
    with pytest.raises(attnc.ArgumentError, match="'output_attentions' is not supported"):
        model(**inputs, output_attentions=True)
    with pytest.raises(attnc.ArgumentError, match="no gradients"), torch.enable_grad():
        model(**inputs)
    with pytest.raises(attnc.ArgumentError, match="'dropout' is not supported"):
        model.train()(**inputs)


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("kind", ["bloom", "mpnet", "longformer"])
def test_a_model_with_attention_of_its_own_is_refused(backend, kind, tmp_path):
    config = AutoConfig.for_model(kind, vocab_size=128, hidden_size=48, num_hidden_layers=1)
    model = AutoModel.from_config(config, attn_implementation="eager")
    model.save_pretrained(tmp_path)
    cause = rf"{type(model).__name__} cannot use .*Attention computes attention itself"
    with pytest.raises(attnc.ArgumentError, match=cause):
        model.set_attn_implementation("attnc")
    assert model.config._attn_implementation == "eager"
    with pytest.raises(attnc.ArgumentError, match=cause):
        AutoModel.from_pretrained(tmp_path, attn_implementation="attnc")
    with pytest.raises(attnc.ArgumentError, match=cause):
        AutoModel.from_config(config, attn_implementation="attnc")


@pytest.mark.devices("cpu")
def test_a_part_is_refused_and_the_others_can_be_named(backend):
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(**vision, num_attention_heads=2),
        text_config=transformers.BloomConfig(vocab_size=128),
    )
    model = AutoModel.from_config(config, attn_implementation="eager")
    for request in ("attnc", {"vision_config": "attnc", "text_config": "attnc"}):
        with pytest.raises(attnc.ArgumentError, match="BloomModel cannot use"):
            model.set_attn_implementation(request)
        assert config._attn_implementation == config.vision_config._attn_implementation == "eager"
    model.set_attn_implementation({"vision_config": "attnc"})
    assert model.vision_tower.config._attn_implementation == "attnc"
    with pytest.raises(attnc.ArgumentError, match="BloomModel cannot use"):
        AutoModel.from_config(config, attn_implementation="attnc")


@pytest.mark.devices("cpu")
def test_a_model_with_a_table_of_attention_classes_is_refused(backend):
    cause = "GIT_SELF_ATTENTION_CLASSES"
    with pytest.raises(attnc.ArgumentError, match=cause), torch.device("meta"):
        AutoModel.from_config(AutoConfig.for_model("git"), attn_implementation="attnc")
