"""Schema, grouping keys and output of host pairs."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import polars as pl

from keenwatch.event_types.base import build_endpoint
from keenwatch.event_types.entity.event_type import ENTITY_SCHEMA, EntityEventType
from keenwatch.event_types.host_pair import evidence, periodicity, records, wording
from keenwatch.event_types.host_pair.direction import INBOUND
from keenwatch.event_types.host_pair.tracker import PairTracker
from keenwatch.items import DNS_QUERIES, OPEN_FLOWS, SESSIONS, Batch
from keenwatch.protocols import EntityColumn, GroupingKeys, Technique

_TEXTS = ["destination", "dst", "protocol", "service", "direction"]
_NUMBERS = [
    *("open_seconds", "longest_seconds", "bytes_out", "bytes_in", "failed_count", "empty_count"),
    *("host_count", "sibling_count", "client_use_count", *periodicity.COLUMNS),
]
_FLAGS = ["is_proxied", "is_unresolved", "has_unusual_port"]
_MAX_SYSTEM_PORT = 1_023
_TECHNIQUES = {
    evidence.BEACON: Technique("T1071", "Application Layer Protocol"),
    evidence.UPLOAD: Technique("T1048", "Exfiltration Over Alternative Protocol"),
    evidence.SCAN: Technique("T1046", "Network Service Discovery"),
}


class HostPairEventType(EntityEventType, tag="host_pair"):
    item_noun: ClassVar[str] = "host pair item"
    record_noun: ClassVar[str] = "connection"
    peer_column: ClassVar[str] = "destination"
    keys: ClassVar[GroupingKeys] = GroupingKeys(
        entity=(
            EntityColumn("src", "Source", "from", "sources", "address"),
            EntityColumn("destination", "Destination", "to", "destinations", "name"),
            EntityColumn("dst_port", "Port", "on port", "ports", "port"),
        ),
        actor="src",
        identity=("src",),
        source="src",
        details=("dst", "protocol", "direction", "behaviour", "has_unusual_port"),
        attributes=(EntityColumn("dst", "Address", "at", "addresses", "address"),),
    )

    @classmethod
    def accepts_batch(cls, batch: Batch) -> bool:
        if batch.kind in ("flows", OPEN_FLOWS):
            return all(batch.rows[name].count() for name in ("src", "dst", "time"))
        return batch.kind in (DNS_QUERIES, SESSIONS)

    @property
    def schema(self) -> dict[str, pl.DataType]:
        return (
            ENTITY_SCHEMA
            | {"dst_port": pl.Int32()}
            | dict.fromkeys(_TEXTS, pl.String())
            | dict.fromkeys(_NUMBERS, pl.Float64())
            | dict.fromkeys(_FLAGS, pl.Boolean())
        )

    def conform_batch(self, batch: Batch) -> pl.DataFrame:
        return records.conform_batch(batch)

    def create_tracker(self, local_networks: Sequence[str]) -> PairTracker:
        return PairTracker(local_networks)

    def build_embedding(self) -> list[pl.Expr]:
        """An implant keeps its period, jitter and sizes, and usually its port."""
        is_beacon, port = pl.col("behaviour") == evidence.BEACON, pl.col("dst_port").fill_null(0)
        port_weight = pl.when(is_beacon).then(0.25).otherwise(3.0)
        return [
            is_beacon * pl.col("period").clip(0.1).log() / 0.3,
            is_beacon * pl.col("jitter") / 0.2,
            is_beacon * (pl.col("typical_bytes_out") + 20).log() / 0.5,
            is_beacon * (pl.col("typical_bytes_in") + 20).log() / 1.0,
            ~is_beacon * (pl.col("bytes_out") / (pl.col("open_seconds") + 60) + 0.1).log() / 1.5,
            ~is_beacon * (pl.col("bytes_in") / (pl.col("open_seconds") + 60) + 0.1).log() / 1.5,
            pl.col("protocol").eq_missing("udp") * 3.0,
            *(port_weight * (port // 2**bit % 2) for bit in range(16)),
        ]

    @classmethod
    def explain_item(cls, item: Mapping[str, Any]) -> list[str]:
        return wording.explain_pair(item)

    @classmethod
    def describe_entity(
        cls, entity: Mapping[str, Any], examples: Sequence[Mapping[str, Any]], count: int
    ) -> str:
        return wording.describe_pair(examples[0])

    @classmethod
    def find_technique(cls, example: Mapping[str, Any]) -> Technique | None:
        behaviour = example["behaviour"]
        is_unassigned = example["has_unusual_port"] and example["dst_port"] > _MAX_SYSTEM_PORT
        if is_unassigned and behaviour not in (evidence.SCAN, evidence.UPLOAD):
            return Technique("T1571", "Non-Standard Port")
        return _TECHNIQUES.get(behaviour)

    @classmethod
    def get_local_host(
        cls, entity: Mapping[str, Any], examples: Sequence[Mapping[str, Any]]
    ) -> str | None:
        return entity.get("dst" if examples[0]["direction"] == INBOUND else "src")

    @classmethod
    def build_ocsf_evidence(cls, example: Mapping[str, Any]) -> dict[str, Any]:
        endpoint = build_endpoint(example["dst"], example["dst_port"]) or {}
        if example["destination"] not in (None, example["dst"]):
            endpoint["name"] = example["destination"]
        return {
            "data": {name: example[name] for name in ("source", "item", "line", "behaviour")},
            "src_endpoint": build_endpoint(example["src"], None),
            "dst_endpoint": endpoint,
        }
