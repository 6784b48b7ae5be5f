"""Time each text reader against Polars splitting the same file, and Zeek against ZAT.

    python benchmarks/readers.py [--megabytes 100] [FORMAT ...]

The inputs are generated. ZAT is timed if it is installed (`pip install zat`).
"""

import argparse
import importlib.util
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from keenwatch.readers import read
from keenwatch.readers.flows.sensors import cicflowmeter, kdd

ROWS_PER_CHUNK = 20_000
CALLS = {"read": 0, "write": 1, "close": 3, "fstat": 5, "mmap": 9, "futex": 202, "openat": 257}


def generate_values(part: int) -> pl.DataFrame:
    """Random values for the templates below. Time and process ids advance with `part`."""
    rng = np.random.default_rng(part)
    row = part * ROWS_PER_CHUNK + np.arange(ROWS_PER_CHUNK)

    def choose_values(*choices: object) -> np.ndarray:
        return rng.choice(np.array(choices), ROWS_PER_CHUNK)

    timestamp = pl.from_epoch("us", "us")
    return pl.DataFrame(
        {
            "row": row,
            "us": 1_700_000_000_000_000 + row * 1000 + rng.integers(0, 1000, ROWS_PER_CHUNK),
            "id": rng.integers(10**14, 10**15, ROWS_PER_CHUNK),
            "sport": rng.integers(1024, 65536, ROWS_PER_CHUNK),
            "dport": choose_values(22, 53, 80, 443, 8080),
            "proto": choose_values("tcp", "udp"),
            "service": choose_values("dns", "http", "ssl", "ssh"),
            "state": choose_values("SF", "S0", "REJ", "RSTO"),
            "seconds": rng.exponential(3, ROWS_PER_CHUNK).round(6),
            "rate": rng.random(ROWS_PER_CHUNK).round(2),
            **{name: rng.integers(1, 255, ROWS_PER_CHUNK) for name in ("a", "b", "n", "m")},
            **{name: rng.lognormal(7, 2, ROWS_PER_CHUNK).astype(int) for name in ("sent", "got")},
            "pid": 1000 + row // 4000 * 8 + rng.integers(0, 8, ROWS_PER_CHUNK),
            "call": choose_values(*CALLS),
        }
    ).with_columns(
        ts=timestamp.dt.to_string("%s%.6f"),
        ms=pl.col("us") // 1000,
        audit=timestamp.dt.to_string("%s%.3f"),
        iso=timestamp.dt.to_string("%FT%T%.6f+0000"),
        date=timestamp.dt.to_string("%F %T"),
        slashed=timestamp.dt.to_string("%Y/%m/%d %T%.6f"),
        clock=timestamp.dt.to_string("%T%.9f"),
        src=pl.format("10.0.{}.{}", "a", "b"),
        dst=pl.format("192.0.2.{}", "n"),
        number=pl.col("call").replace_strict(CALLS),
    )


@dataclass(frozen=True)
class LogTemplate:
    header: str
    template: str  # A line, in which <name> stands for a column of `generate_values`.
    split: Callable[[Path], pl.DataFrame]

    def write(self, path: Path, size: int) -> None:
        parts = self.template.replace(">", "<").split("<")
        line = pl.concat_str(
            pl.col(part) if index % 2 else pl.lit(part.replace("→", ">"))
            for index, part in enumerate(parts)
        )
        with path.open("w") as file:
            file.write(self.header)
            part = 0
            while file.tell() < size:
                file.write(generate_values(part).select(line.str.join("\n")).item() + "\n")
                part += 1


def build_csv_template(columns: dict[str, str]) -> LogTemplate:
    return LogTemplate(",".join(columns) + "\n", ",".join(columns.values()), split_cells)


def parse_pairs(text: str) -> dict[str, str]:
    return dict(pair.split("=") for pair in text.split())


def split_words(path: Path) -> pl.DataFrame:
    return pl.read_lines(path).select(pl.first().str.split(" "))


split_cells = partial(pl.read_csv, infer_schema=False)

