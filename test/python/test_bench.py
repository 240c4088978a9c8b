"""The benchmark's logic, on tiny workloads. No time is judged."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest
import torch

from attnc.testing import Backend, Mismatch
from bench import cache, publish, scores
from bench.__main__ import describe, main
from bench.case import Case
from bench.contenders import PEERS
from bench.report import find_faults
from bench.runner import Runner
from bench.workloads import YARDSTICKS, Workload, load_suite, load_targets

SHAPE = {"q_heads": 4, "kv_heads": 2, "head_size": 64, "page_size": 16, "causal": True}
TINY = {"name": "tiny", "group": "decode", **SHAPE, "seqs": [[3, 1, 40]]}


def test_every_workload_has_a_target_and_an_op():
    workloads = {w.name: w for w in load_suite("table")}
    targets = load_targets()
    assert workloads.keys() - targets.keys() == {"llama8b-paged-4x4k-real"}
    assert targets.keys() <= workloads.keys()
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


def test_variants_differ_from_their_baselines_as_they_say():
    variants = {w.name: w for w in load_suite("variants")}
    int8 = variants["llama8b-b64-4k-int8"]
    assert int8.traffic - int8.baseline.traffic == 64 * 4096 * 8 * 2 * 4
    window = variants["llama8b-paged-4x4k-window256"]
    assert window.flops == 4 * (4096 * 256 - 255 * 256 // 2) * 32 * 128 * 4
    assert all(w.program().text() for w in variants.values())


def test_real_scores_have_the_fitted_sink_and_spread():
    shape = {"head_size": 128, "seqs": [[1, 40, 600]], "real_scores": True}
    problem = Case(Workload(**TINY | shape), torch.device("cpu")).problem
    positions, heads = problem.positions(0, 600), torch.arange(4)
    keys = problem.read("keys", 0, positions, heads // 2)
    products = torch.einsum("qhd,khd->hqk", problem.arguments["q"].double(), keys) * problem.scale
    waves = ((positions[-40:, None] - positions)[..., None] * scores.FREQUENCIES).cos()
    for got, head in zip(products, scores.load_heads(), strict=False):
        rest = got - waves @ torch.tensor(head["recency"]).double()
        assert float(rest[:, 0].mean()) == pytest.approx(head["sink"], abs=0.05)
        assert float(rest[:, 1:].std()) == pytest.approx(head["spread"], rel=0.1)


def test_results_become_tables_and_charts(tmp_path):
    tiny = Workload(**TINY)
    wide = replace(tiny, name="wide", baseline=tiny, max_keys=1024, max_ratio=2)
    workloads = [wide, tiny, replace(tiny, name="point", group="sweep-tiny")]
    runner = Runner(Backend("cpu", "cpu"), {"attnc": None}, [], ["torch"], floor=False, pause=0)
    runner.compile(workloads)
    results = describe(runner) | {"rows": [runner.run(w, None) for w in workloads]}
    assert results["rows"][0]["required_us"] == 2 * results["rows"][0]["baseline"]["us"]

    file, page = tmp_path / "results.json", tmp_path / "page.md"
    file.write_text(json.dumps(results))
    marked = "Prose.\n<!-- bench:{} -->\nstale\n<!-- /bench -->\n".format
    page.write_text("".join(map(marked, ["decode", "variants", "sweep"])))
    assert publish.main([str(file), f"--page={page}"]) == 0
    text = page.read_text()
    assert (text.count("Prose."), text.count("stale")) == (3, 0)
    assert text.index("| tiny |") < text.index("| wide |") < text.index("| point |")
    for chart in ("decode", "sweep"):
        assert ElementTree.parse(tmp_path / "images" / f"{chart}.svg").getroot().tag.endswith("svg")

    page.write_text(marked("prefill"))
    with pytest.raises(SystemExit):
        publish.main([str(file), f"--page={page}"])
    assert page.read_text() == marked("prefill")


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


@pytest.mark.devices("cpu")
def test_the_cache_benchmark_checks_its_rows(device, capsys):
    assert cache.main(["--device=cpu", "--tokens=16", "write$|copy"]) == 0
    rows = capsys.readouterr().out.splitlines()[2:]
    assert [row.split()[1] for row in rows] == ["write", "copy-blocks"]
