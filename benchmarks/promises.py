"""Budget accuracy, drift, contaminated baselines, gradual poisoning, label effects and growth.

python -m benchmarks.promises DATA
"""

import argparse
import tempfile
import time
from pathlib import Path

import polars as pl

import keenwatch
from benchmarks.quality import metrics, splits
from benchmarks.quality.data import (
    concat_batches,
    filter_batch,
    load_adfa,
    load_batch,
    map_to_categories,
)
from benchmarks.quality.splits import LABEL, ROW_INDEX, split_interleaved
from benchmarks.tables import print_table
from keenwatch.items import NORMAL, Batch
from keenwatch.readers import from_frame
from keenwatch.samples.flows import ATTACKS, START, simulate

FALSE_ALARM_RATES = (0.001, 0.01, 0.05)
DAY_SECONDS = 86_400


def train_detector(blocks, seed: int) -> keenwatch.Detector:
    detector = keenwatch.Detector(seed)
    for block in blocks:
        detector.learn(block)
    return detector


def shuffle_batch(batch: Batch, seed: int) -> Batch:
    return batch.with_rows(batch.rows.sample(fraction=1, shuffle=True, seed=seed))


def remove_labels(batch: Batch) -> Batch:
    return batch.with_rows(batch.rows.with_columns(label=pl.lit(None, pl.String)))


def simulate_day(day: int, flows: int, seed: int, **attacks: int) -> Batch:
    log = simulate(flows, attacks=attacks, start=START + day * DAY_SECONDS, seed=1000 * seed + day)
    return from_frame(log)


def score_batch(detector: keenwatch.Detector, test: Batch, rate: float) -> pl.DataFrame:
    return pl.concat(detector.stream(test, rate))


def compute_budget_ratios(detector: keenwatch.Detector, normal: Batch) -> dict[str, float | None]:
    """Return observed over requested false alarms, at each rate with enough calibration items."""
    calibration_count = 1 / detector.model.calibration.finest_rate
    return {
        f"at {rate:.1%}": metrics.compute_alert_rates(score_batch(detector, normal, rate))[
            "false alarms"
        ]
        / rate
        if calibration_count * rate >= 5
        else None
        for rate in FALSE_ALARM_RATES
    }


def measure_budget(data_directory: Path, seed: int):
    kdd = map_to_categories(
        data_directory, load_batch(data_directory / "kdd99" / "kddcup.data_10_percent.gz")
    )
    nsl = map_to_categories(
        data_directory, load_batch(data_directory / "nsl-kdd" / "KDDTrain+.txt.gz")
    )
    kdd = filter_batch(kdd, (LABEL == NORMAL) | (ROW_INDEX % 10 == 0))
    for name, batch in {
        "KDD'99": kdd,
        "NSL-KDD": nsl,
        "ADFA-LD": concat_batches(*load_adfa(data_directory)),
    }.items():
        batch = shuffle_batch(batch, seed)
        training, test = (
            filter_batch(batch, ROW_INDEX % 3 > 0),
            filter_batch(batch, ROW_INDEX % 3 == 0, LABEL == NORMAL),
        )
        normal = remove_labels(filter_batch(training, LABEL == NORMAL))
        for setup, blocks in {
            "normal, one block": [normal],
            "normal, eight blocks": split_interleaved(normal, 8),
            "with attacks, three blocks": split_interleaved(training, 3),
        }.items():
            yield {"case": f"{name}: {setup}"} | compute_budget_ratios(
                train_detector(blocks, seed), test
            )
    days = [remove_labels(simulate_day(day, 50_000, seed)) for day in range(4)]
    yield {"case": "simulated: a later day"} | compute_budget_ratios(
        train_detector(days, seed), simulate_day(5, 100_000, seed)
    )


def measure_drift(data_directory: Path, seed: int):
    """Normal traffic changes permanently from TCP to other protocols, and is labelled once."""
    normal = shuffle_batch(
        filter_batch(load_batch(data_directory / "nsl-kdd" / "KDDTrain+.txt.gz"), LABEL == NORMAL),
        seed,
    )
    is_tcp = pl.col("protocol_type") == "tcp"
    old, new = (split_interleaved(filter_batch(normal, subset), 25) for subset in (is_tcp, ~is_tcp))
    detector = train_detector(
        [remove_labels(block.with_rows(block.rows[:500])) for block in old[:3]], seed
    )
    for blocks in range(21):
        if blocks in (0, 1, 3, 10, 20):
            rows = [
                score_batch(detector, concat_batches(*subset[20:]), 0.01) for subset in (new, old)
            ]
            new_alarms, old_alarms = (
                metrics.compute_alert_rates(part)["false alarms"] for part in rows
            )
            yield {
                "case": f"after {blocks} blocks",
                "new normal": new_alarms,
                "old normal": old_alarms,
            }
        detector.learn(remove_labels(new[blocks]) if blocks else new[blocks])


