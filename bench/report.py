"""The results as JSON holds them, and as people read them."""

from typing import TypedDict


class Cell(TypedDict, total=False):
    """One contender on one workload."""

    us: float
    error: float
    """The worst relative error of a sampled row."""
    wrong: str
    failed: str
    spill_bytes: int
    kernels: list[dict[str, str | int]]


class Row(TypedDict, total=False):
    name: str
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


def _time(us: float | None) -> str:
    if us is None:
        return "-"
    return f"{us:.2f}" if us < 10 else f"{us:.1f}" if us < 1000 else f"{us:.0f}"


def _cell(cell: Cell) -> str:
    if "failed" in cell:
        return "failed"
    notes = ["wrong"] * ("wrong" in cell) + ["spills"] * bool(cell.get("spill_bytes"))
    return _time(cell.get("us")) + (f" ({', '.join(notes)})" if notes else "")


def _columns(results: Results, row: Row) -> dict[str, str]:
    cells = row.get("cells", {})
    names = ["attnc", *results["schedules"], *results["peers"]]
    columns = {name: _cell(cells.get(name, {})) for name in names}

    times = {name: c["us"] for name, c in cells.items() if "us" in c and "wrong" not in c}
    best = min((times[name] for name in results["peers"] if name in times), default=None)
    columns["attnc / best peer"] = (
        f"{times['attnc'] / best:.2f}" if best and "attnc" in times else "-"
    )
    if results["target"] != "cpu":
        columns["read floor"] = _time(row.get("floor_us"))
        columns["required"] = _time(row.get("required_us"))
    return columns


def format_line(results: Results, row: Row) -> str:
    shown = (f"{name}={text}" for name, text in _columns(results, row).items() if text != "-")
    lines = [f"{row['name']:30}" + "  ".join(shown)]
    for name, cell in row.get("cells", {}).items():
        if cause := cell.get("failed") or cell.get("wrong"):
            lines.append(f"    {name}: {cause.splitlines()[0][-200:]}")
    return "\n".join(lines)


def format_markdown(results: Results) -> str:
    names = list(_columns(results, {}))
    table = [["Workload", *names], ["---", *["---:"] * len(names)]]
    table += [[row["name"], *_columns(results, row).values()] for row in results["rows"]]
    notes = [f"- {column}: `{schedule}`" for column, schedule in results["schedules"].items()]
    notes += [
        f"- Required times are scaled by {scale:.3f} where cuDNN on {name} is the yardstick."
        for name, scale in results["scales"].items()
    ]
    return "\n".join(
        [
            f"Microseconds a call in bf16, on {results['device']} with target "
            f"{results['target']} ({results['software']}).",
            "",
            *(f"| {' | '.join(cells)} |" for cells in table),
            *(["", *notes] if notes else []),
        ]
    )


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
