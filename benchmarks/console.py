"""Time the console's pages and labels on a full store, with and without a busy `watch`.

python -m benchmarks.console [--findings 100000] [--keep DIR]
"""

import argparse
import itertools
import re
import shutil
import subprocess
import tempfile
import threading
import time
import urllib.parse
import urllib.request
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import polars as pl

from benchmarks.soak import KEENWATCH
from benchmarks.tables import print_table
from keenwatch.operations.learn import learn_logs
from keenwatch.operations.scan import scan_logs
from keenwatch.readers import read
from keenwatch.samples import flows
from keenwatch.store import findings
from keenwatch.store.directory import ModelDirectory

LABEL_COUNT = 5
ROUND_COUNT = 15  # Of all the pages, after each label.
FLOWS_PER_SECOND = 1_000  # Flows a second, for `watch`.
PAGES = ["", "review", "review/next", "labels", "budget", "versions"]


def write_flows(
    path: Path, number: int, flow_count: int, attacks: dict[str, int] | None = None
) -> Path:
    log = flows.simulate(
        flow_count, attacks=attacks, start=flows.START + number * 7_200, seed=number
    )
    flows.write_log(log, path, labelled=number == 0)
    return path


def count_findings(model: Path) -> int:
    with ModelDirectory(model).open_transaction() as db:
        return sum(findings.count_by_state(db).values())


def fill_store(model: Path, count: int) -> None:
    """Scan until `count` findings are open. A high false-alarm rate produces them quickly."""
    log = model.with_name("day.log")
    learn_logs(
        model, read(write_flows(log, 0, 50_000, {"beacon": 300})), None, false_alarm_rate=0.001
    )
    for number in itertools.count(1):
        scan_logs(model, read(write_flows(log, number, 3_000)), false_alarm_rate=0.6)
        if count_findings(model) >= count:
            return


@contextmanager
def start_command(*arguments: object) -> Iterator[subprocess.Popen[str]]:
    command = [str(argument) for argument in (KEENWATCH, *arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def start_watch(model: Path) -> Iterator[subprocess.Popen[str]]:
    logs, stop_event = model.with_name("logs"), threading.Event()
    logs.mkdir()

    def feed_logs() -> None:
        for number in itertools.count(10_000):
            attack = flows.ATTACKS[number % len(flows.ATTACKS)]
            write_flows(model.with_name("next"), number, FLOWS_PER_SECOND, {attack: 20}).rename(
                logs / f"{number}.log"
            )
            if stop_event.wait(1):
                return

    feeder = threading.Thread(target=feed_logs)
    with start_command("watch", model, logs, "--output", model.with_name("findings.json")) as watch:
        watch.stderr.readline()
        feeder.start()
        try:
            yield watch
        finally:
            stop_event.set()
            feeder.join()


class ConsoleClient:
    def __init__(self, address: str) -> None:
        handlers = urllib.request.HTTPCookieProcessor(), urllib.request.ProxyHandler({})
        self._opener = urllib.request.build_opener(*handlers)
        self._opener.addheaders = [("Origin", address.partition("/?")[0])]
        self._root = self._opener.open(address).url
        self.seconds: dict[str, list[float]] = defaultdict(list)

    def send_request(self, operation: str, path: str, **form: str) -> tuple[str, str]:
        """Return the URL and the text of the final page, after redirects."""
        start_time, body = time.monotonic(), urllib.parse.urlencode(form).encode() or None
        with self._opener.open(urllib.parse.urljoin(self._root, path), body) as response:
            text = response.read().decode()
        self.seconds[operation].append(time.monotonic() - start_time)
        return response.url, text

    def fetch_pages(self) -> None:
        for path in PAGES * ROUND_COUNT:
            self.send_request(f"page /{path}", path)
            time.sleep(0.05)

    def label_group(self, name: str, watch: subprocess.Popen[str] | None) -> None:
        group, _ = self.send_request("page /review/next", "review/next")
        self.send_request("preview of a normal label", group, normal="")
        start_time = time.monotonic()
        _, page = self.send_request("label", group, name=name)
        if watch:
            expected_message = (
                f"Now watching with version {re.search(r'This is version ([0-9]+)', page)[1]}."
            )
            next(line for line in watch.stderr if expected_message in line)
            self.seconds["label, until watch uses it"].append(time.monotonic() - start_time)


def measure_console(full_model: Path, watched: bool) -> None:
    with ExitStack() as stack:
        model = Path(stack.enter_context(tempfile.TemporaryDirectory()), "model")
        before = count_findings(shutil.copytree(full_model, model))
        watch = stack.enter_context(start_watch(model)) if watched else None
        console = stack.enter_context(start_command("serve", model, "--port", 0))
        client = ConsoleClient(console.stdout.readline().strip())
        for number in range(LABEL_COUNT):
            client.label_group(f"attack-{number}", watch)
            client.fetch_pages()
        title = (
            f"{before:,} findings"
            + f", and {count_findings(model) - before:,} from watch" * watched
        )
    times = pl.DataFrame(sorted(client.seconds.items()), ["operation", "s"], orient="row").explode(
        "s"
    )
    ms = pl.col("s") * 1_000
    statistics = {"median ms": ms.median(), "95% ms": ms.quantile(0.95), "worst ms": ms.max()}
    rounded = {name: statistic.round().cast(int) for name, statistic in statistics.items()}
    print_table(
        title, times.group_by("operation", maintain_order=True).agg(times=pl.len(), **rounded)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--findings", type=int, default=100_000)
    parser.add_argument(
        "--keep", type=Path, help="A directory that keeps the store for the next run."
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        full_model = Path(options.keep or temporary_directory, "full")
        if not full_model.exists():
            full_model.parent.mkdir(parents=True, exist_ok=True)
            fill_store(full_model, options.findings)
        for watched in (False, True):
            measure_console(full_model, watched)


if __name__ == "__main__":
    main()
