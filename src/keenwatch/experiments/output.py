"""Tables and plots, as the experiments write them."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

_MARKERS = "os^vDPX*h"


def write_table(rows: pl.DataFrame, stem: Path) -> None:
    """Write a table twice: as CSV, and rounded as Markdown."""
    rows.write_csv(stem.with_suffix(".csv"))
    body = (map(format_cell, row) for row in rows.iter_rows())
    lines = [rows.columns, ["---"] * rows.width, *body]
    text = "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
    stem.with_suffix(".md").write_text(text, encoding="utf-8")


def write_plot(
    panels: Mapping[str, pl.DataFrame], path: Path, *, title: str, x: str, y: str, line: str
) -> None:
    """Plot titled panels side by side, with a line for each value of the column `line`.

    Where several rows share an `x`, the line is their mean and the band spans their quartiles.
    """
    figure = Figure(figsize=(6 * len(panels), 5.2), layout="constrained")
    names = pl.concat(panels.values())[line].unique(maintain_order=True).to_list()
    handles = {}
    for position, (heading, rows) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(1, len(panels), position, title=heading, xlabel=x, ylabel=y)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
        for (name,), line_rows in rows.group_by(line, maintain_order=True):
            style, value = names.index(name), pl.col(y)
            xs, mean, low, high = (
                line_rows.group_by(x)
                .agg(
                    mean=value.mean(),
                    low=value.quantile(0.25, "linear"),
                    high=value.quantile(0.75, "linear"),
                )
                .sort(x)
            )
            marker = _MARKERS[style % len(_MARKERS)]
            (handles[name],) = axes.plot(xs, mean, color=f"C{style}", marker=marker, markersize=5)
            axes.fill_between(xs, low, high, color=f"C{style}", alpha=0.12, linewidth=0)
    figure.suptitle(title)
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=2 * len(panels))
    figure.savefig(path, dpi=120)


def format_cell(value: object) -> str:
    if value is None:
        return ""
    return f"{value:.4g}" if isinstance(value, float) else str(value)
