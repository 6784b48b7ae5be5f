"""Schema, grouping keys and output of flows."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import polars as pl
import polars.selectors as cs
from msgspec import field
from msgspec.structs import replace

from keenwatch.errors import EmptyInputError, LimitExceededError, SchemaMismatchError
from keenwatch.event_types.base import (
    MAX_NAMED_VALUES,
    BaseEventType,
    build_endpoint,
    describe_values,
    list_feature_columns,
)
from keenwatch.event_types.flow.block_kmeans import BlockKMeans
from keenwatch.event_types.flow.clusters import ClusterMember
from keenwatch.event_types.flow.context import FlowContext
from keenwatch.event_types.flow.explainer import FlowExplainer
from keenwatch.event_types.flow.features import FlowFeatures
from keenwatch.event_types.flow.mahalanobis import MahalanobisMember
from keenwatch.event_types.flow.marginals import MarginalMember
from keenwatch.event_types.flow.ports import select_ports
from keenwatch.event_types.flow.private_columns import (
    DIGEST,
    compute_digests,
    derive_key,
    is_private,
    round_to_log_scale,
)
from keenwatch.items import ORIGIN_SCHEMAS, Batch
from keenwatch.protocols import (
    Baseline,
    EntityColumn,
    Explainer,
    GroupingKeys,
    PoolMember,
    StreamTransform,
)

MAX_TEXT_COLUMNS = 100  # Each takes up to 13 dimensions, and memory grows with their square.
LARGE_FLOW_BYTES = 100_000  # Such a transfer is never part of a scan or a flood of small flows.

_SPARSE_COLUMNS = {"service", "icmp_type", "icmp_code"}  # They can be logged, yet always null.
_CONTEXT_INPUTS = {"src": "source addresses", "dst": "destination addresses", "time": "times"}


class FlowEventType(BaseEventType, tag="flows"):
    item_noun: ClassVar[str] = "flow"
    members: ClassVar[Sequence[PoolMember]] = (
        ClusterMember(),
        MahalanobisMember(),
        MarginalMember(),
    )
    block_members: ClassVar[Sequence[PoolMember]] = (BlockKMeans(8), BlockKMeans(32))
    keys: ClassVar[GroupingKeys] = GroupingKeys(
        entity=(
            EntityColumn("src", "Source", "from", "sources", "address"),
            EntityColumn("dst", "Destination", "to", "hosts", "address"),
            EntityColumn("dst_port", "Port", "on port", "ports", "port"),
        ),
        actor="src",
        identity=("src", "dst"),
        source="src",
        details=("src_port",),
        affinity="src",
    )

    numeric_columns: tuple[str, ...] = field(name="numeric_columns")
    text_columns: tuple[str, ...] = field(name="text_columns")
    context: FlowContext | None = field(name="context")  # None without addresses and times.
    #: Those of the numeric and text columns whose values are replaced with keyed digests.
    digest_columns: tuple[str, ...] = field(name="digest_columns", default=())
    digest_key: bytes = field(name="digest_key", default=b"")
    #: Identifiers that format 1 learned as magnitudes. They are rounded, and never shown.
    rounded_columns: tuple[str, ...] = field(name="rounded_columns", default=())
    #: Format 1 learned a column that a log lacked as nulls. Such a column is not required.
    empty_columns: tuple[str, ...] = field(name="empty_columns", default=())
    #: Format 1 learned Zeek's sets of services unsorted. This maps them to the learned order.
    service_aliases: dict[str, str] = field(name="service_aliases", default={})

    def __repr__(self) -> str:
        return f"FlowEventType(sensor={self.sensor!r})"  # Without `digest_key`.

    @classmethod
    def from_batch(cls, batch: Batch) -> Self | None:
        if batch.kind != "flows":
            return None
        rows, is_typed = batch.rows, batch.sensor != "table"  # An empty table column has no type.
        names = [name for name in list_feature_columns(batch) if is_typed or rows[name].count()]
        if not names:
            raise EmptyInputError("has no column to learn from", rows["source"][0])
        texts = tuple(name for name in names if _is_text(rows[name], is_typed))
        if len(texts) > MAX_TEXT_COLUMNS:
            file = rows["source"][0]
            raise LimitExceededError(file=file, limit=MAX_TEXT_COLUMNS, quantity="text columns")
        numbers = tuple(name for name in names if name not in texts)
        context = None if _list_missing_context(batch) else FlowContext()
        event_type = cls(batch.sensor, numbers, texts, context)
        schema = event_type.input_schema
        columns = [rows[name].cast(schema[name]) for name in numbers + texts]
        if private := tuple(c.name for c in columns if is_private(c)):
            key = derive_key(columns)
            return replace(event_type, digest_columns=private, digest_key=key)
        return event_type

    @property
    def private_columns(self) -> tuple[str, ...]:
        return self.digest_columns + self.rounded_columns

    @property
    def has_migrated_items(self) -> bool:
        return bool(self.private_columns) and not self.digest_key

    @property
    def schema(self) -> dict[str, pl.DataType]:
        return self.input_schema | dict.fromkeys(self.digest_columns, DIGEST)

    @property
    def input_schema(self) -> dict[str, pl.DataType]:
        return (
            ORIGIN_SCHEMAS["flows"]
            | dict.fromkeys(self.numeric_columns, pl.Float32())
            | dict.fromkeys(self.text_columns, pl.String())
            | dict(self.context.output_schema if self.context else {})
        )

    @property
    def transforms(self) -> Sequence[StreamTransform]:
        return [self.context] if self.context else []

    def conform_batch(self, batch: Batch) -> pl.DataFrame:
        if self.empty_columns:  # A value in a column that was never logged is not an anomaly.
            kept = _SPARSE_COLUMNS.intersection(batch.rows.columns)
            nulls = {n: pl.lit(None, self.schema[n]) for n in self.empty_columns if n not in kept}
            batch = batch.with_rows(batch.rows.with_columns(**nulls))
        rows = super().conform_batch(batch)
        if self.service_aliases:
            rows = rows.with_columns(pl.col("service").replace(self.service_aliases))
        if self.context and (missing := _list_missing_context(batch)):
            message = f"lacks the {_CONTEXT_INPUTS[missing[0]]} that the model learned from"
            raise SchemaMismatchError(message, rows["source"][0], columns=missing)
        return self.replace_private_values(rows) if self.private_columns else rows

    def replace_private_values(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Convert `rows` from `input_schema` to `schema`."""
        return rows.with_columns(
            *(compute_digests(rows[n], self.digest_key) for n in self.digest_columns),
            *(round_to_log_scale(rows[name]) for name in self.rounded_columns),
        )

    def list_unused_columns(self, batch: Batch) -> list[str]:
        has_unused_context = not self.context and not _list_missing_context(batch)
        return super().list_unused_columns(batch) + ["addresses and times"] * has_unused_context

    def extract_features(self, rows: pl.DataFrame) -> FlowFeatures:
        return FlowFeatures(rows)

    def create_explainer(self, baseline: Baseline) -> Explainer:
        member = baseline.members.get(ClusterMember.get_key())
        if not isinstance(member, ClusterMember):
            return super().create_explainer(baseline)
        numbers = tuple(name for name in self.numeric_columns if name not in self.digest_columns)
        texts = tuple(n for n in self.numeric_columns + self.text_columns if n not in numbers)
        return FlowExplainer(baseline, member, numbers, texts, self.private_columns, self.context)

    def add_entity_columns(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns(select_ports(rows))

    def describe_group(self, rows: pl.DataFrame) -> str:
        return ", some without a port" * (0 < select_ports(rows)["dst_port"].count() < len(rows))

    def get_alert_flags(self) -> Mapping[str, pl.Expr]:
        byte_counts = cs.matches("(?i)^[^_].*bytes$") & cs.float()
        return {
            "can_widen": pl.lit(True),
            "is_failed": pl.col("failed").fill_null(False),
            "is_large": pl.max_horizontal(byte_counts, 0) >= LARGE_FLOW_BYTES,
        }

    @classmethod
    def describe_entity(
        cls, entity: Mapping[str, Any], examples: Sequence[Mapping[str, Any]], count: int
    ) -> str:
        return _describe_endpoints(entity)

    @classmethod
    def describe_example(cls, example: Mapping[str, Any], entity: Mapping[str, Any]) -> str:
        text = _describe_endpoints(example)
        return text if example.get("src") and text != _describe_endpoints(entity) else ""

    @classmethod
    def build_ocsf_evidence(cls, example: Mapping[str, Any]) -> dict[str, Any]:
        return {
            "data": {name: example.get(name) for name in ("source", "item", "line")},
            "src_endpoint": build_endpoint(example.get("src"), example.get("src_port")),
            "dst_endpoint": build_endpoint(example.get("dst"), example.get("dst_port")),
        }


def _is_text(column: pl.Series, is_typed: bool) -> bool:
    """A table's column is read as text if its first rows are empty, though numbers may follow."""
    if is_typed or column.dtype != pl.String:
        return column.dtype == pl.String
    return column.cast(pl.Float32, strict=False).null_count() > column.null_count()


def _list_missing_context(batch: Batch) -> list[str]:
    return [name for name in _CONTEXT_INPUTS if not batch.rows[name].count()]


def _describe_endpoints(values: Mapping[str, Any]) -> str:
    sources, hosts = (
        describe_values(values.get(name), plural) or f"unnamed {plural}"
        for name, plural in (("src", "sources"), ("dst", "hosts"))
    )
    text, ports = f"{sources} -> {hosts}", values.get("dst_port")
    if not isinstance(ports, list):
        return text if ports is None else f"{text} port {ports}"
    if len(ports) > MAX_NAMED_VALUES:
        return f"{text}, many ports"
    if numbers := [port for port in ports if port is not None]:
        text += f" port {describe_values(numbers, 'ports')}" + " or no port" * (None in ports)
    return text
