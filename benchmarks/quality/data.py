"""The public data sets, each as one labelled batch."""

from functools import cache
from pathlib import Path

import polars as pl

import keenwatch
from keenwatch.items import NORMAL, Batch
from keenwatch.readers import read_label_map


@cache
def load_batch(*paths: Path, label: str | None = None) -> Batch:
    batches = list(keenwatch.read(*paths))
    rows = pl.concat(batch.rows for batch in batches)
    return batches[0].with_rows(rows.with_columns(label=pl.lit(label)) if label else rows)


def filter_batch(batch: Batch, *conditions: pl.Expr) -> Batch:
    return batch.with_rows(batch.rows.filter(*conditions))


def concat_batches(*batches: Batch) -> Batch:
    return batches[0].with_rows(pl.concat(batch.rows for batch in batches))


def map_to_categories(data_directory: Path, batch: Batch) -> Batch:
    categories = read_label_map(data_directory / "kdd99" / "categories.txt")
    return batch.with_rows(batch.rows.with_columns(pl.col("label").replace(categories)))


def load_adfa(data_directory: Path) -> tuple[Batch, Batch, Batch]:
    """Return the training traces, the validation traces, and the attacks labelled by family."""
    directory = data_directory / "adfa-ld"
    attacks = load_batch(directory / "Attack_Data_Master")
    family = pl.col("source").str.extract(r"([^/]+)_\d+/[^/]+$").str.to_lowercase()
    return (
        load_batch(directory / "Training_Data_Master", label=NORMAL),
        load_batch(directory / "Validation_Data_Master", label=NORMAL),
        attacks.with_rows(attacks.rows.with_columns(label=family)),
    )


def load_cic(data_directory: Path) -> Batch:
    return load_batch(data_directory / "cicids2017")


def load_iot_scenarios(data_directory: Path) -> list[Batch]:
    return [load_batch(path) for path in sorted((data_directory / "iot23").glob("*.gz"))]
