"""The ranks of a case's targets in a ranked list, and their summaries."""

import polars as pl

from benchmarks.hunt.cases import Case, Entry

LOW_SEVERITY = 2
RITA_LOW_SCORE_LIMIT = 0.9  # RITA's default threshold for a medium beacon score.
NOT_LISTED = "not listed"

Metrics = dict[str, str | int | float | None]

PERIOD_BAND = (
    pl.when(pl.col("period") < 60)
    .then(pl.lit("10 s to 1 min"))
    .when(pl.col("period") < 600)
    .then(pl.lit("1 to 10 min"))
    .otherwise(pl.lit("10 min to 1 h"))
)
JITTER_BAND = (
    pl.when(pl.col("jitter") < 0.1)
    .then(pl.lit("0 to 10%"))
    .when(pl.col("jitter") < 0.3)
    .then(pl.lit("10 to 30%"))
    .otherwise(pl.lit("30 to 50%"))
)


def compute_rank_metrics(case: Case, entries: list[Entry]) -> Metrics:
    """Rank the targets of `case`. `worst_rank` is None unless every target is listed.

    `benign_above` counts the benign entries above the worst-ranked target, which is all of them
    if a target is not listed.
    """
    ranks = [
        next((rank for rank, entry in enumerate(entries, 1) if target.matches_entry(entry)), None)
        for target in case.targets
    ]
    worst_rank = None if None in ranks else max(ranks)
    return {
        "ranks": ", ".join(str(rank or NOT_LISTED) for rank in ranks),
        "best_rank": min(filter(None, ranks), default=None),
        "worst_rank": worst_rank,
        "benign_above": sum(map(case.is_benign_entry, entries[:worst_rank])),
    }


def compute_benign_metrics(case: Case, entries: list[Entry]) -> Metrics:
    above_low = [
        entry.score >= RITA_LOW_SCORE_LIMIT
        if entry.severity is None
        else entry.severity > LOW_SEVERITY
        for entry in entries
    ]
    return {"entries": len(entries), "above Low": sum(above_low)}


def summarize_captures(runs: pl.DataFrame) -> pl.DataFrame:
    """A case is first if one of its targets is, and in the top 3 if all of them are."""
    worst_rank = pl.col("worst_rank").cast(pl.Int64)
    runs = runs.with_columns(is_shared=worst_rank.is_not_null().all().over("case"))
    return runs.group_by("detector", maintain_order=True).agg(
        pl.len().alias("cases"),
        worst_rank.count().alias("listed"),
        pl.col("best_rank").eq_missing(1).mean().alias("first"),
        (worst_rank <= 3).fill_null(False).mean().alias("top 3"),
        pl.col("is_shared").sum().alias("listed by all"),
        pl.col("benign_above").filter("is_shared").sum().alias("benign above, listed by all"),
        pl.col("benign_above").sum().alias("benign above, all cases"),
    )


def summarize_trials(runs: pl.DataFrame, band: pl.Expr, order_column: str) -> pl.DataFrame:
    """Summarize each value of `band`. A beacon that is not listed has an infinite rank."""
    rank = pl.col("worst_rank").cast(pl.Float64).fill_null(float("inf"))
    top_10 = (rank <= 10).mean()
    median_rank = rank.quantile(0.5, "higher")
    runs = runs.with_columns(band=band).with_columns(
        seed_top_10=top_10.over("detector", "band", "seed"),
        seed_median=median_rank.over("detector", "band", "seed"),
    )
    groups = runs.sort(order_column, maintain_order=True).group_by(
        "band", "detector", maintain_order=True
    )
    return groups.agg(
        pl.len().alias("trials"),
        top_10.alias("top 10"),
        pl.col("seed_top_10").min().alias("top 10, min"),
        pl.col("seed_top_10").max().alias("top 10, max"),
        median_rank.alias("median rank"),
        pl.col("seed_median").min().alias("median, min"),
        pl.col("seed_median").max().alias("median, max"),
    )
