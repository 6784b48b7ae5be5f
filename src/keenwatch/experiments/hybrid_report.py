"""What the hybrid experiment measures, and its tables and plots."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from keenwatch.experiments import systems
from keenwatch.experiments.kdd import BLOCKS, CATEGORIES
from keenwatch.experiments.output import write_plot, write_table
from keenwatch.experiments.systems import BUILT_IN, MISUSE_FIRST, Verdicts
from keenwatch.items import NORMAL, UNKNOWN

PUBLISHED, DETECTOR = "as published", "default detector"

_LABEL, _VERDICT, _NEW = pl.col("label"), pl.col("verdict"), pl.col("_new")
_ATTACK, _ALERT, _CORRECT = _LABEL != NORMAL, _VERDICT != NORMAL, pl.col("closest") == _LABEL


def _compute_rate(hit: pl.Expr, among: pl.Expr) -> pl.Expr:
    copies = pl.col("_copies")
    return (copies.filter(hit & among).sum() / copies.filter(among).sum()).fill_nan(None)


_METRICS = {
    "detection": _compute_rate(_ALERT, _ATTACK),
    "false alarms": _compute_rate(_ALERT, ~_ATTACK),
    "named": _compute_rate(_VERDICT == _LABEL, _ATTACK),
    "unknown": _compute_rate(_VERDICT == UNKNOWN, _ATTACK),
    "new types detected": _compute_rate(_ALERT, _NEW),
    "new types named": _compute_rate(_VERDICT == _LABEL, _NEW),
    # Duplicate flood records dominate the file, so these two count distinct records.
    "distinct detection": _ALERT.filter(_ATTACK).mean(),
    "distinct false alarms": _ALERT.filter(~_ATTACK).mean(),
    # Figure 7's own measure: attacks only, and no reject.
    "classified": _compute_rate(_CORRECT, _ATTACK),
    "classified, mean of categories": pl.mean_horizontal(
        _compute_rate(_CORRECT, _LABEL.eq(category)) for category in CATEGORIES
    ),
}


def compute_metrics(
    study: str, block: int, test: pl.DataFrame, predictions: Verdicts
) -> Iterator[pl.DataFrame]:
    """Yield one row of metrics for each arrangement."""
    for arrangement, verdicts in predictions.items():
        keys = {"study": pl.lit(study), "arrangement": pl.lit(arrangement), "block": pl.lit(block)}
        yield test.hstack(verdicts).select(**keys, **_METRICS)


def write_report(results: pl.DataFrame, output: Path) -> pl.DataFrame:
    """Write everything, and return the main table: all arrangements after the last block."""
    results.write_csv(output / "results.csv")

    def select_rows(study: str, *arrangements: str) -> pl.DataFrame:
        return results.filter(pl.col("arrangement").is_in([*arrangements, BUILT_IN]), study=study)

    def write_figure(name: str, title: str, rows: pl.DataFrame, line: str, *panels: str) -> None:
        """Write a table of all metrics, and plot `panels` beside the false-alarm rate."""
        write_table(_average_metrics(rows, "system", "arrangement", "block"), output / name)
        if line == "arrangement":
            rows = rows.filter(pl.col("system").is_in([PUBLISHED, DETECTOR]))
            rows = rows.with_columns(pl.col(line).replace(BUILT_IN, DETECTOR))
        y = "share of test records"
        shown = {
            panel: rows.with_columns(pl.col(panel).alias(y)) for panel in (*panels, "false alarms")
        }
        write_plot(shown, output / f"{name}.png", title=title, x="block", y=y, line=line)

    rows = select_rows("blocks", systems.MISUSE)
    title = "Figure 7: misuse detection as blocks arrive"
    write_figure("figure-7", title, rows, "system", "classified", "detection")

    rows = select_rows("blocks", systems.MISUSE, systems.ANOMALY, MISUSE_FIRST)
    title = "Figure 8: what k-means adds to the published ensemble"
    write_figure("figure-8", title, rows, "arrangement", "detection", "new types detected")

    rows = select_rows("blocks", MISUSE_FIRST, systems.ANOMALY_FIRST, systems.PARALLEL)
    title = "The published system in three arrangements"
    write_figure("arrangements", title, rows, "arrangement", "detection", "new types detected")

    for study in ("finds by category", "finds as new classes"):
        rows = select_rows(study, MISUSE_FIRST)
        title = f"Half the test file, before and after learning the other half's {study}"
        write_figure(study.replace(" ", "-"), title, rows, "system", "new types named", "detection")

    rows = select_rows("classes", MISUSE_FIRST)
    title = f"One new category a block: {', '.join(CATEGORIES)}"
    panels = "classified, mean of categories", "detection"
    write_figure("new-classes", title, rows, "system", *panels)

    last = _average_metrics(results.filter(study="blocks", block=BLOCKS), "system", "arrangement")
    main = last.select("system", "arrangement", *list(_METRICS)[:5])
    write_table(main, output / "summary")
    return main


def _average_metrics(rows: pl.DataFrame, *keys: str) -> pl.DataFrame:
    return rows.group_by(keys, maintain_order=True).agg(pl.col(*_METRICS).mean())
