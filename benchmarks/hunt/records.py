"""Build the rows that Zeek would log for generated connections."""

import string
from collections import defaultdict
from dataclasses import dataclass
from random import Random

import polars as pl

from benchmarks.hunt import zeek

QUERY_TYPES = {1: "A", 5: "CNAME", 10: "NULL", 15: "MX", 16: "TXT"}
RESPONSE_CODES = {0: "NOERROR", 2: "SERVFAIL", 3: "NXDOMAIN", 5: "REFUSED"}
SEGMENT_BYTES = 1448

Row = dict[str, object]


@dataclass(frozen=True)
class Endpoints:
    src: str
    dst: str
    dst_port: int
    protocol: str = "tcp"


class LogBuilder:
    """Collects rows. `add_flow` returns the key fields that the other logs repeat."""

    def __init__(self, random: Random) -> None:
        self._random = random
        self._rows: dict[str, list[Row]] = defaultdict(list)

    def add_flow(
        self,
        time: float,
        endpoints: Endpoints,
        duration: float,
        sizes: tuple[int, int] | None,
        service: str | None = None,
        datagram_count: int = 1,
    ) -> Row:
        """Add a flow with payload `sizes` (originator, responder), or a rejected one for None."""
        is_tcp = endpoints.protocol == "tcp"
        orig_bytes, resp_bytes = sizes or (0, 0)
        if sizes is None:
            state, history, packets, header_bytes = "REJ", "Sr", (1, 1), 60
        elif is_tcp:
            acknowledgements = max(sizes) // (2 * SEGMENT_BYTES) + (7 if service == "ssl" else 5)
            packets = tuple(size // SEGMENT_BYTES + acknowledgements for size in sizes)
            state, history, header_bytes = "SF", "ShADadFf", 52
        else:
            state, history = ("SF", "Dd") if resp_bytes else ("S0", "D")
            packets, header_bytes = (datagram_count, datagram_count if resp_bytes else 0), 28
        key: Row = {
            "ts": time,
            "uid": "C" + "".join(self._random.choices(string.ascii_letters + string.digits, k=17)),
            "id.orig_h": endpoints.src,
            "id.orig_p": self._random.randint(32768, 60999),
            "id.resp_h": endpoints.dst,
            "id.resp_p": endpoints.dst_port,
        }
        fields = {
            "proto": endpoints.protocol,
            "service": service,
            "duration": duration,
            "orig_bytes": orig_bytes,
            "resp_bytes": resp_bytes,
            "conn_state": state,
            "local_orig": endpoints.src.startswith(("10.", "192.168.")),
            "local_resp": endpoints.dst.startswith(("10.", "192.168.")),
            "missed_bytes": 0,
            "history": history,
            "orig_pkts": packets[0],
            "orig_ip_bytes": orig_bytes + header_bytes * packets[0],
            "resp_pkts": packets[1],
            "resp_ip_bytes": resp_bytes + header_bytes * packets[1],
            "tunnel_parents": None,
        }
        self._rows["conn"].append(key | fields)
        return key

    def add_query(
        self,
        key: Row,
        name: str,
        query_type: int,
        round_trip_time: float | None,
        response_code: int | None,
        answer: str | None,
        ttl: float,
    ) -> None:
        fields = {
            "proto": "udp",
            "trans_id": self._random.getrandbits(16),
            "rtt": round_trip_time,
            "query": name,
            "qclass": 1,
            "qclass_name": "C_INTERNET",
            "qtype": query_type,
            "qtype_name": QUERY_TYPES[query_type],
            "rcode": response_code,
            "rcode_name": RESPONSE_CODES.get(response_code),
            "AA": False,
            "TC": False,
            "RD": True,
            "RA": response_code is not None,
            "Z": 0,
            "answers": answer,
            "TTLs": float(ttl) if answer else None,
            "rejected": False,
        }
        self._rows["dns"].append(key | fields)

    def add_tls_session(self, key: Row, server_name: str, ja3: str) -> None:
        fields = {
            "version": "TLSv13",
            "cipher": "TLS_AES_128_GCM_SHA256",
            "curve": "x25519",
            "server_name": server_name,
            "resumed": False,
            "established": True,
            "ssl_history": "CsiI",
            "ja3": ja3,
        }
        self._rows["ssl"].append(key | fields)

    def add_http_request(self, key: Row, host: str, user_agent: str, body_bytes: int) -> None:
        fields = {
            "trans_depth": 1,
            "method": "GET",
            "host": host,
            "uri": "/",
            "version": "1.1",
            "user_agent": user_agent,
            "request_body_len": 0,
            "response_body_len": body_bytes,
            "status_code": 200,
            "status_msg": "OK",
            "tags": "(empty)",
        }
        self._rows["http"].append(key | fields)

    def build_logs(self) -> zeek.Logs:
        logs = {}
        for name, rows in self._rows.items():
            schema = dict.fromkeys(rows[0], pl.String)
            values = [[_format_value(value) for value in row.values()] for row in rows]
            table = pl.DataFrame(values, schema, orient="row").cast({"ts": pl.Float64})
            logs[name] = table.sort(zeek.estimate_write_time(name), maintain_order=True)
        return logs


def _format_value(value: object) -> str | None:
    if isinstance(value, bool):
        return "T" if value else "F"
    if isinstance(value, float):
        return f"{value:.6f}"
    return None if value is None else str(value)
