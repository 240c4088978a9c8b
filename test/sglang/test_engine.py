"""Whole engines on the CPU, against transformers' eager attention."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from tiny_models import TINY
from transformers import AutoConfig, AutoModelForCausalLM

# With 32 tokens a step, the first is divided. The second round finds its prefix in the cache.
ROUNDS = [[list(range(3, 80)), [90, 7, 45]], [[*range(3, 60), 101, 102]]]
WINDOWED = {"sliding_window": 20, "attn_logit_softcapping": 3.0, "hidden_act": "gelu_pytorch_tanh"}
LATENT = {"num_key_value_heads": 4, "q_lora_rank": 32, "initializer_range": 0.08}
# On a CPU, SGLang cannot cap the final logits, and has only YaRN for DeepSeek.
WINDOWED["final_logit_softcapping"] = None
LATENT["max_position_embeddings"] = 256
LATENT["rope_parameters"] = {
    "rope_type": "yarn",
    "rope_theta": 1e4,
    "factor": 4.0,
    "original_max_position_embeddings": 64,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
}
# MLA has no float32; 0.02 is about ten units of rounding in its logits.
PRECISION = {"float32": 1e-3, "float16": 0.02}


@pytest.mark.parametrize(
    ("kind", "fields", "dtype", "page_size"),
    [
        ("llama", {}, "float32", 1),
        ("gemma2", WINDOWED, "float32", 16),
        ("deepseek_v3", LATENT, "float16", 1),
    ],
    ids=["llama", "gemma2", "deepseek_v3"],
)
def test_greedy_tokens_and_their_probabilities(tmp_path, kind, fields, dtype, page_size):
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **TINY | {"eos_token_id": 1} | fields)
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    model.to(getattr(torch, dtype)).save_pretrained(tmp_path)
    options = {"model_path": str(tmp_path), "dtype": dtype, "page_size": page_size}
    script, output = Path(__file__).with_name("engine.py"), tmp_path / "results.json"
    command = [sys.executable, script, json.dumps(options), json.dumps(ROUNDS), output]
    subprocess.run(command, check=True, start_new_session=True)

    results = json.loads(output.read_text())
    assert results[-1]["cached_tokens"] >= 48
    for prompt, result in zip([*ROUNDS[0], *ROUNDS[1]], results, strict=True):
        got, tokens, _ = zip(*result["output_token_logprobs"], strict=True)
        with torch.no_grad():
            logits = model.float()(torch.tensor([[*prompt, *tokens[:-1]]])).logits
        want = logits[0, -len(tokens) :].log_softmax(-1)
        for expected in (want[range(len(tokens)), tokens], want.amax(-1)):
            torch.testing.assert_close(torch.tensor(got), expected, rtol=0, atol=PRECISION[dtype])
