"""Formatting that messages, tables and pages share."""

import math
from datetime import UTC, datetime
from decimal import Decimal

MAX_TIMESTAMP_SECONDS = 253_402_300_799  # The end of the year 9999.


def escape_unprintable(text: str) -> str:
    r"""Replace control, line-break and invisible characters with their escape sequences.

    >>> print(escape_unprintable("a\x1b[0m"))
    a\x1b[0m
    """
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def escape_template_value(value: object) -> object:
    """Jinja's `finalize` hook. HTML escaping alone leaves bidirectional control characters."""
    return value if hasattr(value, "__html__") else escape_unprintable(str(value))


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or the regular plural of `noun`.

    >>> format_count(1, "flow"), format_count(1200, "flow")
    ('1 flow', '1,200 flows')
    """
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_percent(fraction: float) -> str:
    """Format with two significant digits below 10%, and with three from there.

    >>> format_percent(0.0000461), format_percent(0.3333), format_percent(1)
    ('0.0046%', '33.3%', '100%')
    """
    digits = 2 if fraction < 0.1 else 3
    return f"{Decimal(f'{100 * fraction:.{digits}g}'):f}%"


def format_duration(seconds: float) -> str:
    """Format in the largest unit that keeps the number useful.

    >>> [format_duration(seconds) for seconds in (2.51, 274, 2_880, 20_990, 270_000, 2e6)]
    ['2.5 s', '274 s', '48 min', '5.8 h', '75 h', '23 days']
    """
    units = (("s", 1, 1_000), ("min", 60, 100), ("h", 3_600, 100), ("days", 86_400, math.inf))
    unit, value = next((n, seconds / size) for n, size, limit in units if seconds / size < limit)
    return f"{value:,.{int(value < 9.95)}f} {unit}"


def format_bytes(count: float) -> str:
    """Format in decimal units.

    >>> format_bytes(677), format_bytes(52_400), format_bytes(1.26e9)
    ('677 bytes', '52 kB', '1.3 GB')
    """
    if count < 10_000:
        return format_count(round(count), "byte")
    power = min(int(math.log10(count) // 3), 4)
    value = count / 1000**power
    return f"{value:,.{int(value < 9.95)}f} {'kMGT'[power - 1]}B"


def format_timestamp(seconds: float) -> str:
    """Format Unix time as ISO 8601 in UTC, clamped to the years 1970 to 9999.

    >>> format_timestamp(86_400)
    '1970-01-02T00:00:00Z'
    """
    clamped = min(max(seconds, 0), MAX_TIMESTAMP_SECONDS)
    return datetime.fromtimestamp(clamped, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
