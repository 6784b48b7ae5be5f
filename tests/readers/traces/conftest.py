import polars as pl
import pytest

from keenwatch.readers import Position, advance


class ParsedLog:
    """A log read whole, after a check that it reads the same when it comes in chunks."""

    def __init__(self, log, source="log", format=None, cuts=None):
        data = log.encode() if isinstance(log, str) else log
        whole = advance(source, data, Position(format=format), last=True)
        self.format, self.sensor = whole.position.format, whole.batch.sensor
        self.items, self.state = whole.batch.rows, whole.position.state
        self.unreadable = whole.unreadable_count, whole.first_unreadable_line

        if cuts is None:
            ends = [at + 1 for at, byte in enumerate(data) if byte == ord("\n")]
            cuts = ends[:: len(ends) // 7 + 1]
        position, steps = Position(format=self.format), []
        for end in [*sorted(cuts), None]:
            result = data[position.offset : end]
            steps.append(advance(source, result, position, last=end is None, idle=True))
            position = Position.from_bytes(steps[-1].position.to_bytes())
        self.stored = b"".join(step.position.to_bytes() for step in steps)
        chunks = pl.concat(step.batch.rows for step in steps if step.batch)
        assert chunks.rows() == self.items.rows()
        assert sum(step.unreadable_count for step in steps) == whole.unreadable_count

    def __call__(self, *columns):
        """The items' values, with calls as one string."""
        rows = self.items.with_columns(pl.col("calls").list.join(" ")).select(columns)
        return rows.rows() if len(columns) > 1 else rows.to_series().to_list()


@pytest.fixture(scope="session")
def parse_log():
    return ParsedLog
