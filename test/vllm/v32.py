"""A DeepSeek V3.2 with random weights and dense MLPs, and the same model in plain torch."""

import contextlib
import json
import math
from unittest import mock

import torch
from safetensors.torch import save_file
from torch.nn.functional import layer_norm, rms_norm, silu

LATENT, ROTARY, HEAD, BLOCK = 512, 64, 128, 64


def configure(layers, hidden, heads, index_heads=None, topk=None, vocabulary=256, **changes):
    """Without an indexer, it is a DeepSeek V3. One more layer is for drafting tokens."""
    config = {
        "architectures": ["DeepseekV3ForCausalLM"],
        "model_type": "deepseek_v3",
        "vocab_size": vocabulary,
        "hidden_size": hidden,
        "intermediate_size": 2 * hidden,
        "num_hidden_layers": layers,
        "num_nextn_predict_layers": 1,
        "first_k_dense_replace": layers + 1,
        "num_attention_heads": heads,
        "num_key_value_heads": heads,
        "q_lora_rank": hidden * 3 // 4,
        "kv_lora_rank": LATENT,
        "qk_nope_head_dim": HEAD,
        "qk_rope_head_dim": ROTARY,
        "v_head_dim": HEAD,
        "hidden_act": "silu",
        "rms_norm_eps": 1e-6,
        "rope_theta": 10000.0,
        "max_position_embeddings": 16384,
        "tie_word_embeddings": False,
    }
    if topk:
        config |= {"architectures": ["DeepseekV32ForCausalLM"], "model_type": "deepseek_v32"}
        config |= {"index_n_heads": index_heads, "index_head_dim": HEAD, "index_topk": topk}
    return config | changes


def _shapes(config):
    hidden, heads, rank = (config[k] for k in ("hidden_size", "num_attention_heads", "q_lora_rank"))
    words, wide = config["vocab_size"], config["intermediate_size"]
    layer = {
        "input_layernorm": [hidden],
        "self_attn.q_a_proj": [rank, hidden],
        "self_attn.q_a_layernorm": [rank],
        "self_attn.q_b_proj": [heads * (HEAD + ROTARY), rank],
        "self_attn.kv_a_proj_with_mqa": [LATENT + ROTARY, hidden],
        "self_attn.kv_a_layernorm": [LATENT],
        "self_attn.kv_b_proj": [heads * 2 * HEAD, LATENT],
        "self_attn.o_proj": [hidden, heads * HEAD],
        "post_attention_layernorm": [hidden],
        "mlp.gate_proj": [wide, hidden],
        "mlp.up_proj": [wide, hidden],
        "mlp.down_proj": [hidden, wide],
    }
    indexer = {
        "self_attn.indexer.wq_b": [config.get("index_n_heads", 0) * HEAD, rank],
        "self_attn.indexer.wk": [HEAD, hidden],
        "self_attn.indexer.k_norm": [HEAD],
        "self_attn.indexer.weights_proj": [config.get("index_n_heads", 0), hidden],
    }
    drafter = {"enorm": [hidden], "hnorm": [hidden], "eh_proj": [hidden, 2 * hidden]}
    drafter |= {"shared_head.norm": [hidden], "shared_head.head": [words, hidden]}
    drafter["embed_tokens"] = [words, hidden]
    last = config["num_hidden_layers"]
    yield from {"model.embed_tokens": [words, hidden], "model.norm": [hidden]}.items()
    yield "lm_head", [words, hidden]
    # The indexers come last, so that the other weights are the same without them.
    parts = [(i, layer) for i in range(last + 1)] + [(last, drafter)]
    parts += [(i, indexer) for i in range(last + 1) if "index_topk" in config]
    for i, part in parts:
        yield from ((f"model.layers.{i}.{name}", shape) for name, shape in part.items())


