"""Draws results as SVG. Needs matplotlib."""

import io

import matplotlib as mpl
from matplotlib.colors import TwoSlopeNorm
from matplotlib.figure import Figure

from bench.mask_report import COLUMNS, MaskResults
from bench.report import Results, Row, best_peer, own_time

_BLUE, _ORANGE, _GREY = "#1f6fb2", "#e08a1e", "#555555"


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    # The same results give the same file.
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "attnc"}):
        figure.savefig(
            text,
            format="svg",
            bbox_inches="tight",
            pad_inches=0.3,
            metadata={"Date": None, "Creator": None},
        )
    return text.getvalue()


def _speedup(results: Results, row: Row) -> tuple[float, str] | None:
    peer, own = best_peer(results, row), own_time(row)
    return (peer[0] / own, peer[1]) if peer and own else None


def bars(results: Results, rows: list[Row]) -> str | None:
    """attnc's speed over the best peer's, on the rows that both ran."""
    speedups = {row["name"]: found for row in rows if (found := _speedup(results, row))}
    if not speedups:
        return None
    figure = Figure(figsize=(8, 1.1 + 0.26 * len(speedups)), layout="constrained")
    axes = figure.subplots()
    drawn = axes.barh(list(speedups), [ratio for ratio, _ in speedups.values()], color=_BLUE)
    axes.bar_label(drawn, [f"{ratio:.2f} ({peer})" for ratio, peer in speedups.values()], padding=3)
    axes.axvline(1, color=_GREY, linewidth=1, linestyle="--")
    axes.invert_yaxis()
    axes.margins(x=0.2, y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Speed relative to the fastest peer of the same run")
    axes.set_title(results["device"], fontsize=10)
    return _svg(figure)


def mask_bars(results: MaskResults) -> str | None:
    """The speed of both of attnc's interfaces over FlexAttention's, where all three are right."""
    colours = {"attnc": _BLUE, "drop-in": _ORANGE}
    times = {
        name: {c: cell["us"] for c, cell in row["cells"].items() if "error" in cell}
        for name, row in results["cases"].items()
    }
    times = {name: row for name, row in times.items() if row.keys() >= {"flex", *colours}}
    if not times:
        return None
    figure = Figure(figsize=(8, 1.4 + 0.42 * len(times)), layout="constrained")
    axes = figure.subplots()
    for offset, (contender, colour) in zip((-0.2, 0.2), colours.items(), strict=True):
        ratios = [row["flex"] / row[contender] for row in times.values()]
        places, label = [i + offset for i in range(len(times))], COLUMNS[contender].strip("`")
        drawn = axes.barh(places, ratios, height=0.4, color=colour, label=label)
        axes.bar_label(drawn, fmt="%.2f", padding=3, fontsize=8)
    axes.axvline(1, color=_GREY, linewidth=1, linestyle="--")
    axes.set_yticks(range(len(times)), list(times))
    axes.invert_yaxis()
    axes.margins(x=0.1, y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Speed relative to FlexAttention")
    axes.set_title(results["device"], fontsize=10)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return _svg(figure)


def grids(results: Results, rows: list[Row]) -> str | None:
    """The same ratio over batch and context, with a panel for each group."""
    panels: dict[str, dict[tuple[int, int], float]] = {}
    for row in rows:
        if found := _speedup(results, row):
            ((batch, _, keys),) = row["seqs"]
            panels.setdefault(row["group"].removeprefix("sweep-"), {})[batch, keys] = found[0]
    if not panels:
        return None
    figure = Figure(figsize=(4.4 * len(panels), 3.8), layout="constrained")
    figure.suptitle(f"Decode speed relative to the fastest peer, {results['device']}", fontsize=10)
    for column, (title, points) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), column)
        batches, contexts = (sorted(set(values)) for values in zip(*points, strict=True))
        grid = [[points.get((b, keys), float("nan")) for keys in contexts] for b in batches]
        norm = TwoSlopeNorm(1, vmin=0.6, vmax=4)
        axes.pcolormesh(range(len(contexts)), range(len(batches)), grid, cmap="RdBu", norm=norm)
        for (batch, keys), ratio in points.items():
            at = (contexts.index(keys), batches.index(batch))
            colour = "black" if 0.75 < ratio < 2.8 else "white"
            axes.text(*at, f"{ratio:.2f}", ha="center", va="center", color=colour)
        axes.set_xticks(range(len(contexts)), [f"{keys:,}" for keys in contexts])
        axes.set_yticks(range(len(batches)), [str(batch) for batch in batches])
        axes.set(title=title, xlabel="Context", ylabel="Batch")
    return _svg(figure)
