"""Generates a site's connections and lookups, and writes them as Zeek or Suricata would."""

import json
import random
import string
from collections import defaultdict
from datetime import UTC, datetime

START_TIME, HOUR, DAY = 1_700_006_400, 3_600, 86_400
HOST, RESOLVER, C2_ADDRESS = "10.0.0.5", "10.0.0.53", "203.0.113.7"
WORDS = ["market", "garden", "weather", "station", "travel", "letter", "monitor", "silver"]


def make_times(count, period, jitter=0.0, start=START_TIME, seed=0):
    """Each interval is uniform within `jitter`, a share of `period`."""
    rng, times = random.Random(seed), [start]
    while len(times) < count:
        times.append(times[-1] + period * rng.uniform(1 - jitter, 1 + jitter))
    return times


def make_labels(count, length, alphabet=string.ascii_lowercase + string.digits):
    rng = random.Random(length)
    return ["".join(rng.choices(alphabet, k=length)) for _ in range(count)]


class SiteLog:
    """`records` has Zeek's records by log name, each with the time at which it is logged."""

    def __init__(self):
        self.records, self._uid_count = defaultdict(list), 0

    def add_connections(
        self, times, src=HOST, dst=C2_ADDRESS, port=443, *, name=None, http=None, **fields
    ):
        """`name` adds TLS records and `http` HTTP records. `fields` replace those of `conn`."""
        for time in times:
            origin = self._make_origin(time, src, dst, port)
            flow = {"proto": "tcp", "service": "ssl" if name else None, "duration": 0.25}
            flow |= {"orig_bytes": 600, "resp_bytes": 1_500, "conn_state": "SF"}
            flow |= {"history": "ShADadFf", "orig_pkts": 6, "resp_pkts": 6} | fields
            if name:
                self.records["ssl"].append((time, origin | {"cipher": "AES", "server_name": name}))
            if http:
                request = {"trans_depth": 1, "method": "GET", "host": None, "uri": "/"}
                request |= {"user_agent": None, "status_code": 200} | http
                self.records["http"].append((time, origin | request))
            self.records["conn"].append((time + flow["duration"], origin | flow))
        return self

    def add_failures(self, times, *endpoints):
        unanswered = {"conn_state": "S0", "history": "S", "orig_pkts": 1, "resp_pkts": 0}
        return self.add_connections(times, *endpoints, orig_bytes=0, resp_bytes=0, **unanswered)

    def add_queries(self, times, names, src=HOST, kind="A", code="NOERROR", answer=None, port=53):
        for time, name in zip(times, names, strict=True):
            query = {"trans_id": 1, "query": name, "qtype_name": kind, "rcode_name": code}
            origin = self._make_origin(time, src, RESOLVER, port)
            self.records["dns"].append((time, origin | query | {"answers": answer and [answer]}))
        return self

    def add_tunnel(self, count=300, domain="tunnel.example", start=START_TIME, src=HOST):
        names = [f"{label}.{domain}" for label in make_labels(count, 50)]
        return self.add_queries(make_times(count, 20, 0.9, start), names, src, "TXT")

    def add_browsing(self, count=600, start=START_TIME):
        """Add a day of resolved TLS connections at random times, from 6 hosts to 8 servers."""
        rng = random.Random(start)
        for _ in range(count):
            times, index = [start + rng.uniform(0, DAY)], rng.randrange(len(WORDS))
            src, dst = f"10.0.0.{rng.randrange(2, 8)}", f"198.51.100.{index + 1}"
            name, size = f"www.{WORDS[index]}.com", int(rng.lognormvariate(7, 0.7))
            self.add_queries(times, [name], src, answer=dst)
            self.add_connections(times, src, dst, name=name, orig_bytes=size, resp_bytes=size * 9)
        return self

    def list_records(self, log_name, start=-1e30, end=1e30):
        ordered = sorted(self.records[log_name], key=lambda pair: pair[0])
        return [record for time, record in ordered if start <= time < end]

    def write_zeek(self, directory, *, log_names=None, is_json=False, suffix="", **span):
        """Append the records that are logged from `start` to `end`, and return `directory`."""
        directory.mkdir(parents=True, exist_ok=True)
        for log_name in log_names or list(self.records):
            if records := self.list_records(log_name, **span):
                with (directory / f"{log_name}{suffix}.log").open("a") as file:
                    if not is_json and not file.tell():
                        file.write(f"#separator \\x09\n#unset_field\t-\n#path\t{log_name}\n")
                        file.write("\t".join(["#fields", *records[0]]) + "\n")
                    file.writelines(map(_format_json if is_json else _format_tsv, records))
        return directory

    def write_eve(self, directory):
        """Append the flows, TLS handshakes and DNS answers to `eve.json`."""
        directory.mkdir(parents=True, exist_ok=True)
        logs = ("dns", "ssl", "conn")
        entries = [(time, name, record) for name in logs for time, record in self.records[name]]
        with (directory / "eve.json").open("a") as file:
            for entry in sorted(entries, key=lambda entry: entry[0]):
                file.write(_format_json(_make_eve_event(*entry)))
        return directory

    def _make_origin(self, time, src, dst, port):
        self._uid_count += 1
        origin = {"ts": round(time, 3), "uid": f"C{self._uid_count}"}
        origin |= {"id.orig_h": src, "id.orig_p": 32_768 + self._uid_count % 28_000}
        return origin | {"id.resp_h": dst, "id.resp_p": port}


def _format_tsv(record):
    cells = (",".join(cell) if isinstance(cell, list) else cell for cell in record.values())
    return "\t".join("-" if cell is None else str(cell) for cell in cells) + "\n"


def _format_json(record):
    return json.dumps({key: value for key, value in record.items() if value is not None}) + "\n"


def _make_eve_event(time, log_name, record):
    def format_time(seconds):
        return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f%z")

    event_type = {"conn": "flow", "ssl": "tls", "dns": "dns"}[log_name]
    if log_name == "conn":
        content = {"start": format_time(record["ts"]), "end": format_time(time), "state": "closed"}
        for side, prefix in (("toserver", "orig"), ("toclient", "resp")):
            content |= {f"{unit}_{side}": record[f"{prefix}_{unit}"] for unit in ("pkts", "bytes")}
    elif log_name == "ssl":
        content = {"sni": record["server_name"]}
    else:
        content = {"version": 2, "type": "answer", "rrname": record["query"]}
        content |= {"rrtype": record["qtype_name"], "rcode": record["rcode_name"]}
        content |= {"grouped": {"A": record["answers"]}} if record["answers"] else {}
    return {
        **{"timestamp": format_time(time), "flow_id": int(record["uid"][1:])},
        **{"event_type": event_type, "proto": record.get("proto", "tcp").upper()},
        **{"src_ip": record["id.orig_h"], "src_port": record["id.orig_p"]},
        **{"dest_ip": record["id.resp_h"], "dest_port": record["id.resp_p"], event_type: content},
    }
