"""Sampling of a block to a bounded size, and the assignment of roles to its items."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from keenwatch.arrays import IndexArray
from keenwatch.detector.columns import CALIBRATION, FIT, FUSION, IS_NORMAL, REVIEW, Replay, Sampling
from keenwatch.detector.config import SamplingConfig
from keenwatch.detector.labels import validate_labels
from keenwatch.detector.state import DetectorState
from keenwatch.items import NORMAL

_MONTH_SECONDS = 30 * 86_400.0
_MAX_FRAGMENTS = 20


@dataclass(frozen=True)
class Block:
    rows: pl.DataFrame  # The sample, with the columns of `Replay`.
    label_counts: dict[str, int]  # Of all items, sampled or not.

    def extend_time_span(self, span: tuple[float, float] | None) -> tuple[float, float] | None:
        """Return `span` extended by this block, ignoring timestamps far from all its others."""
        times = self.rows["time"].drop_nulls().to_numpy()
        if not len(times):
            return span
        low, high = np.quantile(times, [0.05, 0.95], method="nearest")
        margin = max(_MONTH_SECONDS, 2 * (high - low))
        ends = np.append(times[(times >= low - margin) & (times <= high + margin)], span or [])
        return float(ends.min()), float(ends.max())


def sample_block(
    state: DetectorState,
    batches: Iterable[pl.DataFrame],
    representative: bool,
    rng: np.random.Generator,
) -> Block | None:
    """Read labelled `batches` to the end, and keep a uniform sample of each label."""
    event_type, config = state.model.event_type, state.model.config.sampling
    counts: Counter[str] = Counter()
    sample: list[pl.DataFrame] = []
    added_cost = 0
    for rows in event_type.compact_batches(filter(len, batches)):
        counts.update(dict(rows["label"].value_counts().iter_rows()))
        validate_labels({*state.label_counts, *counts}, rows["source"][-1])
        cost = event_type.measure_cost(rows) + _measure_text_cost(rows)
        draws = Sampling.draw.assign(rng.random(len(rows)))
        sample.append(rows.with_columns(draws, Sampling.cost.assign(cost)))
        added_cost += int(cost.sum())
        if added_cost > config.max_cost // 4:
            _drop_highest_draws(sample, len(counts), config)
            added_cost = 0
    if not counts:
        return None
    _drop_highest_draws(sample, len(counts), config)
    label_size = pl.col("label").replace_strict(counts, return_dtype=pl.Float64)
    rows = pl.concat(sample, rechunk=False).with_columns(
        Replay.role.assign(
            _assign_roles(event_type.keys.strata, config) if representative else REVIEW
        ),
        Replay.weight.assign(label_size / pl.len().over("label")),
        Replay.block.assign(state.block_count + 1),
        Replay.due.assign(state.block_count + 1),
        Replay.novelty.assign(None),
    )
    if Sampling.calibration_only in rows.columns:
        is_excluded = rows[Sampling.calibration_only] & (rows[Replay.role] != CALIBRATION)
        counts -= Counter({NORMAL: round(rows[Replay.weight].filter(is_excluded).sum())})
        rows = rows.filter(~is_excluded).drop(Sampling.calibration_only)
    rows = rows.drop(Sampling.draw, Sampling.cost)
    return Block(rows, dict(sorted(counts.items()))) if len(rows) else None


def compute_sampling_key(positions: pl.Expr) -> pl.Expr:
    """Return a low-discrepancy sort key, any range of which samples the positions evenly.

    Unlike a random key it does not depend on the seed, and it follows no period in the data.
    """
    return positions * ((5**0.5 - 1) / 2) % 1


def _measure_text_cost(rows: pl.DataFrame) -> IndexArray:
    """Return the cost that long strings add to each item."""
    sizes = (pl.selectors.string() - pl.selectors.by_name("source")).str.len_bytes()
    return rows.select(pl.sum_horizontal(sizes // 64 * 8)).to_series().to_numpy()


def _drop_highest_draws(
    sample: list[pl.DataFrame], label_count: int, config: SamplingConfig
) -> None:
    """Filter the frames in place, so that the sample is seldom in memory twice."""
    attack_cost = config.max_cost // max(label_count, config.min_attack_shares)
    max_cost = pl.when(IS_NORMAL).then(config.max_cost).otherwise(attack_cost)
    draws = pl.concat(rows.select("label", Sampling.draw, Sampling.cost) for rows in sample)
    total_cost = Sampling.cost.col.cum_sum().over("label", order_by=Sampling.draw)
    is_kept = draws.select(total_cost <= max_cost).to_series()
    for index, rows in enumerate(sample):
        sample[index], is_kept = rows.filter(is_kept[: len(rows)]), is_kept[len(rows) :]
    if len(sample) > _MAX_FRAGMENTS:  # A filtered frame keeps its string buffers until copied.
        copies = (pl.col(pl.String) + " ").str.strip_suffix(" ")
        sample[:] = [pl.concat(sample, rechunk=True).with_columns(copies)]


def _assign_roles(strata: tuple[str, ...], config: SamplingConfig) -> pl.Expr:
    """Split normal items into fit, fusion and calibration, and attacks into fit and fusion.

    Timed normal items are split in time order, so that calibration sees the same drift as scoring.
    The first item of each stratum is fitted, so that the pool knows every stratum.
    """
    is_timed = IS_NORMAL & pl.col("time").is_not_null()
    file = pl.when(is_timed & (pl.len().over("source") >= config.min_cycle_items)).then("source")
    group = [pl.col("label"), is_timed.alias("timed"), file.alias("file"), *strata]
    order = pl.when(is_timed).then("time").otherwise(compute_sampling_key(pl.int_range(pl.len())))
    quantile = ((order.rank("ordinal") - 0.5) / pl.len()).over(group)
    size = pl.len().over(group)
    phase = quantile * (size // config.min_cycle_items).clip(1, config.max_role_cycles) % 1
    attack_is_fitted = (phase < config.attack_fit_end) | (size < config.min_split_items)
    is_fitted = pl.when(IS_NORMAL).then(phase < config.normal_fit_end).otherwise(attack_is_fitted)
    is_fused = ~IS_NORMAL | (phase < config.normal_fusion_end)
    held_out_role = pl.when(is_fused).then(pl.lit(FUSION)).otherwise(pl.lit(CALIBRATION))
    return pl.when(is_fitted).then(pl.lit(FIT)).otherwise(held_out_role)
