"""Schema, grouping keys and output of DNS domains."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import polars as pl

from keenwatch.event_types.base import build_endpoint
from keenwatch.event_types.dns_domain.evidence import GENERATED, TUNNEL
from keenwatch.event_types.dns_domain.records import conform_queries
from keenwatch.event_types.dns_domain.tracker import DomainTracker
from keenwatch.event_types.entity.event_type import (
    ENTITY_SCHEMA,
    EntityEventType,
    describe_prevalence,
)
from keenwatch.items import DNS_QUERIES, Batch
from keenwatch.protocols import EntityColumn, GroupingKeys, Technique
from keenwatch.text import format_bytes, format_count, format_duration

_NUMBERS = ["name_bytes", "name_bits", "payload_count", "host_count"]
_NUMBERS += ["nonexistent_count", "random_count", "domain_count"]
_TECHNIQUES = {
    TUNNEL: Technique("T1071", "Application Layer Protocol", Technique("T1071.004", "DNS")),
    GENERATED: Technique(
        "T1568", "Dynamic Resolution", Technique("T1568.002", "Domain Generation Algorithms")
    ),
}


class DnsDomainEventType(EntityEventType, tag="dns_domain"):
    item_noun: ClassVar[str] = "DNS domain item"
    record_noun: ClassVar[str] = "name"
    peer_column: ClassVar[str] = "domain"
    keys: ClassVar[GroupingKeys] = GroupingKeys(
        entity=(
            EntityColumn("src", "Client", "from", "clients", "address"),
            EntityColumn("domain", "Domain", "under", "domains", "name"),
        ),
        actor="src",
        identity=("src",),
        source="src",
        details=("behaviour",),
    )

    @classmethod
    def accepts_batch(cls, batch: Batch) -> bool:
        return batch.kind == DNS_QUERIES

    @property
    def schema(self) -> dict[str, pl.DataType]:
        return (
            ENTITY_SCHEMA
            | {"domain": pl.String(), "is_resolver": pl.Boolean()}
            | dict.fromkeys(_NUMBERS, pl.Float64())
        )

    def conform_batch(self, batch: Batch) -> pl.DataFrame:
        return conform_queries(batch.rows)

    def create_tracker(self, local_networks: Sequence[str]) -> DomainTracker:
        return DomainTracker()

    def build_embedding(self) -> list[pl.Expr]:
        """A tunnel keeps its encoding and record types, and a generator its kind of name."""
        is_tunnel, count = pl.col("behaviour") == TUNNEL, pl.col("count")
        return [
            is_tunnel * (pl.col("name_bytes") / count + 1).log() / 0.6,
            is_tunnel * pl.col("name_bits") / pl.col("name_bytes").clip(1) / 0.8,
            is_tunnel * pl.col("payload_count") / count / 0.3,
            pl.col("nonexistent_count") / count / 0.3,
            pl.col("random_count") / count / 0.3,
        ]

    @classmethod
    def explain_item(cls, item: Mapping[str, Any]) -> list[str]:
        span, count = format_duration(item["time"] - item["first_time"]), round(item["count"])
        forwarding = "; the client is a resolver, so it probably forwarded them" * bool(
            item["is_resolver"]
        )
        if item["behaviour"] == GENERATED:
            return [
                f"{format_count(round(item['domain_count']), 'distinct domain')} in {span}",
                f"{item['nonexistent_count']:,.0f} do not exist, and "
                f"{item['random_count']:,.0f} have random-looking names{forwarding}",
            ]
        bits = item["name_bits"] / max(item["name_bytes"], 1)
        reasons = [
            f"{format_count(count, 'distinct name')} in {span}",
            f"their subdomains hold {format_bytes(item['name_bytes'])}, at {bits:.1f} bits of "
            "surprisal a character, where words have about 4",
        ]
        if payload_count := round(item["payload_count"]):
            reasons[0] += f", {payload_count:,} for record types that can carry data, such as TXT"
        return [*reasons, describe_prevalence(item, "queried") + forwarding]

    @classmethod
    def describe_entity(
        cls, entity: Mapping[str, Any], examples: Sequence[Mapping[str, Any]], count: int
    ) -> str:
        behaviour, src, domain = (examples[0][name] for name in ("behaviour", "src", "domain"))
        return (
            f"{behaviour} from {src} to {domain}" if domain else f"{behaviour} looked up by {src}"
        )

    @classmethod
    def find_technique(cls, example: Mapping[str, Any]) -> Technique | None:
        return _TECHNIQUES.get(example["behaviour"])

    @classmethod
    def build_ocsf_evidence(cls, example: Mapping[str, Any]) -> dict[str, Any]:
        return {
            "data": {n: example[n] for n in ("source", "item", "line", "behaviour", "domain")},
            "src_endpoint": build_endpoint(example["src"], None),
        }
