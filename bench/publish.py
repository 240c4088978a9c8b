"""Puts results into a Markdown page, and draws their charts beside it.

What stands between `<!-- bench:SECTION -->` and `<!-- /bench -->` is replaced. The sections are
decode, prefill, variants, sweep and shapes from `python -m bench`, and masks from
`python -m bench.masks`. Those without results stay as they are. A chart is images/SECTION.svg.
"""

import argparse
import re
import sys
from pathlib import Path
from typing import Any

from attnc._tuning.files import read_json
from bench import charts, mask_report
from bench.report import Results, Row, format_comparisons, format_markdown, read_results

_MARKED = re.compile(r"(<!-- bench:(\w+) -->\n).*?(<!-- /bench -->)", re.DOTALL)
_PREFILL_GROUPS = ("prefill", "paged-prefill", "mixed")


def merge(runs: list[Results]) -> Results:
    """A row of a later run replaces that of an earlier one."""
    machines = {f"{run['device']} ({run['target']})" for run in runs}
    if len(machines) > 1:
        raise ValueError(f"the results are from {' and '.join(sorted(machines))}")
    merged = runs[-1].copy()
    merged["software"] = max((run["software"] for run in runs), key=len)
    merged["peers"] = list(dict.fromkeys(peer for run in runs for peer in run["peers"]))
    merged["scales"] = {name: scale for run in runs for name, scale in run["scales"].items()}
    merged["rows"] = list({row["name"]: row for run in runs for row in run["rows"]}.values())
    return merged


def _section(row: Row) -> str:
    if "baseline" in row:
        return "variants"
    if row["group"].startswith("sweep"):
        return "sweep"
    if row["group"] == "shapes":
        return "shapes"
    return "prefill" if row["group"] in _PREFILL_GROUPS else "decode"


def render(results: Results, section: str) -> tuple[str, str | None]:
    """A section's Markdown, and its chart."""
    rows = [row.copy() for row in results["rows"] if _section(row) == section]
    for row in rows:
        row.pop("required_us", None)  # Targets are no concern of users.
    if section == "variants":
        return format_comparisons(rows), None
    table = format_markdown(results | {"rows": rows})
    if section in ("sweep", "shapes"):
        table = f"<details><summary>All times</summary>\n\n{table}\n\n</details>"
    chart = (charts.grids if section == "sweep" else charts.bars)(results, rows)
    image = f"![{section}: speed relative to the fastest peer](images/{section}.svg)\n\n"
    return (image if chart else "") + table, chart


def render_masks(results: mask_report.MaskResults) -> tuple[str, str | None]:
    chart = charts.mask_bars(results)
    image = "![masks: speed relative to FlexAttention](images/masks.svg)\n\n"
    return (image if chart else "") + mask_report.format_table(results), chart


def render_all(paths: list[Path], sections: list[str]) -> dict[str, tuple[str, str | None]]:
    files: dict[Path, Any] = {path: read_json(path) for path in paths}
    keys = mask_report.MaskResults.__required_keys__
    masks: dict[Path, Any] = {
        path: run for path, run in files.items() if isinstance(run, dict) and run.keys() >= keys
    }
    rendered = {}
    if others := [read_results(path) for path in paths if path not in masks]:
        results = merge(others)
        present = set(map(_section, results["rows"]))
        rendered = {name: render(results, name) for name in sections if name in present}
    if masks and "masks" in sections:
        rendered["masks"] = render_masks(mask_report.merge(list(masks.values())))
    return rendered


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.publish", description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, help="what `--json` wrote")
    parser.add_argument("--page", type=Path, default=Path("docs/performance.md"))
    options = parser.parse_args(argv)
    try:
        page = options.page.read_text()
        sections = render_all(options.results, [found[2] for found in _MARKED.finditer(page)])
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if not sections:
        parser.error(f"{options.page} has no <!-- bench:SECTION --> ... <!-- /bench --> for these")

    images = options.page.parent / "images"
    for section, (_, chart) in sections.items():
        if chart:
            images.mkdir(exist_ok=True)
            (images / f"{section}.svg").write_text(chart)

    def fill(found: re.Match[str]) -> str:
        return (
            f"{found[1]}{sections[found[2]][0]}\n{found[3]}" if found[2] in sections else found[0]
        )

    options.page.write_text(_MARKED.sub(fill, page))
    return 0


if __name__ == "__main__":
    sys.exit(main())
