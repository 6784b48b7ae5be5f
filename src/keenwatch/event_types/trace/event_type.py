"""Schema, grouping keys and output of traces."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
from msgspec import field

from keenwatch.arrays import IndexArray
from keenwatch.errors import LimitExceededError
from keenwatch.event_types.base import BaseEventType, describe_values
from keenwatch.event_types.trace.block_hmm import BlockHMM
from keenwatch.event_types.trace.explainer import TraceExplainer
from keenwatch.event_types.trace.features import TraceConfig, TraceFeatures
from keenwatch.event_types.trace.identity import IdentityMember
from keenwatch.event_types.trace.neighbours import NeighbourMember
from keenwatch.event_types.trace.ngrams import NGramMember
from keenwatch.items import TRACE_SCHEMA, Batch
from keenwatch.protocols import Baseline, EntityColumn, Explainer, GroupingKeys, PoolMember

MAX_DISTINCT_CALLS = 20_000  # In one block. Linux has about 500.
MAX_CALL_CHARACTERS = 200

_TRACE_OVERHEAD_COST = 100  # In addition to one cell for each call.


class TraceEventType(BaseEventType, tag="traces"):
    item_noun: ClassVar[str] = "trace"
    members: ClassVar[Sequence[PoolMember]] = (NGramMember(), NeighbourMember(), IdentityMember())
    block_members: ClassVar[Sequence[PoolMember]] = (BlockHMM(4), BlockHMM(12), BlockHMM(32))
    keys: ClassVar[GroupingKeys] = GroupingKeys(
        entity=(
            EntityColumn("host", "Host", "on", "hosts"),
            EntityColumn("program", "Program", "of", "programs"),
        ),
        actor="program",
        identity=("program",),
        source="host",
        strata=("program", "parent"),
        details=("pid", "parent", "user"),
    )
    finding_sample_size: ClassVar[int] = 20
    review_page_size: ClassVar[int] = 1_000
    spans_lines: ClassVar[bool] = True
    has_uniform_embedding: ClassVar[bool] = True

    config: TraceConfig = field(name="config", default=TraceConfig())

    @classmethod
    def from_batch(cls, batch: Batch) -> Self | None:
        return cls(batch.sensor) if batch.kind == "traces" else None

    @property
    def schema(self) -> dict[str, pl.DataType]:
        return TRACE_SCHEMA

    def compact_batches(self, batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Store calls as categories, whose number and length must therefore be bounded."""
        calls: set[str] = set()
        for rows in batches:
            calls.update(rows["calls"].explode(empty_as_null=False).unique())
            for size, limit, quantity in (
                (len(calls), MAX_DISTINCT_CALLS, "distinct calls in a block"),
                (max(map(len, calls), default=0), MAX_CALL_CHARACTERS, "characters in a call"),
            ):
                if size > limit:
                    raise LimitExceededError(
                        file=rows["source"][-1], limit=limit, quantity=quantity
                    )
            yield rows.cast({"calls": pl.List(pl.Categorical)})

    def measure_cost(self, rows: pl.DataFrame) -> IndexArray:
        return rows["calls"].list.len().to_numpy().astype(np.int64) + _TRACE_OVERHEAD_COST

    def extract_features(self, rows: pl.DataFrame) -> TraceFeatures:
        return TraceFeatures(rows, self.config)

    def create_probe_row(self) -> pl.DataFrame:
        return super().create_probe_row().with_columns(calls=pl.Series([["read"]]))

    def create_explainer(self, baseline: Baseline) -> Explainer:
        ngrams = baseline.members.get(NGramMember.get_key())
        identity = baseline.members.get(IdentityMember.get_key())
        if not (isinstance(ngrams, NGramMember) and isinstance(identity, IdentityMember)):
            return super().create_explainer(baseline)
        return TraceExplainer(baseline, ngrams, identity, self.config)

    def describe_group(self, rows: pl.DataFrame) -> str:
        if rows["program"].count():
            return ""
        counts = rows["calls"].explode(empty_as_null=False).cast(pl.String).value_counts()
        calls = counts.sort("count", "calls", descending=True)["calls"]
        return f", most often calling {', '.join(calls[:3])}"

    def summarize_examples(self, rows: pl.DataFrame) -> Mapping[str, pl.Series]:
        return {"PID": rows["pid"].cast(pl.String), "Calls": rows["calls"].list.len()}

    @classmethod
    def describe_entity(
        cls, entity: Mapping[str, Any], examples: Sequence[Mapping[str, Any]], count: int
    ) -> str:
        text = describe_values(entity.get("program"), "programs") or "unnamed programs"
        if hosts := describe_values(entity.get("host"), "hosts"):
            text += f" on {hosts}"
        if pids := sorted({each["pid"] for each in examples if isinstance(each.get("pid"), int)}):
            text += f", PID {', '.join(map(str, pids))}" + ", ..." * (count > len(examples))
        return text

    @classmethod
    def build_ocsf_evidence(cls, example: Mapping[str, Any]) -> dict[str, Any]:
        names = ("source", "item", "line", "host", "program", "parent", "user")
        process = {"pid": example.get("pid"), "name": example.get("program")}
        return {
            "data": {name: example.get(name) for name in names},
            "process": None if process["pid"] is None else process,
        }
