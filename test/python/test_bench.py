"""The benchmark's logic, on tiny workloads. No time is judged."""

import json

import pytest
import torch

from attnc.testing import Mismatch
from bench.__main__ import main
from bench.case import Case
from bench.contenders import PEERS
from bench.report import find_faults
from bench.workloads import HERE, YARDSTICKS, Workload, load_targets, load_workloads

SHAPE = {"q_heads": 4, "kv_heads": 2, "head_size": 64, "page_size": 16, "causal": True}
TINY = {"name": "tiny", "group": "decode", **SHAPE, "seqs": [[3, 1, 40]]}


def test_every_workload_has_a_target_and_an_op():
    workloads = {w.name: w for w in load_workloads(HERE / "workloads.json")}
    targets = load_targets()
    assert workloads.keys() == targets.keys()
    assert {target.yardstick for target in targets.values()} == YARDSTICKS.keys()
    assert workloads["llama8b-b32-q4-4k"].program().tokens == 4
    assert workloads["llama8b-chunk2k+63-decodes"].program().op == "prefill"
    assert workloads["llama8b-b1-2k"].traffic == 2 * 2 * 128 * (2048 * 8 + 32)


@pytest.mark.devices("cpu")
def test_run_writes_json_and_a_table(backend, tmp_path, capsys):
    workloads = tmp_path / "workloads.json"
    prefill = TINY | {"name": "prefill", "page_size": None, "seqs": [[2, 20, 20]]}
    mixed = prefill | {"name": "mixed", "seqs": [[2, 1, 30], [1, 20, 50]]}
    workloads.write_text(json.dumps([TINY, prefill, mixed]))
    results, table = tmp_path / "results.json", tmp_path / "table.md"
    options = [f"--workloads={workloads}", f"--json={results}", f"--markdown={table}"]
    assert main(["--device=cpu", "--peers=torch", "--schedule=nonsense", *options]) == 0

    rows = {row["name"]: row for row in json.loads(results.read_text())["rows"]}
    for name in ("tiny", "prefill"):
        assert 0 < rows[name]["cells"]["attnc"]["error"] < 8e-3
        assert 0 < rows[name]["cells"]["torch"]["error"] < 8e-3
        assert "failed" in rows[name]["cells"]["s1"]
    assert rows["mixed"]["cells"]["torch"] == {}

    capsys.readouterr()
    assert main([f"--render={results}"]) == 0
    assert capsys.readouterr().out == table.read_text()


def test_wrong_result_is_noticed():
    case = Case(Workload(**TINY), torch.device("cpu"))
    out = PEERS["torch"].prepare(case)(case.copies - 1)
    case.check(out)
    with pytest.raises(Mismatch):
        case.check(out.roll(1, dims=0))


@pytest.mark.parametrize(
    ("column", "cell", "fails"),
    [
        ("attnc", {"us": 1, "spill_bytes": 0}, False),
        ("attnc", {"us": 1, "spill_bytes": 8}, True),
        ("attnc", {"failed": "no"}, True),
        ("s1", {"failed": "no"}, False),
        ("s1", {"us": 1, "wrong": "far off"}, True),
    ],
)
def test_what_fails_a_run(column, cell, fails):
    assert bool(find_faults({"rows": [{"name": "row", "cells": {column: cell}}]})) == fails
