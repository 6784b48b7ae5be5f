"""The Matplotlib style and renderer that the report and the console share."""

import io
import threading
from collections.abc import Callable
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from keenwatch.text import format_percent

# Indices into the colour cycle, so that drawing code is independent of the theme.
ACCENT, HIGHLIGHT, MUTED, FOREGROUND, GRID, LABEL = (f"C{index}" for index in range(6))
THEMES = {
    "light": ["#2558c9", "#e2620f", "#aeb9cc", "#1a2130", "#e0e3ea", "#5a6477"],
    "dark": ["#84adff", "#f59042", "#526079", "#e4e8ef", "#2b3442", "#9aa5b8"],
}
THRESHOLD_LINE: dict[str, Any] = {"color": FOREGROUND, "linestyle": "--", "linewidth": 1}
CSS_PIXELS_PER_INCH = 96

_STYLE = {
    "axes.axisbelow": True,
    "axes.edgecolor": MUTED,
    "axes.grid": True,
    "axes.labelcolor": LABEL,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 8.5,
    "grid.color": GRID,
    "legend.frameon": False,
    "savefig.dpi": 2 * CSS_PIXELS_PER_INCH,
    "savefig.transparent": True,
    "svg.hashsalt": "keenwatch",  # Makes the output reproducible.
    "text.parse_math": False,  # Log text may contain `$`.
    "xtick.color": LABEL,
    "ytick.color": LABEL,
}
_lock = threading.Lock()  # Matplotlib's settings and font cache are global.


def render_chart(
    draw: Callable[[Axes], None],
    size: tuple[int, int],
    format: str,
    theme: str = "light",
    bounds: tuple[float, float, float, float] | None = None,
) -> bytes:
    """Render a chart. This function is thread-safe.

    Parameters
    ----------
    draw : callable
        Draws on the axes that it is given.
    size : (int, int)
        Width and height in CSS pixels.
    format : {"png", "svg"}
    theme : {"light", "dark"}
    bounds : (float, float, float, float), optional
        Left, bottom, width and height of the axes as fractions of `size`. Automatic by default.

    Examples
    --------
    >>> render_chart(lambda axes: axes.set_title("$^$"), (200, 100), "png")[1:4]
    b'PNG'
    """
    style = _STYLE | {"axes.prop_cycle": f"cycler(color={THEMES[theme]})"}
    inches = size[0] / CSS_PIXELS_PER_INCH, size[1] / CSS_PIXELS_PER_INCH
    buffer = io.BytesIO()
    with _lock, matplotlib.style.context(["default", style]):
        figure = Figure(figsize=inches, layout=None if bounds else "constrained")
        draw(figure.add_axes(bounds) if bounds else figure.add_subplot())
        figure.savefig(buffer, format=format, metadata={"Date": None})
    return buffer.getvalue()


def set_percent_axis(axes: Axes, name: str, log: bool = False) -> None:
    """Label the "x" or "y" axis in percent, optionally on a logarithmic scale."""
    if log:
        axes.set(**{f"{name}scale": "log"})
    getattr(axes, f"{name}axis").set_major_formatter(lambda value, _: format_percent(value))
    axes.minorticks_off()
