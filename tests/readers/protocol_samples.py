"""Small protocol logs and captures of our own."""

import socket
import struct

from fuzz.planted import SECRET
from readers.flow_samples import ZEEK_RECORDS, eve_event, json_lines, zeek_tsv

CLIENT, RESOLVER, SERVER = "10.0.0.1", "10.0.0.53", "10.0.0.9"
START_TIME = 1_700_000_000


def make_zeek_records(port, server, fields, *rows):
    origin = {"ts": START_TIME + 0.25, "uid": "Ca", "id.orig_h": CLIENT, "id.orig_p": 40001}
    origin |= {"id.resp_h": server, "id.resp_p": port}
    return [origin | dict(zip(fields.split(), row, strict=True)) for row in rows]


#: The records of each log, by path.
ZEEK_LOGS = {
    "conn": ZEEK_RECORDS,
    "dns": make_zeek_records(
        53, RESOLVER, "trans_id query qtype qtype_name rcode rcode_name answers",
        [1, "WWW.Example.org.", 1, "A", 0, "NOERROR", ["cdn.example.net", SERVER, "2001:db8::9"]],
        [2, "a\\xc9\\xe9.example.org", 16, "TXT", 0, "NOERROR", [f"TXT 9 {SECRET}"]],
        [3, "absent.example.org", 255, "*", 3, "NXDOMAIN", None],
        [4, "example.org", 65399, "query-65399", None, None, None],
        [5, None, None, None, 0, "NOERROR", None],
    ),
    "http": make_zeek_records(
        80, SERVER, "trans_depth method host uri user_agent request_body_len status_code tags",
        [1, "GET", "Example.org:8080", f"/{SECRET}?to=http://a.b", "curl/8", 0, 200, []],
        [1, "CONNECT", None, "tunnel.example.org:443", None, 0, 407, []],
        [1, "GET", "a.b", f"http://user:{SECRET}@example.net/{SECRET}", None, 0, None, []],
        [1, "GET", "[2001:db8::9]:80", "/", None, 0, 404, []],
        [1, "GET", SERVER, "/", None, 0, 404, []],
    ),
    "open_conn": ZEEK_RECORDS[:1] * 2,
    "ssl": make_zeek_records(
        443, SERVER, "cipher server_name resumed established ja3 ja4",
        ["TLS_AES_128_GCM_SHA256", "Example.org", False, True, "3" * 32, "t13d_4"],
        [None, None, False, False, "3" * 32, None],
    ),
}  # fmt: skip


def format_tsv(path, records=None, set_separator=",", **options):
    def format_cell(cell):
        return set_separator.join(cell) or "(empty)" if isinstance(cell, list) else cell

    records = [{k: format_cell(v) for k, v in r.items()} for r in records or ZEEK_LOGS[path]]
    directive = f"#set_separator{options.get('separator', chr(9))}{set_separator}\n"
    return zeek_tsv(records, path, **options).replace("#unset_field", f"{directive}#unset_field")


def format_json(path):
    return json_lines({"_path": path} | record for record in ZEEK_LOGS[path])


def make_event(event_type, content, port=53, is_reversed=False, client_port=40001):
    server = RESOLVER if event_type == "dns" else SERVER
    (src, src_port), (dst, dst_port) = [(CLIENT, client_port), (server, port)][
        :: -1 if is_reversed else 1
    ]
    endpoints = {"src_ip": src, "src_port": src_port, "dest_ip": dst, "dest_port": dst_port}
    return eve_event(event_type=event_type, flow=None, **endpoints, **{event_type: content})


QUESTION = {"rrname": "WWW.example.org", "rrtype": "A"}
ANSWERS = [
    {"rrname": "www.example.org", "rrtype": "TXT", "ttl": 5, "rdata": SECRET},
    {"rrname": "www.example.org", "rrtype": "A", "ttl": 5, "rdata": SERVER},
]
GROUPED = {"TXT": [SECRET], "A": [SERVER]}
_ANSWER_2 = {"version": 2, "type": "answer", "rcode": "NOERROR", **QUESTION}
_MESSAGE_3 = {"version": 3, "rcode": "NOERROR", "queries": [QUESTION]}
_QUERY, _REQUEST = {"type": "query", **QUESTION}, {"type": "request", **_MESSAGE_3}
#: A request, the events of its response, and whether those have the server as `src_ip`.
DNS_VERSIONS = {
    "1": (_QUERY, [{"type": "answer", "rcode": "NOERROR"} | each for each in ANSWERS], True),
    "2, detailed": (_QUERY, [_ANSWER_2 | {"answers": ANSWERS}], False),
    "2, grouped": (_QUERY, [_ANSWER_2 | {"grouped": GROUPED}], False),
    "2, both": (_QUERY, [_ANSWER_2 | {"answers": ANSWERS, "grouped": GROUPED}], False),
    "3, detailed": (_REQUEST, [_MESSAGE_3 | {"type": "response", "answers": ANSWERS}], True),
    "3, grouped": (_REQUEST, [_MESSAGE_3 | {"type": "response", "grouped": GROUPED}], True),
}


