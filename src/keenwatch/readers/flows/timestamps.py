"""Parsing of timestamps into Unix seconds. A timestamp without a time zone is UTC."""

import re

import polars as pl

from keenwatch.readers.errors import AmbiguousValueError, InvalidTimestampError
from keenwatch.readers.flows.cells import clean_strings, parse_numbers

_YEAR_LAST = r"^(\d{1,2})([-/.])(\d{1,2})[-/.](\d{4}|\d\d)\b"
_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%d %b %Y", "%d-%b-%y", "%d-%b-%Y", "%b %d, %Y")
_TIMES = (" %H:%M:%S%.f", " %H:%M:%S%.f%#z", " %H:%M", " %I:%M:%S%.f %p", " %I:%M %p", "")
_FIXED = re.compile(r"\d{4}([-/])\d\d\1\d\d([T ])\d\d:\d\d:\d\d(?:\.((?:\d{3}){1,3}))?(Z|[-+].*)?")
_SPREADSHEET_DAYS = (36_526, 73_050)  # The years 2000 to 2099 as spreadsheet serial dates.


def infer_day_first(sample: pl.Series, day_first: bool | None, decimal_comma: bool) -> bool | None:
    """Return whether 01/02/2024 is in February, with `day_first` as the sensor's default.

    Raise if the timestamps in `sample` would be lost or misread.
    """
    sample = sample.drop_nulls()
    if sample.is_empty():
        return day_first
    if len(dates := sample.filter(sample.str.contains(_YEAR_LAST))):
        first, separator, second, _ = dates.str.extract_groups(_YEAR_LAST).struct.unnest()
        if (first.cast(int) > 12).any() or (separator == ".").any():
            day_first = True
        elif (second.cast(int) > 12).any():
            day_first = False
        elif day_first is None:
            message = f"{dates[0]!r} may have the day or the month first; save it as ISO 8601"
            raise AmbiguousValueError(message, value=dates[0])
    if not parse_timestamps(sample, day_first, decimal_comma).count():
        raise InvalidTimestampError(value=sample[0][:40])
    if parse_numbers(sample, decimal_comma).is_between(*_SPREADSHEET_DAYS).sum() == len(sample):
        message = f"{sample[0]!r} may be a spreadsheet's serial date; save times as ISO 8601"
        raise AmbiguousValueError(message, value=sample[0])
    return day_first


def parse_timestamps(
    values: pl.Series, day_first: bool | None = None, decimal_comma: bool = False
) -> pl.Series:
    """Parse dates, or Unix times in seconds down to nanoseconds. Other values give null."""
    if values.dtype != pl.String:
        return _scale_to_seconds(values)
    seconds = _parse_first_format(values)
    if seconds.null_count() > values.null_count():
        misses = (seconds.is_null() & values.is_not_null()).arg_true()
        seconds.scatter(misses, _parse_any_format(values.gather(misses), day_first, decimal_comma))
    return seconds


def _parse_first_format(values: pl.Series) -> pl.Series:
    """Use the first value's format. Polars is several times faster on fixed-width local times."""
    first = _FIXED.fullmatch(values.first(ignore_nulls=True) or "")  # type: ignore[arg-type]
    if first is None:
        return _scale_to_seconds(values.cast(pl.Float64, strict=False))
    date_separator, time_separator, fraction, zone = first.groups("")
    format = f"%Y{date_separator}%m{date_separator}%d{time_separator}%H:%M:%S"
    format += f".%{len(fraction)}f" if fraction else ""
    if not zone:
        return _parse_microseconds(values, format) / 1e6
    offset = _parse_microseconds(pl.Series([f"1970-01-01 00:00:00{zone}"]), "%Y-%m-%d %H:%M:%S%#z")
    local = pl.when(values.str.ends_with(zone)).then(values.str.strip_suffix(zone))
    return (_parse_microseconds(pl.select(local).to_series(), format) + offset) / 1e6


def _parse_any_format(values: pl.Series, day_first: bool | None, decimal_comma: bool) -> pl.Series:
    values = clean_strings(values)
    seconds = _scale_to_seconds(parse_numbers(values, decimal_comma))
    if day_first is not None:
        values = values.str.replace(_YEAR_LAST, "$4-$3-$1" if day_first else "$4-$1-$3")
        values = values.str.replace(r"^\d\d-\d", "20$0")
    values = values.str.replace(r"(\d)T(\d)", "$1 $2").str.replace(r"(:\d\d),(\d)", "$1.$2")
    values = values.str.replace(r" UTC$| ([-+]\d)", "$1")
    for format in (date + time for date in _DATES for time in _TIMES):
        if seconds.null_count() == values.null_count():
            break
        seconds = seconds.fill_null(_parse_microseconds(values, format) / 1e6)
    return seconds


def _scale_to_seconds(ticks: pl.Series) -> pl.Series:
    if ticks.is_between(0, 1e11).all():
        return ticks
    units = [pl.when(ticks.is_between(0, 1e11 * n)).then(ticks / n) for n in (1, 1e3, 1e6, 1e9)]
    return pl.select(pl.coalesce(units)).to_series()


def _parse_microseconds(values: pl.Series, format: str) -> pl.Series:
    return values.str.to_datetime(format, time_unit="us", strict=False, cache=False).to_physical()
