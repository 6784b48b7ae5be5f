"""Public captures with known C2, alone and mixed into a benign day, and the benign captures."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from benchmarks.hunt import tunnels, zeek
from benchmarks.hunt.cases import Case, Target

DESKTOP, DESKTOP_RESOLVER = "192.168.1.109", "1.1.1.1"
SIMDA_SOURCES = ("192.168.1.116", "fd77:48a1:c0bb:0:b96c:506d:6c7f:e8be")
SIMDA_RESOLVER = "fd77:48a1:c0bb::1"
IOT_CHANNELS = {
    "8-1": ("192.168.100.113", ("178.128.185.250", "128.185.250.50"), 50),
    "20-1": ("192.168.100.103", ("66.85.157.90",), 443),
    "21-1": ("192.168.100.113", ("66.85.157.90",), 443),
    "34-1": ("192.168.1.195", ("185.244.25.235",), 6667),
}
LABEL_FIELDS = ("label", "detailed-label")


def generate_benign_cases(data_directory: Path) -> Iterator[Case]:
    for name in ("benign-day", "benign-office"):
        yield Case(name, zeek.read_logs(data_directory / "sites" / name))
    for scenario in ("4-1", "5-1", "7-1"):
        path = data_directory / "iot23" / f"CTU-Honeypot-Capture-{scenario}.conn.log.labeled.gz"
        yield Case(f"honeypot-{scenario}", {"conn": zeek.read_log(path).drop(LABEL_FIELDS)})


def generate_capture_cases(data_directory: Path) -> Iterator[Case]:
    """Yield each capture alone, mixed with its own address, and remapped to the desktop's."""
    benign_day = zeek.read_logs(data_directory / "sites" / "benign-day")
    for case in _load_captures(data_directory):
        yield replace(case, name=f"{case.name}.alone")
        yield _mix_case(replace(case, name=f"{case.name}.mixed"), benign_day)
        yield _mix_case(_remap_case(replace(case, name=f"{case.name}.remapped")), benign_day)
    # The resolver forwards each query, so it is a source of the tunnel too.
    target = Target("dns_domain", (tunnels.CLIENT, tunnels.RESOLVER), (tunnels.ORIGINAL_DOMAIN,))
    for name, path in _list_tunnels(data_directory).items():
        yield Case(f"{name}.pcap", path, (target,))


def _list_tunnels(data_directory: Path) -> dict[str, Path]:
    paths = sorted((data_directory / "dns-tunnels").glob("*.pcap.gz"))
    return {path.name.partition("-")[0]: path for path in paths}


def _load_captures(data_directory: Path) -> Iterator[Case]:
    sites = data_directory / "sites"
    target = Target("host_pair", ("10.136.0.18",), ("www.honestimnotevil.com",))
    yield Case("proxy-beacon", zeek.read_logs(sites / "proxy-beacon"), (target,))
    target = Target("host_pair", ("192.168.1.115",), ("41.108.179.197",), 1177)
    yield Case("njrat", zeek.read_logs(sites / "njrat"), (target,))
    yield _load_simda(sites / "simda")
    for scenario, (src, servers, port) in IOT_CHANNELS.items():
        name = f"CTU-IoT-Malware-Capture-{scenario}.conn.log.labeled.gz"
        rows = zeek.read_log(data_directory / "iot23" / name)
        yield Case(
            f"iot-{scenario}",
            {"conn": rows.drop(LABEL_FIELDS)},
            tuple(Target("host_pair", (src,), (server,), port) for server in servers),
            tuple(rows.filter(label="Malicious")["id.resp_h"].unique().sort()),
        )
    target = Target("dns_domain", (tunnels.CLIENT,), (tunnels.DOMAIN,))
    for name, path in _list_tunnels(data_directory).items():
        yield Case(name, tunnels.convert_capture(path), (target,))


def _load_simda(directory: Path) -> Case:
    """Count the generated domains, and the addresses to which they resolve, as malicious."""
    logs = zeek.read_logs(directory)
    queries = logs["dns"].filter(pl.col("query").str.contains(r"^[a-z]{7}\.com$"))
    answers = {answer for text in queries["answers"].drop_nulls() for answer in text.split(",")}
    destinations = tuple(sorted(answers | set(queries["query"])))
    return Case("simda", logs, (Target("dns_domain", SIMDA_SOURCES),), destinations)


def _remap_case(case: Case) -> Case:
    replacements = dict.fromkeys(case.targets[0].sources, DESKTOP)
    replacements |= dict.fromkeys([SIMDA_RESOLVER, tunnels.RESOLVER], DESKTOP_RESOLVER)
    return replace(
        case,
        logs=zeek.replace_addresses(case.logs, replacements),
        targets=tuple(replace(target, sources=(DESKTOP,)) for target in case.targets),
    )


def _mix_case(case: Case, base: zeek.Logs) -> Case:
    """Centre the capture on the flows of `base`, or start with them if it is longer.

    Rows outside the time range of `base` are dropped: the last 4 hours of proxy-beacon, and its
    dns.log, which is from another year.
    """
    base_times, times = base["conn"]["ts"], case.logs["conn"]["ts"]
    margin = max((base_times.max() - base_times.min()) - (times.max() - times.min()), 0) / 2
    logs = zeek.shift_times(case.logs, base_times.min() + margin - times.min())
    logs = zeek.select_time_range(logs, *zeek.get_time_range(base))
    return replace(case, logs=zeek.merge_logs(base, logs))