ZEEK = parse_pairs("""
    ts=<ts> uid=C<id> id.orig_h=<src> id.orig_p=<sport> id.resp_h=<dst> id.resp_p=<dport>
    proto=<proto> service=<service> duration=<seconds> orig_bytes=<sent> resp_bytes=<got>
    conn_state=<state> local_orig=T local_resp=F missed_bytes=0 history=ShADadFf orig_pkts=<n>
    orig_ip_bytes=<sent> resp_pkts=<m> resp_ip_bytes=<got> tunnel_parents=-
""")
ZEEK_TYPES = """time string addr port addr port enum string interval count count string bool bool
    count string count count count count set[string]""".split()  # noqa: SIM905
ZEEK_HEADER = "#separator \\x09\n" + (
    "#set_separator ,\n#empty_field (empty)\n#unset_field -\n#path conn\n#open 2023-11-14\n"
    f"#fields {' '.join(ZEEK)}\n#types {' '.join(ZEEK_TYPES)}\n"
).replace(" ", "\t")
ZEEK_JSON = ",".join(
    f'"{key}":{value}' if kind in ("time", "port", "interval", "count") else f'"{key}":"{value}"'
    for (key, value), kind in zip(ZEEK.items(), ZEEK_TYPES, strict=True)
)
EVE = (
    '{"timestamp":"<iso>","flow_id":<id>,"event_type":"flow","src_ip":"<src>","src_port":<sport>,'
    '"dest_ip":"<dst>","dest_port":<dport>,"proto":"TCP","app_proto":"<service>","flow":{'
    '"pkts_toserver":<n>,"pkts_toclient":<m>,"bytes_toserver":<sent>,"bytes_toclient":<got>,'
    '"start":"<iso>","end":"<iso>","age":0,"state":"closed","reason":"timeout","alerted":false},'
    '"tcp":{"tcp_flags":"1b","tcp_flags_ts":"1b","tcp_flags_tc":"1b","state":"closed"}}'
)
ARGUS = parse_pairs("""
    StartTime=<slashed> Dur=<seconds> Proto=<proto> SrcAddr=<src> Sport=<sport> Dir=-→
    DstAddr=<dst> Dport=<dport> State=FSPA_FSPA sTos=0 dTos=0 TotPkts=<n> TotBytes=<got>
    SrcBytes=<sent> SrcPkts=<m> Label=
""")
NFDUMP = parse_pairs("""
    ts=<date> te=<date> td=<seconds> sa=<src> da=<dst> sp=<sport> dp=<dport> pr=TCP flg=...AP.SF
    fwd=0 stos=0 ipkt=<n> ibyt=<sent> opkt=0 obyt=0 in=1 out=2 sas=0 das=0 smk=0 dmk=0 dtos=0
    dir=0 nh=0.0.0.0 nhb=0.0.0.0 svln=0 dvln=0 cl=0.000 sl=0.000 al=0.000 ra=<dst> eng=0/0
    exid=1 tr=<date>
""")
NFDUMP |= dict.fromkeys(["ismc", "odmc", "idmc", "osmc"], "00:00:00:00:00:00")
NFDUMP |= {f"mpls{n}": "0-0-0" for n in range(1, 11)}
NFSTREAM = parse_pairs("""
    id=<row> expiration_id=0 src_ip="<src>" src_mac="02:00:00:00:00:01" src_oui="02:00:00"
    src_port=<sport> dst_ip="<dst>" dst_mac="02:00:00:00:00:02" dst_oui="02:00:00"
    dst_port=<dport> protocol=6 ip_version=4 vlan_id=0 tunnel_id=0 application_name="<service>"
    application_category_name="Web" application_is_guessed=0 application_confidence=6
    requested_server_name="" user_agent="" content_type=""
""")
for side in ("bidirectional", "src2dst", "dst2src"):
    NFSTREAM |= parse_pairs(f"""
        {side}_first_seen_ms=<ms> {side}_last_seen_ms=<ms> {side}_duration_ms=<a>
        {side}_packets=<n> {side}_bytes=<sent>""")
