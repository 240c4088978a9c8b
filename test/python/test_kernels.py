"""Where kernels come from."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from calls import small_call
from cases import same_bits

import attnc
from attnc import kernels
from attnc._compiler import compiler_path

NAME = "decode_f16_h4_kv2_paged16_k64f16_v64f16"


@pytest.fixture(autouse=True)
def cache(tmp_path):
    folder = tmp_path / "a cache; $(of) 'kernels'"
    with kernels.configure(cache_dir=folder):
        yield folder


def test_kernel_is_compiled_once_and_then_found_on_disk(caplog):
    call = small_call()
    with ThreadPoolExecutor(4) as threads:
        outs = list(threads.map(lambda _: attnc.attention(**call), range(4)))
    (line,) = caplog.messages
    assert line.startswith(f"attnc: compiled {NAME} for cpu in ")
    with kernels.configure(strict=True):
        assert all(same_bits(out, attnc.attention(**call)) for out in outs)


def test_numbers_cause_no_compile():
    def attend(sequences, **numbers):
        longest = max(queries for queries, _ in sequences)
        call = small_call("cpu", "prefill", sequences) | numbers | {"max_queries": longest}
        return attnc.attention(**call)

    attend([(1, 5)], scale=1.0, softcap=2.0, window=(3, 0), chunk=4, q_scale=1.0)
    with kernels.configure(strict=True):
        out = attend(
            [(70, 500), (2, 9)],
            scale=0.3,
            softcap=9,
            window=(90, 0),
            chunk=77,
            q_scale=torch.ones(2),
        )
    assert out.isfinite().all()


def test_strict_mode_names_the_missing_kernel(cache):
    with (
        kernels.configure(strict=True),
        pytest.raises(attnc.NoKernelError, match=f"strict mode .* has {NAME} for cpu"),
    ):
        attnc.attention(**small_call())
    assert not cache.exists()


def test_bundle_comes_before_the_cache(cache, tmp_path):
    call = small_call()
    want = attnc.attention(**call)
    bundle = next(cache.glob("*.attn")).rename(tmp_path / "model.attn")
    with kernels.add_bundle(bundle), kernels.configure(strict=True):
        assert same_bits(attnc.attention(**call), want)
        with (
            kernels.configure(emulate="sm_80"),
            pytest.raises(attnc.NoKernelError, match="cannot run code for cpu"),
        ):
            attnc.attention(**call)


def test_key_has_the_target_the_budget_and_the_assembler(cache, monkeypatch):
    call = small_call()
    attnc.attention(**call)
    monkeypatch.setenv("ATTN_PTXAS", "none")
    for budget in (None, 20000):
        with kernels.configure(emulate="sm_80", smem_budget=budget):
            attnc.attention(**call)
    found = [attnc.load(path).kernels[0] for path in cache.glob("*.attn")]
    assert sorted(kernel.target for kernel in found) == ["cpu", "sm_80", "sm_80"]
    small, large = sorted(kernel.smem_bytes for kernel in found if kernel.target == "sm_80")
    assert small <= 20000 < large
    monkeypatch.setenv("ATTN_PTXAS", "/bin/false")
    with kernels.configure(emulate="sm_80"), pytest.raises(attnc.CompileError, match="/bin/false"):
        attnc.attention(**call)


def test_damaged_entry_is_replaced(cache):
    call = small_call()
    want = attnc.attention(**call)
    (entry,) = cache.glob("*.attn")
    whole = entry.read_bytes()
    entry.write_bytes(whole[:100])
    with kernels.configure():
        assert same_bits(attnc.attention(**call), want)
    assert entry.read_bytes() == whole


def test_unusable_cache_and_missing_compiler_are_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with (
        kernels.configure(cache_dir=tmp_path / "file" / "cache"),
        pytest.raises(attnc.CompileError, match=r"Not a directory.*ATTN_CACHE_DIR"),
    ):
        attnc.attention(**small_call())
    monkeypatch.setenv("ATTN_COMPILE", str(tmp_path / "absent"))
    with pytest.raises(attnc.CompileError, match=r"No such file.*absent"):
        attnc.attention(**small_call())


# Forks after the import, which is most of a process's time.
RACE = """
import os, sys, torch, attnc
def attend():
    k, v = torch.zeros(2, 1, 16, 2, 64).half()
    lengths, table = torch.tensor([3]), torch.tensor([[0]])
    out = attnc.attention(torch.zeros(1, 4, 64).half(), k, v + 7, page_table=table, lengths=lengths)
    os._exit(int((out != 7).any()))
victim = os.fork() or os.setsid() or attend()
print(victim, flush=True)
sys.stdin.readline()
others = [os.fork() or attend() for _ in range(7)]
print(flush=True)
sys.exit(sum(os.waitpid(pid, 0)[1] != 0 for pid in others))
"""

# The first run leaves half a file, as attn-compile would, and hangs.
STALLING_COMPILER = """#!/bin/sh
if mkdir "$0.stalled" 2>/dev/null; then
  for last; do :; done
  echo half >"$last.temp-stream-0"
  exec sleep 600
fi
exec "$REAL_COMPILER" "$@"
"""


def test_cold_processes_survive_one_that_is_killed(cache, tmp_path):
    compiler = tmp_path / "compiler"
    compiler.write_text(STALLING_COMPILER)
    compiler.chmod(0o755)
    variables = {
        "ATTN_CACHE_DIR": str(cache),
        "ATTN_COMPILE": str(compiler),
        "REAL_COMPILER": str(compiler_path()),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-c", RACE]
    with subprocess.Popen(command, env=os.environ | variables, text=True, **pipes) as race:
        victim = int(race.stdout.readline())
        try:
            deadline = time.monotonic() + 300
            while not list(cache.glob("*.temp-stream-0")) and time.monotonic() < deadline:
                time.sleep(0.05)
            print(file=race.stdin, flush=True)
            race.stdout.readline()
        finally:
            os.killpg(victim, signal.SIGKILL)
        _, log = race.communicate()
    assert race.returncode == 0, log
    assert log.count("attnc: compiled") == 1
