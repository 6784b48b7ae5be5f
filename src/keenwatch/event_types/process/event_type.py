"""Schema, grouping keys and output of process events."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from keenwatch.arrays import Float32Array
from keenwatch.event_types.base import BaseEventType, build_endpoint
from keenwatch.event_types.explanation import BaseExplainer
from keenwatch.event_types.process import rarity, wording
from keenwatch.event_types.process.patterns import mask_numbers
from keenwatch.event_types.process.profile import BEHAVIOUR, ProfileMember, select_behaviours
from keenwatch.items import (
    CHANGE_PRIVILEGE,
    CONNECT,
    EXECUTE,
    LISTEN,
    PROCESS_EVENT_SCHEMA,
    PROCESS_EVENTS,
    READ,
    WRITE,
    Batch,
)
from keenwatch.kernels.hashing import hash_distinct_strings
from keenwatch.protocols import (
    Baseline,
    EntityColumn,
    Explainer,
    GroupingKeys,
    PoolMember,
    Technique,
)

_SCRIPTING = Technique("T1059", "Command and Scripting Interpreter")
_ACCOUNT_FILES = Technique("T1003.008", "/etc/passwd and /etc/shadow")
_SSH_KEYS = Technique("T1098.004", "SSH Authorized Keys")
#: They only annotate a finding. No score depends on them.
_TECHNIQUES = [
    (
        EXECUTE,
        r"/(ba|da|z|k|c|a)?sh$",
        Technique(_SCRIPTING.id, _SCRIPTING.name, Technique("T1059.004", "Unix Shell")),
    ),
    (EXECUTE, r"/(python|perl|ruby|php|node|lua)[0-9.]*$", _SCRIPTING),
    (EXECUTE, r"/(curl|wget)$", Technique("T1105", "Ingress Tool Transfer")),
    (READ, r"/g?shadow$", Technique("T1003", "OS Credential Dumping", _ACCOUNT_FILES)),
    (
        WRITE,
        r"/cron(tab|tabs|\.[a-z]+)?(/|$)",
        Technique("T1053", "Scheduled Task/Job", Technique("T1053.003", "Cron")),
    ),
    (WRITE, r"/authorized_keys2?$", Technique("T1098", "Account Manipulation", _SSH_KEYS)),
    (CHANGE_PRIVILEGE, r"^uid 0$", Technique("T1548", "Abuse Elevation Control Mechanism")),
]


@dataclass(frozen=True)
class ProcessFeatures:
    behaviours: pl.DataFrame

    def __len__(self) -> int:
        return len(self.behaviours)

    @cached_property
    def embedding(self) -> Float32Array:
        """Two events coincide if their program, operation and masked object do, on any host."""
        hashes = hash_distinct_strings(_join_masked(self.behaviours, pl.col("object")))
        return hashes.astype("<u8").view(np.uint8).reshape(-1, 8).astype(np.float32)


class ProcessEventType(BaseEventType, tag="process_event"):
    item_noun: ClassVar[str] = "process event"
    record_kinds: ClassVar[tuple[str, ...]] = (PROCESS_EVENTS,)
    has_prior: ClassVar[bool] = True
    members: ClassVar[Sequence[PoolMember]] = (ProfileMember(),)
    finding_sample_size: ClassVar[int] = 1_000
    keys: ClassVar[GroupingKeys] = GroupingKeys(
        entity=(
            EntityColumn("tree", "Process tree", "in tree", "trees"),
            EntityColumn("host", "Host", "on", "hosts"),
            EntityColumn("service", "Service", "under", "services"),
        ),
        actor="service",
        identity=("tree",),
        source="host",
        details=(
            "pid",
            "parent_pid",
            "user",
            "program",
            "parent",
            "operation",
            "object",
            "lineage",
        ),
        attributes=(
            EntityColumn("program", "Program", "of", "programs"),
            EntityColumn("object", "Object", "on", "objects"),
        ),
        behaviour=tuple(BEHAVIOUR),
    )

    @classmethod
    def from_batch(cls, batch: Batch) -> Self | None:
        return cls(batch.sensor) if batch.kind == PROCESS_EVENTS else None

    @property
    def schema(self) -> dict[str, pl.DataType]:
        return PROCESS_EVENT_SCHEMA

    def extract_features(self, rows: pl.DataFrame) -> ProcessFeatures:
        return ProcessFeatures(select_behaviours(rows))

    def create_explainer(self, baseline: Baseline) -> Explainer:
        return _ProcessExplainer(baseline)

    def rate_rarity(self, rows: pl.DataFrame) -> pl.DataFrame | None:
        return rarity.rate_rarity(rows)

    def list_signatures(self, rows: pl.DataFrame) -> pl.Series:
        return _join_masked(select_behaviours(rows), pl.col("object").str.replace("/[^/]*$", ""))

    def summarize_examples(self, rows: pl.DataFrame) -> Mapping[str, pl.Series]:
        return {name.capitalize(): rows[name] for name in ("lineage", "operation", "object")}

    @classmethod
    def describe_entity(
        cls, entity: Mapping[str, Any], examples: Sequence[Mapping[str, Any]], count: int
    ) -> str:
        return wording.describe_events(examples)

    @classmethod
    def find_technique(cls, example: Mapping[str, Any]) -> Technique | None:
        for operation, pattern, technique in _TECHNIQUES:
            if example["operation"] == operation and re.search(pattern, example["object"]):
                return technique
        return None

    @classmethod
    def build_ocsf_evidence(cls, example: Mapping[str, Any]) -> dict[str, Any]:
        operation, target, host, user = (
            example[n] for n in ("operation", "object", "host", "user")
        )
        process = _build_process(example["program"], example["pid"])
        if example["parent"] and example["parent_pid"] is not None:
            process["parent_process"] = _build_process(example["parent"], example["parent_pid"])
        evidence: dict[str, Any] = {
            "data": {
                n: example[n] for n in ("source", "item", "line", "operation", "object", "lineage")
            },
            "device": host and {"hostname": host, "type_id": 0},
            "actor": {"process": process, "user": user and {"uid": user}},
        }
        if operation == EXECUTE:
            evidence["process"] = _build_process(target, example["pid"]) | {
                "parent_process": process
            }
        if operation in (EXECUTE, READ, WRITE):
            evidence["file"] = _build_file(target)
        elif operation in (CONNECT, LISTEN) and (
            peer := re.fullmatch(r"\[?(.*?)\]?:([0-9]{1,5})", target)
        ):
            evidence["dst_endpoint"] = build_endpoint(peer[1], int(peer[2]))
        return evidence


class _ProcessExplainer(BaseExplainer):
    def explain_rows(self, rows: pl.DataFrame) -> list[list[str]]:
        member = self.baseline.members.get(ProfileMember.get_key())
        if not isinstance(member, ProfileMember):
            return [[] for _ in range(len(rows))]
        deviations = (member.find_deviation(*row) for row in select_behaviours(rows).rows())
        return list(map(wording.explain_event, rows.iter_rows(named=True), deviations))


def _join_masked(behaviours: pl.DataFrame, target: pl.Expr) -> pl.Series:
    """Return each program, operation and `target` as one text. Only a peer keeps its numbers."""
    texts = behaviours.select(pl.concat_str("program", "operation", target, separator="\t"))[:, 0]
    distinct = texts.filter(behaviours["operation"].is_in([EXECUTE, READ, WRITE])).unique()
    return texts.replace(distinct, pl.Series([*map(mask_numbers, distinct)], dtype=pl.String))


def _build_process(program: str | None, pid: int | None) -> dict[str, Any]:
    name = program and wording.get_name(program)
    return {"pid": pid, "name": name, "file": program and _build_file(program)}


def _build_file(path: str) -> dict[str, Any]:
    return {"path": path, "name": path.rpartition("/")[2] or path, "type_id": 0}