CIC = {
    name: ("<seconds>", "<sent>", "0", "<n>")[index % 4]
    for index, name in enumerate(sorted(cicflowmeter.SENSOR.numeric))
}
KDD = {name: "<rate>" if "rate" in name else "0" for name in kdd.NAMES}
KDD |= parse_pairs("""
    protocol_type=<proto> service=<service> flag=<state> src_bytes=<sent> dst_bytes=<got>
    count=<n> srv_count=<m> label=normal.
""")
TABLE = parse_pairs("""
    time=<date> src_ip=<src> src_port=<sport> dst_ip=<dst> dst_port=<dport> protocol=<proto>
    duration=<seconds> sent=<sent> got=<got> packets=<n> label=benign
""")
AUDITD = (
    "type=SYSCALL msg=audit(<audit>:<row>): arch=c000003e syscall=<number> success=yes exit=<n> "
    "a0=3 a1=<id> a2=<sent> a3=0 items=0 ppid=1 pid=<pid> auid=1000 uid=33 gid=33 euid=33 suid=33 "
    'fsuid=33 egid=33 sgid=33 fsgid=33 tty=(none) ses=1 comm="nginx" exe="/usr/sbin/nginx" key="x"'
)

LOGS = {
    "zeek": LogTemplate(
        ZEEK_HEADER,
        "\t".join(ZEEK.values()),
        partial(split_cells, separator="\t", has_header=False, comment_prefix="#", quote_char=None),
    ),
    "zeek-json": LogTemplate("", "{" + ZEEK_JSON + "}", pl.read_ndjson),
    "suricata": LogTemplate("", EVE, pl.read_ndjson),
    "argus": build_csv_template(ARGUS),
    "nfdump": build_csv_template(NFDUMP),
    "nfstream": build_csv_template(NFSTREAM),
    "cicflowmeter": build_csv_template(CIC | {"Label": "BENIGN"}),
    "kdd": LogTemplate("", ",".join(KDD.values()), partial(split_cells, has_header=False)),
    "table": build_csv_template(TABLE),
    "unm": LogTemplate("", "<pid> <number>", partial(split_cells, separator=" ", has_header=False)),
    "trace": LogTemplate("", " ".join(["<number> <n> <m> <a>"] * 5), split_words),
    "strace": LogTemplate(
        "", '<pid> <ts> <call>(<n>, "<service> <id>", <sent>) = <got>', split_words
    ),
    "auditd": LogTemplate("", AUDITD, split_words),
    "sysdig": LogTemplate(
        "", "<row> <clock> 1 nginx (<pid>) → <call> fd=<n> size=<sent>", split_words
    ),
}


def read_with_keenwatch(path: Path) -> None:
    logs = read(path)
    if not sum(len(batch) for batch in logs) or logs.notes():
        raise SystemExit(f"{path.name} was not read completely: {logs.notes()}")


def read_with_zat(path: Path) -> None:
    from zat.json_log_to_dataframe import JSONLogToDataFrame
    from zat.log_to_dataframe import LogToDataFrame

    reader = LogToDataFrame() if path.stem == "zeek" else JSONLogToDataFrame()
    reader.create_dataframe(str(path))


def measure_best_seconds(
    function: Callable[[Path], object], path: Path, run_count: int = 3
) -> float:
    times = []
    for _ in range(run_count):
        start = time.perf_counter()
        function(path)
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", metavar="FORMAT", help=", ".join(LOGS))
    parser.add_argument("--megabytes", type=int, default=100)
    options = parser.parse_args()
    print(f"{options.megabytes} MB a file, {pl.thread_pool_size()} threads, best of 3 runs\n")
    print("| format | keenwatch, s | Polars, s | times Polars | ZAT, s |\n|---|--:|--:|--:|--:|")
    for name in options.formats or LOGS:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, f"{name}.log")
            LOGS[name].write(path, options.megabytes * 10**6)
            keenwatch_seconds, polars_seconds = (
                measure_best_seconds(read_with_keenwatch, path),
                measure_best_seconds(LOGS[name].split, path),
            )
            with_zat = name.startswith("zeek") and importlib.util.find_spec("zat")
            zat_seconds = f"{measure_best_seconds(read_with_zat, path):.2f}" if with_zat else ""
        ratio = keenwatch_seconds / polars_seconds
        times = f"{keenwatch_seconds:.2f} | {polars_seconds:.2f} | {ratio:.1f} | {zat_seconds}"
        print(f"| {name} | {times} |", flush=True)


if __name__ == "__main__":
    main()
