"""The results of `python -m bench.masks`, as JSON holds them and as people read them."""

from typing import TypedDict

from bench.report import Cell

COLUMNS = {
    "attnc": "`attention`",
    "listed": "with `list_blocks`",
    "drop-in": "`attnc.flex_attention`",
    "flex": "FlexAttention",
    "plain": "Without the feature",
}
"""The contenders, and their headings."""

HEADING = f"| Case | Scores kept | {' | '.join(COLUMNS.values())} |\n|---{'|--:' * 6}|"


class MaskRow(TypedDict):
    kept: float
    cells: dict[str, Cell]
    difference: float | None
    """The greatest relative distance of an output from FlexAttention's."""


class MaskResults(TypedDict):
    device: str
    target: str
    software: str
    cases: dict[str, MaskRow]


def _format_cell(cell: Cell | None) -> str:
    if cell is None:
        return ""
    if "us" not in cell:
        return "Fails"
    return f"{cell['us']:,.0f}" + " WRONG" * ("wrong" in cell)


def format_row(name: str, row: MaskRow) -> str:
    cells = [_format_cell(row["cells"].get(column)) for column in COLUMNS]
    return f"| {name} | {row['kept']:.0%} | {' | '.join(cells)} |"


def format_table(results: MaskResults) -> str:
    caption = f"Microseconds on {results['device']} ({results['target']}), {results['software']}."
    rows = [format_row(name, row) for name, row in results["cases"].items()]
    return "\n".join([caption, "", HEADING, *rows])


def merge(runs: list[MaskResults]) -> MaskResults:
    """A cell of a later run replaces that of an earlier one, so FlexAttention need run but once."""
    machines = {f"{run['device']} ({run['target']})" for run in runs}
    if len(machines) > 1:
        raise ValueError(f"the results are from {' and '.join(sorted(machines))}")
    cases: dict[str, MaskRow] = {}
    for name, row in (item for run in runs for item in run["cases"].items()):
        earlier = cases[name]["cells"] if name in cases else {}
        cases[name] = row.copy()
        cases[name]["cells"] = earlier | row["cells"]
    merged = runs[-1].copy()
    merged["cases"] = cases
    return merged
