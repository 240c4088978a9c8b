"""The results as JSON holds them, and as people read them."""

import math
from pathlib import Path
from typing import TypedDict, cast

from attnc._tuning.files import read_json


class Cell(TypedDict, total=False):
    """One contender on one workload."""

    us: float
    error: float
    """The worst relative error of a sampled row."""
    wrong: str
    failed: str
    spill_bytes: int
    workspace_bytes: int
    kernels: list[dict[str, str | int]]


class Baseline(TypedDict):
    """attnc in the same run, on the row that another is compared with."""

    name: str
    us: float
    flops: int
    workspace_bytes: int


class Row(TypedDict, total=False):
    name: str
    group: str
    seqs: list[list[int]]
    baseline: Baseline
    bytes: int
    flops: int
    floor_us: float
    required_us: float
    goal_us: float
    cells: dict[str, Cell]


class Results(TypedDict):
    device: str
    target: str
    software: str
    schedules: dict[str, str]
    """By column."""
    peers: list[str]
    scales: dict[str, float]
    """By yardstick: this card's cuDNN time over the one that the targets assume."""
    rows: list[Row]


def read_results(path: Path) -> Results:
    results = read_json(path)
    if not isinstance(results, dict) or not results.keys() >= Results.__required_keys__:
        raise ValueError(f"{path}: it is not what `python -m bench --json` writes")
    return cast(Results, results)


def _time(us: float | None) -> str:
    if us is None:
        return "-"
    return f"{us:.2f}" if us < 10 else f"{us:.1f}" if us < 1000 else f"{us:.0f}"


def _cell(cell: Cell) -> str:
    if "failed" in cell:
        return "failed"
    notes = ["wrong"] * ("wrong" in cell) + ["spills"] * bool(cell.get("spill_bytes"))
    return _time(cell.get("us")) + (f" ({', '.join(notes)})" if notes else "")


def _right_times(row: Row) -> dict[str, float]:
    cells = row.get("cells", {})
    return {
        name: cell["us"] for name, cell in cells.items() if "us" in cell and "wrong" not in cell
    }


def own_time(row: Row) -> float | None:
    return _right_times(row).get("attnc")


def best_peer(results: Results, row: Row) -> tuple[float, str] | None:
    times = _right_times(row)
    return min(((times[name], name) for name in results["peers"] if name in times), default=None)


def _comparison(row: Row) -> dict[str, str]:
    baseline, own, cell = row["baseline"], own_time(row), row["cells"]["attnc"]
    workspaces = (cell.get("workspace_bytes", 0), baseline["workspace_bytes"])
    return {
        "attnc": _cell(cell),
        "compared with": baseline["name"],
        "its time": _time(baseline["us"]),
        "time ratio": f"{own / baseline['us']:.2f}" if own else "-",
        "work ratio": f"{row['flops'] / baseline['flops']:.2f}",
        "workspaces, KiB": " and ".join(f"{size / 1024:.0f}" for size in workspaces),
        "required": _time(row.get("required_us")),
    }


def _columns(results: Results, row: Row) -> dict[str, str]:
    cells = row.get("cells", {})
    names = ["attnc", *results["schedules"], *results["peers"]]
    columns = {name: _cell(cells.get(name, {})) for name in names}
    own, peer = own_time(row), best_peer(results, row)
    columns["attnc / best peer"] = f"{own / peer[0]:.2f}" if own and peer else "-"
    if results["target"] != "cpu":
        columns["read floor"] = _time(row.get("floor_us"))
        columns["required"] = _time(row.get("required_us"))
    return columns


def format_line(results: Results, row: Row) -> str:
    columns = _columns(results, row) | (_comparison(row) if "baseline" in row else {})
    shown = [f"{name}={text}" for name, text in columns.items() if text != "-"]
    if (own_time(row) or 0) > row.get("required_us", math.inf):
        shown.append("MISSED")
    lines = [f"{row['name']:32}" + "  ".join(shown)]
    for name, cell in row.get("cells", {}).items():
        if cause := cell.get("failed") or cell.get("wrong"):
            lines.append(f"    {name}: {cause.splitlines()[0][-200:]}")
    return "\n".join(lines)


def _table(rows: dict[str, dict[str, str]]) -> str:
    """Leaves out the columns that no row fills."""
    names = [
        name for name in next(iter(rows.values())) if any(r[name] != "-" for r in rows.values())
    ]
    lines = [["Workload", *names], ["---", *["---:"] * len(names)]]
    lines += [[workload, *(row[name] for name in names)] for workload, row in rows.items()]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def format_comparisons(rows: list[Row]) -> str:
    return _table({row["name"]: _comparison(row) for row in rows})


def format_markdown(results: Results) -> str:
    plain = {
        row["name"]: _columns(results, row) for row in results["rows"] if "baseline" not in row
    }
    compared = [row for row in results["rows"] if "baseline" in row]
    notes = [f"- {column}: `{schedule}`" for column, schedule in results["schedules"].items()]
    if any(columns.get("required", "-") != "-" for columns in plain.values()):
        notes += [
            f"- Required times are scaled by {scale:.3f} where cuDNN on {name} is the yardstick."
            for name, scale in results["scales"].items()
        ]
    parts = [
        f"Microseconds a call in bf16, on {results['device']} with target "
        f"{results['target']} ({results['software']}).",
        _table(plain) if plain else "",
        format_comparisons(compared) if compared else "",
        "\n".join(notes),
    ]
    return "\n\n".join(filter(None, parts))


def find_faults(results: Results) -> list[str]:
    """What fails the run. A peer or a trial schedule that cannot run does not."""
    faults = []
    for row in results["rows"]:
        for name, cell in row.get("cells", {}).items():
            place = f"{row['name']}, {name}"
            if "wrong" in cell:
                faults.append(f"{place}: {cell['wrong']}")
            if cell.get("spill_bytes"):
                faults.append(f"{place}: spills {cell['spill_bytes']} bytes")
            if name == "attnc" and "failed" in cell:
                faults.append(f"{place}: {cell['failed']}")
    return faults
