"""A real nginx on loopback, recorded with `keenwatch record`."""

import getpass
import http.client
import os
import random
import shutil
import socket
import subprocess
import time
from contextlib import closing, contextmanager
from pathlib import Path

import polars as pl
import pytest

import keenwatch

NGINX = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
pytestmark = pytest.mark.skipif(
    not (NGINX and shutil.which("strace")), reason="needs nginx and strace"
)

BUDGET = 0.05
PAGES = ["/", "/small.html", "/large.html", "/image.bin", "/missing", "/old", "/list/"]
HEADERS = [{}, {}, {"Accept-Encoding": "gzip"}, {"Range": "bytes=0-99"}]
ANOMALOUS_REQUESTS = {
    "proxy": ("GET", "/proxy/small.html"),
    "put": ("PUT", "/upload/note", b"hello"),
}


def send_requests(port, *requests):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        for request in requests:
            connection.request(*request)
            response = connection.getresponse()
            response.read()
    return response.status


def simulate_visits(port, visit_count, seed):
    rng = random.Random(seed)
    for _ in range(visit_count):
        methods = rng.choices(["GET", "HEAD"], [9, 1], k=rng.randint(1, 6))
        send_requests(port, *((m, rng.choice(PAGES), None, rng.choice(HEADERS)) for m in methods))


@contextmanager
def record_nginx(command, trace):
    """Serve a new site on a listener port, and stop nginx through `record`."""
    site = trace.with_suffix("")
    (site / "html" / "upload").mkdir(parents=True)
    sizes = {"index.html": 600, "small.html": 90, "large.html": 90_000, "image.bin": 200_000}
    for name, size in sizes.items():
        (site / "html" / name).write_bytes(b"x" * size)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    settings = Path(__file__).with_name("nginx.conf").read_text().replace("8080", str(port))
    (site / "nginx.conf").write_text(f"user {getpass.getuser()};\n{settings}")
    nginx = [NGINX, "-p", site, "-c", "nginx.conf"]
    recorder = subprocess.Popen([command, "record", "-o", trace, "--", *nginx])
    try:
        for _ in range(600):
            assert recorder.poll() is None, "nginx did not start"
            if (site / "nginx.pid").exists():
                break
            time.sleep(0.05)
        yield port
    finally:
        recorder.terminate()
        assert recorder.wait(30) == 0


@pytest.fixture(scope="module")
def model(tmp_path_factory, command, cli):
    directory = tmp_path_factory.mktemp("nginx")
    for run in range(4):
        with record_nginx(command, directory / f"run{run}.strace") as port:
            simulate_visits(port, 400, seed=run)
    cli(
        "learn",
        directory / "model",
        *sorted(directory.glob("*.strace")),
        "--false-alarm-rate",
        BUDGET,
    ).ok()
    return directory / "model"


def test_new_load_stays_near_the_budget(model, command, cli, tmp_path):
    with record_nginx(command, tmp_path / "new.strace") as port:
        simulate_visits(port, 600, seed=100)
    rows = cli("score", model, tmp_path / "new.strace").rows()
    assert len(rows) >= 5
    # Four calibration items are too few for a threshold, so use the scores: 2 is a budget of 1%.
    assert (rows["score"] > 2).sum() <= 1


@pytest.mark.skipif(not os.environ.get("KEENWATCH_NGINX_VISITS"), reason="a long run")
def test_false_alarms_on_a_long_recording(command, tmp_path):
    """Learn four recordings and score two more. pytest's `-s` prints the counts."""
    traces = [tmp_path / f"run{run}.strace" for run in range(6)]
    for run, trace in enumerate(traces):
        with record_nginx(command, trace) as port:
            simulate_visits(port, int(os.environ["KEENWATCH_NGINX_VISITS"]), seed=run)
    detector = keenwatch.Detector()
    print(f"\nLearned {detector.learn(traces[:4]).learned['normal']} items.")
    for rate in (0.02, 0.05, 0.1):
        is_alert = detector.score(traces[4:], rate)["verdict"] != "normal"
        print(f"At a budget of {rate:.0%}, {is_alert.sum()} of {len(is_alert)} items alerted.")
        assert is_alert.sum() <= 3 * rate * len(is_alert) + 2


@pytest.mark.parametrize(("anomaly", "call"), [("proxy", "connect"), ("put", "rename")])
def test_one_anomalous_request_in_a_busy_worker_is_flagged(
    model, command, cli, tmp_path, anomaly, call
):
    trace = tmp_path / "anomalous.strace"
    with record_nginx(command, trace) as port:
        simulate_visits(port, 250, seed=101)
        assert send_requests(port, ANOMALOUS_REQUESTS[anomaly]) in (200, 201)
        simulate_visits(port, 150, seed=102)
    items = pl.concat(batch.rows for batch in keenwatch.read(trace))
    anomalous = items.filter(pl.col("calls").list.contains(call), pl.col("calls").list.len() > 1000)
    rows = cli("score", model, trace).rows()
    top = rows.sort("score").row(-1, named=True)
    assert (top["item"], top["verdict"]) == (anomalous["item"].item(), "unknown")
