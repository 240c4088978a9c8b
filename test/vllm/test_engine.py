"""Whole engines, with the model runner that GPUs use, against transformers' eager attention."""

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM
from vllm import LLM, SamplingParams
from vllm.distributed import cleanup_dist_env_and_memory

# With 32 tokens a step, the first is divided, and steps mix prompts with decodes.
PROMPTS = [list(range(3, 80)), [90, 7, 45], list(range(100, 60, -3))]
NEW_TOKENS = 6

TINY = {
    "vocab_size": 128,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    # Large weights make attention peaked, so that a wrong mask shows.
    "initializer_range": 0.2,
}
MODELS = {
    "llama": {"head_dim": 64, "num_key_value_heads": 1},
    "gemma2": {
        "head_dim": 64,
        "num_key_value_heads": 2,
        "sliding_window": 20,
        "attn_logit_softcapping": 3.0,
    },
    "deepseek_v3": {"num_key_value_heads": 4, "q_lora_rank": 32, "initializer_range": 0.08},
}
# MLA has no float32; 0.02 is about ten units of rounding in its logits.
PRECISION = {torch.float32: 1e-3, torch.float16: 0.02}


@pytest.mark.parametrize(
    ("kind", "ranks"),
    [("llama", 1), ("gemma2", 1), ("deepseek_v3", 1), ("llama", 2), ("deepseek_v3", 2)],
)
def test_greedy_tokens_and_their_probabilities(tmp_path, kind, ranks):
    """Two ranks share the heads, and also the keys, by decode context parallelism."""
    is_mla = kind == "deepseek_v3"
    dtype = torch.float16 if is_mla else torch.float32
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **TINY | MODELS[kind])
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    model.to(dtype).save_pretrained(tmp_path)

    llm = LLM(
        str(tmp_path),
        attention_backend="ATTNC_MLA" if is_mla else "ATTNC",
        tensor_parallel_size=ranks,
        decode_context_parallel_size=ranks,
        distributed_executor_backend="uni" if ranks == 1 else "mp",
        worker_cls="host.Worker",
        dtype=dtype,
        block_size=16,
        max_model_len=128,
        max_num_seqs=4,
        max_num_batched_tokens=32,
        kv_cache_memory_bytes=1 << 22,
        skip_tokenizer_init=True,
        enforce_eager=True,
        compilation_config={"custom_ops": ["none"]},
    )
    try:
        results = llm.generate(
            [{"prompt_token_ids": prompt} for prompt in PROMPTS],
            SamplingParams(temperature=0, max_tokens=NEW_TOKENS, ignore_eos=True, logprobs=0),
        )
    finally:
        llm.llm_engine.engine_core.shutdown()
        cleanup_dist_env_and_memory()

    for prompt, result in zip(PROMPTS, results, strict=True):
        tokens, steps = list(result.outputs[0].token_ids), result.outputs[0].logprobs
        got = torch.tensor([step[t].logprob for step, t in zip(steps, tokens, strict=True)])
        with torch.no_grad():
            logits = model.float()(torch.tensor([prompt + tokens[:-1]])).logits
        want = logits[0, -NEW_TOKENS:].log_softmax(-1)
        for expected in (want[range(NEW_TOKENS), tokens], want.amax(-1)):
            torch.testing.assert_close(got, expected, rtol=0, atol=PRECISION[dtype])
