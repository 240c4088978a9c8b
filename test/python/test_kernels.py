"""Where kernels come from."""

import fcntl
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from calls import small_call
from cases import same_bits

import attnc
from attnc import kernels
from attnc._runtime import function
from attnc._runtime.compiler import compiler_path, find_ptxas
from attnc._runtime.disk_cache import Entry, trim
from harness import Program
from harness.compiler import compile_bundle

NAME = "decode_f16_h4_kv2_paged16_k64f16_v64f16"


@pytest.fixture(autouse=True)
def cache(tmp_path):
    folder = tmp_path / "a cache; $(of) 'kernels'"
    with kernels.configure(cache_dir=folder):
        yield folder


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}")
    path.chmod(0o755)
    return path


def in_child(function):
    """Forks, and gives a function that waits for the child and says whether it succeeded."""
    if child := os.fork():
        return lambda: os.waitpid(child, 0)[1] == 0
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(300)
        torch.set_num_threads(1)
        function()
        os._exit(0)
    finally:
        traceback.print_exc()
        os._exit(1)


forks = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def attend_to_sevens(size=16):
    q = torch.zeros(1, 1, 1, size)
    assert (attnc.attention(q, q, q + 7) == 7).all()


def test_kernel_is_compiled_once_and_then_found_on_disk(caplog):
    call = small_call()
    with ThreadPoolExecutor(4) as threads:
        outs = list(threads.map(lambda _: attnc.attention(**call), range(4)))
    (line,) = caplog.messages
    assert line.startswith(f"attnc: compiled {NAME} for cpu in ")
    with kernels.configure(strict=True):
        assert all(same_bits(out, attnc.attention(**call)) for out in outs)


def test_threads_that_load_at_once_keep_one_copy_of_the_code(monkeypatch):
    """A plan has only its address, so a copy that was replaced would be used after its end."""
    both, load = threading.Barrier(2, timeout=60), function._Loaded

    def load_together(*args):
        both.wait()
        return load(*args)

    monkeypatch.setattr(function, "_Loaded", load_together)
    attention = attnc.load(compile_bundle(Program().text(), "cpu"))["attention"]
    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(attention.load, ["cpu"] * 2)
    assert first is second is attention.load("cpu")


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


@pytest.mark.parametrize(
    ("capability", "limit", "setting", "target", "flags"),
    [
        ((12, 0), 101376, None, "sm_120", []),
        ((12, 1), 101376, 150000, "sm_120", ["--smem-budget=101376"]),
        ((10, 0), 232448, 50000, "sm_100", ["--smem-budget=50000"]),
        ((10, 3), 232448, None, "sm_100", ["--smem-budget=232448"]),
        ((8, 7), 166912, None, "sm_80", ["--smem-budget=166912"]),
        ((13, 0), 65536, None, "sm_80", ["--smem-budget=65536"]),
        ((9, 0), 232448, None, "sm_90a", []),
    ],
)
def test_budget_comes_from_the_device(monkeypatch, capability, limit, setting, target, flags):
    properties = SimpleNamespace(shared_memory_per_block_optin=limit)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: properties)
    monkeypatch.setattr(kernels, "_gpu_target", kernels._gpu_target.__wrapped__)
    asked = []
    monkeypatch.setattr(kernels, "Entry", lambda *key: asked.append(key[2:]) or Entry(*key))
    with kernels.configure(strict=True, smem_budget=setting), pytest.raises(attnc.NoKernelError):
        kernels.provide("name", lambda: "", torch.device("cuda", 0))
    assert asked == [(target, flags)]


def test_old_and_broken_assemblers_are_passed_over(tmp_path, monkeypatch):
    def assembler(folder, release):
        text = f'[ "$1" = --version ] && echo "Cuda compilation tools, release {release}, V1"'
        return script(tmp_path / folder / "ptxas", text)

    broken = script(tmp_path / "broken" / "ptxas", "exit 1")
    found = [assembler("old", "12.3"), broken, assembler("good", "12.4"), assembler("last", "13.0")]
    monkeypatch.delenv("ATTN_PTXAS", raising=False)
    for toolkit in ("CUDA_HOME", "CUDA_PATH"):
        monkeypatch.setenv(toolkit, str(assembler("toolkit/bin", "9.2").parents[1]))
    monkeypatch.setenv("PATH", os.pathsep.join(str(path.parent) for path in found))
    assert find_ptxas() == str(found[2])

    program = Path(__file__).parents[2] / "examples" / "decode.mlir"
    command = [compiler_path(), program, "--target=sm_80", "-o", tmp_path / "decode.attn"]
    assert f"'{found[2]}' failed" in subprocess.run(command, capture_output=True, text=True).stderr


