"""The console's charts. A page describes a `Chart`, and a separate request renders its image."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from flask import url_for
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator

from keenwatch.console.filters import format_datetime, format_number
from keenwatch.evaluation.rendering import (
    ACCENT,
    HIGHLIGHT,
    MUTED,
    THRESHOLD_LINE,
    render_chart,
    set_percent_axis,
)
from keenwatch.operations.operating_curve import OperatingCurve, OperatingPoint
from keenwatch.protocols import Contrast, Timeline
from keenwatch.store.totals import HOUR_SECONDS, HourlyTotal
from keenwatch.text import format_count, format_percent

MAX_GAP_HOURS = 6  # A longer gap is collapsed, so that one bad timestamp cannot distort the axis.
MIN_HOUR_SLOTS = 12
MARGIN_PIXELS = 16  # Above and to the right of the axes.

_format_tick = EngFormatter(sep="")


class Tooltip(NamedTuple):
    """Hover text, and optionally a link, for a vertical strip of a chart."""

    center: float  # A fraction of the x axis, as is `width`.
    width: float
    text: str
    url: str = ""


@dataclass(frozen=True)
class Chart:
    """The axes have fixed bounds, so a page can position the tooltips without rendering."""

    draw: Callable[[Axes], None]
    alt_text: str
    tooltips: Sequence[Tooltip]
    size: tuple[int, int]  # CSS pixels, as are the margins.
    left_margin: int
    bottom_margin: int

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        width, height = self.size
        left, bottom = self.left_margin / width, self.bottom_margin / height
        return left, bottom, 1 - left - MARGIN_PIXELS / width, 1 - bottom - MARGIN_PIXELS / height

    def render_png(self, theme: str) -> bytes:
        return render_chart(self.draw, self.size, "png", theme, self.bounds)


def plot_findings(hours: Sequence[HourlyTotal]) -> Chart:
    counts = [hour.findings for hour in hours]

    def draw_bars(axes: Axes, slots: list[int]) -> None:
        axes.bar(slots, counts, 0.72, color=ACCENT)
        axes.set_ylim(0, 1.05 * max(5, *counts))
        axes.yaxis.set(major_locator=MaxNLocator(5, integer=True), major_formatter=_format_tick)

    alt_text = f"New findings per hour: {sum(counts):,} in total, and at most {max(counts):,}"
    return _plot_hours(hours, draw_bars, alt_text, [format_count(n, "finding") for n in counts])


def plot_alert_rate(hours: Sequence[HourlyTotal], budget: float) -> Chart:
    rates = [hour.alerts / max(hour.items, 1) for hour in hours]
    low, high = _get_log_limits([*rates, budget, 4 * budget])

    def draw_stems(axes: Axes, slots: list[int]) -> None:
        _set_log_axis(axes, "y", low, high)
        axes.axhline(budget, **THRESHOLD_LINE)
        scored = np.array([hour.items > 0 for hour in hours])
        x, y = np.array(slots)[scored], np.array(rates)[scored]
        colors = [HIGHLIGHT if rate > budget else ACCENT if rate else MUTED for rate in y]
        axes.vlines(x, low, y.clip(low), color=MUTED, linewidth=1)
        axes.scatter(x, y.clip(low), min(30, 900 / len(hours)), colors, zorder=3, clip_on=False)

    alt_text = (
        f"Alert rate per hour: at most {format_percent(max(rates))}, "
        f"against a budget of {format_percent(budget)}"
    )
    texts = [f"{format_count(h.alerts, 'alert')} in {format_count(h.items, 'item')}" for h in hours]
    return _plot_hours(hours, draw_stems, alt_text, texts)


def plot_histogram(comparison: Contrast) -> Chart:
    """Overlay the group's and the normal distribution. Bins have equal widths in `asinh(x)`."""
    edges, bin_count = comparison.bin_edges, len(comparison.group_shares)
    low, high = math.asinh(edges[0]), math.asinh(edges[-1])

    def draw_bins(axes: Axes) -> None:
        series = (
            (comparison.normal_shares, MUTED, 0.92, 0.78),
            (comparison.group_shares, HIGHLIGHT, 0.6, 1),
        )
        for values, color, width, max_height in series:
            indices = np.flatnonzero(values)
            heights = max_height * np.take(values, indices) / max(values)
            axes.bar(
                (indices + 0.5) / bin_count, heights.clip(0.02), width / bin_count, color=color
            )
        # Matplotlib's asinh locator leaves narrow ranges without ticks and crowds wide ones.
        powers = [0.0, *(10.0**power for power in range(16))]
        candidates = [factor * value for factor in (1, 3, 0.5, 0.2, -1) for value in powers]
        ticks: dict[float, str] = {}
        for value in [*candidates, edges[0], edges[-1]]:
            x = (math.asinh(value) - low) / (high - low)
            if 0 <= x <= 1 and all(abs(x - other) >= 0.15 for other in ticks):
                ticks[x] = (
                    _format_tick(float(f"{value:.3g}")) if abs(value) >= 1 else f"{value:.2g}"
                )
        axes.set_xticks(list(ticks), list(ticks.values()))
        axes.set(xlim=(0, 1), ylim=(0, 1), yticks=[])
        axes.spines["left"].set_visible(False)
        axes.grid(False)

    tooltips = []
    for index, (group, normal) in enumerate(
        zip(comparison.group_shares, comparison.normal_shares, strict=True)
    ):
        text = (
            f"{format_number(edges[index])} to {format_number(edges[index + 1])}: "
            f"{format_percent(group)} of this group, {format_percent(normal)} of normal items"
        )
        tooltips.append(Tooltip((index + 0.5) / bin_count, 1 / bin_count, text))
    overlap = format_percent(abs(round(1 - comparison.distance, 2)))
    alt_text = f"{comparison.title}: the group and normal items overlap by {overlap}"
    return Chart(draw_bins, alt_text, tooltips, (330, 132), MARGIN_PIXELS, 24)


