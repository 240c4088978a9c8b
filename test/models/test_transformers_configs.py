"""`attn-compile --model` against the calls that transformers' own model classes make."""

import copy
import dataclasses
import json
import re
import subprocess

import pytest
from recording import Call, record
from transformers import CONFIG_MAPPING

from attnc._runtime.compiler import compiler_path

# They compute attention themselves, so there is no call to see. test_model.py has them.
WITHOUT_CALLS = {"bloom", "mpt", "xglm"}
EXPERTS = {"n_routed_experts": 4, "num_experts_per_tok": 2, "n_shared_experts": 1}
ROPE = {"rope_type": "default", "rope_theta": 1e4}
HALF_ROTARY = {"head_dim": 128, "rope_parameters": ROPE | {"partial_rotary_factor": 0.5}}
TWO_LAYERS = {"num_hidden_layers": 2}
# What a default configuration lacks to be a model with attention, of sizes that attnc takes.
REPAIRS = {
    "bamba": {"attn_layer_indices": [1]},
    "chameleon": {"vocabulary_map": {"<image>": 1}},
    "cohere_compass_text": {"rope_parameters": {"full_attention": ROPE}},
    "dbrx": {"attn_config": {"rope_theta": 1e4, "clip_qkv": 8.0}, "d_model": 2048},
    "deepseek_v2": EXPERTS | {"moe_intermediate_size": 64},
    "dots1": EXPERTS,
    "gemma4_unified_text": {"num_kv_shared_layers": 0},
    "glm4_moe": {"head_dim": 128},
    "glm4v_moe_text": HALF_ROTARY,
    "glm4v_text": {"rope_parameters": HALF_ROTARY["rope_parameters"]},
    "granitemoehybrid": TWO_LAYERS | {"layer_types": ["mamba", "attention"]},
    "hunyuan_v1_dense": {"head_dim": 128},
    "hunyuan_v1_moe": {"head_dim": 128},
    "hunyuan_vl_text": {"head_dim": 128, "rope_parameters": ROPE | {"mrope_section": [16] * 4}},
    "lfm2_moe": TWO_LAYERS | {"layer_types": ["conv", "full_attention"]},
    "ministral": {"head_dim": 128},
    "nemotron": {"num_key_value_heads": 8},
    "qwen3_omni_moe_text": {"head_dim": 128},
    "qwen4_exp_text": {"indexer_n_heads": 4, "indexer_kv_heads": 1, "indexer_head_dim": 256}
    | {"indexer_budget": 2048, "indexer_compress_ratio": 4},
    "step3p5": TWO_LAYERS
    | {
        "layer_types": ["full_attention", "sliding_attention"],
        "sliding_window": 512,
        "attention_other_setting": {"num_attention_heads": 96},
    },
}
NESTS = ("text_config", "llm_config", "language_config", "thinker_config")
# Each is tried on the models that declare its fields.
CHANGES = [
    {"num_key_value_heads": 1},
    {"head_dim": 64},
    {"v_head_dim": 32},
    {"sliding_window": 64},
    {"sliding_window": 64, "use_sliding_window": True, "max_window_layers": 1},
    {"attn_logit_softcapping": 30.0},
    {"attn_logit_softcapping": None},
    {"attention_k_eq_v": True},
    {"use_bidirectional_attention": True},
    {"multi_query": False},
    {"new_decoder_architecture": True, "num_kv_heads": 1},
]


class RefusedError(Exception):
    pass


def read(fields):
    """The calls of the unpaged, unpadded prefills that the file's bundle would have."""
    command = [compiler_path(), "--model=-", "--print-program", "--dtype=bfloat16"]
    result = subprocess.run(command, input=json.dumps(fields), capture_output=True, text=True)
    if result.returncode == 1:
        raise RefusedError(result.stderr)
    result.check_returncode()
    pattern = r"@prefill_bf16_h(\d+)_kv(\d+)_batched_k(\d+)bf16_v(\d+)bf16_(\w+)"
    return {
        Call(*map(int, sizes), frozenset(features.split("_")) - {"causal"})
        for *sizes, features in re.findall(pattern, result.stdout)
        if "left_padding" not in features
    }


def saved(config):
    return json.loads(config.to_json_string(use_diff=False))


def language_model(config):
    for name in NESTS:
        if hasattr(inner := getattr(config, name, None), "model_type"):
            return language_model(inner)
    return config


def repair(config):
    if config.model_type in REPAIRS:
        return type(config)(**copy.deepcopy(REPAIRS[config.model_type]))
    for name in NESTS:
        if hasattr(inner := getattr(config, name, None), "model_type"):
            setattr(config, name, repair(inner))
    return config


def default_configs():
    """By model type, the nested language models too."""
    configs = {}
    for name in CONFIG_MAPPING:
        try:
            config = CONFIG_MAPPING[name]()
        except Exception:  # It has no default, or needs a library that is not installed.
            continue
        configs[name] = config = repair(config)
        configs.setdefault(language_model(config).model_type, language_model(config))
    return configs


CONFIGS = default_configs()


def is_known(name):
    try:
        read({"model_type": name})
    except RefusedError as error:
        return "'model_type'" not in str(error)
    return True


KNOWN = [
    name for name in CONFIGS if language_model(CONFIGS[name]) is CONFIGS[name] and is_known(name)
]


def test_the_common_families_are_known():
    assert {"llama", "mistral", "qwen3", "gemma4_text", "gpt_oss", "deepseek_v3"} <= set(KNOWN)


@pytest.mark.parametrize("name", CONFIGS)
def test_default_config_is_right_or_refused_by_name(name):
    config = language_model(CONFIGS[name])
    if config.model_type not in KNOWN:
        with pytest.raises(RefusedError, match="'model_type' must be"):
            read(saved(CONFIGS[name]))
    elif getattr(config, "use_bidirectional_attention", None) is True:
        with pytest.raises(RefusedError, match="'use_bidirectional_attention' must be"):
            read(saved(CONFIGS[name]))
    elif config.model_type not in WITHOUT_CALLS:
        calls = record(copy.deepcopy(config))
        assert calls
        assert calls <= read(saved(CONFIGS[name]))


def variations(config):
    """Files that leave out all they can, as nested ones do."""
    declared = {field.name for field in dataclasses.fields(config)}
    needed = r"hidden_size|n_embd|d_model|qk_(no|ro)pe_head_dim|num_attention_heads|n_heads?"
    bare = {name: value for name, value in saved(config).items() if re.fullmatch(needed, name)}
    bare |= {"model_type": config.model_type, **REPAIRS.get(config.model_type, {})}
    yield bare
    # This tells a default size from one that follows from the others.
    yield {name: value * 2 if re.search("heads?$", name) else value for name, value in bare.items()}
    yield from (bare | change for change in CHANGES if change.keys() <= declared)


@pytest.mark.parametrize("name", [name for name in KNOWN if name not in WITHOUT_CALLS])
def test_other_sizes_and_switches_are_right_or_refused(name):
    compared = 0
    for fields in variations(CONFIGS[name]):
        try:
            written = read(fields)
        except RefusedError:
            continue
        try:
            config = type(CONFIGS[name]).from_dict(copy.deepcopy(fields))
            whole = saved(config)
            calls = record(config)
        except Exception:  # transformers does not take this variation.
            continue
        assert calls <= written, fields
        assert calls <= read(whole), fields
        compared += 1
    assert compared
