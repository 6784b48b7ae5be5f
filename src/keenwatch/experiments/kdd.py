"""The data of the hybrid paper: KDD'99, as blocks, a validation set and a test set."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from keenwatch.errors import InvalidLabelError
from keenwatch.experiments.errors import DatasetNotFoundError
from keenwatch.items import NORMAL, ORIGIN_SCHEMAS
from keenwatch.readers import read, read_label_map

BLOCKS = 5
CATEGORIES = ("dos", "probe", "r2l", "u2r")
VALIDATION_FRACTION = 0.1

_FILES = ("kddcup.data_10_percent.gz", "corrected.gz", "categories.txt")
DATASET_HELP = (
    f"the --data directory must contain kdd99/{_FILES[0]} and kdd99/{_FILES[1]}, from "
    f"https://kdd.ics.uci.edu/databases/kddcup99/kddcup99.html, and kdd99/{_FILES[2]}: that page's "
    "training_attack_types, with a line such as 'mscan probe' added for each of the test file's "
    "new types"
)


@dataclass(frozen=True)
class Records:
    """Rows with their category as `label`, and their attack's own name as `_type`.

    A test row stands for its `_copies` in the file, and is `_new` if its type is not in training.
    """

    training: pl.DataFrame
    test: pl.DataFrame
    categories: dict[str, str]


@dataclass(frozen=True)
class Split:
    """One replication's data."""

    blocks: list[pl.DataFrame]
    validation: pl.DataFrame  # Normal records that no system trains on.
    test: pl.DataFrame  # In random order.
    categories: dict[str, str]
    seed: int


def load_records(data: Path | None) -> Records:
    if data is None:
        raise DatasetNotFoundError(f"this experiment needs KDD'99: {DATASET_HELP}")
    paths = [data / "kdd99" / name for name in _FILES]
    for path in paths:
        if not path.is_file():
            raise DatasetNotFoundError(f"is missing; {DATASET_HELP}", str(path))
    categories = read_label_map(paths[2])
    training, test = (
        pl.concat(batch.rows.select("label", *batch.evidence) for batch in read(path))
        .with_columns(_type="label")
        .with_columns(pl.col("label").replace(categories))
        for path in paths[:2]
    )
    labels = set(pl.concat([training["label"], test["label"]]).unique())
    if unmapped := sorted(map(str, labels - {NORMAL, *CATEGORIES})):
        cause = f"puts {', '.join(unmapped)} in none of the categories {', '.join(CATEGORIES)}"
        raise InvalidLabelError(cause, str(paths[2]), labels=unmapped)
    test = test.group_by(pl.all(), maintain_order=True).len("_copies")
    known = pl.col("_type").is_in(training["_type"].unique().to_list())
    return Records(training, test.with_columns(_new=~known), categories)


def split_records(records: Records, fraction: float, seed: int) -> Split:
    """Split `fraction` of the records at random. The validation set is never subsampled."""
    rng = np.random.default_rng(seed)
    training, test = (rows[rng.permutation(len(rows))] for rows in (records.training, records.test))
    held_out = round(VALIDATION_FRACTION * len(training))
    validation = training[:held_out].filter(label=NORMAL)
    training, test = (rows[: round(fraction * len(rows))] for rows in (training[held_out:], test))
    blocks = [training[block::BLOCKS] for block in range(BLOCKS)]
    return Split(blocks, validation, test, records.categories, seed)


def select_features(rows: pl.DataFrame) -> pl.DataFrame:
    """Drop the label and the bookkeeping columns."""
    return rows.select(pl.exclude(*ORIGIN_SCHEMAS["flows"], "^_.*$"))
