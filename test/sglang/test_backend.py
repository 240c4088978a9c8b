"""SGLang's layers, pools and batches against float64, beyond the cases and bounds of its kit."""

import dataclasses

import pytest
import torch
from sglang.srt.arg_groups.choices import ATTENTION_BACKEND_CHOICES
from sglang.srt.layers.attention.attention_registry import ATTENTION_BACKENDS
from sglang.srt.layers.radix_attention import AttentionType, RadixAttention
from sglang.srt.mem_cache.memory_pool import MHATokenToKVPool, MLATokenToKVPool
from sglang.srt.mem_cache.swa_memory_pool import SWAKVPool
from sglang.srt.model_executor.forward_context import ForwardContext, forward_context
from sglang.srt.model_executor.forward_mode import ForwardMode
from sglang.srt.runtime_context import get_exec
from sglang.srt.speculative.ngram_info import NgramVerifyInput
from sglang.test.kits.attention_unittest.attention_methods import dense_attention as kit
from tokens import DECODES, E4M3, Tokens, causal, softcap, window

import attnc

EXTENDS = ((5, 37), (1, 70), (9, 9))
CONTEXT, SLOTS = 80, 512


class Server:
    """The kit's runner with another pool, and one layer of attention over `tokens`."""

    def __init__(self, tokens, page_size=1, pool=MHATokenToKVPool, cache=None, **options):
        self.tokens, (_, heads, size) = tokens, tokens.q.shape
        kv_heads, cache = tokens.k.shape[1], cache or tokens.dtype
        self.case = kit.DenseAttentionCase(
            "", "attnc", ForwardMode.EXTEND, heads, kv_heads, page_size, (0,) * 3, (1,) * 3
        )
        sizes = {"num_heads": heads, "num_kv_heads": kv_heads, "head_dim": size}
        runner = self.runner = kit.MockModelRunner(
            case=self.case,
            model_config=kit.TinyModelConfig(**sizes, hidden_size=1, context_len=CONTEXT),
            dtype=tokens.dtype,
            device=tokens.device,
            max_context_len=CONTEXT,
            head_dim=size,
        )
        common = {"size": SLOTS, "page_size": page_size, "dtype": cache, "device": tokens.device}
        common["enable_memory_saver"] = False
        if pool is MLATokenToKVPool:
            made = pool(**common, kv_lora_rank=64, qk_rope_head_dim=16, layer_num=1)
        elif pool is SWAKVPool:
            layers = {"swa_attention_layer_ids": [0], "full_attention_layer_ids": [1]}
            made = pool(**common, size_swa=SLOTS, head_num=kv_heads, head_dim=size, **layers)
            slots = torch.arange(SLOTS + page_size, device=tokens.device)
            made.register_mapping(slots.view(-1, page_size).flip(0).flatten())
        else:
            made = pool(**common, head_num=kv_heads, head_dim=size, layer_num=1)
        runner.token_to_kv_pool, runner.use_mla_backend = made, pool is MLATokenToKVPool
        runner.kv_cache_dtype, runner.attention_chunk_size = cache, 16
        runner.init_runner_ids()
        self.backend = ATTENTION_BACKENDS["attnc"](runner)
        self.layer = RadixAttention(
            heads, size, tokens.scale, kv_heads, 0, v_head_dim=tokens.v.shape[-1], **options
        )

    def batch(self, mode, spans):
        """`spans` has each request's cached and new tokens."""
        cached, new = zip(*spans, strict=True)
        case = dataclasses.replace(
            self.case, forward_mode=mode, prefix_lens=cached, extend_lens=new
        )
        place = kit.make_loc_fn(
            "interleaved_pages",
            batch_size=3,
            seq_lens=case.seq_lens,
            prefix_lens=cached,
            page_size=case.page_size,
            max_context_len=CONTEXT,
        )
        return kit._make_forward_batch(
            case, self.runner, max_context_len=CONTEXT, device=self.tokens.device, loc_fn=place
        )

    def attend(self, batch, *tensors, **options):
        with torch.no_grad(), forward_context(ForwardContext(attn_backend=self.backend)):
            out = self.layer(*(t.flatten(1) for t in tensors), batch, **options)
        return out.unflatten(1, (self.tokens.q.shape[1], -1))

    def prepare(self, mode):
        """Caches all but the last step. Returns its batch, and its q, k and v."""
        tokens = self.tokens
        is_new = torch.cat([torch.arange(keys) >= keys - new for new, keys in tokens.sequences])
        earlier = self.batch(
            ForwardMode.EXTEND, [(0, keys - new) for new, keys in tokens.sequences]
        )
        self.backend.init_forward_metadata(earlier)
        k, v = tokens.k[~is_new], tokens.v[~is_new]
        self.attend(earlier, tokens.q[:1].repeat(len(k), 1, 1), k, v)
        batch = self.batch(mode, [(keys - new, new) for new, keys in tokens.sequences])
        return batch, tokens.q, tokens.k[is_new], tokens.v[is_new]

    def run(self, **options):
        is_decode = self.tokens.max_q == 1
        batch, *tensors = self.prepare(ForwardMode.DECODE if is_decode else ForwardMode.EXTEND)
        self.backend.init_forward_metadata(batch)
        return self.attend(batch, *tensors, **options)