class Model:
    def __init__(self, folder, config, dtype, device="cpu"):
        """Saves itself. Scores have a deviation of about 2, so that attention moves the logits."""
        self.config, self.dtype, self.device, self.weights = config, dtype, device, {}
        random = torch.Generator(device).manual_seed(0)
        for name, shape in _shapes(config):
            drawn = torch.randn(shape, generator=random, device=device)
            if name.endswith("k_norm"):
                self.weights[f"{name}.bias"] = (0.1 * drawn.flip(0)).to(dtype)
            if len(shape) == 1:
                drawn = 1 + 0.1 * drawn
            elif "embed" not in name:
                drawn *= (1.4 if "_b_proj" in name else 1) * shape[1] ** -0.5
            self.weights[f"{name}.weight"] = drawn.to(dtype)
        save_file(self.weights, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(config))

    def predict(self, tokens, lists=None, dtype=torch.float32, has_fp8_cache=False):
        """The log-probabilities after each token, and how far `lists` are from the top-k.

        `lists` [layers, tokens, k] are the keys of tokens that cannot see all. Their distance is
        the most by which a key's score is on the wrong side of the k-th, in deviations of its row.
        """
        x = self.weights["model.embed_tokens.weight"][tokens].to(dtype)
        distance = 0.0
        for i in range(self.config["num_hidden_layers"]):
            prefix = f"model.layers.{i}."
            w = {
                name.removeprefix(prefix).removeprefix("self_attn.").removesuffix(".weight"): value
                for name, value in self.weights.items()
                if name.startswith(prefix)
            }
            w = {name: value.to(dtype) for name, value in w.items()}
            normed = _norm(x, w["input_layernorm"])
            low_q = _norm(normed @ w["q_a_proj"].T, w["q_a_layernorm"])
            visible = torch.ones(len(x), len(x), dtype=torch.bool, device=x.device).tril()
            if len(x) > (k := self.config.get("index_topk", math.inf)):
                # A layer may share the list of the one before it.
                if (kinds := self.config.get("indexer_types")) is None or kinds[i] == "full":
                    scores = self._score(w, normed, low_q)[k:].masked_fill(~visible[k:], -math.inf)
                chosen = scores.topk(k).indices if lists is None else lists[i, k:].long()
                visible[k:] = torch.zeros_like(visible[k:]).scatter(1, chosen, True)
                distance = max(distance, _measure_distance(scores, visible[k:], k))
            x = x + _attend(w, normed, low_q, visible, has_fp8_cache)
            normed = _norm(x, w["post_attention_layernorm"])
            gated = silu(normed @ w["mlp.gate_proj"].T) * (normed @ w["mlp.up_proj"].T)
            x = x + gated @ w["mlp.down_proj"].T
        norm, head = (
            self.weights[f"{name}.weight"].to(dtype) for name in ("model.norm", "lm_head")
        )
        return (_norm(x, norm) @ head.T).float().log_softmax(-1), distance

    def _score(self, w, normed, low_q):
        are_neighbours = self.config.get("indexer_rope_interleave", False)
        q = (low_q @ w["indexer.wq_b"].T).unflatten(1, (-1, HEAD))
        k = normed @ w["indexer.wk"].T
        k = layer_norm(k, [HEAD], w["indexer.k_norm"], w["indexer.k_norm.bias"], 1e-6)
        q, k = (
            torch.cat((_rotate(t[..., :ROTARY], are_neighbours), t[..., ROTARY:]), -1).float()
            for t in (q, k[:, None])
        )
        weights = (normed @ w["indexer.weights_proj"].T).float()
        return sum(weights[:, h, None] * (q[:, h] @ k[:, 0].T).relu() for h in range(q.shape[1]))


def _norm(x, weight):
    return rms_norm(x, weight.shape, weight, 1e-6)


