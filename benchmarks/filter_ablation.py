"""Detection of an unlabelled attack in the training logs, with each training filter turned off.

python -m benchmarks.filter_ablation
"""

import polars as pl

import keenwatch
from benchmarks.promises import remove_labels, score_batch, simulate_day
from benchmarks.quality import metrics
from benchmarks.tables import print_table
from keenwatch.detector.config import DetectorConfig, FilterConfig

DAY_FLOWS = 2_000
SEED_COUNT = 3
ABLATIONS = {
    "none": FilterConfig(),
    "known attacks": FilterConfig(known_attack_support=2.0),
    "one-off clusters": FilterConfig(burst_share=2.0),
    "large changes": FilterConfig(shift_share=2.0),
    "deferral": FilterConfig(deferral_blocks=0),
    "growing clusters": FilterConfig(suspect_growth=1e9),
}
#: The attack, its flows on each day, and the day on which it is labelled.
SCENARIOS = {
    "known, daily": ("exfiltration", [0, 100] + [40] * 8, 1),
    "once": ("exfiltration", [0, 100] + [0] * 5, None),
    "flood, daily": ("flood", [0] + [1_000] * 5, None),
    "growing": ("exfiltration", [0, *range(0, 140, 10)], None),
}


def measure_detection(config: FilterConfig, scenario: str, seed: int) -> float:
    attack, daily_counts, labelled_day = SCENARIOS[scenario]
    detector = keenwatch.Detector(seed, config=DetectorConfig(filters=config))
    for day, count in enumerate(daily_counts):
        block = simulate_day(day, DAY_FLOWS, seed, **{attack: count} if count else {})
        detector.learn(block if day == labelled_day else remove_labels(block))
    test = simulate_day(len(daily_counts), DAY_FLOWS, seed, **{attack: 100})
    return metrics.compute_alert_rates(score_batch(detector, test, 0.01))["detection"]


def main() -> None:
    rows = []
    for name, config in ABLATIONS.items():
        rows.append({"without": name})
        for scenario in SCENARIOS:
            values = [measure_detection(config, scenario, seed) for seed in range(SEED_COUNT)]
            rows[-1][scenario] = f"{min(values):.2f} to {max(values):.2f}"
    print_table("Detection at a budget of 1%, over seeds", pl.DataFrame(rows))


if __name__ == "__main__":
    main()
