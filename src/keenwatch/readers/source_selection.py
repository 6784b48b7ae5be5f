"""Selection of the sensor that a new model uses, among the logs of a directory."""

from collections.abc import Callable, Iterable

import polars as pl

from keenwatch.errors import SchemaMismatchError
from keenwatch.items import Batch
from keenwatch.readers.errors import MixedLogsError
from keenwatch.readers.flows.sensors import kdd
from keenwatch.readers.format import PROTOCOL_KINDS

BatchValidator = Callable[[Batch], object]  # Raises an InputError to reject a batch.


def select_source(first_batches: Iterable[Batch]) -> BatchValidator:
    """Choose from each file's first batch. The precedence is sensors, tables, tables of text."""
    samples: dict[tuple[str, ...], Batch] = {}
    for batch in first_batches:
        samples.setdefault(_get_signature(batch), batch.with_rows(batch.rows.head(1)))
    candidates = [batch for batch in samples.values() if not is_generic(batch)]
    numeric = [b for b in samples.values() if pl.Float32 in b.rows.dtypes]
    candidates = candidates or numeric or [*samples.values()]
    for other in candidates[1:]:
        if not _is_compatible(other, candidates[0]):
            pair = (
                f"{_describe_batch(b)} in {b.rows['source'][0]}" for b in (candidates[0], other)
            )
            raise MixedLogsError(first=next(pair), second=next(pair))

    def validate_batch(batch: Batch) -> None:
        is_selectable = batch.kind not in PROTOCOL_KINDS
        if is_selectable and candidates and not _is_compatible(batch, candidates[0]):
            message = f"holds {_describe_batch(batch)}, not {_describe_batch(candidates[0])}"
            raise SchemaMismatchError(message, batch.rows["source"][0])

    return validate_batch


def _get_signature(batch: Batch) -> tuple[str, ...]:
    return (batch.sensor, *(batch.evidence if batch.sensor == "table" else ()))


def _is_compatible(batch: Batch, other: Batch) -> bool:
    return batch.sensor == other.sensor and {*_get_signature(other)} <= {*_get_signature(batch)}


def is_generic(batch: Batch) -> bool:
    """Return whether `batch` is a table of no known sensor, which may not be a log at all."""
    return batch.sensor == "table" and set(batch.evidence) != kdd.SENSOR.required


def _describe_batch(batch: Batch) -> str:
    if batch.sensor != "table":
        return f"{batch.kind} ({batch.sensor})"
    return f"a table ({', '.join(batch.evidence[:3])}{', ...' * (len(batch.evidence) > 3)})"
