"""The metrics of one run. `rows` holds the test items with a detector's results."""

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

from benchmarks.quality.splits import CALL_TEXT, LABEL
from keenwatch.items import NORMAL, UNKNOWN

VERDICT = pl.col("verdict")
IS_ATTACK = LABEL != NORMAL
IS_ALERT = VERDICT != NORMAL
KDD_CLASSES = [NORMAL, "probe", "dos", "u2r", "r2l"]
KDD_COSTS = [[0, 1, 2, 2, 2], [1, 0, 2, 2, 2], [2, 1, 0, 2, 2], [3, 2, 2, 0, 2], [4, 2, 2, 2, 0]]

Metrics = dict[str, float | None]


def compute_alert_rates(rows: pl.DataFrame) -> Metrics:
    return rows.select(
        IS_ALERT.filter(IS_ATTACK).mean().alias("detection"),
        IS_ALERT.filter(~IS_ATTACK).mean().alias("false alarms"),
    ).row(0, named=True)


def compute_auc(rows: pl.DataFrame, score_column: str = "score") -> float | None:
    is_attack = rows.select(IS_ATTACK).to_series()
    return roc_auc_score(is_attack, rows[score_column]) if is_attack.n_unique() == 2 else None


def compute_detection_rate(
    rows: pl.DataFrame, score_column: str = "score", rate: float = 0.01
) -> float | None:
    """Return the true-positive rate at the false-positive rate `rate` on the test items."""
    threshold = pl.col(score_column).filter(~IS_ATTACK).quantile(1 - rate, "higher")
    return rows.select((pl.col(score_column) > threshold).filter(IS_ATTACK).mean()).item()


def compute_ranking_metrics(rows: pl.DataFrame) -> Metrics:
    metrics = {"AUC": compute_auc(rows), "detection at 1%": compute_detection_rate(rows)}
    if "alone" in rows.columns and not rows["alone"].equals(rows["score"]):
        metrics |= {
            "AUC, alone": compute_auc(rows, "alone"),
            "at 1%, alone": compute_detection_rate(rows, "alone"),
        }
    return metrics | compute_alert_rates(rows)


def compute_distinct_trace_metrics(rows: pl.DataFrame) -> Metrics:
    return {
        "AUC, distinct": compute_auc(rows.filter(IS_ATTACK | CALL_TEXT.is_first_distinct()))
    } | compute_ranking_metrics(rows)


def compute_kdd_cost(rows: pl.DataFrame) -> Metrics:
    prediction = pl.when(VERDICT == UNKNOWN).then("closest").otherwise(VERDICT)
    classes = rows.select(
        pl.struct(LABEL, prediction=prediction).struct.unnest().cast(pl.Enum(KDD_CLASSES))
    )
    true, predicted = (column.to_physical().to_numpy() for column in classes)
    return {"cost": np.array(KDD_COSTS)[true, predicted].mean()} | compute_alert_rates(rows)


def compute_accuracy(rows: pl.DataFrame) -> Metrics:
    return {"accuracy": rows.select((IS_ALERT == IS_ATTACK).mean()).item()} | compute_alert_rates(
        rows
    )


def compute_macro_recall(rows: pl.DataFrame) -> Metrics:
    recalls = rows.group_by("label").agg(recall=(VERDICT == LABEL).mean())
    return {"macro recall": recalls["recall"].mean()} | compute_alert_rates(rows)


def compute_held_out_metrics(rows: pl.DataFrame) -> Metrics:
    misnamed = rows.select((IS_ALERT & (VERDICT != UNKNOWN)).filter(IS_ATTACK).mean()).item()
    return compute_ranking_metrics(rows) | {"misnamed": misnamed}


def compute_intrusion_metrics(rows: pl.DataFrame) -> Metrics:
    """Score each intrusion by the highest score among its processes."""
    files = rows.filter(IS_ATTACK).sort("score").group_by("label").last()
    return compute_ranking_metrics(pl.concat([rows.filter(~IS_ATTACK), files.select(rows.columns)]))
