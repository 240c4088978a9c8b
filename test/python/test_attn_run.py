"""attn-run has a generator and a reference of its own, which must know every view and clause."""

import subprocess

from cases import programs

from attnc._runtime.native import build_directory
from harness import LEGACY, Partitions, Program, compile_bundle


def check(bundle):
    command = [build_directory() / "bin" / "attn-run", bundle, "--check", "--device=cpu"]
    return subprocess.run(command, capture_output=True, text=True)


@programs(
    Program(view="csr", page_size=24, sinks=True, head_map=True, q_heads=5),
    Program("prefill", view="csr_lengths", longest=True, causal=True, invariant=True),
    Program(view="batched_rows_left", tokens=2),
    Program("prefill", view="batched", unaligned=True),
    Program(layouts=LEGACY, sinks=True, partitions=Partitions(64, "max_sum")),
    Program(layouts=LEGACY, kv_dtype="f8E4M3FN", scales="tensor"),
    Program(kv_dtype="i8", scales="token"),
    Program(kv_dtype="f8E5M2", scales="head", page_size=None),
    Program("prefill", dtype="f8E4M3FN", scales="sequence"),
    Program(dtype="f32"),
    Program(kv_slice=True, kv_heads=1, head_size=576, v_head_size=512),
)
def test_check_passes(program):
    result = check(compile_bundle(program.text(), "cpu"))
    assert result.returncode == 0, result.stdout + result.stderr
    assert "out: relative error of a row 0.0e+00" not in result.stdout
