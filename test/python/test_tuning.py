"""Tuning tables, and the sweep that writes them. No time is judged."""

import json
import re
from dataclasses import replace

import pytest
from cases import DECODE, RAGGED

import attnc
from attnc.__main__ import main
from attnc._tuning import command
from attnc._tuning.sweep import Sweep
from attnc._tuning.table import format_table, update_table
from bench import tune
from bench.workloads import Workload
from harness import Backend, CompileError, Program, compile_bundle

ODD = "tile = [8, 48], kv_warps = 2, mma = swapped, depth = 3"
ENTRY = {"target": "sm_80", "rows": [1, 8], "key_dim": 64, "schedule": ODD}


def schedules(folder, table, program=DECODE, *flags, target="sm_80"):
    path = folder / "table.json"
    path.write_bytes(table if isinstance(table, bytes) else format_table(table).encode())
    # The cache knows a table only by its path.
    text = f"// {path.read_bytes()}\n{program.text()}"
    bundle = compile_bundle(text, target, [f"--tuning={path}", "--ptxas=none", *flags])
    return " ".join(kernel.schedule for kernel in attnc.load(bundle).kernels)


@pytest.mark.parametrize(
    ("program", "flags", "applies"),
    [
        (DECODE, [], True),
        (Program(tokens=4, causal=True, page_size=None), [], True),
        (Program(tokens=5), [], False),
        (Program(head_size=72), [], False),
        (Program(score="softcap"), [], False),
        (Program(page_size=32), [], True),
        (DECODE, ["--smem-budget=49152"], False),
    ],
    ids=["same", "in range", "more rows", "other size", "a feature", "any page", "over budget"],
)
def test_an_entry_applies_where_it_covers_and_fits(tmp_path, program, flags, applies):
    assert (ODD in schedules(tmp_path, [ENTRY], program, *flags)) == applies


def test_the_first_legal_entry_for_the_target_wins(tmp_path):
    other = ODD.replace("depth = 3", "depth = 2")
    illegal = ENTRY | {"schedule": "tile = [64, 64], row_warps = 4, mma = wgmma"}
    table = [ENTRY | {"target": "sm_86"}, illegal, ENTRY | {"schedule": other}, ENTRY]
    text = b"\xef\xbb\xbf" + format_table(table).replace("\n", "\r\n").encode()
    assert other in schedules(tmp_path, text)


TALL = "tile = [192, 64], row_warps = 12, mma = wgmma"


@pytest.mark.parametrize(
    ("table", "flags", "kernels"),
    [
        ([], [], 2),
        ([], ["--smem-budget=131072"], 1),
        ([{"target": "sm_90a", "features": ["ragged"], "schedule": TALL}], [], 1),
    ],
    ids=["ranked", "small budget", "tuned"],
)
def test_large_calls_get_a_kernel_only_if_it_differs(tmp_path, table, flags, kernels):
    program = replace(RAGGED, head_size=128)
    chosen = schedules(tmp_path, table, program, *flags, target="sm_90a")
    assert chosen.count("mma = wgmma") == kernels


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (b"", "it is not JSON"),
        (b'{"version": 1, "entries": [', "it is not JSON"),
        (b"[" * 100000, "nest"),
        (b"{}", "an object with a number 'version' and a list 'entries'"),
        (b'{"version": 2}', "has version 2, but this compiler reads version 1"),
        ([ENTRY, {"target": "sm_80"}], "entry 2: expected an object with 'target' and 'schedule'"),
        ([ENTRY | {"head_size": 64}], "unknown field 'head_size'; the fields are .*key_dim"),
        ([ENTRY | {"target": "h100"}], "'target' takes a GPU target .* not \"h100\""),
        ([ENTRY | {"rows": [8, 1]}], r"'rows' takes a whole number or \[lowest, highest\]"),
        ([ENTRY | {"page": "16"}], "'page' takes a whole number"),
        (
            [ENTRY | {"features": ["fast"]}],
            "'features' takes a list out of ragged, .* not \"fast\"",
        ),
        ([ENTRY | {"schedule": "tile = [8, 16], depth = 9"}], "no schedule: depth must be from 1"),
        ([ENTRY | {"schedule": "tile = [8, 16]> junk <"}], "is no schedule"),
    ],
    ids=range(13),
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, table, message):
    with pytest.raises(CompileError, match=f"table.json.*{message}"):
        schedules(tmp_path, table)