def plot_surprisal(profile: Timeline) -> Chart:
    values, baseline = profile.surprisal, profile.normal_limit

    def draw_profile(axes: Axes) -> None:
        window = (
            profile.window_start,
            profile.window_start + max(len(profile.window), len(values) / 300),
        )
        axes.axhspan(0, baseline, color=MUTED, alpha=0.35, linewidth=0)
        axes.axvspan(*window, color=HIGHLIGHT, alpha=0.14, linewidth=0)
        axes.axhline(baseline, **THRESHOLD_LINE)
        axes.plot(range(1, len(values) + 1), values, color=HIGHLIGHT)
        axes.set(xlim=(0, len(values)), ylim=(0, 1.05 * max(1, baseline, *values)))

    alt_text = (
        f"Surprisal over {len(values):,} calls: at most {format_number(max(values))}, "
        f"where normal traces stay below {format_number(baseline)}"
    )
    return Chart(draw_profile, alt_text, [], (1090, 152), 40, 24)


def plot_operating_points(
    curve: OperatingCurve, points: Sequence[OperatingPoint], selected: OperatingPoint
) -> Chart:
    """Plot the ROC curve or, without held-out attacks, the expected number of false alerts."""
    line = curve.sample_points() if curve.attack_count else points
    low, high = _get_log_limits([point.expected_rate for point in (*line, *points)])
    unit = "per day" if selected.alerts_per_day else "per million items"
    y_label = "Detection rate on held-out attacks" if curve.attack_count else f"False alerts {unit}"

    def get_coordinates(subset: Sequence[OperatingPoint]) -> tuple[list[float], list[float]]:
        y = [
            p.detection_rate if curve.attack_count else p.alerts_per_day or p.expected_rate * 1e6
            for p in subset
        ]
        return [point.expected_rate for point in subset], [value or 0 for value in y]

    def draw_curve(axes: Axes) -> None:
        x, y = get_coordinates(line)
        _set_log_axis(axes, "x", low, high)
        if curve.attack_count:
            axes.set_ylim(-0.02, 1.02)
            set_percent_axis(axes, "y")
        else:
            _set_log_axis(axes, "y", *_get_log_limits(y))
            axes.yaxis.set_major_formatter(_format_tick)
        axes.axvline(selected.expected_rate, **THRESHOLD_LINE)
        axes.plot(x, y, color=ACCENT)
        axes.plot(*get_coordinates(points), "o", color=ACCENT)
        axes.plot(*get_coordinates([selected]), "o", color=HIGHLIGHT, markersize=11, clip_on=False)
        axes.set(xlabel="False-alarm rate", ylabel=y_label)

    tooltips = []
    for point in points:
        center = math.log(max(point.expected_rate, low) / low) / math.log(high / low)
        url = url_for("pages.show_budget", rate=point.rate)
        tooltips.append(Tooltip(center, 0.04, f"A budget of {format_percent(point.rate)}", url))
    alt_text = f"{y_label} against the false-alarm rate. The table lists the same operating points."
    return Chart(draw_curve, alt_text, tooltips, (620, 378), 70, 46)


def _plot_hours(
    hours: Sequence[HourlyTotal],
    draw: Callable[[Axes, list[int]], None],
    alt_text: str,
    texts: list[str],
) -> Chart:
    """Give each hour a slot on a time axis. `texts` has one tooltip for each hour."""
    gaps = np.diff([hour.start for hour in hours], prepend=hours[0].start) // HOUR_SECONDS
    slots = np.cumsum(np.where(gaps > MAX_GAP_HOURS, 2, gaps)).tolist()
    gap_slots = [slots[index] - 1 for index in np.flatnonzero(gaps > MAX_GAP_HOURS)]
    slot_count = max(slots[-1] + 1, MIN_HOUR_SLOTS)
    times = [format_datetime(hour.start) for hour in hours]

    def draw_with_time_axis(axes: Axes) -> None:
        draw(axes, slots)
        for slot in gap_slots:
            axes.axvline(slot, color=MUTED, linestyle=":")
        ticks: dict[int, str] = {}
        previous_date = ""
        for slot, timestamp in zip(slots, times, strict=True):
            if not ticks or slot - max(ticks) >= slot_count / 6.5:
                date, time = timestamp[:16].split()
                ticks[slot], previous_date = f"{time}\n{date * (date != previous_date)}", date
        axes.set_xticks(list(ticks), list(ticks.values()))
        axes.set_xlim(-0.5, slot_count - 0.5)
        axes.grid(False, axis="x")

    labels = {slot: f"{time}: {text}" for slot, time, text in zip(slots, times, texts, strict=True)}
    labels |= dict.fromkeys(gap_slots, "A gap in the logs")
    tooltips = [Tooltip((s + 0.5) / slot_count, 1 / slot_count, text) for s, text in labels.items()]
    return Chart(draw_with_time_axis, alt_text, tooltips, (530, 210), 62, 40)


def _get_log_limits(values: Sequence[float]) -> tuple[float, float]:
    positive = [max(value, 1e-12) for value in values if value > 0]
    return min(positive) / 2.1, max(positive) * 1.3


def _set_log_axis(axes: Axes, name: str, low: float, high: float) -> None:
    set_percent_axis(axes, name, log=True)
    axes.set(**{f"{name}lim": (low, high)})
    locator = LogLocator(subs=(1, 2, 5) if high < 200 * low else (1,), numticks=9)
    getattr(axes, f"{name}axis").set_major_locator(locator)
