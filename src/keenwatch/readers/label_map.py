"""Label maps: files that rename labels."""

import csv
import os

import polars as pl

from keenwatch.errors import EmptyInputError, LimitExceededError
from keenwatch.items import UNKNOWN, normalize_labels
from keenwatch.readers.errors import InvalidLabelMapError
from keenwatch.readers.files import open_log
from keenwatch.readers.format import decode_head
from keenwatch.readers.labels import normalize_label
from keenwatch.readers.traces import auditd, strace, sysdig

MAX_LABEL_MAP_BYTES = 1 << 20


def read_label_map(path: str | os.PathLike[str]) -> dict[str, str]:
    """Return the replacement of each label.

    Parameters
    ----------
    path : path
        A file with a label and its replacement on each line, separated by a tab, a semicolon, a
        comma or spaces. With spaces, the replacement is the last word.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "labels.txt"
    >>> _ = path.write_text("DoS Hulk, dos")
    >>> read_label_map(path)
    {'dos hulk': 'dos'}
    """
    source = os.fspath(path)
    with open_log(source) as stream:
        data = stream.read(MAX_LABEL_MAP_BYTES + 1)
    if len(data) > MAX_LABEL_MAP_BYTES:
        message = f"the label map is larger than the limit of {MAX_LABEL_MAP_BYTES >> 20} MiB"
        raise LimitExceededError(message, source, quantity="bytes", limit=MAX_LABEL_MAP_BYTES)
    # A model stores its label maps, and a log may contain secrets.
    if any(module.FORMAT.detect(decode_head(data)) for module in (auditd, strace, sysdig)):
        raise InvalidLabelMapError("this is a log, not a label map", source)
    entries = []
    for line, text in enumerate(data.decode("utf-8-sig", errors="replace").splitlines(), 1):
        cells = _split_entry(text.strip())
        if not cells or text.startswith("#"):
            continue
        if len(cells) != 2 or "\0" in text:
            raise InvalidLabelMapError("expected a label and its replacement", source, line)
        entries.append((line, *cells))
    if not entries:
        raise EmptyInputError("the label map is empty", source)

    table = pl.DataFrame(entries, ["line", "old", "new"], orient="row")
    table = table.with_columns(
        old=normalize_label(pl.col("old")), new=normalize_labels(pl.col("new"))
    )
    replacements: dict[str, str] = {}
    for line, old, new in table.rows():
        if old is None or new is None:
            message = f"'background', '{UNKNOWN}' and '-' mean unlabelled, and cannot be mapped"
            raise InvalidLabelMapError(message, source, line)
        if replacements.setdefault(old, new) != new:
            message = "an earlier line maps this label to another name"
            raise InvalidLabelMapError(message, source, line)
    return replacements


def _split_entry(text: str) -> list[str]:
    separator = next((separator for separator in "\t;," if separator in text), None)
    if separator is None:
        return text.rsplit(maxsplit=1)
    try:
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # A cell exceeds the csv module's size limit.
        return [text]
    return [cell for cell in cells if cell.strip()]
