"""The spelling and the limits of labels."""

from collections.abc import Collection, Iterable, Iterator, Mapping

import polars as pl

from keenwatch.detector.columns import Replay
from keenwatch.errors import (
    LabelCountError,
    LabelLengthError,
    ReservedLabelError,
    UnmatchedLabelMapError,
    UnprintableLabelError,
)
from keenwatch.items import NORMAL, normalize_labels

MAX_LABELS = 200
MAX_LABEL_CHARACTERS = 200


def normalize_label(label: str) -> str:
    """Return the canonical spelling of `label`.

    >>> normalize_label("Smurf."), normalize_label("BENIGN")
    ('smurf', 'normal')
    """
    text = str(label).encode(errors="replace").decode()
    name: str | None = pl.select(normalize_labels(pl.lit(text))).item()
    if name is None:
        raise ReservedLabelError(label=label)
    return name


def validate_label(label: str) -> str:
    """Return the canonical spelling of a label that items are to be given."""
    _check_text(str(label))
    return normalize_label(label)


def apply_labels(
    rows: pl.DataFrame, label: str | None, label_map: Mapping[str, str]
) -> pl.DataFrame:
    """Give each item `label` or else its own, then apply the map. The rest are presumed normal."""
    labels = pl.col("label") if label is None else pl.lit(validate_label(label))
    rows = rows.with_columns(
        labels.replace(_normalize_map(label_map)).fill_null(NORMAL).alias("label"),
        Replay.presumed.assign(labels.is_null()),
    )
    for name, source, line in _list_first_items(rows):
        _check_text(name, source, line)
    return rows


def check_label_map(
    frames: Iterable[pl.DataFrame], label_map: Mapping[str, str], learned_labels: Collection[str]
) -> Iterator[pl.DataFrame]:
    """Yield `frames`, then raise if the map renamed none of them, though some have a new label.

    A label that is only a replacement counts as new, since that is what swapped columns look like.
    """
    replacements = _normalize_map(label_map)
    if replacements.get(NORMAL) == NORMAL:  # This entry matches with swapped columns too.
        del replacements[NORMAL]
    expected = {NORMAL, None, *(set(learned_labels) - set(replacements.values()))}
    has_match, error = not replacements, None
    for rows in frames:
        for name, source, line in [] if has_match else _list_first_items(rows):
            has_match |= name in replacements
            if name not in expected:
                error = error or UnmatchedLabelMapError(file=source, line=line, label=name[:50])
        yield rows
    if error and not has_match:
        raise error


def validate_labels(labels: Collection[str], file: str) -> None:
    if len(labels) > MAX_LABELS:
        raise LabelCountError(file=file, limit=MAX_LABELS)


def _check_text(label: str, file: str | None = None, line: int | None = None) -> None:
    if len(label) > MAX_LABEL_CHARACTERS:
        raise LabelLengthError(file=file, line=line, limit=MAX_LABEL_CHARACTERS)
    if not label.isprintable():
        raise UnprintableLabelError(file=file, line=line, label=label)


def _normalize_map(label_map: Mapping[str, str]) -> dict[str, str]:
    """A key need not be a valid label, so that a map can repair the labels of a log."""
    return {normalize_label(old): validate_label(new) for old, new in label_map.items()}


def _list_first_items(rows: pl.DataFrame) -> list[tuple[str, str, int]]:
    return rows.select("label", "source", "line").filter(pl.col("label").is_first_distinct()).rows()