def test_a_missing_table_is_refused(tmp_path):
    with pytest.raises(CompileError, match="cannot read the tuning table: No such file"):
        compile_bundle(DECODE.text(), "sm_80", [f"--tuning={tmp_path / 'absent'}"])


def test_a_sweep_checks_each_schedule_and_updates_a_table(tmp_path, capsys):
    tiny = Workload("tiny", "decode", 4, 2, 64, 16, True, [[2, 1, 40]])
    sweep = Sweep("sm_80", ["--ptxas=none"])
    workloads = [tiny, replace(tiny, name="longer", seqs=[[1, 1, 90]])]
    rows = [tune.Row(workload, Backend("emulator", "sm_80"), pause=0) for workload in workloads]
    (contest,) = sweep.plan(rows, limit=1, extra=[ODD, "tile = [8, 24]"])
    assert list(sweep.run([contest])) == [contest]
    assert list(contest.times) == contest.schedules[:2]
    assert "[5/6] longer" in capsys.readouterr().out
    assert not sweep.wrong

    path, kept = tmp_path / "swept.json", ENTRY | {"target": "sm_86"}
    path.write_text(format_table([kept, contest.key | {"schedule": "tile = [16, 16]"}]))
    for times, won in (([9.0, 21.0], False), ([9.95, 20.0], False), ([9.0, 20.2], True)):
        contest.times = {contest.schedules[0]: [10.0, 20.0], ODD: times}
        update_table(path, contest.key, contest.winner())
        assert json.loads(path.read_text())["entries"][won:] == [kept]
    assert ODD in schedules(tmp_path, path.read_bytes(), Program(q_heads=14))


def test_a_sweep_begins_with_the_schedule_for_all_calls():
    program = Program(q_heads=8, kv_heads=2, head_size=128)
    entries = Sweep("sm_90a")._list_candidates(program.text())
    has_cluster = ["cluster" in entry["schedule"] for entry in entries]
    assert has_cluster == [False] * (len(entries) - 1) + [True]


def test_a_sweep_does_not_overwrite_another_file(tmp_path):
    path = tmp_path / "results.json"
    path.write_text('{"rows": []}')
    with pytest.raises(SystemExit):
        tune.main(["-o", str(path)])
    assert path.read_text() == '{"rows": []}'


@pytest.mark.devices("cuda", "sm_80")
def test_the_command_tunes_a_program_and_a_model(backend, device, tmp_path, capsys, monkeypatch):
    program, config, table = (tmp_path / name for name in ("a b.mlir", "config.json", "t.json"))
    program.write_text(DECODE.text())
    sizes = {"hidden_size": 64, "num_attention_heads": 2, "num_hidden_layers": 1}
    config.write_text(json.dumps({"model_type": "llama", "torch_dtype": "float16"} | sizes))
    trial = ["--batch=2x1x20", "--limit=1", f"--schedule={ODD}", f"-o={table}"]
    if backend.kind == "emulator":
        monkeypatch.setattr(command, "_find_gpu", lambda _: ("emulator", "sm_80", []))
        # It checks, but has no time to give.
        assert main(["tune", str(program), *trial]) == 1
        assert "nothing could be timed" in capsys.readouterr().out
        assert not table.exists()
        run = command.Function._run
        monkeypatch.setattr(
            command.Function, "_run", lambda *args: "7.0 us" if "--bench" in args else run(*args)
        )
    for source in ([str(program)], [f"--model={config}", "--function=decode_f16_h2_kv2_paged16"]):
        assert main(["tune", *source, *trial]) == 0
        timed = re.findall(r" 2x1x20: [\d.]+ us: (.*)", capsys.readouterr().out)
        assert timed[1:] == [ODD]
        assert json.loads(table.read_text())["version"] == 1
    with pytest.raises(SystemExit):
        main(["tune", str(program), *trial, "--function=absent"])
    assert "no function has attention" in capsys.readouterr().err
