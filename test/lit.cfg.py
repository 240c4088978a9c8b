"""Configures lit. Run it on the build's tree: `lit build/test/Dialect`."""

import os
import shutil
import sys
from pathlib import Path

import lit.formats

source, build = Path(config.attn_source_dir), Path(config.attn_build_dir)

config.name = "attnc"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = str(source / "test")
config.test_exec_root = str(build / "test")

config.substitutions.append(("%examples", str(source / "examples")))
config.substitutions.append(("%python", sys.executable))
config.environment["PATH"] = os.pathsep.join(
    [str(build / "bin"), config.llvm_tools_dir, os.environ["PATH"]]
)
for name in ("ATTN_PTXAS", "CUDA_HOME", "CUDA_PATH", "CUDA_VISIBLE_DEVICES"):
    if name in os.environ:
        config.environment[name] = os.environ[name]

if (
    os.environ.get("ATTN_PTXAS")
    or shutil.which("ptxas")
    or Path("/usr/local/cuda/bin/ptxas").exists()
    or any(source.glob(".venv/lib/*/site-packages/nvidia/*/bin/ptxas"))
):
    config.available_features.add("ptxas")
