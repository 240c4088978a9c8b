"""Gives layers of vLLM's models their caches and one step's metadata, as its model runner does."""

import contextlib
import json
from unittest import mock

import torch
from host import H100
from torch.nn.functional import pad
from vllm.config import set_current_vllm_config
from vllm.distributed import (
    cleanup_dist_env_and_memory,
    init_distributed_environment,
    initialize_model_parallel,
)
from vllm.engine.arg_utils import EngineArgs
from vllm.forward_context import set_forward_context
from vllm.platforms import current_platform
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.attention.backend import CommonAttentionMetadata
from vllm.v1.kv_cache_interface import compute_layer_kv_cache_shape_bytes
from vllm.v1.worker.workspace import init_workspace_manager

import attnc

LONGEST, STEP_TOKENS = 1024, 64
CPU = torch.device("cpu")


@contextlib.contextmanager
def building(folder, model, backend, capability=H100, **options):
    """Yields vLLM's configuration, for the `model` that a config.json would describe."""
    (folder / "config.json").write_text(json.dumps(model))
    torch.manual_seed(0)
    config = EngineArgs(
        str(folder),
        attention_backend=backend,
        dtype="bfloat16",
        max_model_len=LONGEST,
        max_num_seqs=8,
        max_num_batched_tokens=STEP_TOKENS,
        skip_tokenizer_init=True,
        enforce_eager=True,
        compilation_config={"custom_ops": ["none"]},
        **options,
    ).create_engine_config()
    with (
        set_current_vllm_config(config),
        set_default_torch_dtype(torch.bfloat16),
        attnc.kernels.configure(cache_dir=folder / "kernels"),
        mock.patch.object(type(current_platform), "get_device_capability", return_value=capability),
        mock.patch("torch.cuda.Event"),
        torch.no_grad(),
    ):
        init_distributed_environment(1, 0, f"file://{folder}/ranks", 0, "gloo")
        initialize_model_parallel()
        init_workspace_manager(CPU)
        try:
            yield config
        finally:
            cleanup_dist_env_and_memory()


class Cache:
    """Of one layer. Its pages are dealt out at random, and all their bits are set at first."""

    def __init__(self, config, name, sequences):
        layer = config.compilation_config.static_forward_context[name]
        backend = layer.get_attn_backend()
        self.spec = spec = backend.customize_spec(layer.get_kv_cache_config(config).spec)
        width = LONGEST // spec.block_size
        self.table = 1 + torch.randperm(sequences * width).view(sequences, width).int()
        pages, *shape = compute_layer_kv_cache_shape_bytes(spec, self.table.numel() + 1)
        memory = torch.full((pages, spec.page_size_bytes), 0xFF, dtype=torch.uint8)
        layer.bind_kv_cache(
            memory[:, : torch.Size(shape).numel()].unflatten(1, shape).view(spec.dtype)
        )
        self.tensor, builder = layer.kv_cache, backend.get_builder_cls()
        options = {"block_table_width": width} if builder.requires_block_table_width else {}
        self.builder = builder(spec, [name], config, CPU, **options)

    def find_slots(self, sequence, positions, page=None):
        """`page` is by default the entries of one, which may each stand for several tokens."""
        page = page or self.spec.num_states
        return self.table[sequence, positions // page].long() * page + positions % page


class Step:
    """Of `sequences` of (queries, keys), decodes first. Making it compiles their kernels."""

    def __init__(self, config, names, sequences):
        self.config, self.sequences = config, sequences
        self.caches = {name: Cache(config, name, len(sequences)) for name in names}
        self.counts, self.lengths = torch.tensor(sequences, dtype=torch.int32).T.contiguous()
        self.positions = torch.cat([torch.arange(keys - new, keys) for new, keys in sequences])
        self.requests = torch.repeat_interleave(self.counts)

    def _build(self, cache):
        starts = pad(self.counts.cumsum(0), (1, 0)).int()
        common = CommonAttentionMetadata(
            query_start_loc=starts,
            query_start_loc_cpu=starts,
            seq_lens=self.lengths,
            seq_lens_cpu_upper_bound=self.lengths,
            num_reqs=len(self.sequences),
            num_actual_tokens=len(self.positions),
            max_query_len=int(self.counts.max()),
            max_seq_len=int(self.lengths.max()),
            block_table_tensor=cache.table,
            slot_mapping=cache.find_slots(self.requests, self.positions, cache.spec.block_size),
            positions=self.positions,
        )
        return cache.builder.build(0, common)

    @contextlib.contextmanager
    def running(self, may_compile=False):
        metadata = {name: self._build(cache) for name, cache in self.caches.items()}
        slots = {name: built.slot_mapping for name, built in metadata.items()}
        with (
            set_forward_context(metadata, self.config, slot_mapping=slots),
            attnc.kernels.configure(strict=not may_compile),
        ):
            yield metadata


def attend(q, keys, values, scale, sinks=None):
    """One query [H, D] over its keys [N, D] or [H, N, D], in float64."""
    scores = (keys.double() @ q.double()[..., None])[..., 0] * scale
    total = scores.logsumexp(-1)
    total = total if sinks is None else total.logaddexp(sinks.double())
    return ((scores - total[:, None]).exp()[:, None] @ values.double())[:, 0]
