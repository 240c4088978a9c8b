"""Small models of any type, with the same few sizes so that they share their kernels."""

import contextlib
import copy
import importlib.util
import inspect
import re

import torch
import transformers
from transformers.models.auto import modeling_auto

VOCABULARY, WIDTH, HEADS, WINDOW = 128, 64, 4, 6
MOST_PARAMETERS = 100_000_000

# The first pattern that matches a field's whole name gives its value.
LENGTHS = {
    r"(\w+_)?vocab_size(_per_layer_input|_base)?|encoder_hash_byte_group_vocab": VOCABULARY,
    r"sliding_window(_size)?|local_attention|attention_window(_size)?|keep_window_size": WINDOW,
    r"attention_chunk_size|index_topk|indexer_budget|(mamba_)?chunk_size": 8,
    r"(n_routed|(moe_)?num|num_local|zero)_experts?(_num)?": 4,
    r"num_experts_per_tok(en)?|moe_(topk|k)|top_k_experts|n_group|o_groups|index_kpool": 2,
    r"topk_group|indexer_kv_heads|index_num_heads": 1,
    r"\w*(intermediate_(size|dim)|ffn_dim|ffn_hidden_size|feedforward)\w*": WIDTH,
    r"d_ff|dff|dim_ff|d_inner|mlp_dim|moe_hidden_size|share_expert_dim": WIDTH,
    r"num_queries|num_denoising": 10,
    r"mm_tokens_per_image|num_query_tokens": 4,
    r"upsample_initial_channel": WIDTH,
    r"base_channels": 32,
    r"num_filters": 4,
}
WIDTHS = {
    r"\w*(key_value|kv)_(attention_)?heads|num_query_groups|linear_num_key_heads": HEADS // 2,
    r"n_head|(\w+_)?(attention|n|num|value)_heads": HEADS,
    r"qk_(no|ro)pe_head_dim|rotary_dim": WIDTH // HEADS // 2,
    r"(\w+_)?head_dim|d_kv|d_head|dim_head|kv_channels|mamba_d_head": WIDTH // HEADS,
    r"\w+_lora_rank|(mamba_d|ssm)_state(_size)?|hidden_size_per_layer_input|hc_lowrank": 16,
    r"(\w+_)?(hidden_(size|dim)|embed_dim)(_global)?|d_model|n_embd|emb_dim|dim": WIDTH,
    r"embedding_(size|dim)|projection_(dim|size)|\w*_(in|out)put_dims?|\w+_proj_dims?": WIDTH,
    r"lru_width|mamba_d_ssm|pooler_output_size|adapter_(in_dim|out_dim|input_size)": WIDTH,
    r"upsample_groups|codebook_dim|out_hidden_size": WIDTH,
    r"(mamba_)?n_groups|(mamba_)?expand": 1,
}
DEPTH = r"(\w+_)?(num_hidden|n|num|encoder|decoder)_layers|n_layer|depth|layers"
# Fields that are off by default, and matter to attention.
SWITCHES = {"sliding_window": WINDOW, "use_sliding_window": True, "max_window_layers": 1}
# Fields that have no default that works.
MISSING = {
    "num_key_value_heads": HEADS // 2,
    "head_dim": WIDTH // HEADS,
    "n_routed_experts": 4,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": WIDTH,
    "vocab_size": VOCABULARY,
    "pad_token_id": 0,
    "decoder_start_token_id": 1,
    "prediction_length": 4,
    "n_shared_experts": 1,
    "top_k_experts": 2,
    "indexer_n_heads": 2,
    "indexer_kv_heads": 1,
    "indexer_head_dim": WIDTH // HEADS,
    "indexer_budget": 8,
    "indexer_compress_ratio": 2,
    "vocabulary_map": {"<image>": VOCABULARY - 1, "<|extra_200|>": VOCABULARY - 2},
}

_ROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [3, 3, 2]}
# What the rules above get wrong.
EXCEPTIONS = {
    "bamba": {"attn_layer_indices": [1]},
    "blt": {"use_cache": False},
    "cohere_compass_text": {"rope_parameters": {"full_attention": _ROPE}},
    "dbrx": {"attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0}},
    "deepseek_v4": {
        "compress_rates": {"compressed_sparse_attention": 2, "heavily_compressed_attention": 8},
        "index_topk": 4,
    },
    "deepseek_ocr2_text": {"mlp_layer_types": ["dense", "sparse"]},
    "dory": {"num_hidden_layers": 4, "n_input_layers": 1, "n_recurrent_layers": 2}
    | {"n_output_layers": 1, "layer_types": ["sliding_attention", "full_attention"] * 2},
    "granite4_vision": {"deepstack_layer_map": [[-1, 0]], "downsample_rate": "1/2"},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"]},
    "kolibri1_1": {"index_num_local_tokens": 2, "index_num_sink_tokens": 1}
    | {"index_pool_size": 16, "index_compression": 4, "index_num_heads": HEADS // 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "longcat_flash": {"head_dim": 8, "num_key_value_heads": HEADS},
    "minimax_m3_vl_text": {"layer_types": ["full_attention", "indexed_attention"]}
    | {"index_n_heads": HEADS // 2, "index_block_size": 4, "index_topk_blocks": 2},
    "owlv2_text_model": {"max_position_embeddings": 32},
    "owlvit_text_model": {"max_position_embeddings": 32},
    "pix2struct_text_model": {"initializer_range": 0.02},
    "qwen3_omni_moe": {"enable_audio_output": False},
    "qwen3_omni_moe_talker_text": {"shared_expert_intermediate_size": WIDTH},
    "reformer": {"is_decoder": True},
    "t5gemma2_decoder": {"dropout_rate": 0.0},
    "t5gemma2_text": {"dropout_rate": 0.0},
    "vitpose_backbone": {"part_features": 16, "image_size": (64, 64), "num_experts": 1},
    "xmod": {"default_language": "en_XX"},
    "zamba": {
        "attention_hidden_size": 2 * WIDTH,
        "attention_head_dim": 32,
        "num_hidden_layers": 4,
        "layers_block_type": ["linear_attention", "hybrid"] * 2,
    },
    "zaya": {"num_experts_per_tok": 1},
    "moonshine_streaming": {"num_key_value_heads": HEADS},
    "musicgen_decoder": {"num_codebooks": 1},
    "musicgen_melody_decoder": {"num_codebooks": 1},
}

# The class for a type comes from the first of these that has one.
TASKS = [
    modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    modeling_auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING,
    modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
    modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING,
    modeling_auto.MODEL_FOR_TEXT_TO_WAVEFORM_MAPPING,
    modeling_auto.MODEL_MAPPING,
]


def model_class(config_class):
    """None for a config that only describes some layers of another type's model."""
    for task in TASKS:
        if config_class in task:
            # A mapping may name a class that its package does not export.
            with contextlib.suppress(ValueError):
                found = task[config_class]
                return found[0] if isinstance(found, tuple) else found
    for name, value in vars(_modeling(config_class)).items():
        is_model = getattr(value, "config_class", None) is config_class
        if is_model and not re.search("Pre[Tt]rainedModel", name):
            return value
    return None


def _modeling(config_class):
    """The module with the models of a config, or else the config's own."""
    name = config_class.__module__.replace(".configuration_", ".modeling_")
    return importlib.import_module(
        name if importlib.util.find_spec(name) else config_class.__module__
    )


def _value(rules, name):
    return next((value for rule, value in rules.items() if re.fullmatch(rule, name)), None)


def _shrunk(config, narrow, shallow, grouped):
    """A config of the same class. Fields that follow from others are left to its constructor."""
    if config.model_type == "timm_backbone":
        sizes = {"embedding_size": 8, "hidden_sizes": [8] * 4, "depths": [1] * 4}
        return transformers.ResNetConfig(**sizes, out_indices=config.out_indices)
    parameters = inspect.signature(type(config)).parameters
    # The stages of a hierarchical model have widths and head counts that depend on each other.
    narrow = narrow and not {"depths", "blocks_per_stage"} & {*parameters}
    saved = config.to_dict()
    fields = {name: vars(config).get(name, saved.get(name)) for name in parameters}
    changes = {}
    for name, value in fields.items():
        default = parameters[name].default
        if isinstance(value, transformers.PreTrainedConfig):
            changes[name] = _shrunk(value, narrow, shallow, grouped)
        elif name in SWITCHES and not value:
            changes[name] = SWITCHES[name]
        elif value is None and name in MISSING and (narrow or "head" not in name):
            changes[name] = MISSING[name]
        elif re.search("_token_(id|index)$", name) and type(value) is int:
            # Special tokens stay apart from each other, and from those of the inputs.
            changes[name] = value if value < 3 else VOCABULARY - 1 - len(changes) % 40
        elif type(value) is int and value > 0:
            small = _value(SWITCHES | LENGTHS | (WIDTHS if narrow else {}), name)
            if small is not None or value != default:
                changes[name] = small or value
        elif default is not None and value is not None and value != default:
            changes[name] = value

    if shallow:
        _drop_layers(fields, changes)
    if narrow:
        _fit_to_width(type(config), fields, changes, grouped)
    if "use_sliding_window" in fields:
        changes.pop("layer_types", None)
    if fields.get("out_indices") or "out_indices" in saved:
        _keep_last_stages(config.out_indices, changes)
    return type(config)(**changes | EXCEPTIONS.get(config.model_type, {}))


def _drop_layers(fields, changes):
    """Keeps enough of them to have one of each kind."""
    for name, depth in fields.items():
        if not (re.fullmatch(DEPTH, name) and type(depth) is int and depth > 2):
            continue
        lists = {n: v for n, v in fields.items() if isinstance(v, list | tuple) and len(v) == depth}
        firsts = [v.index(kind) for v in lists.values() for kind in v if isinstance(kind, str)]
        changes[name] = few = max([1, *firsts]) + 1
        if "num_kv_shared_layers" in fields:
            changes[name], changes["num_kv_shared_layers"] = min(2 * few, depth), few
        if "first_k_dense_replace" in fields:
            changes["first_k_dense_replace"] = 1
        changes |= {key: value[: changes[name]] for key, value in lists.items()}


def _fit_to_width(config_class, fields, changes, grouped):
    if not grouped:
        changes |= {name: HEADS for name in changes if re.search("(key_value|kv)_heads", name)}
    if "global_head_dim" in inspect.getsource(config_class):
        changes.pop("per_layer_config", None)
        changes["global_head_dim"] = 2 * WIDTH // HEADS
    rope, patch = fields.get("rope_parameters"), fields.get("patch_size")
    if isinstance(rope, dict) and "mrope_section" in inspect.getsource(_modeling(config_class)):
        changes["rope_parameters"] = _with_sections(rope, "qk_rope_head_dim" in fields)
    if type(fields.get("image_size")) is int:
        changes["image_size"] = 4 * patch if type(patch) is int and patch > 8 else 64


def _keep_last_stages(stages, changes):
    """A backbone gives as many feature maps as before."""
    changes.pop("out_features", None)
    changes["out_indices"] = list(stages)
    if depth := changes.get("num_hidden_layers"):
        changes["num_hidden_layers"] = depth = max(depth, len(stages))
        changes["out_indices"] = list(range(depth + 1))[-len(stages) :]


def _with_sections(rope, is_latent):
    """Multimodal positions divide a head's pairs of columns among time, height and width."""
    if "rope_type" not in rope:
        return {kind: _with_sections(value, is_latent) for kind, value in rope.items()}
    share = 0.5 if is_latent else rope.get("partial_rotary_factor") or 1
    pairs = int(WIDTH // HEADS * share) // 2
    return rope | {"mrope_section": [pairs // 3, pairs // 3, pairs - pairs // 3 * 2]}


def configs(config_class):
    """Ever less shrunk configs, as functions that may raise."""
    for narrow, shallow, grouped in [(1, 1, 1), (1, 1, 0), (1, 0, 1), (0, 1, 1), (0, 0, 1)]:
        yield lambda how=(narrow, shallow, grouped): _shrunk(config_class(), *how)


def build(cls, config, implementation):
    torch.manual_seed(0)
    model = cls._from_config(
        copy.deepcopy(config), attn_implementation=implementation, dtype=torch.float32
    )
    return model.eval()


def eager_model(cls, config, size):
    """Has weights that make attention peaked, and no gate that shuts it out."""
    if size > MOST_PARAMETERS:
        raise ValueError(f"{size} parameters are left")
    model = build(cls, config, "eager")
    for weight in model.parameters():
        if not weight.is_floating_point() or not weight.numel():
            continue
        if weight.dim() > 1:
            inputs = weight[0].numel() if weight.dim() > 3 else weight.shape[1]
            weight.normal_(std=1.2 * max(inputs, WIDTH) ** -0.5)
        else:
            noise = 0.2 * torch.rand_like(weight.nan_to_num_().clamp_(-10, 10))
            weight.copy_(torch.where(weight.abs() < 1e-3, noise, weight * (0.9 + noise)))
    return model
