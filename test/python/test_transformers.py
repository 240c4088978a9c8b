"""`attnc.transformers`, against eager attention."""

import pytest
import torch
import transformers
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer

import attnc
import attnc.transformers

pytestmark = pytest.mark.devices("cpu", "cuda")

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TINY = {
    "vocab_size": 128,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    # Large weights make attention peaked, so that a wrong mask shows.
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
MODELS = {
    "llama": {},
    "gemma2": {"sliding_window": 6, "attn_logit_softcapping": 3.0, "query_pre_attn_scalar": 40},
    "gpt_oss": {"sliding_window": 6, "num_local_experts": 2, "num_experts_per_tok": 2},
}
PROMPTS = [list(range(3, 24)), [90, 7, 45], list(range(100, 60, -3))]
GREEDY = {"do_sample": False, "max_new_tokens": 8}


@pytest.fixture(autouse=True)
def _inference():
    attnc.transformers.register()
    with torch.no_grad():
        yield


def tiny(backend, kind, auto=AutoModelForCausalLM, **changes):
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **TINY | MODELS.get(kind, {}) | changes)
    return auto.from_config(config, attn_implementation="attnc").to(backend.memory).eval()


def through_both(model, run):
    got = run()
    model.set_attn_implementation("eager")
    assert model.config._attn_implementation == "eager"
    return got, run()


def padded(backend, side="left"):
    rows = [torch.tensor(prompt, device=backend.memory) for prompt in PROMPTS]
    ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_side=side)
    return {"input_ids": ids, "attention_mask": (ids != 0).long()}


def assert_close(got, want):
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)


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


@pytest.mark.parametrize("kind", ["llama", "gemma2"])
def test_generate_batch(backend, kind):
    model = tiny(backend, kind)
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
