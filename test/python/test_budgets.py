"""With 16-bit and 8-bit types, heads of up to 256 fit 48 KiB, and larger ones 64 KiB."""

from dataclasses import replace

import pytest
from cases import programs, sequences

from harness import LEGACY, CompileError, Program, compile_bundle

SHAPES = {
    "256": Program(q_heads=6, kv_heads=1, head_size=256),
    "512": Program(q_heads=8, kv_heads=1, head_size=512),
    "576": Program(q_heads=8, kv_heads=1, head_size=576),
    "mla": Program(q_heads=128, kv_heads=1, head_size=576, v_head_size=512, kv_slice=True),
}
TYPES = {"16-bit": {"dtype": "bf16"}, "8-bit": {"kv_dtype": "f8E4M3FN", "scales": "token"}}


def budget(program):
    return 49152 if program.head_size <= 256 else 65536


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("op", ["decode", "prefill"])
@pytest.mark.parametrize("types", TYPES)
@pytest.mark.parametrize("shape", SHAPES)
def test_a_schedule_fits(shape, types, op, target):
    program = replace(SHAPES[shape], op=op, causal=True, **TYPES[types])
    flags = [f"--smem-budget={budget(program)}", "--stop-after=attn-select-schedule"]
    assert "#attn.schedule" in compile_bundle(program.text(), target, flags).read_text()


@programs(
    replace(SHAPES["256"], op="prefill", layouts=LEGACY, **TYPES["8-bit"]),
    replace(SHAPES["512"], op="prefill", page_size=None),
    replace(SHAPES["576"], tokens=2, **TYPES["8-bit"]),
    SHAPES["mla"],
)
@pytest.mark.devices("cuda", "sm_80")
def test_what_fits_is_right(backend, program):
    flags = [f"--smem-budget={budget(program)}"]
    kernels = backend.load(program, flags).kernels
    assert max(kernel.smem_bytes for kernel in kernels) <= budget(program)
    backend.check(backend.problem(program, sequences(program, brief=True)), flags)


@programs(
    Program(q_heads=4, kv_heads=2, head_size=264),
    Program("prefill", q_heads=2, kv_heads=1, head_size=568, v_head_size=328, causal=True),
    Program(q_heads=64, kv_heads=1, head_size=424, v_head_size=392, kv_slice=True),
    Program("prefill", q_heads=2, kv_heads=2, head_size=296, **TYPES["8-bit"]),
)
def test_wide_heads_need_no_whole_panels(backend, program):
    backend.check(backend.problem(program, sequences(program, brief=True)))


def test_f32_takes_no_mla():
    with pytest.raises(CompileError, match=r"error: .*f32"):
        compile_bundle(replace(SHAPES["mla"], dtype="f32").text(), "sm_80")


@pytest.mark.parametrize("op", ["decode", "prefill"])
@pytest.mark.devices("cpu", "cuda", "sm_80")
def test_wide_heads_in_f32(backend, op):
    program = Program(op, dtype="f32", head_size=512, causal=True)
    backend.check(backend.problem(program, sequences(program, brief=True)))
