"""KDD'99 and NSL-KDD: tables without a header."""

import re

from keenwatch.readers.flows import table
from keenwatch.readers.flows.sensors.kdd import NAMES

_COLUMNS = [*NAMES, "label", "difficulty"]  # The last two are optional.
_NUMBERED_HEADER = re.compile(r"\W*0\W+1\W+2\W+3\W")  # As pandas saves a table without names.
_ROW = re.compile(r"\d[-+\d.,eE]*(\t[^\W\d][^\t]*){3}(\t[-+\d.,eE]*){37}(\t|$)")


def _infer_header(head: str) -> table.Header | None:
    for line in head.split("\n", table.MAX_HEADER_LINE)[: table.MAX_HEADER_LINE]:
        separator = max(table.SEPARATORS, key=line.count)
        if line.count(separator) < len(NAMES) - 1:
            continue
        row = table.split_cells(line, separator)
        if _ROW.match("\t".join(row)) and not any(row[len(_COLUMNS) :]):
            header_line = 1 if _NUMBERED_HEADER.match(head) else 0
            return header_line, separator, (_COLUMNS + [""] * len(row))[: len(row)]
        if sum(cell[:1].isalpha() for cell in row) > len(row) / 2:  # The table has a header.
            break
    return None


FORMAT = table.create_format("kdd", _infer_header, "found no row with KDD's 41 to 43 columns")
