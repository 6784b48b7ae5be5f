"""The training blocks and test items of each benchmark.

With `validation`, the training data is split again, so that defaults can be tuned without the
test items.
"""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from benchmarks.quality.data import (
    concat_batches,
    filter_batch,
    load_adfa,
    load_batch,
    load_cic,
    load_iot_scenarios,
    map_to_categories,
)
from keenwatch.items import NORMAL, Batch

LABEL = pl.col("label")
ROW_INDEX = pl.int_range(pl.len())
IS_EVEN_ROW = ROW_INDEX.over("label") % 2 == 0
ATTACK_RUN = pl.col("source").str.extract(r"_(\d+)/[^/]+$").cast(int)
CALL_TEXT = pl.col("calls").list.join(" ")
CALL_CRC = CALL_TEXT.map_elements(lambda text: zlib.crc32(text.encode()), pl.Int64)
MIN_HELD_OUT_FLOWS = 10  # A smaller attack family gets no leave-one-out task.


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    blocks: list[Batch]
    test: Batch
    false_alarm_rate: float = 0.01


def split_interleaved(batch: Batch, block_count: int) -> list[Batch]:
    return [filter_batch(batch, ROW_INDEX % block_count == block) for block in range(block_count)]


def split_by_class(batch: Batch) -> list[Batch]:
    labels = sorted(batch.rows["label"].unique(), key=lambda label: (label != NORMAL, label))
    return [filter_batch(batch, label == LABEL) for label in labels]


def split_in_half(batch: Batch, validation: bool) -> tuple[Batch, Batch]:
    batch = filter_batch(batch, IS_EVEN_ROW) if validation else batch
    return filter_batch(batch, IS_EVEN_ROW), filter_batch(batch, ~IS_EVEN_ROW)


