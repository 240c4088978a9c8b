"""A whole engine of Gemma 3 with its vision tower, against transformers' eager attention."""

import torch
from engines import TINY, check, generate, serving
from PIL import Image
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    AutoModelForImageTextToText,
    Gemma3Config,
    Gemma3ImageProcessor,
    Gemma3Processor,
    PreTrainedTokenizerFast,
)

IMAGE_TOKENS = 16
MARKS = {
    "boi_token": "<start_of_image>",
    "eoi_token": "<end_of_image>",
    "image_token": "<image_soft_token>",
}
NEWLINES = ["\n" * count for count in range(1, 5)]
WORDS = ["<pad>", "<eos>", "<bos>", *MARKS.values(), *NEWLINES, *map(str, range(118))]


def save_processor(folder):
    words = Tokenizer(models.WordLevel({word: id for id, word in enumerate(WORDS)}, "<pad>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    words.add_tokens(NEWLINES)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=words,
        pad_token="<pad>",
        eos_token="<eos>",
        bos_token="<bos>",
        extra_special_tokens=MARKS,
    )
    images = Gemma3ImageProcessor(size={"height": 32, "width": 32})
    processor = Gemma3Processor(images, tokenizer, image_seq_length=IMAGE_TOKENS)
    processor.save_pretrained(folder)
    return processor


def save_model(folder):
    layers = {"layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
    sizes = {"num_hidden_layers": 3, "head_dim": 64, "num_key_value_heads": 2, "sliding_window": 20}
    config = Gemma3Config(
        text_config=TINY | layers | sizes,
        vision_config=TINY | {"image_size": 32, "patch_size": 8, "vision_use_head": False},
        mm_tokens_per_image=IMAGE_TOKENS,
        **{f"{name}_index": WORDS.index(mark) for name, mark in MARKS.items()},
    )
    model = AutoModelForImageTextToText.from_config(config, attn_implementation="eager").eval()
    # It starts as zeros, which would make all tokens of an image alike.
    torch.nn.init.normal_(model.model.multi_modal_projector.mm_input_projection_weight, std=0.2)
    model.save_pretrained(folder)
    # vLLM knows the names in the published checkpoints.
    weights = load_file(folder / "model.safetensors")
    names = [name.replace("vision_tower.", "vision_tower.vision_model.") for name in weights]
    renamed = {name: t.clone() for name, t in zip(names, weights.values(), strict=True)}
    save_file(renamed, folder / "model.safetensors")
    return model


def test_gemma_3_sees_images(tmp_path):
    torch.manual_seed(0)
    processor, model = save_processor(tmp_path), save_model(tmp_path)
    pictures = [Image.fromarray(p.numpy()) for p in torch.randint(256, (3, 32, 32, 3)).byte()]
    text = " ".join(map(str, range(25)))
    requests = [
        (f"{text} <start_of_image> 7 8 <start_of_image> 9", pictures[:2]),
        (text, []),
        ("<start_of_image> 1 2 3", pictures[2:]),
    ]
    prompts = [
        {"prompt": prompt, "multi_modal_data": {"image": images} if images else {}}
        for prompt, images in requests
    ]
    options = {"skip_tokenizer_init": False, "limit_mm_per_prompt": {"image": 2}}
    with serving(tmp_path, "ATTNC", torch.float32, **options) as llm:
        results = generate(llm, prompts)

    for (_, images), result in zip(requests, results, strict=True):
        assert result.prompt_token_ids.count(model.config.image_token_id) == 16 * len(images)

        def get_logits(tokens, images=images):
            pixels = processor.image_processor(images, return_tensors="pt") if images else {}
            kinds = (tokens == model.config.image_token_id).long()
            return model(tokens, pixels.get("pixel_values"), token_type_ids=kinds).logits

        check(result, get_logits, torch.float32)
