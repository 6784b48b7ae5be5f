"""Template filters. Text from logs is escaped, including its invisible characters."""

import time

from jinja2 import Environment, StrictUndefined

from keenwatch.evaluation.metrics import format_ratio
from keenwatch.findings import formatting
from keenwatch.text import escape_template_value, format_count, format_percent, format_timestamp

_UNIT_SECONDS = {"day": 86_400, "hour": 3_600, "minute": 60, "second": 1}


def configure_templates(environment: Environment) -> None:
    environment.finalize, environment.undefined = escape_template_value, StrictUndefined
    environment.trim_blocks = environment.lstrip_blocks = True
    environment.filters.update(
        age=format_age,
        datetime=format_datetime,
        entities=formatting.describe_subject,
        number=format_number,
        percent=format_percent,
        pluralize=format_count,
        ratio=format_ratio,
    )


def format_number(value: float) -> str:
    """Round to an integer, or below 10 to two significant digits.

    >>> format_number(12345.6), format_number(12.34), format_number(0.0123)
    ('12,346', '12', '0.012')
    """
    return f"{value:,.0f}" if abs(value) >= 9.95 else f"{value:.2g}"


def format_datetime(seconds: float | None) -> str:
    return "" if seconds is None else format_timestamp(seconds).replace("T", " ").removesuffix("Z")


def format_age(seconds: float) -> str:
    elapsed = time.time() - seconds
    for unit, length in _UNIT_SECONDS.items():
        if elapsed >= 2 * length:
            return f"{format_count(int(elapsed // length), unit)} ago"
    return "just now"
