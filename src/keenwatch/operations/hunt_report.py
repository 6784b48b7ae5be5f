"""The page that `hunt --report` writes: each finding with its timeline and its intervals."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from keenwatch.evaluation import report
from keenwatch.event_types import ENTITY_TYPES
from keenwatch.event_types.entity.activity import BIN_COUNT, RING_SIZE, TICK_SECONDS
from keenwatch.event_types.entity.tracker import Chart
from keenwatch.event_types.host_pair.evidence import BEACON
from keenwatch.findings import formatting
from keenwatch.operations.hunt import HuntResult
from keenwatch.store.findings import Finding
from keenwatch.text import MAX_TIMESTAMP_SECONDS, format_duration, format_timestamp

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_CHARTED_FINDINGS = 50
CHART_SIZE = (520, 170)  # In CSS pixels.

_TEMPLATE = Path(__file__).with_name("hunt_report.html")
_BOUNDS = (0.1, 0.24, 0.87, 0.7)
_INTERVAL_TICKS = (0.1, 1, 10, 60, 600, 3_600, 21_600, 86_400, 864_000)


def validate_report_path(path: Path) -> None:
    """Raise `OutputError` unless `path` is writable and holds nothing but an earlier report."""
    report.resolve_report_path(path, _TEMPLATE)


def write_report(result: HuntResult, path: Path, paths: Sequence[str]) -> None:
    entries = [
        _describe_finding(
            finding, result.items.get(finding.id) if rank < MAX_CHARTED_FINDINGS else None
        )
        for rank, finding in enumerate(result.findings)
    ]
    report.render_report(
        path,
        _TEMPLATE,
        paths=paths,
        record_count=result.record_count,
        notes=result.notes,
        entries=entries,
    )


def _describe_finding(finding: Finding, item: Mapping[str, Any] | None) -> dict[str, Any]:
    """Only a finding with an entity's `item` has charts."""
    from keenwatch.evaluation.rendering import render_chart

    drawings = {}
    if item:
        noun = next(each.record_noun for each in ENTITY_TYPES if each.get_key() == finding.kind)
        width = format_duration(item[Chart.bin_seconds])
        drawings[f"New {noun}s in each {width}, UTC"] = partial(_draw_timeline, item)
        if (recent_count := min(finding.count, RING_SIZE)) > 1:
            drawings[f"Intervals between the last {recent_count}"] = partial(_draw_intervals, item)
    return {
        "finding": finding,
        "subject": formatting.describe_subject(finding),
        "severity": formatting.SEVERITY_NAMES[formatting.compute_severity(finding)],
        "technique": formatting.find_technique(finding),
        "location": formatting.describe_top_alert(finding),
        "times": [format_timestamp(t or 0) for t in (finding.first_time, finding.last_time)],
        "charts": {
            title: render_chart(draw, CHART_SIZE, "png", bounds=_BOUNDS)
            for title, draw in drawings.items()
        },
    }


def _draw_timeline(item: Mapping[str, Any], axes: "Axes") -> None:
    """The shaded band is the span of the activity, which a long connection extends."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
    from matplotlib.ticker import MaxNLocator

    width, start, end = item[Chart.bin_seconds], item["first_time"], item["time"]
    numbers = int(start / width) + np.arange(BIN_COUNT + 1)
    counts = np.take(item[Chart.bins], numbers[:-1] % BIN_COUNT)
    margin = max((end - start) / 50, width)
    edges, span, limits = (
        np.clip(times, 0, MAX_TIMESTAMP_SECONDS) / 86_400  # Matplotlib counts days since 1970.
        for times in (numbers * width, (start, end), (start - margin, end + margin))
    )
    axes.axvspan(*span, color="C4", alpha=0.6)
    axes.stairs(counts, edges, fill=True, color="C0", zorder=2)
    if item["count"] < BIN_COUNT:  # A bar can be too narrow to see beside a long connection.
        axes.plot(edges[:-1], np.where(counts, counts, np.nan), ".", color="C0")
    axes.set_xlim(*limits)
    axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=8))
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))


def _draw_intervals(item: Mapping[str, Any], axes: "Axes") -> None:
    """The axis is logarithmic, so that retries and sleep gaps show beside the period."""
    from matplotlib.ticker import MaxNLocator

    offsets = np.sort(item[Chart.offsets][: min(round(item["count"]), RING_SIZE)])
    intervals = np.diff(offsets).clip(TICK_SECONDS)
    low, high = intervals.min() / 8, intervals.max() * 8
    axes.hist(intervals, np.geomspace(low, high, 60).tolist(), color="C0")
    if item["behaviour"] == BEACON and (period := item["period"]):
        axes.axvline(period, color="C1", linewidth=1, label=f"period: {format_duration(period)}")
        axes.legend(loc="upper right")
    ticks = [tick for tick in _INTERVAL_TICKS if low <= tick <= high]
    axes.set(xscale="log", xlim=(low, high))
    axes.set_xticks(ticks, [format_duration(tick).replace(".0", "") for tick in ticks])
    axes.minorticks_off()
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