def split_adfa_first_day(data_directory: Path, validation: bool) -> Iterator[Task]:
    training, normal, attacks = load_adfa(data_directory)
    if validation:
        normal, attacks = (
            filter_batch(normal, CALL_CRC % 10 < 3),
            filter_batch(attacks, ATTACK_RUN <= 3),
        )
    blocks = [filter_batch(training, ROW_INDEX * 4 // pl.len() == block) for block in range(4)]
    yield Task("adfa", blocks, concat_batches(normal, attacks))


def split_adfa_labelled(data_directory: Path, validation: bool) -> Iterator[Task]:
    training, normal, attacks = load_adfa(data_directory)
    folds = [(CALL_CRC % 10 < 3, ATTACK_RUN <= 3)]
    if validation:
        normal, attacks = (
            filter_batch(normal, CALL_CRC % 10 < 3),
            filter_batch(attacks, ATTACK_RUN <= 3),
        )
        folds = [(fold != CALL_CRC % 10, fold + 1 != ATTACK_RUN) for fold in range(3)]
    for is_training_trace, is_training_run in folds:
        blocks = [
            training,
            filter_batch(normal, is_training_trace),
            *split_by_class(filter_batch(attacks, is_training_run)),
        ]
        yield Task(
            "adfa",
            blocks,
            concat_batches(
                filter_batch(normal, ~is_training_trace), filter_batch(attacks, ~is_training_run)
            ),
        )


def split_kdd99(data_directory: Path, validation: bool) -> Iterator[Task]:
    training = load_batch(data_directory / "kdd99" / "kddcup.data_10_percent.gz")
    test = load_batch(data_directory / "kdd99" / "corrected.gz")
    if validation:
        training, test = next(_hold_out_attack_types(training))
    yield Task(
        "kdd99",
        split_interleaved(map_to_categories(data_directory, training), 5),
        map_to_categories(data_directory, test),
    )


def split_nsl_kdd(data_directory: Path, validation: bool) -> Iterator[Task]:
    training = load_batch(data_directory / "nsl-kdd" / "KDDTrain+.txt.gz")
    pairs = [(training, load_batch(data_directory / "nsl-kdd" / "KDDTest+.txt.gz"))]
    if validation:
        pairs = _hold_out_attack_types(filter_batch(training, IS_EVEN_ROW))
    for training, test in pairs:
        yield Task(
            "nsl-kdd",
            [map_to_categories(data_directory, training)],
            map_to_categories(data_directory, test),
            0.03,
        )


def _hold_out_attack_types(batch: Batch) -> Iterator[tuple[Batch, Batch]]:
    """Hold out a third of the attack types, as the test files do, with at most 1,000 rows each."""
    types = sorted(set(batch.rows["label"]) - {NORMAL})
    test = filter_batch(
        filter_batch(batch, ~IS_EVEN_ROW), (LABEL == NORMAL) | (ROW_INDEX.over("label") < 1000)
    )
    for fold in range(3):
        yield filter_batch(batch, IS_EVEN_ROW, ~LABEL.is_in(types[fold::3])), test


def split_cic_by_class(data_directory: Path, validation: bool) -> Iterator[Task]:
    training, test = split_in_half(load_cic(data_directory), validation)
    yield Task("cic", split_by_class(training), test)


def split_nsl_by_class(data_directory: Path, validation: bool) -> Iterator[Task]:
    training = map_to_categories(
        data_directory, load_batch(data_directory / "nsl-kdd" / "KDDTrain+.txt.gz")
    )
    training, test = split_in_half(training, validation)
    yield Task("nsl-kdd", split_by_class(training), test)


def split_adfa_left_out(data_directory: Path, validation: bool) -> Iterator[Task]:
    return _hold_out_each_family(next(split_adfa_labelled(data_directory, validation)))


def split_cic_left_out(data_directory: Path, validation: bool) -> Iterator[Task]:
    return _hold_out_each_family(next(split_cic_by_class(data_directory, validation)))


def split_iot_left_out(data_directory: Path, validation: bool) -> Iterator[Task]:
    training, test = split_in_half(concat_batches(*load_iot_scenarios(data_directory)), validation)
    return _hold_out_each_family(Task("iot", split_by_class(training), test))


def _hold_out_each_family(task: Task) -> Iterator[Task]:
    for family, item_count in task.test.rows["label"].value_counts().sort("label").rows():
        if family != NORMAL and item_count >= (
            MIN_HELD_OUT_FLOWS if task.test.kind == "flows" else 1
        ):
            blocks = [block for block in task.blocks if block.rows["label"][0] != family]
            yield Task(family, blocks, filter_batch(task.test, LABEL.is_in([NORMAL, family])))


def split_iot_first_day(data_directory: Path, validation: bool) -> Iterator[Task]:
    for scenario in load_iot_scenarios(data_directory):
        is_first_half = pl.col("time") <= pl.col("time").median()
        scenario = filter_batch(scenario, is_first_half) if validation else scenario
        training = filter_batch(scenario, is_first_half, LABEL == NORMAL)
        name = Path(scenario.rows["source"][0]).name.split(".")[0].split("-", 1)[1]
        if len(training):
            yield Task(name, [training], filter_batch(scenario, ~is_first_half))


def split_flows_first_day(data_directory: Path, validation: bool) -> Iterator[Task]:
    for task in (
        *split_cic_by_class(data_directory, validation),
        *split_nsl_by_class(data_directory, validation),
    ):
        yield Task(task.name, task.blocks[:1], task.test)


def split_unm_first_day(data_directory: Path, validation: bool) -> Iterator[Task]:
    """UNM has no attacks to spare for validation. An intrusion's label is its file."""
    for program in [] if validation else sorted((data_directory / "unm").iterdir()):
        normal, attacks = (
            load_batch(program / "normal", label=NORMAL),
            load_batch(program / "intrusion"),
        )
        attacks = attacks.with_rows(attacks.rows.with_columns(label="source"))
        first_line = pl.col("line").min().over("source", "pid")
        is_training_process = pl.struct("source", first_line).rank("dense") % 2 == 1
        yield Task(
            program.name,
            [filter_batch(normal, is_training_process)],
            concat_batches(filter_batch(normal, ~is_training_process), attacks),
        )
