"""Prints the programs of a checkout as JSON, by name. That checkout must be on PYTHONPATH."""

import json
import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from attnc import kernels
from bench import cache
from bench.workloads import SUITES, load_suite

LLAMA_3_8B = {
    "model_type": "llama",
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "torch_dtype": "bfloat16",
}


def write_cache_operation(name: str, folder: Path) -> str:
    """The disk cache keeps the source of all that a call compiles."""
    with kernels.configure(cache_dir=folder):
        cache.ROWS[name](cache.PAGE).run()
    return "\n".join(sorted(path.read_text() for path in folder.glob("*.mlir")))


def write_model(config: Path) -> str:
    config.write_text(json.dumps(LLAMA_3_8B))
    compiler = Path(os.environ["ATTN_BUILD_DIR"], "bin", "attn-compile")
    return subprocess.check_output([compiler, "--model", config, "--print-program"], text=True)


def main(checkout: Path, scratch: Path) -> None:
    logging.getLogger("attnc").setLevel(logging.ERROR)
    examples = sorted(checkout.glob("examples/*.mlir"))
    programs = {f"example/{path.stem}": path.read_text() for path in examples}
    programs |= {f"cache/{n}": write_cache_operation(n, scratch / n) for n in cache.ROWS}
    programs |= {f"row/{w.name}": w.program().text() for s in SUITES for w in load_suite(s)}
    programs["model"] = write_model(scratch / "config.json")
    json.dump(programs, sys.stdout)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
