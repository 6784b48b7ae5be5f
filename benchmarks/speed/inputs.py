"""The benchmark input logs. Each is written on first use."""

import gzip
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

from keenwatch.readers import read_label_map
from keenwatch.samples import flows

WINDOW_LENGTH = 6
RESAMPLED_FRACTION = 0.1  # Of the calls, to make a trace distinct.


@dataclass(frozen=True)
class Inputs:
    data_directory: Path
    directory: Path

    def get_zeek_log(self, count: int, *, labelled: bool = False) -> Path:
        """A simulated office, whose flows are distinct. About one in a hundred is an attack."""

        def write(path: Path) -> None:
            attacks = dict.fromkeys(flows.ATTACKS, max(count // 600, 2))
            normal = count - sum(attacks.values())
            log = flows.simulate(normal, attacks=attacks, seed=count + labelled)
            flows.write_log(log, path, labelled=labelled)

        return self._get_or_write(f"zeek-{count}{'-labelled' * labelled}.log", write)

    def get_iot_log(self, count: int, *, labelled: bool = False) -> Path:
        """IoT-23's flows, repeated with shifted timestamps."""

        def write(path: Path) -> None:
            original = pl.concat(
                map(_read_iot_scenario, sorted((self.data_directory / "iot23").glob("*.gz")))
            )
            span_seconds = original["ts"].max() - original["ts"].min()
            copies = range(-(-count // len(original)))
            log = pl.concat(
                original.with_columns(pl.col("ts") + copy * span_seconds) for copy in copies
            )
            flows.write_log(log.head(count), path, labelled=labelled)

        return self._get_or_write(f"iot-{count}{'-labelled' * labelled}.log", write)

    def get_kdd_block(self, block: int) -> Path:
        """Every tenth row of KDD'99's training file, labelled by category."""

        def write(path: Path) -> None:
            directory = self.data_directory / "kdd99"
            lines = gzip.decompress((directory / "kddcup.data_10_percent.gz").read_bytes()).split()
            rows = pl.read_csv(b"\n".join(lines[block::10]), has_header=False, infer_schema=False)
            categories = read_label_map(directory / "categories.txt")
            label = pl.last().str.strip_suffix(".").replace(categories)
            rows.with_columns(label).write_csv(path, include_header=False)

        return self._get_or_write(f"kdd-{block}.csv", write)

    def get_trace_log(self, count: int, *, attacks: bool = False) -> Path:
        """ADFA-LD's traces as `PID CALL` rows, made distinct by resampling some calls."""

        def write(path: Path) -> None:
            rng = np.random.default_rng([count, attacks])
            originals = self._load_adfa("Attack_Data_Master" if attacks else "Training_Data_Master")
            sample = [originals[index] for index in rng.integers(len(originals), size=count)]
            calls = np.concatenate(sample)
            calls = np.where(
                rng.random(len(calls)) < RESAMPLED_FRACTION, rng.permutation(calls), calls
            )
            pids = np.repeat(np.arange(count) + 1, [len(trace) for trace in sample])
            rows = pl.DataFrame({"pid": pids, "call": calls})
            rows.write_csv(path, include_header=False, separator="\t")

        return self._get_or_write(f"traces-{count}{'-attacks' * attacks}.txt", write)

    def get_stide_log(self, part: str, lines: int | None = None) -> Path:
        """The start of UNM's `normal` or `intrusion` traces of stide, as plain text with tabs."""

        def write(path: Path) -> None:
            (source,) = (self.data_directory / "unm" / "stide" / part).iterdir()
            text = pl.read_csv(source, has_header=False, separator="\0", n_rows=lines)
            cells = text.to_series().str.extract_groups(r"(\d+)\s+(\d+)").struct.unnest()
            cells.drop_nulls().write_csv(path, include_header=False, separator="\t")

        return self._get_or_write(f"stide-{part}-{lines or 'all'}.txt", write)

    def sample_windows(self, count: int) -> np.ndarray:
        """Distinct windows of ADFA-LD's training traces, with the calls numbered from 0."""
        trace_windows = [
            sliding_window_view(trace, WINDOW_LENGTH)
            for trace in self._load_adfa("Training_Data_Master")
        ]
        windows = np.random.default_rng(0).permutation(np.unique(np.vstack(trace_windows), axis=0))[
            :count
        ]
        return np.unique(windows, return_inverse=True)[1].reshape(count, WINDOW_LENGTH)

    def _load_adfa(self, part: str) -> list[np.ndarray]:
        paths = sorted((self.data_directory / "adfa-ld" / part).rglob("*.txt"))
        return [np.array(path.read_text().split(), np.int64) for path in paths]

    def _get_or_write(self, name: str, write: Callable[[Path], None]) -> Path:
        path = self.directory / name
        if not path.exists():
            write(self.directory / "unfinished")
            (self.directory / "unfinished").rename(path)
        return path


def _read_iot_scenario(path: Path) -> pl.DataFrame:
    text = gzip.decompress(path.read_bytes()).replace(b"   ", b"\t")
    names = text.partition(b"#fields\t")[2].partition(b"\n")[0].decode().split("\t")
    rows = pl.read_csv(
        text,
        separator="\t",
        comment_prefix="#",
        has_header=False,
        schema=dict.fromkeys(names, pl.String),
    )
    label = pl.nth(len(names) - 1).str.to_lowercase().replace("-", "normal")
    return rows.select(*names[:-2], label=label).with_columns(pl.col("ts").cast(pl.Float64))