def make_dns_events(version, client_port=40001):
    request, responses, is_reversed = DNS_VERSIONS[version]
    events = [make_event("dns", each, 53, is_reversed, client_port) for each in responses]
    return [make_event("dns", request, client_port=client_port), *events]


_HTTP = {"hostname": "Example.org", "url": f"/{SECRET}", "cookie": SECRET, "http_method": "GET"}
SESSION_EVENTS = [
    make_event("http", _HTTP | {"http_user_agent": "curl/8", "status": 200}, 80),
    make_event("tls", {"sni": "Example.net", "ja3": {"hash": "3" * 32, "string": "771"}}, 443),
    make_event("http", {"url": "example.com:443", "http_method": "CONNECT"}, 3128),
    make_event("tls", {"ja3": {"hash": "3" * 32}, "ja4": "t13d_4"}, 443),
]
EVE_EVENTS = [
    eve_event(),
    eve_event(event_type="alert", http=_HTTP, dns={"query": [_QUERY]}),
    *SESSION_EVENTS,
    *(event for version in DNS_VERSIONS for event in make_dns_events(version)),
    eve_event(),
]


def encode_dns(name=b"WWW.example.org", query_type=1, response_code=None, answers=(), id=7):
    """`answers` are pairs of a type and data. A message with a `response_code` is a response."""
    flags = 0x0100 if response_code is None else 0x8180 | response_code
    labels = b"".join(bytes([len(label)]) + label for label in [*name.split(b"."), b""])
    records = (struct.pack("!3HIH", 0xC00C, kind, 1, 5, len(data)) + data for kind, data in answers)
    header = struct.pack("!6H", id, flags, 1, len(answers), 0, 0)
    return b"".join([header, labels, struct.pack("!2H", query_type, 1), *records])


def encode_ip(payload, is_response=False, hosts=(CLIENT, RESOLVER), is_tcp=False):
    step = -1 if is_response else 1
    ports, protocol = struct.pack("!2H", *(40001, 53)[::step]), 6 if is_tcp else 17
    if is_tcp:
        segment = ports + struct.pack("!8x2B6xH", 0x50, 0x18, len(payload)) + payload
    else:
        segment = ports + struct.pack("!2H", 8 + len(payload), 0) + payload
    if ":" in hosts[0]:
        header = struct.pack("!IH2B", 6 << 28, len(segment), protocol, 64)
    else:
        header = struct.pack("!2BH4x2B2x", 0x45, 0, 20 + len(segment), 64, protocol)
    family = socket.AF_INET6 if ":" in hosts[0] else socket.AF_INET
    return b"".join([header, *(socket.inet_pton(family, host) for host in hosts[::step]), segment])


def make_lookup(**options):
    """Return the IP packets of a request and its response."""
    answers = [(16, SECRET.encode()), (1, socket.inet_aton(SERVER))]
    response = encode_dns(response_code=0, answers=answers)
    return [encode_ip(encode_dns(), **options), encode_ip(response, True, **options)]


def encode_pcap(packets, link_type=101, order="<", magic=0xA1B2C3D4, interval=1):
    """Packet `index` is at `START_TIME + index * interval`, plus 250,000 ticks."""
    return struct.pack(f"{order}I2H8x2I", magic, 2, 4, 65535, link_type) + b"".join(
        struct.pack(f"{order}4I", START_TIME + index * interval, 250_000, len(p), len(p)) + p
        for index, p in enumerate(packets)
    )


def encode_pcapng(packets, order="<"):
    """`packets` are pairs of a link type and data. Interface `n` has 10**(3 * n + 3) ticks."""

    def encode_block(block_type, body):
        body += bytes(-len(body) % 4)
        size = struct.pack(f"{order}I", len(body) + 12)
        return struct.pack(f"{order}I", block_type) + size + body + size

    link_types = list(dict.fromkeys(link_type for link_type, _ in packets))
    blocks = [encode_block(0x0A0D0D0A, struct.pack(f"{order}I2Hq", 0x1A2B3C4D, 1, 0, -1))]
    for index, link_type in enumerate(link_types):
        body = struct.pack(f"{order}H2xI2HB7x", link_type, 65535, 9, 1, 3 * index + 3)
        blocks.append(encode_block(1, body))
    for number, (link_type, data) in enumerate(packets):
        index = link_types.index(link_type)
        ticks = divmod((START_TIME + number) * 1000 ** (index + 1), 1 << 32)
        header = struct.pack(f"{order}5I", index, *ticks, len(data), len(data))
        blocks.append(encode_block(6, header + data))
    return b"".join(blocks)
