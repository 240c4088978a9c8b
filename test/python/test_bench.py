"""The benchmark's logic, on tiny workloads. No time is judged."""

import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest
import torch

from bench import cache, fields, masks, publish, scores, sparse, tune
from bench.__main__ import describe, main
from bench.case import Case
from bench.contenders import PEERS
from bench.report import find_faults, format_markdown
from bench.runner import Runner
from bench.workloads import YARDSTICKS, Workload, load_suite, load_targets, load_workloads
from harness import Backend, Mismatch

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
    mixed = prefill | {"name": "mixed", "apart": True, "seqs": [[2, 1, 30], [1, 20, 50]]}
    workloads.write_text(json.dumps([TINY, prefill, mixed]))
    results, table = tmp_path / "results.json", tmp_path / "table.md"
    options = [f"--workloads={workloads}", f"--json={results}", f"--markdown={table}"]
    assert main(["--device=cpu", "--peers=torch", "--schedule=nonsense", *options]) == 0

    rows = {row["name"]: row for row in json.loads(results.read_text())["rows"]}
    for name in ("tiny", "prefill"):
        assert 0 < rows[name]["cells"]["attnc"]["error"] < 8e-3
        assert 0 < rows[name]["cells"]["torch"]["error"] < 8e-3
        assert "failed" in rows[name]["cells"]["s1"]
    assert 0 < rows["mixed"]["cells"]["attnc"]["error"] < 8e-3
    assert rows["mixed"]["cells"]["torch"] == {}

    capsys.readouterr()
    assert main([f"--render={results}"]) == 0
    assert capsys.readouterr().out == table.read_text()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_workloads_may_come_from_windows(tmp_path, encoding):
    path = tmp_path / "workloads.json"
    path.write_bytes(json.dumps([TINY], indent=1).replace("\n", "\r\n").encode(encoding))
    assert load_workloads(path) == [Workload(**TINY)]


def test_a_file_may_set_every_field_of_a_workload():
    assert fields.ROW.keys() == vars(Workload(**TINY)).keys()


BAD_WORKLOADS = [
    (None, "No such file"),
    (b"", "workloads.json: it is not JSON"),
    (b'[{"name": "\xe9"}]', "it is not JSON"),
    (b"[" * 100000, "it is not JSON"),
    (TINY, "expected a list of one or more workloads"),
    ([TINY, 3], "workload 2: expected an object, not 3"),
    ([TINY, TINY], "workload 2: an earlier one is named 'tiny' too"),
    ([{"name": "tiny"}], "it has no 'group'"),
    ([TINY | {"heads": 4}], "unknown field 'heads'; the fields are name, group"),
    ([TINY | {"q_heads": "4"}], "'q_heads' takes a whole number from 1 on, not \"4\""),
    ([TINY | {"causal": "false"}], "'causal' takes true or false"),
    ([TINY | {"seqs": [3, 1, 40]}], "'seqs' takes a list of [count, queries, keys]"),
    ([TINY | {"seqs": []}], "'seqs' takes a list"),
    ([TINY | {"features": {"fp8": True}}], "unknown field 'fp8'"),
    ([TINY | {"features": {"kv_dtype": "fp8"}}], "'kv_dtype' takes one of"),
    ([TINY | {"features": {"scales": "token"}}], "'scales' needs an 8-bit 'kv_dtype'"),
    ([TINY | {"page_size": None, "features": {"view": "csr"}}], "need a paged cache"),
    ([TINY | {"q_heads": 3}], "'q_heads' must be a multiple of 'kv_heads'"),
    ([TINY | {"max_keys": 32}], "'max_keys' must hold the pages of the longest"),
    ([TINY | {"head_size": 32, "real_scores": True}], "needs a 'head_size' over 49"),
    ([{"name": "mine", "baseline": "absent"}], "baseline 'absent' is no row of the table"),
]


def assert_refused(capsys, command, arguments, message):
    with pytest.raises(SystemExit, match=r"^2$"):
        command(arguments)
    assert re.search(f"error: .*{re.escape(message)}", capsys.readouterr().err)


