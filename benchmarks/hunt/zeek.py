"""Read, transform, merge and write directories of Zeek TSV logs."""

import gzip
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import polars as pl

#: Rows by log name, in file order. `ts` is a float, other columns are text, and unset is null.
Logs = dict[str, pl.DataFrame]

LOG_NAMES = ("conn", "dns", "ssl", "http")
ADDRESS_FIELDS = ("id.orig_h", "id.resp_h")
DURATION = pl.col("duration").cast(pl.Float64).fill_null(0)

_FIELDS_BY_TYPE = {
    "time": "ts",
    "addr": "id.orig_h id.resp_h",
    "port": "id.orig_p id.resp_p",
    "enum": "proto",
    "interval": "duration rtt",
    "count": "orig_bytes resp_bytes missed_bytes orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes "
    "trans_id qclass qtype rcode Z trans_depth request_body_len response_body_len status_code "
    "info_code",
    "bool": "local_orig local_resp AA TC RD RA rejected resumed established sni_matches_cert",
    "set[enum]": "tags",
    "set[string]": "tunnel_parents proxied",
    "vector[interval]": "TTLs",
    "vector[string]": "answers cert_chain_fps client_cert_chain_fps cert_chain_fuids "
    "client_cert_chain_fuids orig_fuids orig_filenames orig_mime_types resp_fuids "
    "resp_filenames resp_mime_types",
}
_TYPES = {field: name for name, fields in _FIELDS_BY_TYPE.items() for field in fields.split()}


def read_log(path: Path) -> pl.DataFrame:
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    if ".labeled" in path.suffixes:
        content = content.replace(b"   ", b"\t")  # IoT-23 separates its labels with spaces.
    header = content.partition(b"#fields\t")[2].partition(b"\n")[0]
    rows = pl.read_csv(
        content,
        has_header=False,
        separator="\t",
        comment_prefix="#",
        quote_char=None,
        null_values="-",
        schema=dict.fromkeys(header.decode().split("\t"), pl.String),
    )
    return rows.with_columns(pl.col("ts").cast(pl.Float64))


def read_logs(directory: Path) -> Logs:
    paths = {name: sorted(directory.glob(f"{name}.*")) for name in LOG_NAMES}
    return {name: pl.concat(map(read_log, files)) for name, files in paths.items() if files}


def write_header(file: BinaryIO, name: str, fields: list[str]) -> None:
    lines = [
        "#separator \\x09",
        "#set_separator\t,",
        "#empty_field\t(empty)",
        "#unset_field\t-",
        f"#path\t{name}",
        "\t".join(["#fields", *fields]),
        "\t".join(["#types", *(_TYPES.get(field, "string") for field in fields)]),
    ]
    file.write("".join(f"{line}\n" for line in lines).encode())
    file.flush()


def write_rows(file: BinaryIO, rows: pl.DataFrame) -> None:
    rows.write_csv(
        file,
        include_header=False,
        separator="\t",
        null_value="-",
        quote_style="never",
        float_precision=6,
        float_scientific=False,
    )


def write_logs(logs: Logs, directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for name, rows in logs.items():
        with (directory / f"{name}.log").open("wb") as file:
            write_header(file, name, rows.columns)
            write_rows(file, rows)


def estimate_write_time(name: str) -> pl.Expr:
    """Return when Zeek writes a row of the log `name`: for a flow, a timeout after its end."""
    if name != "conn":
        return pl.col("ts")
    timeout = pl.when(proto="tcp").then(5).when(service="dns").then(10).otherwise(60)
    return pl.col("ts") + DURATION + timeout


def get_time_range(logs: Logs) -> tuple[float, float]:
    times = pl.concat([rows["ts"] for rows in logs.values()])
    return times.min(), times.max()


def shift_times(logs: Logs, seconds: float) -> Logs:
    return {name: rows.with_columns(pl.col("ts") + seconds) for name, rows in logs.items()}


def select_time_range(logs: Logs, start: float, end: float) -> Logs:
    return {name: rows.filter(pl.col("ts").is_between(start, end)) for name, rows in logs.items()}


def replace_addresses(logs: Logs, replacements: Mapping[str, str]) -> Logs:
    addresses = pl.col(*ADDRESS_FIELDS).replace(replacements)
    return {name: rows.with_columns(addresses) for name, rows in logs.items()}


def merge_logs(base: Logs, extra: Logs) -> Logs:
    """Interleave rows by write time, with the fields of `base`. Each input keeps its row order."""
    merged = dict(base)
    for name, extra_rows in extra.items():
        if name == "conn" and base[name]["local_orig"].is_null().all():
            # The sensor of `base` has no local networks, so these fields would identify `extra`.
            extra_rows = extra_rows.drop("local_orig", "local_resp")
        write_time = estimate_write_time(name).cum_max()
        parts = [rows.with_columns(write_time=write_time) for rows in (base[name], extra_rows)]
        rows = pl.concat(parts, how="diagonal").sort("write_time", maintain_order=True)
        merged[name] = rows.select(base[name].columns)
    return merged
