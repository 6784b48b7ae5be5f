"""Feed `keenwatch watch` a rotating log of new addresses or PIDs, and measure its cost.

python -m benchmarks.soak flows 3000000
python -m benchmarks.soak traces 400000
"""

import argparse
import re
import signal
import statistics
import subprocess
import sysconfig
import tempfile
import time
import urllib.request
from pathlib import Path

import numpy as np
import polars as pl

from keenwatch.samples import flows

KEENWATCH = Path(sysconfig.get_path("scripts"), "keenwatch")
ITEMS_PER_FILE = 50_000
MAX_PENDING_FILES = 3  # Files written and not yet scored.
REPORT_COUNT = 10
PROBE_COUNT = 20
CALLS = ["openat", "fstat", "read", "write", "close"]


def format_address(number: pl.Expr) -> pl.Expr:
    return pl.format("fd00::{}:{}:{}", number // 10**8, number // 10**4 % 10**4, number % 10**4)


def write_flows(block: int, path: Path) -> None:
    """Write flows whose sources, and a tenth of whose destinations, are new in each block."""
    log = flows.simulate(
        ITEMS_PER_FILE, start=flows.START + block * ITEMS_PER_FILE / 50, rate=50, seed=block
    )
    row = pl.int_range(pl.len()) + block * ITEMS_PER_FILE
    source = format_address(
        pl.col("id.orig_h").rank("dense").cast(pl.Int64) + block * ITEMS_PER_FILE
    )
    new_target = pl.when(row % 10 == 0).then(format_address(row + 10**11)).otherwise("id.resp_h")
    new_source = pl.when(row % 10 == 5).then(format_address(row + 2 * 10**11)).otherwise(source)
    flows.write_log(log.with_columns(**{"id.orig_h": new_source, "id.resp_h": new_target}), path)


def write_traces(block: int, path: Path) -> None:
    """Write short processes in strace's format. A PID recurs after four million processes."""
    rng, number = np.random.default_rng(block), np.arange(ITEMS_PER_FILE) + block * ITEMS_PER_FILE
    prefix = pl.format("{} {}.000001 ", pl.col("n") % 4_000_000 + 2, pl.col("n") // 50 + 2 * 10**9)
    lines = [
        prefix + 'execve("/bin/job", [], 0x1) = 0',
        *(
            prefix + pl.lit(pl.Series(rng.choice(CALLS, ITEMS_PER_FILE))) + "(3) = 0"
            for _ in range(3)
        ),
        prefix + "+++ exited with 0 +++",
    ]
    text = pl.DataFrame({"n": number}).select(pl.concat_str(lines, separator="\n"))
    text.write_csv(path, include_header=False, quote_style="never")


class WatchProcess:
    def __init__(self, directory: Path) -> None:
        self.output = directory / "findings.json"
        command = [KEENWATCH, "watch", "model", "logs", "--output", self.output, "--metrics", "0"]
        self.process = subprocess.Popen(command, cwd=directory, stderr=subprocess.PIPE, text=True)
        self._url = self.process.stderr.readline().split()[-1]
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def read_metric(self, name: str) -> float:
        text = self._opener.open(self._url).read().decode()
        return float(re.search(rf"^{name} (.*)", text, re.MULTILINE)[1])

    def wait_until_scored(self, items: int) -> None:
        while self.read_metric("keenwatch_items_scored_total") < items:
            time.sleep(0.05)

    def read_megabytes(self, field: str) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+)", status)[1]) * 1024 / 1e6


def measure_throughput(
    watcher: WatchProcess, directory: Path, write_block, block_count: int
) -> None:
    print(f"{'items':>12} {'MB':>6} {'store MB':>9} {'findings':>9} {'a second':>9} {'a CPU s':>9}")
    log, last = directory / "logs" / "live.log", (0.0, 0.0, 0.0)
    for block in range(1, block_count + 1):
        write_block(block, directory / "next")
        if log.exists():
            log.rename(f"{log}-{block:08}")
        (directory / "next").rename(log)
        watcher.wait_until_scored(
            block * ITEMS_PER_FILE
            if block in (1, block_count)
            else (block - MAX_PENDING_FILES) * ITEMS_PER_FILE
        )
        Path(f"{log}-{block - MAX_PENDING_FILES - 1:08}").unlink(missing_ok=True)
        if (
            block in (1, block_count)
            or block % max(block_count // REPORT_COUNT, 2 * MAX_PENDING_FILES) == 0
        ):
            items = watcher.read_metric("keenwatch_items_scored_total")
            now = items, time.monotonic(), watcher.read_metric("process_cpu_seconds_total")
            if block > 1:  # The first block includes the startup time.
                item_delta, wall, cpu = (a - b for a, b in zip(now, last, strict=True))
                store_megabytes = (directory / "model" / "keenwatch.db").stat().st_size / 1e6
                print(
                    f"{items:12,.0f} {watcher.read_megabytes('VmRSS'):6.0f} {store_megabytes:9.0f} "
                    f"{watcher.read_metric('keenwatch_findings_total'):9,.0f} "
                    f"{item_delta / wall:9,.0f} {item_delta / cpu:9,.0f}",
                    flush=True,
                )
            last = now
    print(f"Peak memory: {watcher.read_megabytes('VmHWM'):.0f} MB")


def measure_latency(watcher: WatchProcess, directory: Path, block_count: int) -> None:
    """Measure the time from writing one anomalous flow to reading its finding."""
    anomalies = flows.simulate(
        PROBE_COUNT, start=flows.START + (block_count + 1) * ITEMS_PER_FILE / 50
    ).with_columns(orig_bytes=10**10, orig_pkts=10**7, duration=1e5, conn_state=pl.lit("ODD"))
    row = pl.int_range(pl.len())
    endpoints = {"id.orig_h": pl.format("fd01::{}:1", row), "id.resp_h": pl.format("fd02::{}", row)}
    flows.write_log(anomalies.with_columns(**endpoints), directory / "next")
    lines = [line for line in (directory / "next").read_text().splitlines(True) if line[0] != "#"]
    seconds = []
    with watcher.output.open() as output, (directory / "logs" / "live.log").open("a") as log:
        output.seek(0, 2)
        for probe, line in enumerate(lines):
            start_time, text = time.monotonic(), ""
            print(line, end="", file=log, flush=True)
            while f"fd01::{probe}:1" not in (text := text + output.read()):
                if time.monotonic() - start_time > 60:
                    raise SystemExit("An anomalous flow gave no finding within a minute.")
                time.sleep(0.002)
            seconds.append(time.monotonic() - start_time)
    print(f"Line to finding: median {statistics.median(seconds):.2f} s, max {max(seconds):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("kind", choices=["flows", "traces"])
    parser.add_argument("items", type=int)
    arguments = parser.parse_args()
    write_block = write_flows if arguments.kind == "flows" else write_traces
    block_count = max(arguments.items // ITEMS_PER_FILE, 2)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "logs").mkdir()
        write_block(0, directory / "baseline")
        # A budget in findings would hold back some of the latency probes.
        learn = [KEENWATCH, "learn", "model", "baseline", "--false-alarm-rate", "0.000005"]
        subprocess.run(learn, cwd=directory, check=True, capture_output=True)
        watcher = WatchProcess(directory)
        try:
            measure_throughput(watcher, directory, write_block, block_count)
            if arguments.kind == "flows":
                measure_latency(watcher, directory, block_count)
        finally:
            watcher.process.send_signal(signal.SIGTERM)
            watcher.process.wait()


if __name__ == "__main__":
    main()
