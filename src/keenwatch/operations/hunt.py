"""`hunt`: the most suspicious entities in some logs, without a model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from keenwatch.addresses import normalize_networks
from keenwatch.detector.columns import Scored
from keenwatch.detector.config import DetectorConfig
from keenwatch.detector.model import Model
from keenwatch.detector.site import format_key
from keenwatch.detector.state import create_state
from keenwatch.errors import InvalidArgumentError
from keenwatch.event_types.entity.event_type import rate_prevalence
from keenwatch.findings.entities import build_findings, select_latest
from keenwatch.findings.incidents import rank_findings
from keenwatch.items import PRIOR, copy_strings
from keenwatch.operations.fleet_hunt import FleetHunt
from keenwatch.operations.routing import Route, Router
from keenwatch.operations.tracking import TrackerSet
from keenwatch.parallel.workers import WorkerPool
from keenwatch.protocols import EventType
from keenwatch.readers import Logs
from keenwatch.store.findings import Finding

DEFAULT_TOP = 20
MIN_LISTED_SCORE = 1.0  # An entity below this has no evidence worth listing.
MIN_CANDIDATES = 1_000  # The strongest entities that are kept, of each type and sensor.


@dataclass
class HuntResult:
    findings: list[Finding] = field(default_factory=list)  # The most suspicious first.
    items: dict[str, dict[str, Any]] = field(default_factory=dict)  # By id, with `Chart` columns.
    record_count: int = 0
    notes: list[str] = field(default_factory=list)


class _Candidates:
    """The strongest entities of one event type: by their peak if it alerts, or else at the end."""

    def __init__(self, event_type: EventType, limit: int) -> None:
        self._state, self._limit = create_state(Model(event_type, DetectorConfig()), 0), limit
        self._model = self._state.model
        self._rows: pl.DataFrame | None = None

    def add_items(self, items: pl.DataFrame, *, is_final: bool) -> None:
        if is_final and self._rows is not None:
            self._rows = self._update_prevalence(self._rows, items)
        min_score = MIN_LISTED_SCORE if is_final else self._model.compute_threshold(0)
        if len(items := items.filter(pl.col(PRIOR) >= min_score)):
            rows = self._model.score_rows(items, self._model.resolve_rate())
            rows = rows if self._rows is None else pl.concat([self._rows, rows])
            rows = select_latest(rows, self._model.event_type)
            rank = Scored.score.col.rank("ordinal", descending=True)
            self._rows = copy_strings(rows.filter(rank <= self._limit))

    def _update_prevalence(self, rows: pl.DataFrame, final: pl.DataFrame) -> pl.DataFrame:
        """Hosts that used a peer after its alert count against that alert too."""
        names = self._model.event_type.keys.entity_names
        counts = final.group_by(names).agg(final_count=pl.col("host_count").max())
        rows = rows.join(counts, names, "left", nulls_equal=True, maintain_order="left")
        rows = rows.with_columns(
            Scored.score.col + rate_prevalence(),
            host_count=pl.max_horizontal("host_count", "final_count"),
        )
        return rows.with_columns(Scored.score.col - rate_prevalence()).drop("final_count")

    def list_findings(self) -> Iterator[tuple[Finding, dict[str, Any]]]:
        if self._rows is not None:
            model, event_type = self._model, self._model.event_type
            threshold = model.compute_threshold(model.resolve_rate())
            explainer = event_type.create_explainer(self._state.baseline)
            findings = build_findings(self._rows, event_type, threshold, explainer)
            yield from zip(findings, self._rows.iter_rows(named=True), strict=True)


def hunt_logs(
    logs: Logs,
    top: int = DEFAULT_TOP,
    local_networks: Sequence[str] = (),
    progress: Callable[[str], None] = lambda _: None,
) -> HuntResult:
    """Return the `top` findings of `logs`, which include protocol records. Nothing is stored."""
    if top < 1:
        raise InvalidArgumentError(f"top must be at least 1; got {top}")
    router, trackers = Router(), TrackerSet(normalize_networks(local_networks))
    result, candidates = HuntResult(), dict[str, _Candidates]()
    fleet = FleetHunt()
    logs.only(lambda batch: None if fleet.accepts_batch(batch) else router.validate_batch(batch))

    def add_items(event_type: EventType, items: pl.DataFrame, *, is_final: bool = False) -> None:
        if (key := format_key(event_type)) not in candidates:
            candidates[key] = _Candidates(event_type, max(MIN_CANDIDATES, 2 * top))
        candidates[key].add_items(items, is_final=is_final)

    def read_routes() -> Iterator[list[Route]]:
        for batch in logs:
            result.record_count += len(batch)
            progress(f"Hunting: {result.record_count:,} records")
            if fleet.accepts_batch(batch):
                fleet.add_batch(batch)
            else:
                yield router.route_batch(batch)

    def add_routes(routes: list[Route]) -> None:
        for route in trackers.add_routes(routes):
            add_items(*route)

    with WorkerPool() as workers:
        workers.consume_in_order(add_routes, read_routes())
    for route in trackers.list_unreported(only_changed=False):
        add_items(*route, is_final=True)
    found = [pair for each in candidates.values() for pair in each.list_findings()]
    ranked = rank_findings([*(f for f, _ in found), *fleet.list_findings(MIN_LISTED_SCORE)])
    result.findings = ranked[:top]
    items = {finding.id: item for finding, item in found}
    result.items = {
        finding.id: items[finding.id] for finding in result.findings if finding.id in items
    }
    result.notes = logs.notes() + trackers.list_notes() + fleet.list_notes()
    if len(ranked) > top:
        result.notes.append(f"Weaker findings are omitted. --top {len(ranked)} lists them.")
    return result
