"""Makes vLLM's CPU platform choose and schedule as its CUDA platform does."""

import cuda_ops
import torch
from triton.runtime.autotuner import Autotuner
from triton.runtime.interpreter import InterpretedFunction
from vllm import _cpu_ops, _custom_ops
from vllm.config import get_current_vllm_config, set_current_vllm_config
from vllm.platforms.cpu import CpuPlatform
from vllm.platforms.interface import DeviceCapability
from vllm.plugins import load_general_plugins
from vllm.v1.worker.cpu_worker import CPUWorker
from vllm.v1.worker.workspace import init_workspace_manager

import attnc

H100 = DeviceCapability(9, 0)

_update_config = CpuPlatform.check_and_update_config


class Worker(CPUWorker):
    """Naming it makes a spawned worker import this module."""

    def determine_available_memory(self):
        """A GPU's worker always starts with a step that has no cache."""
        init_workspace_manager(self.device)
        with set_current_vllm_config(self.vllm_config):
            self.model_runner.profile_run()
        return super().determine_available_memory()

    def forbid_compiling(self):
        attnc.kernels.configure(strict=True)


def _selected_backend(selected_backend, attn_selector_config, num_heads=None):
    config = attn_selector_config._asdict()
    if reasons := selected_backend.get_class().validate_configuration(
        device_capability=H100, **config
    ):
        raise ValueError(f"{selected_backend.name} is not valid: {reasons}")
    return selected_backend.get_path()


def _mla_prefill_backend(selector_config):
    backend = get_current_vllm_config().attention_config.mla_prefill_backend.get_class()
    assert not backend.validate_configuration(H100, selector_config)
    return backend


def _keep_scheduling(config):
    scheduler, cache = dict(vars(config.scheduler_config)), dict(vars(config.cache_config))
    _update_config(config)
    for name in ("block_size", "enable_prefix_caching"):
        setattr(config.cache_config, name, cache[name])
    for name in ("enable_chunked_prefill", "max_num_batched_tokens"):
        setattr(config.scheduler_config, name, scheduler[name])
    if config.model_config is not None and config.model_config.is_mm_prefix_lm:
        config.scheduler_config.disable_chunked_mm_input = True


def _gather_cache(*, batch_size, seq_starts, **rest):
    _cpu_ops.gather_mla_context_cache_cpu(starts=seq_starts, **rest)


def _constexprs(kernel):
    return [name for name, kind in kernel.fn.__annotations__.items() if "constexpr" in str(kind)]


load_general_plugins()
CpuPlatform.get_attn_backend_cls = staticmethod(_selected_backend)
CpuPlatform.get_mla_prefill_backend_cls = staticmethod(_mla_prefill_backend)
CpuPlatform.check_and_update_config = staticmethod(_keep_scheduling)
_custom_ops.cp_gather_cache = _gather_cache
cuda_ops.install()
torch.cuda.is_current_stream_capturing = lambda: False
# Only the CPU release has this op, which binds memory to a NUMA node.
torch.ops._C.init_cpu_memory_env = lambda nodes: None
# vLLM's merge across ranks asks for this, which only compiled Triton kernels have.
InterpretedFunction.constexprs = property(_constexprs)
# The interpreter cannot time kernels, and any of their configurations will do.
Autotuner._bench = lambda *args, **options: [0]
