"""Runs vLLM's CUDA release on CPU tensors. scripts/test-vllm.sh makes the environment."""

import importlib
import os
import sys
from pathlib import Path

os.environ |= {
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    # The model runner's own Triton kernels then run in Triton's interpreter.
    "TRITON_INTERPRET": "1",
    "CUDA_VISIBLE_DEVICES": "",
}
sys.path.append(str(Path(__file__).parents[1] / "python"))

importlib.import_module("host")