def _rotate(x, are_neighbours=True):
    """Of [tokens, heads, ROTARY]. Queries and keys come out in the same order of columns."""
    positions = torch.arange(len(x), device=x.device)[:, None, None]
    angles = positions * 10000.0 ** (-torch.arange(0, ROTARY, 2, device=x.device) / ROTARY)
    a, b = (x[..., ::2], x[..., 1::2]) if are_neighbours else x.chunk(2, -1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat((a * cos - b * sin, b * cos + a * sin), -1).to(x.dtype)


def _attend(w, normed, low_q, visible, has_fp8_cache):
    q = (low_q @ w["q_b_proj"].T).unflatten(1, (-1, HEAD + ROTARY))
    q = torch.cat((q[..., :HEAD], _rotate(q[..., HEAD:])), -1)
    latent, rotary = (normed @ w["kv_a_proj_with_mqa"].T).split([LATENT, ROTARY], -1)
    latent, rotary = _norm(latent, w["kv_a_layernorm"]), _rotate(rotary[:, None])[:, 0]
    if has_fp8_cache:
        latent = latent.to(torch.float8_e4m3fn).to(latent.dtype)
    keys, values = (latent @ w["kv_b_proj"].T).unflatten(1, (-1, 2 * HEAD)).chunk(2, -1)
    heads = []
    for h in range(q.shape[1]):
        scores = q[:, h] @ torch.cat((keys[:, h], rotary), -1).T * (HEAD + ROTARY) ** -0.5
        heads.append(scores.masked_fill(~visible, -math.inf).softmax(-1) @ values[:, h])
    return torch.cat(heads, -1) @ w["o_proj"].T


def _measure_distance(scores, is_chosen, k):
    if (is_chosen.sum(1) != k).any():
        return math.inf
    seen = scores.masked_fill(scores.isinf(), math.nan)
    deviations = (seen - seen.nanmean(1, keepdim=True)).square().nanmean(1, keepdim=True).sqrt()
    above = (scores - scores.topk(k).values[:, -1:]) / deviations
    return float(torch.where(is_chosen, -above, above).max())


class Lists:
    """Notes the top-k that an engine in this process attends to, also within CUDA graphs."""

    def __init__(self, model, blocks):
        config, self.by_prompt = model.config, {}
        shape = (config["num_hidden_layers"] + 1, blocks * BLOCK, config["index_topk"])
        self.by_slot = torch.zeros(shape, dtype=torch.int16, device=model.device)

    @contextlib.contextmanager
    def noting(self):
        from vllm.model_executor.models.utils import extract_layer_index
        from vllm.v1.core.kv_cache_manager import KVCacheManager

        from attnc.vllm.sparse_mla import AttncSparseMLAImpl

        attend, free = AttncSparseMLAImpl.forward_mqa, KVCacheManager.free

        def note_and_attend(impl, q, kv_cache, metadata, layer):
            count = len(q[0])
            # No request has slot 0.
            slots = metadata.slot_mapping[:count].clamp(min=0)
            table = self.by_slot[extract_layer_index(layer.layer_name)]
            table[slots] = impl.topk_indices_buffer[:count].short()
            return attend(impl, q, kv_cache, metadata, layer)

        def keep_and_free(manager, request, *args, **options):
            (blocks,) = manager.get_block_ids(request.request_id)
            lists = self.by_slot.unflatten(1, (-1, BLOCK))[:, blocks].flatten(1, 2)
            self.by_prompt[tuple(request.prompt_token_ids)] = lists
            return free(manager, request, *args, **options)

        with (
            mock.patch.object(AttncSparseMLAImpl, "forward_mqa", note_and_attend),
            mock.patch.object(KVCacheManager, "free", keep_and_free),
        ):
            yield self


def speculate(drafts):
    """Random drafts would all be wrong, and leave the later tokens of a step unchecked."""
    return {
        "method": "mtp",
        "num_speculative_tokens": drafts,
        "rejection_sample_method": "synthetic",
        "synthetic_acceptance_rates": [0.7] * drafts,
    }


def generate(llm, prompts, count=6):
    from vllm import SamplingParams

    options = {"max_tokens": count, "ignore_eos": True, "logprobs": 20, "detokenize": False}
    prompts = [{"prompt_token_ids": list(tokens)} for tokens in prompts]
    return llm.generate(prompts, SamplingParams(temperature=0, **options), use_tqdm=False)


def compare(model, results, lists=None, has_fp8_cache=False):
    """Figures of how the engine's `results` differ from float32, which is given their `lists`.

    Beside them is the error of plain torch in the model's own type.
    """
    errors, distances = {"engine": [], "torch": []}, []
    for result in results:
        prompt, output = result.prompt_token_ids, result.outputs[0]
        tokens = torch.tensor([*prompt, *output.token_ids[:-1]], device=model.device)
        chosen = lists.by_prompt[tuple(prompt)][:, : len(tokens)] if lists else None
        want, distance = model.predict(tokens, chosen)
        plain, _ = model.predict(tokens, chosen, model.dtype, has_fp8_cache)
        want, plain = want[len(prompt) - 1 :].cpu(), plain[len(prompt) - 1 :].cpu()
        distances.append(distance)
        for i, step in enumerate(output.logprobs):
            got, words = torch.tensor([entry.logprob for entry in step.values()]), list(step)
            errors["engine"].append(got - want[i, words])
            errors["torch"].append(plain[i, words] - want[i, words])
    figures = {"distance": max(distances)}
    for name, pieces in errors.items():
        sizes = torch.cat(pieces).abs()
        figures |= {f"{name}_mean": float(sizes.mean()), f"{name}_max": float(sizes.max())}
    return figures