def test_an_assembler_must_know_the_target(tmp_path, monkeypatch):
    old = script(tmp_path / "old" / "ptxas", '[ "$3" != sm_120 ] && echo release 12.4')
    new = script(tmp_path / "new" / "ptxas", "echo release 12.8")
    for variable in ("ATTN_PTXAS", "CUDA_HOME", "CUDA_PATH"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("PATH", f"{old.parent}{os.pathsep}{new.parent}")
    assert (find_ptxas("sm_90a"), find_ptxas("sm_120")) == (str(old), str(new))


def test_cache_drops_the_kernels_that_were_used_longest_ago(cache):
    def stems():
        return {path.stem for path in cache.iterdir()}

    attend_to_sevens(16)
    (first,) = stems()
    attend_to_sevens(24)
    (second,) = stems() - {first}
    for path in cache.iterdir():
        os.utime(path, (0, 1 + (path.stem == second)))
    with kernels.configure(cache_bytes=sum(p.stat().st_size for p in cache.iterdir()) * 5 // 4):
        attend_to_sevens(16)
        attend_to_sevens(32)
    assert len(stems()) == 2
    assert first in stems()
    with kernels.configure(cache_bytes=0):
        attend_to_sevens(40)
    assert not stems()


def test_cache_drops_only_its_own_idle_entries(cache):
    attend_to_sevens()
    (source,) = cache.glob("*.mlir")
    foreign = ["model.attn", "a" * 32 + ".attn", "b" * 32 + ".mlir", "b" * 32 + ".attn"]
    for name in [*foreign, f"{source.stem}.attn.tmp123"]:
        (cache / name).write_text("func.func @other() {\n  return\n}")
    everything = set(cache.iterdir())
    with source.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        trim(cache, 0)
    assert set(cache.iterdir()) == everything
    trim(cache, 0)
    assert {path.name for path in cache.iterdir()} == set(foreign)


@forks
def test_processes_that_drop_each_others_entries_all_succeed():
    def churn():
        for _ in range(2):
            with kernels.configure(cache_bytes=0):
                attend_to_sevens()

    waits = [in_child(churn) for _ in range(3)]
    assert [wait() for wait in waits] == [True] * 3


@forks
def test_child_forked_during_a_compile_can_compile(tmp_path, monkeypatch):
    gate = tmp_path / "gate"
    os.mkfifo(gate)
    text = f'mkdir "$0.held" 2>/dev/null && cat "{gate}"\nexec "{compiler_path()}" "$@"'
    monkeypatch.setenv("ATTN_COMPILE", str(script(tmp_path / "compiler", text)))

    def attend():
        # The parent's compiler goes on once nobody has the gate open.
        attend_to_sevens(24)
        held.close()
        attend_to_sevens(16)

    with ThreadPoolExecutor(1) as thread:
        parent = thread.submit(attend_to_sevens, 16)
        with gate.open("w") as held:
            wait = in_child(attend)
        assert wait()
        parent.result()


@forks
def test_working_directory_may_be_unsearchable(monkeypatch):
    def attend():
        os.chdir(folder)
        Path(folder).chmod(0)
        if os.getuid() == 0:
            os.setuid(65534)
        with kernels.configure(cache_dir=cache):
            attend_to_sevens()

    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as folder:
        # Another user may be unable to run the compiler, or even to find it.
        monkeypatch.setenv(
            "ATTN_COMPILE", str(script(Path(cache, "tool"), f'"{compiler_path()}" "$@"'))
        )
        with kernels.configure(cache_dir=cache):
            attend_to_sevens()
        for path in (Path(cache), *Path(cache).iterdir()):
            path.chmod(0o755)
        assert in_child(attend)()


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
STALLING_COMPILER = """
if mkdir "$0.stalled" 2>/dev/null; then
  for last; do :; done
  echo half >"$last.tmp0"
  exec sleep 600
fi
exec "$REAL_COMPILER" "$@"
"""


def test_cold_processes_survive_one_that_is_killed(cache, tmp_path):
    compiler = script(tmp_path / "compiler", STALLING_COMPILER)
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
            while not list(cache.glob("*.tmp0")) and time.monotonic() < deadline:
                time.sleep(0.05)
            print(file=race.stdin, flush=True)
            race.stdout.readline()
        finally:
            os.killpg(victim, signal.SIGKILL)
        _, log = race.communicate()
    assert race.returncode == 0, log
    assert log.count("attnc: compiled") == 1
