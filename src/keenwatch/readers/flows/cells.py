"""Normalisation of cells into column names, strings and numbers, whatever the locale."""

import re
from collections.abc import Callable

import polars as pl

from keenwatch.readers.errors import AmbiguousValueError

NULLS = ["", "-", "(empty)", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "None"]
TOTAL_PATTERN = r"(?i:(grand |sub-?)?totals?:?)"  # The first cell of a row of totals.

_GROUPED_NUMBER = r"^[-+]?[1-9]\d{0,2}(%s\d{3})+(%s\d*)?$"
_GROUPED_PORT = r"^[1-9]\d?[.,]\d{3}$"
_GROUP_SEPARATORS = "[%s '\u2019\u00a0\u202f]"
# For each cell separator, the characters that are ambiguous in `1,234` or `1.234`.
_AMBIGUOUS_CHARACTERS = {",": "", ";": ",."}
_ADVICE = "save numbers with a decimal point and no grouping, and separate cells with commas"


def normalize_name(name: str) -> str:
    """Convert a column name to snake case.

    >>> normalize_name(" Flow Bytes/s"), normalize_name("id.orig_h")
    ('flow_bytes_s', 'id_orig_h')
    """
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def clean_strings(cells: pl.Series) -> pl.Series:
    """Strip white space, and replace the values in `NULLS` with null."""
    cells = cells.str.strip_chars()
    if (cells.str.len_bytes() > max(map(len, NULLS))).all():  # Ids and most addresses.
        return cells
    is_null = cells.is_in(NULLS)
    return cells.set(is_null.fill_null(False), None) if is_null.any() else cells


def clean_categories(cells: pl.Series, normalize: Callable[[pl.Expr], pl.Expr] | None) -> pl.Series:
    """Apply `clean_strings`, NFC and `normalize` once to each distinct value."""
    distinct = cells.unique().drop_nulls()
    cleaned = clean_strings(distinct).str.normalize("NFC")
    if normalize:
        cleaned = cleaned.to_frame().select(normalize(pl.first())).to_series()
    if cleaned.equals(distinct):
        return cells
    return cleaned.gather(cells.cast(pl.Enum(distinct)).to_physical()).alias(cells.name)


def parse_numbers(cells: pl.Series, decimal_comma: bool) -> pl.Series:
    """Parse the result of `clean_strings` as Float64. Other text gives null."""
    point, group = (",", ".") if decimal_comma else (r"\.", ",")
    numbers = cells.cast(pl.Float64, strict=False)
    needs_parsing = numbers.is_null() & cells.is_not_null()
    if decimal_comma:
        needs_parsing |= cells.str.contains(".", literal=True).fill_null(False)
    if not needs_parsing.any():
        return numbers

    separators = _GROUP_SEPARATORS % group
    texts = cells.filter(needs_parsing).str.to_lowercase().str.replace("\u2212", "-", literal=True)
    is_grouped = texts.str.contains(_GROUPED_NUMBER % (separators, point))
    texts = texts.str.replace_all(separators, "").zip_with(is_grouped, texts)
    if decimal_comma:
        texts = texts.str.replace(",", ".", literal=True)
    decimal = texts.replace({"true": "1", "false": "0"}).cast(pl.Float64, strict=False)
    hexadecimal = texts.str.extract("^0x(.+)").str.to_integer(base=16, strict=False)
    parsed = decimal.fill_null(hexadecimal.cast(pl.Float64))
    return numbers.scatter(needs_parsing.arg_true(), parsed)


def has_decimal_comma(cells: pl.Series, ports: list[pl.Series], separator: str) -> bool:
    """Infer from a sample of cells whether a table writes one half as 0,5."""
    cells = cells.filter(cells.str.contains(r"^[-+]?\d*[.,][\d.,]*\d([eE][-+]?\d+)?$"))
    fits_point, fits_comma = _match_numbers(cells, r"\.", ","), _match_numbers(cells, ",", r"\.")
    point_count, comma_count = (fits_point & ~fits_comma).sum(), (fits_comma & ~fits_point).sum()
    for column in ports:  # A port is an integer, so a separator in it groups thousands.
        grouped = column.filter(column.str.contains(_GROUPED_PORT) & ~column.str.ends_with("000"))
        if len(grouped):
            decimal_comma = "." in grouped[0]
            if point_count > comma_count if decimal_comma else comma_count > point_count:
                message = f"the port {grouped[0]!r} contains a decimal separator; {_ADVICE}"
                raise AmbiguousValueError(message, value=grouped[0])
            return decimal_comma
    if point_count or comma_count:
        return comma_count > point_count
    for character in _AMBIGUOUS_CHARACTERS.get(separator, ","):
        if len(values := cells.filter(fits_comma & cells.str.contains(character, literal=True))):
            problem = f"{character!r} in {values[0]!r} may separate decimals or thousands"
            raise AmbiguousValueError(f"{problem}; {_ADVICE}", value=values[0])
    return False


def _match_numbers(cells: pl.Series, point: str, group: str) -> pl.Series:
    return cells.str.contains(rf"^[-+]?\d*{point}\d+([eE].*)?$|{_GROUPED_NUMBER % (group, point)}")