@pytest.mark.parametrize(("rows", "message"), BAD_WORKLOADS, ids=range(len(BAD_WORKLOADS)))
def test_bad_workloads_are_refused_with_their_cause(tmp_path, capsys, rows, message):
    path = tmp_path / "workloads.json"
    if rows is not None:
        path.write_bytes(rows if isinstance(rows, bytes) else json.dumps(rows).encode())
    assert_refused(capsys, main, [f"--workloads={path}"], message)
    assert_refused(capsys, tune.main, [f"--workloads={path}", f"-o={tmp_path / 'out'}"], message)


def test_bad_options_are_refused_with_their_cause(tmp_path, capsys):
    other = tmp_path / "other.json"
    other.write_text('{"version": 1, "entries": [3]}')
    for command in (main, tune.main, cache.main, sparse.main):
        assert_refused(capsys, command, ["*4k"], "'*4k' is no regular expression")
    assert_refused(capsys, main, [f"--render={other}"], "other.json: it is not what")
    assert_refused(capsys, publish.main, [str(other)], "other.json: it is not what")
    assert_refused(capsys, tune.main, [f"-o={other}"], "other.json: it is no tuning table")
    assert_refused(capsys, tune.main, ["--limit=0"], "expected a positive whole number")


def test_only_a_table_with_required_times_says_how_they_are_scaled():
    row = {"name": "row", "cells": {"attnc": {"us": 1}}}
    results = {"device": "H100", "target": "sm_90a", "software": "", "schedules": {}, "peers": []}
    results["scales"] = {"llama8b-4x4k": 0.99}
    assert "scaled" not in format_markdown(results | {"rows": [row]})
    assert "scaled by 0.990" in format_markdown(results | {"rows": [row | {"required_us": 2}]})


def test_variants_differ_from_their_baselines_as_they_say():
    variants = {w.name: w for w in load_suite("variants")}
    int8 = variants["llama8b-b64-4k-int8"]
    assert int8.traffic - int8.baseline.traffic == 64 * 4096 * 8 * 2 * 4
    nvfp4 = variants["llama8b-b64-4k-nvfp4"]
    assert nvfp4.traffic / nvfp4.baseline.traffic == pytest.approx(72 / 256, rel=0.01)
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


@pytest.mark.devices("cpu")
def test_the_sparse_benchmark_checks_its_rows(device, capsys):
    assert sparse.main(["--device=cpu", "v4-b1$|qwen4-b1$"]) == 0
    rows = capsys.readouterr().out.splitlines()[2:]
    assert [row.split()[1] for row in rows] == ["v4-b1", "qwen4-b1"]


@pytest.mark.devices("cpu")
def test_the_mask_benchmark_checks_its_rows_and_publishes_them(device, tmp_path, monkeypatch):
    results, page = tmp_path / "masks.json", tmp_path / "page.md"
    options = ["--device=cpu", "--shrink=64", "--no-flex", "--jobs=1"]
    assert masks.main(["prefix|token-scales", *options, f"--json={results}"]) == 0
    run = json.loads(results.read_text())
    assert run["cases"]["prefix-lm-8k"]["cells"].keys() == {"attnc", "listed", "drop-in", "plain"}

    run["cases"]["prefix-lm-8k"]["cells"] = {"flex": {"us": 123456, "error": 0}}
    (earlier := tmp_path / "earlier.json").write_text(json.dumps(run))
    other = "<!-- bench:decode -->\nkept\n<!-- /bench -->\n"
    page.write_text(f"{other}<!-- bench:masks -->\n<!-- /bench -->\n")
    assert publish.main([str(earlier), str(results), f"--page={page}"]) == 0
    assert page.read_text().startswith(other)
    assert re.search(r"prefix-lm-8k \| 5\d% (\| [\d,]+ ){3}\| 123,456 \|", page.read_text())
    assert "prefix-lm-8k" in "".join(
        ElementTree.parse(tmp_path / "images/masks.svg").getroot().itertext()
    )

    monkeypatch.setattr(masks, "get_options", lambda *_: {"causal": True})
    assert masks.main(["prefix", *options]) == 1
