"""The peer for traces as a command: logistic regression on tf-idf 1- to 3-grams, then STIDE.

python -m benchmarks.speed.trace_peer learn MODEL NORMAL ATTACKS
python -m benchmarks.speed.trace_peer score MODEL LOG
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from benchmarks.speed.peers import compute_threshold, split_normal_indices, write_verdicts

WINDOW_LENGTH = 6
CALL_BITS = 10  # Of a call's number, so that a window fits in one integer.


def read_log(path: Path) -> pl.DataFrame:
    """Read a directory with one trace per file, or a file of `PID CALL` rows."""
    if path.is_dir():
        files = [str(file) for file in sorted(path.rglob("*.txt"))]
        rows = pl.DataFrame({"source": files, "text": [Path(file).read_text() for file in files]})
        calls = pl.col("text").str.strip_chars().str.split(" ").cast(pl.List(pl.Int64))
        return rows.select("source", item=1, calls=calls)
    schema = {"item": pl.Int64, "calls": pl.Int64}
    rows = pl.read_csv(path, has_header=False, separator="\t", schema=schema)
    rows = rows.drop_nulls().group_by("item", maintain_order=True).agg("calls")
    return rows.with_columns(source=pl.lit(str(path)))


def join_calls(rows: pl.DataFrame) -> list[str]:
    return rows["calls"].cast(pl.List(pl.String)).list.join(" ").to_list()


def encode_windows(rows: pl.DataFrame) -> pl.LazyFrame:
    """Return each `window` as an integer, with the index of its `trace`."""
    window = sum(
        pl.col("calls").shift(step) * (1 << CALL_BITS * step) for step in range(WINDOW_LENGTH)
    )
    calls = rows.lazy().select("calls").with_row_index("trace").explode("calls")
    is_complete = pl.col("trace") == pl.col("trace").shift(WINDOW_LENGTH - 1)
    return calls.with_columns(window=window).filter(is_complete)


def score_stide(normal_windows: pl.Series, rows: pl.DataFrame) -> np.ndarray:
    """Return the fraction of each trace's windows that are not in `normal_windows`."""
    is_unseen = ~pl.col("window").is_in(normal_windows.implode())
    means = encode_windows(rows).select("trace", is_unseen).group_by("trace").mean().collect()
    fractions = np.zeros(len(rows))
    fractions[means["trace"]] = means["window"]
    return fractions


def train_model(model: Path, normal: pl.DataFrame, attacks: pl.DataFrame) -> None:
    labels = pl.Series(["normal"] * len(normal) + ["attack"] * len(attacks))
    vectorizer = TfidfVectorizer(ngram_range=(1, 3), tokenizer=str.split, token_pattern=None)
    x = vectorizer.fit_transform(join_calls(normal) + join_calls(attacks))
    classifier = LogisticRegression(C=100, max_iter=1000).fit(x, labels)
    held_out, fitted = split_normal_indices(labels)
    normal_windows = encode_windows(normal[fitted]).collect()["window"].unique()
    threshold = compute_threshold(score_stide(normal_windows, normal[held_out]))
    model.write_bytes(pickle.dumps((vectorizer, classifier, normal_windows, threshold)))


def score_rows(model: Path, rows: pl.DataFrame) -> None:
    vectorizer, classifier, normal_windows, threshold = pickle.loads(model.read_bytes())
    support = classifier.predict_proba(vectorizer.transform(join_calls(rows)))
    names = pl.Series(classifier.classes_.tolist())
    write_verdicts(
        rows, names, support, lambda indices: score_stide(normal_windows, rows[indices]), threshold
    )


if __name__ == "__main__":
    action, model, *logs = sys.argv[1:]
    {"learn": train_model, "score": score_rows}[action](
        Path(model), *(read_log(Path(log)) for log in logs)
    )
