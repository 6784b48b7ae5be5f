"""The report's plots, as SVG. Their size is independent of the number of items."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from keenwatch.arrays import FloatArray
from keenwatch.evaluation.metrics import Metrics, compute_roc
from keenwatch.evaluation.rendering import (
    ACCENT,
    HIGHLIGHT,
    MUTED,
    THRESHOLD_LINE,
    render_chart,
    set_percent_axis,
)

CURVE_RESOLUTION = 400  # Points along each axis.
BIN_COUNT = 50
PLOT_SIZE_PIXELS = 480, 346

# Maps a false-alarm rate to the score above which an item alerts.
Threshold = Callable[[float], float]


class Plot(NamedTuple):
    title: str
    caption: str
    svg: bytes


def create_plots(
    metrics: Metrics, normal: FloatArray, attack: FloatArray, threshold: Threshold | None
) -> list[Plot]:
    """Plot the ascending scores of each class. `threshold` is None if every item alerts."""
    plots = []

    def add_plot(title: str, caption: str, draw: Callable[..., None], *arguments: object) -> None:
        def draw_with_legend(axes: Axes) -> None:
            draw(axes, metrics, *arguments)
            axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderpad=0)

        plots.append(Plot(title, caption, render_chart(draw_with_legend, PLOT_SIZE_PIXELS, "svg")))

    if len(normal) and len(attack):
        curve = compute_roc(normal, attack)
        caption = "Detection rate against false-alarm rate, at every threshold."
        add_plot("ROC curve", caption, _draw_roc, *curve, False)
        caption = "On a log axis, with zero drawn as half a false alarm."
        add_plot("ROC curve at low false-alarm rates", caption, _draw_roc, *curve, True)
    caption = "An item alerts when its score exceeds the threshold."
    add_plot("Score distribution", caption, _draw_scores, normal, attack, threshold)
    if threshold and len(normal):
        caption = "Above the dotted line the budget is exceeded. Zero is drawn as half an alarm."
        add_plot("Calibration", caption, _draw_calibration, normal, threshold)
    return plots


def _draw_roc(axes: Axes, metrics: Metrics, fpr: FloatArray, tpr: FloatArray, log: bool) -> None:
    floor = 0.5 / metrics.normal  # The position of zero on a log axis.
    # Keep only the points where the curve enters or leaves a cell of the linear or the log grid.
    cells = CURVE_RESOLUTION * np.array([fpr, tpr, np.log(fpr.clip(floor)) / np.log(floor)])
    changes = np.flatnonzero(np.diff(np.floor(cells)).any(axis=0))
    kept = np.union1d(changes, changes + 1)
    min_rate, chance = floor * log, np.geomspace(floor, 1, CURVE_RESOLUTION)
    axes.plot(fpr[kept].clip(min_rate), tpr[kept], color=ACCENT, label="every threshold")
    axes.plot(chance, chance, ":", color=MUTED, label="chance")
    observed_rate = max(metrics.false_alarms / metrics.normal, min_rate)
    _mark_budget(axes, observed_rate, metrics.found / metrics.attacks)
    axes.set(xlabel="false-alarm rate", ylabel="detection rate")
    set_percent_axis(axes, "x", log)
    set_percent_axis(axes, "y")


def _draw_scores(
    axes: Axes,
    metrics: Metrics,
    normal: FloatArray,
    attack: FloatArray,
    threshold: Threshold | None,
) -> None:
    cutoff = threshold(metrics.budget) if threshold else None
    edges = np.linspace(0, 1.02 * max(cutoff or 1, *normal[-1:], *attack[-1:]), BIN_COUNT + 1)
    for name, scores, color in (("normal", normal, ACCENT), ("attacks", attack, HIGHLIGHT)):
        if len(scores):
            fractions = np.histogram(scores.clip(0), edges)[0] / len(scores)
            axes.stairs(fractions, edges, fill=True, alpha=0.55, color=color, label=name)
    if cutoff is not None:
        axes.axvline(cutoff, label="threshold", **THRESHOLD_LINE)
    axes.set(xlabel="score", ylabel="fraction of the class")
    set_percent_axis(axes, "y")


def _draw_calibration(
    axes: Axes, metrics: Metrics, normal: FloatArray, threshold: Threshold
) -> None:
    floor = 0.5 / len(normal)
    budgets = np.geomspace(min(floor, metrics.budget, 0.01), 1, CURVE_RESOLUTION)
    true_negatives = np.searchsorted(normal, [threshold(rate) for rate in budgets], "right")
    observed_rates = (1 - true_negatives / len(normal)).clip(floor)
    axes.plot(budgets, observed_rates, color=ACCENT, label="observed")
    axes.plot(budgets, budgets, ":", color=MUTED, label="ideal")
    _mark_budget(axes, metrics.budget, max(metrics.false_alarms / len(normal), floor))
    axes.set(xlabel="budget", ylabel="observed false-alarm rate")
    set_percent_axis(axes, "x", log=True)
    set_percent_axis(axes, "y", log=True)


def _mark_budget(axes: Axes, x: float, y: float) -> None:
    axes.plot(x, y, "o", color=HIGHLIGHT, markersize=8, label="at the budget")