steps = pytest.mark.parametrize("sequences", [DECODES, EXTENDS], ids=["decode", "extend"])


def test_the_entry_point_adds_a_choice():
    assert ATTENTION_BACKEND_CHOICES.count("attnc") == 1


@steps
def test_a_soft_cap_and_sinks(device, sequences):
    tokens = Tokens(device, sequences)
    sinks = tokens.normal(4)
    out = Server(tokens, logit_cap=2.0).run(sinks=sinks)
    tokens.check(out, visible=causal, score=softcap(2.0), sinks=sinks)


@steps
@pytest.mark.parametrize("page_size", [1, 16])
def test_a_window_with_a_pool_of_its_own(device, sequences, page_size):
    tokens = Tokens(device, sequences)
    out = Server(tokens, page_size, SWAKVPool, sliding_window_size=6).run()
    tokens.check(out, visible=window(6, 0))


@steps
def test_chunks(device, sequences):
    tokens = Tokens(device, sequences)
    out = Server(tokens, use_irope=True).run()
    tokens.check(out, visible=lambda b, h, i, j: (j <= i) & (i // 16 == j // 16))


@steps
def test_an_fp8_cache_with_scales(device, sequences):
    tokens = Tokens(device, sequences)
    server = Server(tokens, cache=E4M3)
    server.layer.k_scale, server.layer.v_scale = torch.tensor([0.5, 0.125], device=device)
    out = server.run()
    tokens.quantise("k", 0.5)
    tokens.quantise("v", 0.125)
    tokens.check(out, visible=causal)


@steps
@pytest.mark.parametrize("cache", [None, E4M3])
def test_mla(device, sequences, cache):
    tokens = Tokens(device, sequences, heads=(4, 1), size=80)
    tokens.v = tokens.k[..., :64]
    server = Server(tokens, pool=MLATokenToKVPool, cache=cache)
    server.layer.k_scale = server.layer.v_scale = torch.tensor(0.5, device=device)
    out = server.run()
    if cache:
        tokens.quantise("k", 0.5)
        tokens.quantise("v", 0.5)
    tokens.check(out, visible=causal)


@pytest.mark.parametrize(
    ("pool", "kind", "visible"),
    [
        (MLATokenToKVPool, AttentionType.DECODER, window(6, 0)),
        (MHATokenToKVPool, AttentionType.ENCODER_ONLY, window(6, 6)),
    ],
    ids=["expanded MLA", "encoder"],
)
def test_keys_that_are_not_in_the_cache(device, pool, kind, visible):
    tokens = Tokens(device, [(20, 20), (1, 1), (9, 9)], heads=(4, 4), size=48, v_size=32)
    server = Server(tokens, pool=pool, attn_type=kind, sliding_window_size=6)
    batch = server.batch(ForwardMode.EXTEND, [(0, new) for new, _ in tokens.sequences])
    server.backend.init_forward_metadata(batch)
    out = server.attend(batch, tokens.q, tokens.k, tokens.v, save_kv_cache=False)
    tokens.check(out, visible=visible)


@pytest.mark.parametrize("page_size", [1, 16])
def test_a_graph_finds_later_steps_in_the_tensors_that_it_captured(device, page_size):
    tokens = Tokens(device, DECODES)
    server = Server(tokens, page_size, SWAKVPool, sliding_window_size=40)
    backend = server.backend
    backend.init_cuda_graph_state(max_bs=4, max_num_tokens=4)
    backend.init_forward_metadata_out_graph(server.batch(ForwardMode.DECODE, [(0, 1)] * 3), True)
    captured = backend.forward_metadata
    batch, *tensors = server.prepare(ForwardMode.DECODE)
    backend.init_forward_metadata_out_graph(batch)
    backend.forward_metadata = captured
    tokens.check(server.attend(batch, *tensors), visible=window(40, 0))


def test_a_tree_that_is_drafted_after_its_step_was_planned(device):
    tokens = Tokens(device, [(3, 37), (3, 70), (3, 4)])
    server = Server(tokens)
    batch, *tensors = server.prepare(ForwardMode.TARGET_VERIFY)
    batch.seq_lens -= 3
    batch.seq_lens_cpu -= 3
    masks = [torch.ones(3, keys, dtype=torch.bool).tril(keys - 3) for _, keys in tokens.sequences]
    masks[0][2, -2] = masks[2][1, -3] = False
    flat = torch.cat([mask.flatten() for mask in masks]).to(device)
    batch.spec_info = NgramVerifyInput(custom_mask=torch.ones_like(flat), draft_token_num=3)
    server.backend.init_forward_metadata(batch)
    batch.spec_info.custom_mask = flat
    server.backend.update_verify_buffers_to_fill_after_draft(batch.spec_info, None)
    tokens.check(server.attend(batch, *tensors), visible=lambda b, *_: masks[b].to(device))


def test_deterministic_inference_gives_a_token_the_same_bits_in_any_batch(device):
    decodes, extends = Tokens(device, DECODES), Tokens(device, [(5, 37), (1, 1), (1, 70)])
    lasts = extends.q_starts[1:] - 1
    extends.k, extends.v, extends.q[lasts] = decodes.k, decodes.v, decodes.q

    def run(tokens):
        server = Server(tokens)
        with get_exec().deterministic.override(enable_deterministic_inference=True):
            server.backend = ATTENTION_BACKENDS["attnc"](server.runner)
        return server.run()

    alone = run(decodes)
    decodes.check(alone)
    assert torch.equal(run(extends)[lasts[1:]], alone[1:])


@pytest.mark.parametrize(
    ("layer", "options", "cause"),
    [
        ({"attn_type": AttentionType.DECODER_BIDIRECTIONAL}, {}, "decoder_bidirectional"),
        ({"window_anchor_at_start": True}, {}, "anchored"),
        ({}, {"return_lse": True}, "'return_lse' is not supported"),
    ],
)
def test_a_variant_that_it_lacks_is_refused(device, layer, options, cause):
    with pytest.raises(attnc.ArgumentError, match=cause):
        Server(Tokens(device, DECODES), **layer).run(**options)


def test_a_draft_model_is_sent_to_another_backend(device):
    runner = Server(Tokens(device, DECODES)).runner
    runner.is_draft_worker = True
    with pytest.raises(attnc.ArgumentError, match="--speculative-draft-attention-backend"):
        ATTENTION_BACKENDS["attnc"](runner)
