"""Fits `scores.json` to a small open model reading Python's manual. Needs transformers."""

import json
import math
from pydoc_data.topics import topics
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AutoModel, AutoTokenizer

from bench.scores import FIT, FREQUENCIES, Head, shape_keys, shape_queries

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS, HEADS, TILE = 4096, 32, 128
ROWS = torch.arange(2 * TILE, TOKENS, 31)
DISTANCES = ROWS[:, None] - torch.arange(TOKENS)


def record() -> list[Tensor]:
    """The scores of the queries `ROWS`, for heads from all layers."""
    scores: list[Tensor] = []

    def attention(
        _: Any, q: Tensor, k: Tensor, v: Tensor, mask: None, scaling: float, **__: Any
    ) -> tuple[Tensor, None]:
        keys = k[0].repeat_interleave(q.shape[1] // k.shape[1], dim=0)
        scores.extend(q[0, :, ROWS] @ keys.mT * scaling)
        out = torch.nn.functional.scaled_dot_product_attention(
            q, k, v, is_causal=True, scale=scaling, enable_gqa=True
        )
        return out.transpose(1, 2), None

    AttentionInterface.register("record", attention)
    model = AutoModel.from_pretrained(MODEL, dtype=torch.float32, attn_implementation="record")
    text = " ".join((topics["objects"] + topics["execmodel"] + topics["types"]).split())
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokens = tokenizer(text, return_tensors="pt", truncation=True, max_length=TOKENS)
    with torch.no_grad():
        model(tokens.input_ids)
    return [scores[i] for i in torch.linspace(0, len(scores) - 1, HEADS).long()]


def fit(scores: Tensor) -> Head:
    ordinary = (DISTANCES >= 0) & (torch.arange(TOKENS) > 0)
    # A softmax does not see what a whole row has in common.
    scores = (scores - (scores * ordinary).sum(1, True) / ordinary.sum(1, True)).double()
    distances, values = DISTANCES[ordinary], scores[ordinary]
    counts = distances.bincount(minlength=TOKENS)
    means = distances.bincount(values, minlength=TOKENS) / counts.clamp(min=1)

    # Near keys are few but score highest, so each octave of distance weighs the same.
    waves = (torch.arange(TOKENS)[:, None] * FREQUENCIES).cos()
    weighted = waves.T * (counts > 0) / torch.arange(1, TOKENS + 1)
    ridge = 1e-2 * torch.eye(len(FREQUENCIES))
    recency = torch.linalg.solve(weighted @ waves + ridge, weighted @ means)
    profile = waves @ recency
    return Head(
        sink=round(float((scores[:, 0] - profile[ROWS]).mean()), 2),
        spread=round(float((values - profile[distances]).std()), 2),
        recency=[round(amplitude, 2) for amplitude in recency.tolist()],
    )


def imitate(heads: list[Head]) -> list[Tensor]:
    random = torch.Generator().manual_seed(0)
    q = shape_queries(torch.randn(len(ROWS), HEADS, 128, generator=random), ROWS, heads, 1)
    k = shape_keys(torch.randn(TOKENS, 1, 128, generator=random), torch.arange(TOKENS))
    return list(q.transpose(0, 1) @ k[:, 0].T)


def describe(heads: list[Tensor]) -> dict[str, list[float]]:
    """The median, 90th and 99th percentile of what decides how often a softmax rescales."""
    scores = torch.stack(heads).masked_fill(DISTANCES < 0, -math.inf)
    top = scores.amax(-1)
    nearest = scores.masked_fill(DISTANCES >= TILE, -math.inf)
    measures = {
        f"maximum over that of the first {TILE} keys": top - scores[..., :TILE].amax(-1),
        f"maximum over that of the nearest {TILE} keys": top - nearest.amax(-1),
        "maximum over mean": top - scores.nan_to_num(neginf=0).sum(-1) / (ROWS + 1),
    }
    levels = torch.tensor([0.5, 0.9, 0.99])
    return {
        name: [round(x, 1) for x in m.quantile(levels).tolist()] for name, m in measures.items()
    }


def main() -> None:
    recorded = record()
    heads = [fit(scores) for scores in recorded]
    summary = {"model": MODEL, "recorded": describe(recorded), "fitted": describe(imitate(heads))}
    fields = "".join(f' "{name}": {json.dumps(value)},\n' for name, value in summary.items())
    rows = ",\n".join(f"  {json.dumps(head)}" for head in heads)
    FIT.write_text(f'{{\n{fields} "heads": [\n{rows}\n ]\n}}\n')


if __name__ == "__main__":
    main()
