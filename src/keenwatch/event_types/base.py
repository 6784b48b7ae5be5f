"""Default behaviour for event types."""

import ipaddress
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import polars as pl
from msgspec import field

from keenwatch.arrays import IndexArray
from keenwatch.errors import SchemaMismatchError
from keenwatch.event_types.explanation import BaseExplainer
from keenwatch.items import Batch
from keenwatch.protocols import (
    Baseline,
    Explainer,
    GroupingKeys,
    PoolMember,
    StreamTransform,
    Technique,
)
from keenwatch.records import Record

MAX_TEXT_CHARACTERS = 500  # Of a cell. The rest is neither scored nor stored.
MAX_NAMED_VALUES = 3  # Of an entity column in a title. More are "many".


class BaseEventType(Record):
    """A subclass declares a `tag`, `item_noun`, `keys` and `members`.

    It implements `schema`, `from_batch` and `extract_features`.
    """

    keys: ClassVar[GroupingKeys]
    block_members: ClassVar[Sequence[PoolMember]] = ()
    finding_sample_size: ClassVar[int] = 32
    review_page_size: ClassVar[int] = 8_000
    spans_lines: ClassVar[bool] = False
    has_uniform_embedding: ClassVar[bool] = False
    record_kinds: ClassVar[tuple[str, ...]] = ("flows", "traces")
    has_prior: ClassVar[bool] = False
    is_entity: ClassVar[bool] = False

    sensor: str = field(name="sensor")

    @property
    def schema(self) -> dict[str, pl.DataType]:
        raise NotImplementedError

    @property
    def input_schema(self) -> dict[str, pl.DataType]:
        """The types to which `conform_batch` converts, if a subclass then changes some."""
        return self.schema

    @property
    def transforms(self) -> Sequence[StreamTransform]:
        return ()

    @property
    def has_migrated_items(self) -> bool:
        return False

    def conform_batch(self, batch: Batch) -> pl.DataFrame:
        file = batch.rows["source"][0]
        if batch.sensor != self.sensor:
            found, served = f"{batch.kind} ({batch.sensor})", f"{self.get_key()} ({self.sensor})"
            message = f"holds {found}, but the model serves {served}"
            raise SchemaMismatchError(message, file, sensor=batch.sensor)
        derived = {name for transform in self.transforms for name in transform.output_schema}
        schema = {name: dtype for name, dtype in self.input_schema.items() if name not in derived}
        present = batch.rows.schema
        if missing := [name for name in schema if name not in present]:
            names = ", ".join(missing[:8]) + f" and {len(missing) - 8} more" * (len(missing) > 8)
            message = f"lacks columns that the model learned from: {names}"
            raise SchemaMismatchError(message, file, columns=missing)
        rows = batch.rows.select(
            name if present[name] == dtype else _convert_column(batch.rows, name, dtype)
            for name, dtype in schema.items()
        )
        return _truncate_text(rows)

    def list_unused_columns(self, batch: Batch) -> list[str]:
        schema = self.schema
        names = (name for name in list_feature_columns(batch) if name not in schema)
        return [name for name in names if batch.rows[name].count()]

    def compact_batches(self, batches: Iterable[pl.DataFrame]) -> Iterable[pl.DataFrame]:
        return batches

    def measure_cost(self, rows: pl.DataFrame) -> IndexArray:
        return np.full(len(rows), rows.width)

    def create_probe_row(self) -> pl.DataFrame:
        return pl.DataFrame([pl.Series(name, [None], dtype) for name, dtype in self.schema.items()])

    def create_explainer(self, baseline: Baseline) -> Explainer:
        return BaseExplainer(baseline)

    def add_entity_columns(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows

    def get_alert_flags(self) -> Mapping[str, pl.Expr]:
        return dict.fromkeys(("can_widen", "is_failed", "is_large"), pl.lit(False))

    def list_signatures(self, rows: pl.DataFrame) -> pl.Series | None:
        return None

    def rate_rarity(self, rows: pl.DataFrame) -> pl.DataFrame | None:
        return None

    def describe_group(self, rows: pl.DataFrame) -> str:
        return ""

    def summarize_examples(self, rows: pl.DataFrame) -> Mapping[str, pl.Series]:
        return {}

    @classmethod
    def describe_entity(
        cls, entity: Mapping[str, Any], examples: Sequence[Mapping[str, Any]], count: int
    ) -> str:
        texts = {c.name: describe_values(entity.get(c.name), c.plural) for c in cls.keys.entity}
        return ", ".join(f"{name} {text}" for name, text in texts.items() if text)

    @classmethod
    def describe_example(cls, example: Mapping[str, Any], entity: Mapping[str, Any]) -> str:
        return ""

    @classmethod
    def get_local_host(
        cls, entity: Mapping[str, Any], examples: Sequence[Mapping[str, Any]]
    ) -> str | None:
        return entity.get(cls.keys.source)

    @classmethod
    def find_technique(cls, example: Mapping[str, Any]) -> Technique | None:
        return None

    @classmethod
    def build_ocsf_evidence(cls, example: Mapping[str, Any]) -> dict[str, Any]:
        names = ("source", "item", "line", *cls.keys.entity_names)
        return {"data": {name: example.get(name) for name in names}}


def list_feature_columns(batch: Batch) -> list[str]:
    """Return the sorted feature columns, without internal ones and exporters' metadata."""
    return sorted(name for name in batch.evidence if not name.startswith(("_", "recent.")))


def describe_values(values: Any, plural: str) -> str:
    """Return a value or a list of an entity column's values as text, which is empty for null."""
    values = values if isinstance(values, list) else [values]
    if len(values) > MAX_NAMED_VALUES:
        return f"many {plural}"
    return " or ".join(map(str, sorted(value for value in values if value is not None)))


def build_endpoint(address: str | None, port: int | None) -> dict[str, Any] | None:
    """Return an OCSF Network Endpoint."""
    if address is None:
        return None
    port = port if isinstance(port, int) and 0 <= port < 1 << 16 else None
    try:
        return {"ip": str(ipaddress.ip_address(address)), "port": port}
    except ValueError:
        return {"name": address, "port": port}


def _convert_column(rows: pl.DataFrame, name: str, dtype: pl.DataType) -> pl.Series:
    if dtype == pl.String:  # A reader takes a text column for numeric if it has only digits.
        return rows[name].cast(pl.String).str.strip_suffix(".0")
    values = rows[name].cast(dtype, strict=False)
    if values.null_count() > rows[name].null_count():
        row = rows.filter(values.is_null() & rows[name].is_not_null()).row(0, named=True)
        message = f"column {name} holds text, but the model learned it as a number"
        raise SchemaMismatchError(message, row["source"], row["line"], columns=[name])
    return values


def _truncate_text(rows: pl.DataFrame) -> pl.DataFrame:
    texts = rows.select(pl.col(pl.String)).drop("source")
    sizes = texts.select(pl.all().str.len_bytes().max().fill_null(0)).row(0, named=True)
    names = [name for name, size in sizes.items() if size > MAX_TEXT_CHARACTERS]
    # The concatenation copies. A slice alone would keep the whole string in memory.
    return rows.with_columns(pl.col(name).str.head(MAX_TEXT_CHARACTERS) + "" for name in names)
