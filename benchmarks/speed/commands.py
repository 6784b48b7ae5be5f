"""Whole commands compared with the peers. Each run is a new process that loads a saved model."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import polars as pl

import keenwatch
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.timing import KEENWATCH, Comparison, measure_command, require_agreement

FLOW_PEER = sys.executable, "-m", "benchmarks.speed.flow_peer"
TRACE_PEER = sys.executable, "-m", "benchmarks.speed.trace_peer"
PEERS = {FLOW_PEER: "XGBoost, isolation forest", TRACE_PEER: "logistic regression, STIDE"}
MILLION = 1_000_000


def compare_zeek_scoring(inputs: Inputs) -> Iterator[Comparison]:
    model = _train_both(inputs, "zeek", FLOW_PEER, inputs.get_zeek_log(100_000, labelled=True))
    yield _compare_scoring(
        "a million distinct Zeek flows", model, FLOW_PEER, inputs.get_zeek_log(MILLION)
    )


def compare_iot_scoring(inputs: Inputs) -> Iterator[Comparison]:
    model = _train_both(inputs, "iot", FLOW_PEER, inputs.get_iot_log(46_662, labelled=True))
    yield _compare_scoring(
        "a million Zeek flows of IoT-23", model, FLOW_PEER, inputs.get_iot_log(MILLION)
    )


def compare_adfa_scoring(inputs: Inputs) -> Iterator[Comparison]:
    normal, attacks, log = (
        inputs.data_directory / "adfa-ld" / f"{part}_Data_Master"
        for part in ("Training", "Attack", "Validation")
    )
    model = _train_both(inputs, "adfa", TRACE_PEER, normal, attacks)
    yield _compare_scoring("ADFA-LD's normal traces", model, TRACE_PEER, log)


def compare_stide_scoring(inputs: Inputs) -> Iterator[Comparison]:
    training_logs = inputs.get_stide_log("normal", MILLION), inputs.get_stide_log("intrusion")
    model = _train_both(inputs, "stide", TRACE_PEER, *training_logs)
    yield _compare_scoring(
        "UNM stide's 15.6 million calls", model, TRACE_PEER, inputs.get_stide_log("normal")
    )


def compare_trace_scoring(inputs: Inputs) -> Iterator[Comparison]:
    training_logs = inputs.get_trace_log(2000), inputs.get_trace_log(200, attacks=True)
    model = _train_both(inputs, "traces", TRACE_PEER, *training_logs)
    yield _compare_scoring(
        "20,000 distinct traces", model, TRACE_PEER, inputs.get_trace_log(20_000)
    )


def compare_kdd_training(inputs: Inputs) -> Iterator[Comparison]:
    blocks = [inputs.get_kdd_block(block) for block in range(10)]
    nine_block_model = _train_and_save(
        inputs.directory / "kdd-nine", [(block, None) for block in blocks[:9]]
    )
    model, costs = inputs.directory / "kdd", []
    for _ in range(2):
        shutil.rmtree(model, ignore_errors=True)
        shutil.copytree(nine_block_model, model)
        costs.append(measure_command(KEENWATCH, "learn", model, blocks[9]))
    peer_cost = measure_command(*FLOW_PEER, "learn", model.with_suffix(".peer"), *blocks)

    workload = "`learn`, the tenth block of KDD'99"
    _compare_scoring(workload, model, FLOW_PEER, blocks[0])
    keenwatch_rows, peer_rows = _read_outputs(model)
    require_agreement(workload, (keenwatch_rows["verdict"] == peer_rows["verdict"]).mean() > 0.98)
    yield Comparison(workload, f"{PEERS[FLOW_PEER]}, on all ten", min(costs), peer_cost, 5)


def measure_startup(inputs: Inputs) -> Iterator[dict[str, str]]:
    flows = _train_and_save(
        inputs.directory / "zeek", [(inputs.get_zeek_log(100_000, labelled=True), None)]
    )
    training_logs = [
        (inputs.get_trace_log(2000), None),
        (inputs.get_trace_log(200, attacks=True), "attack"),
    ]
    traces = _train_and_save(inputs.directory / "traces", training_logs)
    for workload, arguments, target in [
        ("`--help`", ["--help"], "0.3"),
        ("`score`, 100 flows", ["score", flows, inputs.get_zeek_log(100)], "1"),
        ("`score`, 100 traces", ["score", traces, inputs.get_trace_log(100)], "1"),
    ]:
        cost = min(measure_command(KEENWATCH, *arguments) for _ in range(5))
        yield {"workload": workload} | cost.to_row() | {"target s": target}


def _train_both(inputs: Inputs, name: str, peer: tuple[str, ...], *logs: Path) -> Path:
    """Train keenwatch and `peer` on a labelled log, or on a normal log and an attack log."""
    model = _train_and_save(
        inputs.directory / name, list(zip(logs, [None, "attack"], strict=False))
    )
    if not model.with_suffix(".peer").exists():
        measure_command(*peer, "learn", model.with_suffix(".peer"), *logs)
    return model


def _train_and_save(model: Path, blocks: list[tuple[Path, str | None]]) -> Path:
    detector = keenwatch.Detector()
    for log, label in blocks:
        detector.learn(log, label)
    shutil.rmtree(model, ignore_errors=True)
    detector.save(model)
    return model


def _compare_scoring(description: str, model: Path, peer: tuple[str, ...], log: Path) -> Comparison:
    """Take the faster of two runs, since the first may compile kernels or read from disk."""
    workload, peer_model = f"`score`, {description}", model.with_suffix(".peer")
    keenwatch_cost = min(
        measure_command(KEENWATCH, "score", model, log, output=f"{model}.csv") for _ in range(2)
    )
    peer_cost = min(
        measure_command(*peer, "score", peer_model, log, output=f"{peer_model}.csv")
        for _ in range(2)
    )
    require_agreement(
        workload,
        _has_same_items(*_read_outputs(model), key_column="source" if log.is_dir() else "item"),
    )
    return Comparison(workload, PEERS[peer], keenwatch_cost, peer_cost, 2)


def _read_outputs(model: Path) -> list[pl.DataFrame]:
    return [pl.read_csv(f"{model}{suffix}", infer_schema=False) for suffix in (".csv", ".peer.csv")]


def _has_same_items(keenwatch_rows: pl.DataFrame, peer_rows: pl.DataFrame, key_column: str) -> bool:
    """keenwatch gives a long process a row for each segment, with a suffix after the first."""
    names = set(
        keenwatch_rows[key_column].str.replace(r"@\d+$", "")
        if key_column == "item"
        else keenwatch_rows[key_column]
    )
    return len(keenwatch_rows) >= len(peer_rows) and names == set(peer_rows[key_column])
