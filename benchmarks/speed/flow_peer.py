"""The peer for flows as a command: XGBoost, then an isolation forest on what that calls normal.

python -m benchmarks.speed.flow_peer learn|score MODEL LOG...
"""

import pickle
import sys
from pathlib import Path

import joblib
import numpy as np
import polars as pl
import polars.selectors as cs
from sklearn.ensemble import IsolationForest
from xgboost import XGBClassifier

from benchmarks.speed.peers import compute_threshold, split_normal_indices, write_verdicts

_ZEEK_TYPES = {"count": pl.Float32, "interval": pl.Float32, "port": pl.Float32}
_ORIGIN_COLUMNS = {"ts", "id.orig_h", "id.orig_p", "id.resp_h"}


def read_log(path: str) -> pl.DataFrame:
    """Read a Zeek conn.log, or else KDD rows."""
    with Path(path).open() as file:
        header = {words[0]: words[1:] for words in (file.readline().split() for _ in range(7))}
    if "#fields" not in header:
        kdd = {str(n): pl.String if n in (1, 2, 3) else pl.Float32 for n in range(41)}
        rows = pl.read_csv(path, has_header=False, schema=kdd | {"label": pl.String})
        return rows.with_row_index("item", 1).with_columns(source=pl.lit(path))
    types = zip(header["#fields"], header["#types"], strict=True)
    schema = {name: _ZEEK_TYPES.get(kind, pl.String) for name, kind in types}
    rows = pl.scan_csv(
        path, separator="\t", comment_prefix="#", has_header=False, schema=schema, null_values="-"
    )
    rows = rows.drop(_ORIGIN_COLUMNS).rename({"uid": "item"})
    return rows.with_columns(source=pl.lit(path)).collect()


def encode_features(
    rows: pl.DataFrame, numbers: list[str], values: dict[str, list[str]]
) -> np.ndarray:
    """Keep the columns `numbers`, and one-hot encode the categories in `values`."""
    x = np.zeros((len(rows), len(numbers) + sum(map(len, values.values()))), np.float32)
    x[:, : len(numbers)] = rows.select(numbers).fill_null(-1).to_numpy()
    codes = rows.select(
        pl.col(name).fill_null("-").cast(pl.Enum(categories), strict=False).to_physical()
        for name, categories in values.items()
    )
    start = len(numbers)
    for column, categories in zip(codes, values.values(), strict=True):
        x[column.is_not_null().arg_true(), column.drop_nulls().cast(int) + start] = 1
        start += len(categories)
    return x


def train_model(model: Path, rows: pl.DataFrame) -> None:
    features = rows.drop("source", "item", "label")
    numbers = features.select(cs.numeric()).columns
    values = {
        column.name: column.fill_null("-").value_counts(sort=True, name="n")[:100, 0].to_list()
        for column in features.select(cs.string())
    }
    x, names = encode_features(rows, numbers, values), rows["label"].unique().sort()
    classifier = XGBClassifier().fit(x, rows["label"].rank("dense").to_numpy() - 1)
    held_out, fitted = split_normal_indices(rows["label"])
    forest = IsolationForest(random_state=0).fit(x[fitted])
    threshold = compute_threshold(-forest.score_samples(x[held_out]))
    model.write_bytes(pickle.dumps((numbers, values, names, classifier, forest, threshold)))


def score_rows(model: Path, rows: pl.DataFrame) -> None:
    numbers, values, names, classifier, forest, threshold = pickle.loads(model.read_bytes())
    x = encode_features(rows, numbers, values)
    support = classifier.predict_proba(x)
    with joblib.parallel_config("threading", n_jobs=-1):
        write_verdicts(
            rows, names, support, lambda indices: -forest.score_samples(x[indices]), threshold
        )


if __name__ == "__main__":
    action, model, *logs = sys.argv[1:]
    {"learn": train_model, "score": score_rows}[action](Path(model), pl.concat(map(read_log, logs)))
