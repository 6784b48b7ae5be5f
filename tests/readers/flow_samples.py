"""Small flow logs of our own, and the usual ways to read them in a test."""

import json

import polars as pl

from keenwatch.readers import read

ZEEK_FIELDS = """
    ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto service duration orig_bytes resp_bytes
    conn_state missed_bytes history orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes
""".split()  # noqa: SIM905
ZEEK_ROWS = [
    [1700000000.25, "Ca", "10.0.0.1", 40001, "10.0.0.9", 443, "tcp", "ssl", 1.5, 300, 4000,
     "SF", 0, "ShADadFf", 7, 680, 6, 4320],
    [1700000001.5, "Cb", "10.0.0.2", 40002, "10.0.0.9", 23, "tcp", None, None, None, None,
     "S0", 0, "S", 1, 60, 0, 0],
    [1700000002.75, "Cc", "fe80::1", 3, "fe80::2", 1, "icmp", None, 0.125, 56, 0,
     "OTH", 0, None, 1, 84, 0, 0],
]  # fmt: skip
ZEEK_RECORDS = [dict(zip(ZEEK_FIELDS, row, strict=True)) for row in ZEEK_ROWS]

KDD_ROW = "2,tcp,http,SF,181,5450," + ",".join(["0"] * 18 + ["0.25"] * 17)

TABLE = """\
time,src_ip,src_port,dst_ip,dst_port,protocol,duration,bytes,local,site,label
2024-03-01 10:00:00,10.0.0.1,40001,10.0.1.1,443,tcp,0.25,1200,true,Zürich,normal
2024-03-14 13:30:05,10.0.0.2,40002,10.0.1.1,53,udp,1234.5,2500000,false,"Rome, IT",Scan.
2024-03-25 23:59:59,10.0.0.3,40003,10.0.1.2,22,tcp,-12.0,80,true,"the ""lab"" net",
"""


def zeek_tsv(records=ZEEK_RECORDS, path="conn", separator="\t", unset="-"):
    lines = [["#unset_field", unset], ["#path", path], ["#fields", *records[0]]]
    lines += [[unset if cell is None else str(cell) for cell in r.values()] for r in records]
    lines += [["#close", "2023-11-14-22-13-20"]]
    start = f"#separator \\x{ord(separator):02x}\n"
    return start + "".join(separator.join(line) + "\n" for line in lines)


def json_lines(records):
    set_keys = ({k: v for k, v in record.items() if v is not None} for record in records)
    return "".join(json.dumps(record) + "\n" for record in set_keys)


def eve_event(**changes):
    flow = {
        **{"pkts_toserver": 4, "pkts_toclient": 3, "bytes_toserver": 400, "bytes_toclient": 900},
        **{"start": "2024-03-01T12:00:00.250000+0200", "end": "2024-03-01T12:00:02.750000+0200"},
        **{"state": "closed", "alerted": True},
    }
    return {
        **{"timestamp": "2024-03-01T12:05:00.000000+0200", "flow_id": 2**53 + 1},
        **{"event_type": "flow", "src_ip": "10.0.0.1", "src_port": 40001, "dest_ip": "10.0.0.9"},
        **{"dest_port": 80, "proto": "TCP", "app_proto": "http", "flow": flow},
    } | changes


def save(directory, content, name="log"):
    path = directory / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def load(path):
    """A source's one batch, however it was cut, and the notes without the source's name."""
    logs = read(path)
    batches = list(logs)
    batch = batches[0].with_rows(pl.concat(batch.rows for batch in batches))
    return batch, [note.removeprefix(f"{path}: ") for note in logs.notes()]


def get_content(batch):
    """What must not depend on how the flows were saved."""
    rows = batch.rows.drop("source", "item", "line")
    return batch.sensor, rows.schema, rows.rows()


def get_first_row(batch, *columns):
    return batch.rows.select(columns).row(0)
