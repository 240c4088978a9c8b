"""The ways in which the sweep uses a model. Each is a function from a model to tensors."""

import contextlib
import functools
import inspect
import itertools

import torch
import transformers

LENGTH, SHORT = 19, 11
GREEDY = {"do_sample": False, "num_beams": 1, "max_new_tokens": 3}


def _tokens(length=LENGTH):
    """Repeats, for prompt lookup to find."""
    ids = torch.randint(3, 80, (2, 7), generator=torch.Generator().manual_seed(0))
    return ids.repeat(1, length // 7 + 1)[:, :length]


def _padding(side, length):
    is_real = torch.ones(2, length, dtype=torch.long)
    if side:
        is_real[1, : length * (LENGTH - SHORT) // LENGTH] = 0
    return is_real.flip(1) if side == "right" else is_real


def _field(model, names, default):
    """The first of these fields that the config of the model or of a part of it has."""
    configs = [getattr(model.config, key, None) for key in ("vision_config", "audio_config")]
    configs += [model.config, *(getattr(model.config, key) for key in model.config.sub_configs)]
    for config, name in itertools.product(configs, names.split()):
        if value := getattr(config, name, None):
            return value[-1] if isinstance(value, list | tuple) else value
    return default


def _media(model):
    """Guesses at inputs other than text. Eager attention shows which of them the model takes."""
    takes = inspect.signature(model.forward).parameters
    noise = functools.partial(torch.randn, generator=torch.Generator().manual_seed(0))
    size, patch = _field(model, "image_size", 64), _field(model, "patch_size", 16)
    size = size if isinstance(size, int) else 64
    channels, frames = _field(model, "num_channels", 3), _field(model, "num_frames", 2)
    grid, first = torch.tensor([[1, 4, 4]] * 2), next(iter(takes))
    if name := next((n for n in ("image_grid_thw", "grid_thw") if n in takes), None):
        pixels = "pixel_values" if "pixel_values" in takes else first
        for depth in {_field(model, "temporal_patch_size", 1), 1}:
            yield {pixels: noise(32, 3 * depth * patch * patch), name: grid}
        yield {pixels: noise(32, 3, patch, patch), name: grid}
        if "merge_sizes" in takes:
            yield {pixels: noise(32, 3 * patch**2), name: grid, "merge_sizes": grid[:, 0]}
        yield {pixels: noise(32, _field(model, "patch_temporal", 1) * 3 * patch**2), name: grid}
    for name in {"pixel_values", "pixel_values_videos"} & {*takes}:
        for side in sorted({min(size, 4 * patch), min(size, 256)}, reverse=True):
            yield {name: noise(2, channels, side, side)}
            if "image_sizes" in takes:
                yield {name: noise(2, 3, side, side), "image_sizes": torch.full((2, 2), side)}
            if "image_attention_mask" in takes:
                is_seen = torch.ones(2, LENGTH, 1, dtype=torch.long)
                yield {name: noise(2, 1, 3, side, side), "image_attention_mask": is_seen}
            if "aspect_ratio_ids" in takes:
                ones = torch.ones(2, 1, 4, dtype=torch.long)
                tiles = {"aspect_ratio_ids": ones[..., 0], "aspect_ratio_mask": ones}
                yield {name: noise(2, 1, 4, 3, side, side), **tiles}
            for count in {frames, 1} if side <= 64 else ():
                yield {name: noise(2, count, channels, side, side)}
            yield {name: noise(2, (side // patch) ** 2, 3 * patch * patch)}
        patches = noise(2, 36, 3 * patch * patch)
        if "pixel_position_ids" in takes:
            places = torch.cartesian_prod(*[torch.arange(6)] * 2).expand(2, -1, -1)
            yield {name: patches, "pixel_position_ids": places}
        if "spatial_shapes" in takes:
            shapes, is_real = (
                torch.tensor([[6, 6], [4, 6]]),
                torch.arange(36) < torch.tensor([[36], [24]]),
            )
            yield {name: patches, "spatial_shapes": shapes, "pixel_attention_mask": is_real}
        if "target_sizes" in takes:
            yield {name: noise(1, 3, patch, 32 * patch), "target_sizes": grid[:, 1:]}
    if "input_features" in takes:
        bins = _field(model, "num_mel_bins input_feat_size feature_projection_input_dim", 80)
        for length in (64, 2 * _field(model, "max_source_positions", 100)):
            masks = {n: _padding(None, length) for n in takes if n == "input_features_mask"}
            for shape in ((bins, length), (length, bins), (length, 4 * bins), (length, 128)):
                yield {"input_features": noise(2, *shape), **masks}
        if "feature_lens" in takes:
            yield {"input_features": noise(bins, 300), "feature_lens": torch.tensor([230, 70])}
    if "flattened_patches" in takes:
        patches = noise(2, LENGTH, _field(model, "patch_embed_hidden_size", 1))
        yield {"flattened_patches": torch.cat([torch.ones(2, LENGTH, 2), patches], -1)}
    if "input_values" in takes:
        for shape in ((3840,), (1, 3840), (_field(model, "max_length", 1), 128)):
            yield {"input_values": noise(2, *shape)}
    if "past_values" in takes:
        length = _field(model, "context_length", 32)
        yield {"past_values": noise(2, length, 1)}
        yield {"past_values": noise(2, length)}
        if "freq" in takes:
            flags = {"past_values_padding": 1 - _padding("left", length), "freq": grid[:, :1]}
            yield {"past_values": noise(2, length), **flags}
        length += _field(model, "lags_sequence", 0)
        yield {
            "past_values": noise(2, length),
            "past_observed_mask": torch.ones(2, length),
            "past_time_features": noise(2, length, 0),
        }
    if "input_ids" not in takes and first in ("hidden_states", "inputs_embeds", "query_embeds"):
        states = noise(2, LENGTH, _field(model, "hidden_size", 64))
        yield {first: states} | {n: states for n in takes if n == "encoder_hidden_states"}


def _with_placeholders(model, media):
    """Text in which a token stands for each row of the images' features."""
    features = model.get_image_features(**media).pooler_output
    rows = sum(feature[..., 0].numel() for feature in features) // 2
    ids = _tokens(rows + LENGTH)
    is_image = torch.zeros_like(ids)
    is_image[:, -rows - 3 : -3] = 1
    inputs = {"input_ids": ids.masked_fill(is_image.bool(), model.config.image_token_id)}
    takes = inspect.signature(model.forward).parameters
    return inputs | {n: is_image for n in ("token_type_ids", "mm_token_type_ids") if n in takes}


def _guesses(model):
    takes = inspect.signature(model.forward).parameters
    text = {"input_ids": _tokens()} if "input_ids" in takes else {}
    for media in _media(model):
        if text and hasattr(model, "get_image_features"):
            with contextlib.suppress(Exception):
                yield media | _with_placeholders(model, media)
        if not (text and model.can_generate()) or model.config.is_encoder_decoder:
            yield media | text
    if text:
        yield text
        if "encoder_hidden_states" in takes:
            yield text | {"encoder_hidden_states": torch.randn(2, SHORT, model.config.hidden_size)}
    # Some models need media, but no tokens that stand for them.
    for media in _media(model) if text and model.can_generate() else ():
        yield media | text


def inputs_for(model):
    """Inputs on which the model runs and gives finite numbers."""
    errors = []
    takes = inspect.signature(model.forward).parameters
    for inputs in _guesses(model):
        inputs |= {n: _tokens(9) for n in ("decoder_input_ids", "qformer_input_ids") if n in takes}
        try:
            if _forward(inputs, model)[0].isfinite().all():
                return inputs
            errors.append("the results are not finite")
        except Exception as error:
            errors.append(repr(error)[:150])
    raise ValueError(f"no inputs suit: {', '.join(dict.fromkeys(errors))}")


def _padded(inputs, side):
    sequence = inputs.get("input_ids", next(iter(inputs.values())))
    length = sequence.shape[-1 if "input_values" in inputs else 1]
    return inputs | {"attention_mask": _padding(side, length)}


def _tensors(result):
    if isinstance(result, torch.Tensor):
        return [result] if result.is_floating_point() and result.numel() else []
    parts = result.values() if isinstance(result, dict) else result
    return (
        [t for p in parts for t in _tensors(p)] if isinstance(result, dict | tuple | list) else []
    )


def _forward(inputs, model, **options):
    """Leaves out the rows of padding."""
    outputs = model(**inputs, **options)
    if isinstance(outputs, dict):  # Only eager attention has weights to give.
        outputs = [value for name, value in outputs.items() if "attentions" not in name]
    results = _tensors(outputs)
    if (mask := inputs.get("attention_mask")) is None:
        return results
    return [result[mask.bool()] if result.shape[:2] == mask.shape else result for result in results]


def _generate(inputs, model, **options):
    inputs = {name: value for name, value in inputs.items() if name != "decoder_input_ids"}
    options |= {"output_logits": True, "return_dict_in_generate": True, "disable_compile": True}
    if model.config.is_encoder_decoder:
        options["decoder_start_token_id"] = 1
    return _tensors(model.generate(**inputs, **GREEDY, **options, eos_token_id=None).logits)


def _prompts():
    first, second = _tokens().tolist()
    return [first, second[:SHORT], first[4:7]]


def generate_batch(model):
    """The log-probabilities of the tokens. Small batches divide prompts and mix in decodes."""
    batching = transformers.ContinuousBatchingConfig(
        page_size=8, num_blocks=64, max_batch_tokens=16, return_logprobs=True
    )
    generation = transformers.GenerationConfig(**GREEDY, eos_token_id=-1)
    results = model.generate_batch(_prompts(), generation, batching, progress_bar=False)
    if errors := [result.error for result in results.values() if result.error]:
        raise RuntimeError(errors[0])
    if len(results) != len(_prompts()):
        raise RuntimeError("requests were lost")
    return [torch.tensor(result.logprobs) for result in results.values()]


def generate_one_by_one(model):
    """What `generate_batch` should give."""
    steps = (_generate({"input_ids": torch.tensor([prompt])}, model) for prompt in _prompts())
    return [torch.cat(logits).log_softmax(-1).amax(-1) for logits in steps]


def uses(model, inputs):
    """Some may not apply to the model, and then fail with eager attention too."""
    takes = inspect.signature(model.forward).parameters
    found = {"plain": functools.partial(_forward, inputs)}
    if "attention_mask" in takes:
        for side in ("left", "right"):
            found[f"padded on the {side}"] = functools.partial(_forward, _padded(inputs, side))
    if "logits_to_keep" in takes:
        found["logits_to_keep"] = functools.partial(_forward, inputs, logits_to_keep=4)
    if not model.can_generate():
        return found
    batch = _padded(inputs, "left") if "input_ids" in inputs else inputs
    found["generate"] = functools.partial(_generate, batch)
    static = {"cache_implementation": "static", "max_cache_len": 64}
    found["a static cache"] = functools.partial(_generate, batch, **static)
    if "input_ids" in inputs and not model.config.is_encoder_decoder:
        one = {"input_ids": _tokens()[:1]}
        found["a static cache, unpadded"] = functools.partial(_generate, one, **static)
        found["prompt lookup"] = functools.partial(_generate, one, prompt_lookup_num_tokens=3)
        found["generate_batch"] = generate_batch
    return found