def measure_contamination(data_directory: Path, seed: int):
    """The first block holds 1% of an attack that is never labelled."""
    nsl = shuffle_batch(load_batch(data_directory / "nsl-kdd" / "KDDTrain+.txt.gz"), seed)
    index_in_label = ROW_INDEX.over("label")
    for attack in ("neptune", "satan", "ipsweep", "smurf", "back"):
        normal = filter_batch(nsl, LABEL == NORMAL, index_in_label < 20_000)
        block = concat_batches(normal, filter_batch(nsl, attack == LABEL, index_in_label < 200))
        test = filter_batch(
            nsl,
            (LABEL == NORMAL) & (index_in_label >= 57_000)
            | (attack == LABEL) & index_in_label.is_between(200, 700),
        )
        yield _compare_with_clean(f"NSL-KDD: {attack}", [normal], [block], test, seed)
    for attack in ATTACKS:
        clean, block = simulate_day(0, 20_000, seed), simulate_day(0, 20_000, seed, **{attack: 200})
        test = simulate_day(1, 20_000, seed, **{attack: 200})
        yield _compare_with_clean(f"simulated: {attack}", [clean], [block], test, seed)
    training, normal, attacks = load_adfa(data_directory)
    stide = data_directory / "unm" / "stide"
    for name, parts in {
        "ADFA-LD: hydra_ftp": (training, normal, filter_batch(attacks, LABEL == "hydra_ftp")),
        "UNM: stide": (
            load_batch(stide / "normal", label=NORMAL),
            load_batch(stide / "intrusion", label="x"),
        ),
    }.items():
        traces = shuffle_batch(concat_batches(*parts), seed)
        is_training = index_in_label < pl.when(LABEL == NORMAL).then(3000).otherwise(30)
        clean, test = (
            filter_batch(traces, is_training, LABEL == NORMAL),
            filter_batch(traces, ~is_training, index_in_label < 5000),
        )
        yield _compare_with_clean(name, [clean], [filter_batch(traces, is_training)], test, seed)


def measure_gradual_poisoning(data_directory: Path, seed: int):
    """An attack that is never labelled grows from nothing to 10% over 30 blocks."""
    nsl = shuffle_batch(load_batch(data_directory / "nsl-kdd" / "KDDTrain+.txt.gz"), seed)
    normal = split_interleaved(filter_batch(nsl, LABEL == NORMAL), 33)
    for attack in ("neptune", "satan", "smurf"):
        flows = filter_batch(nsl, attack == LABEL).rows
        blocks = [  # Each day has its own source, or a flow drawn again would be the same item.
            concat_batches(
                block,
                block.with_rows(_set_source(f"day {day}", flows[500:].sample(day * 7, seed=day))),
            )
            for day, block in enumerate(normal[:30])
        ]
        test = concat_batches(*normal[30:], nsl.with_rows(flows[:500]))
        yield _compare_with_clean(f"NSL-KDD: {attack}", normal[:3], blocks, test, seed)
    for attack in ("port-scan", "exfiltration"):
        blocks = [
            simulate_day(day, 3000, seed, **{attack: 10 * day} if day else {}) for day in range(30)
        ]
        clean = [simulate_day(day, 3000, seed) for day in range(3)]
        test = simulate_day(30, 10_000, seed, **{attack: 200})
        yield _compare_with_clean(f"simulated: {attack}", clean, blocks, test, seed)


def _set_source(source: str, rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(source=pl.lit(source))


def _compare_with_clean(case: str, clean, blocks, test: Batch, seed: int):
    row = {"case": case}
    for name, training in {"clean": clean, "contaminated": blocks}.items():
        detector = train_detector(map(remove_labels, training), seed)
        rows = score_batch(detector, test, 0.03)
        row |= {f"AUC, {name}": metrics.compute_auc(rows)}
        row |= {
            f"{metric}, {name}": value
            for metric, value in metrics.compute_alert_rates(rows).items()
        }
    return row


def measure_label_effects(data_directory: Path, seed: int):
    """The largest fall in the detection of another attack after each label, at a 1% budget."""
    for name, split in {
        "CIC-IDS2017": splits.split_cic_by_class,
        "NSL-KDD": splits.split_nsl_by_class,
        "ADFA-LD": splits.split_adfa_labelled,
    }.items():
        for validation in (False, True):
            task = next(split(data_directory, validation))
            detector, before, drops = keenwatch.Detector(seed), {}, []
            for block in task.blocks:
                detector.learn(block)
                rows = score_batch(detector, task.test, 0.01).filter(metrics.IS_ATTACK)
                after = dict(rows.group_by("label").agg(metrics.IS_ALERT.mean()).rows())
                if (label := block.rows["label"][0]) != NORMAL:
                    drops.append(max(before[key] - after[key] for key in after if key != label))
                before = after
            yield {
                "case": name + ", validation" * validation,
                "largest fall": max(drops),
                "labels": len(drops),
                "labels with a fall over 0.05": sum(round(drop, 6) > 0.05 for drop in drops),
            }


def measure_growth(data_directory: Path, seed: int):
    """A hundred blocks of 5,000 flows, every fifth with labelled attacks."""
    detector = keenwatch.Detector(seed)
    for day in range(1, 101):
        attacks = {ATTACKS[day // 5 % len(ATTACKS)]: 1000} if day % 5 == 0 else {}
        block = simulate_day(day, 5000, seed, **attacks)
        start = time.perf_counter()
        detector.learn(block)
        seconds = time.perf_counter() - start
        if day in (10, 25, 50, 75, 100):
            with tempfile.TemporaryDirectory() as directory:
                detector.save(directory)
                size = sum(file.stat().st_size for file in Path(directory).rglob("*.safetensors"))
            yield {"case": f"block {day}", "MB": size / 1e6, "seconds": seconds}


def main() -> None:
    checks = {
        "budget": measure_budget,
        "drift": measure_drift,
        "contamination": measure_contamination,
        "poisoning": measure_gradual_poisoning,
        "labels": measure_label_effects,
        "growth": measure_growth,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of public data sets")
    parser.add_argument("--only", nargs="+", choices=checks, default=list(checks))
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    for name in arguments.only:
        seeds = range(1 if name == "growth" else arguments.seeds)
        rows = [row for seed in seeds for row in checks[name](arguments.data, seed)]
        groups = pl.DataFrame(rows).group_by("case", maintain_order=True)
        print_table(name, groups.mean())
        if len(seeds) > 1:
            print_table("range over seeds", groups.agg(pl.all().max() - pl.all().min()))


if __name__ == "__main__":
    main()
