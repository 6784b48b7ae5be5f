"""The false-alarm budget: a share of normal items, or a number of false findings a day."""

from typing import Self

import numpy as np
import polars as pl
from msgspec import field
from msgspec.structs import replace

from keenwatch.arrays import FloatArray
from keenwatch.detector.columns import Replay, Scored
from keenwatch.detector.config import BudgetConfig
from keenwatch.errors import InvalidRateError
from keenwatch.protocols import GroupingKeys
from keenwatch.records import Record

DAY_SECONDS = 86_400.0
SESSION_GAP_SECONDS = 3_600.0  # Alerts of one entity within this time are always one finding.
STRONG_SCORE_MARGIN = 1.0  # A score this far above the threshold alerts at a tenth of the budget.


class Budget(Record):
    fixed_rate: float | None = field(name="fixed_rate", default=None)  # Overrides the next.
    findings_per_day: float = field(name="findings_per_day", default=20.0)
    #: Timed normal items and the seconds that they cover, both decayed.
    item_count: float = field(name="items", default=0.0)
    seconds: float = field(name="seconds", default=0.0)
    #: At each of these ascending rates, the calibration items give so many findings per item.
    rates: FloatArray = field(name="rates", default=np.empty(0))
    findings_per_item: FloatArray = field(name="findings_per_item", default=np.empty(0))

    @property
    def items_per_day(self) -> float | None:
        return self.item_count / self.seconds * DAY_SECONDS if self.seconds else None

    @property
    def daily_limit(self) -> float | None:
        """`findings_per_day`, unless a rate is in force."""
        return self.findings_per_day if self.fixed_rate is None and self.seconds else None

    def compute_rate(self, config: BudgetConfig) -> float:
        """Return the share of normal items that may alert."""
        if self.fixed_rate is not None:
            return self.fixed_rate
        if self.items_per_day is None:
            return config.untimed_rate
        per_item = self.findings_per_day / self.items_per_day
        affordable = int(np.searchsorted(self.findings_per_item, per_item, "right"))
        aggregated_rate = self.rates[affordable - 1] if affordable else 0.0
        return float(min(max(per_item, aggregated_rate), config.max_rate))

    def estimate_daily_findings(self, rate: float) -> float | None:
        """Return the expected false findings a day at `rate`, or None for logs without times."""
        if self.items_per_day is None:
            return None
        rates, findings = np.append(0.0, self.rates), np.append(0.0, self.findings_per_item)
        per_item = float(np.interp(rate, rates, findings)) + max(rate - float(rates[-1]), 0.0)
        return min(per_item, rate) * self.items_per_day

    def update_volume(self, times: FloatArray, item_count: float, decay: float) -> Self:
        """Add `item_count` normal items, of which `times` are a sample."""
        gaps = np.diff(np.sort(times))
        seconds = float(gaps[gaps <= DAY_SECONDS].sum())  # A longer gap is missing data.
        return replace(
            self,
            item_count=self.item_count * decay + item_count,
            seconds=self.seconds * decay + seconds,
        )

    def fit_aggregation(
        self, rows: pl.DataFrame, neg_log_p: FloatArray, keys: GroupingKeys, config: BudgetConfig
    ) -> Self:
        """Estimate how alerts aggregate into findings, so that one burst does not spend a day."""
        entity = [name for name in keys.entity_names if name in rows.columns]
        rows = rows.with_columns(Scored.score.assign(neg_log_p)).drop_nulls("time")
        anonymous = pl.when(pl.col(keys.actor).is_null()).then(pl.int_range(pl.len()))
        session = pl.struct(*entity, pl.col("time") // SESSION_GAP_SECONDS, anonymous=anonymous)
        peaks = rows.sort(Scored.score, descending=True, maintain_order=True)
        peaks = peaks.filter(session.is_first_distinct())[: config.max_findings]
        findings = peaks[Replay.weight].cum_sum() / (rows[Replay.weight].sum() or 1.0)
        rates = np.exp(-peaks[Scored.score].to_numpy())
        return replace(self, rates=rates, findings_per_item=findings.to_numpy())


def validate_rate(rate: float) -> float:
    if not 0 < rate < 1:
        raise InvalidRateError(rate=rate)
    return rate
