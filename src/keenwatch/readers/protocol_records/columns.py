"""Conversion of a sensor's string columns to batches of DNS queries and sessions."""

from string import ascii_uppercase

import polars as pl

from keenwatch.items import DNS_QUERIES, DNS_QUERY_SCHEMA, SESSION_SCHEMA, SESSIONS, Batch
from keenwatch.readers.flows.cells import clean_categories, clean_strings, parse_numbers
from keenwatch.readers.flows.timestamps import parse_timestamps
from keenwatch.readers.format import ParseResult, State

DNS_PORT = 53
MAX_CLIENT_LENGTH = 256

#: One distinct, printable character for each byte of a name. Most are the byte's Latin-1 character.
BYTE_CHARACTERS = "".join(chr(n if chr(n).isprintable() else 0x100 + n) for n in range(256))

_QUERY_TYPES = {
    **{"1": "A", "2": "NS", "5": "CNAME", "6": "SOA", "10": "NULL", "12": "PTR", "13": "HINFO"},
    **{"15": "MX", "16": "TXT", "24": "SIG", "25": "KEY", "28": "AAAA", "29": "LOC", "33": "SRV"},
    **{"35": "NAPTR", "37": "CERT", "39": "DNAME", "43": "DS", "44": "SSHFP", "46": "RRSIG"},
    **{"47": "NSEC", "48": "DNSKEY", "50": "NSEC3", "52": "TLSA", "64": "SVCB", "65": "HTTPS"},
    **{"99": "SPF", "249": "TKEY", "250": "TSIG", "251": "IXFR", "252": "AXFR", "255": "ANY"},
    **{"256": "URI", "257": "CAA", "*": "ANY"},
}
_RESPONSE_CODES = {
    **{"0": "NOERROR", "1": "FORMERR", "2": "SERVFAIL", "3": "NXDOMAIN", "4": "NOTIMP"},
    **{"5": "REFUSED", "6": "YXDOMAIN", "7": "YXRRSET", "8": "NXRRSET", "9": "NOTAUTH"},
    "10": "NOTZONE",
}
# Zeek and Suricata write a byte that is not printable as `\xNN`. Unicode's case mapping would
# merge distinct bytes, so only ASCII letters are converted.
_NAME_REPLACEMENTS = {
    **{letter: letter.lower() for letter in ascii_uppercase},
    **{f"\\x{byte:02x}": BYTE_CHARACTERS[byte] for byte in range(256)},
    **{chr(byte): BYTE_CHARACTERS[byte] for byte in (*range(32), 127)},  # Possible in JSON.
}
_ADDRESS = r"^(?:[0-9]{1,3}(?:\.[0-9]{1,3}){3}|[0-9a-f]{0,4}(?::[0-9a-f]{0,4}){2,7}[0-9.]{0,12})$"
_SCHEME = r"^[A-Za-z][-+.A-Za-z0-9]*://"
_HOST = r"^(?:[^/?#]*@)?([^\s:/?#@\[]{1,255}?)\.?(?::[0-9]*)?(?:[/?#]|$)"


def build_dns_queries(source: str, sensor: str, rows: pl.DataFrame) -> ParseResult:
    """Build a batch of `DNS_QUERIES`. A row without a name is skipped.

    `rows` has `line`, a list of strings in `addresses`, and the strings `time`, `item`, `src`,
    `dst`, `dst_port`, `query`, `query_type` and `response_code`. Types and codes may be numbers.
    """
    query = pl.col("query").str.replace_many(_NAME_REPLACEMENTS).str.strip_suffix(".")
    rows = rows.with_columns(
        query,
        clean_categories(rows["query_type"], lambda c: _get_mnemonic(c, _QUERY_TYPES)),
        clean_categories(rows["response_code"], lambda c: _get_mnemonic(c, _RESPONSE_CODES)),
        pl.col("addresses").list.filter(is_address(pl.element())).fill_null([]),
    )
    rows = rows.filter(~pl.col("query").is_in(["", "(empty)", "<root>"]))
    return _build_result(source, DNS_QUERIES, sensor, DNS_QUERY_SCHEMA, rows)


def build_sessions(source: str, sensor: str, rows: pl.DataFrame) -> ParseResult:
    """Build a batch of `SESSIONS`.

    `rows` has `line`, and the strings `time`, `item`, `src`, `dst`, `dst_port`, `protocol`,
    `server_name`, `client`, `method`, `uri` and `status`.
    """
    uri = pl.col("uri")
    is_proxied = ((pl.col("method") == "CONNECT") | uri.str.contains(_SCHEME)).fill_null(False)
    rows = rows.with_columns(is_proxied=is_proxied)
    # The target of a proxied request takes precedence over its Host header (RFC 9112, 3.2.2).
    target = pl.when("is_proxied").then(uri).str.replace(_SCHEME, "").str.replace("[/?#].*", "")
    names = rows.select(pl.coalesce(target, "server_name")).to_series()
    rows = rows.with_columns(
        server_name=clean_categories(names, _extract_host_name),
        client=clean_strings(rows["client"]).str.head(MAX_CLIENT_LENGTH),
        status=_parse_integers(rows["status"]),
    )
    return _build_result(source, SESSIONS, sensor, SESSION_SCHEMA, rows)


def is_address(text: pl.Expr) -> pl.Expr:
    return text.str.contains(_ADDRESS)


def _get_mnemonic(code: pl.Expr, mnemonics: dict[str, str]) -> pl.Expr:
    """Zeek writes a code that it does not know as `query-65` or `rcode-24`."""
    return code.str.replace(r"^[a-z]+-([0-9]+)$", "$1").str.to_uppercase().replace(mnemonics)


def _extract_host_name(authority: pl.Expr) -> pl.Expr:
    name = authority.str.extract(_HOST).str.to_lowercase()
    return pl.when(~is_address(name)).then(name)


def _parse_integers(cells: pl.Series) -> pl.Series:
    return parse_numbers(clean_strings(cells), decimal_comma=False).cast(pl.Int32, strict=False)


def _build_result(
    source: str, kind: str, sensor: str, schema: dict[str, pl.DataType], rows: pl.DataFrame
) -> ParseResult:
    """A row without a time or without both addresses is unreadable."""
    rows = rows.with_columns(
        *(clean_strings(rows[name]) for name in ("src", "dst")),
        item=pl.coalesce(clean_strings(rows["item"]), pl.col("line").cast(pl.String)),
        source=pl.lit(source),
        label=pl.lit(None),
        time=parse_timestamps(rows["time"], decimal_comma=True),
        dst_port=_parse_integers(rows["dst_port"]),
    )
    rows = rows.select(*schema).cast(pl.Schema(schema))
    is_valid = pl.all_horizontal(pl.col("time", "src", "dst").is_not_null())
    lines = rows.remove(is_valid)["line"]
    rows = rows.filter(is_valid) if len(lines) else rows
    batches = (Batch(kind, sensor, rows),) if len(rows) else ()
    return ParseResult(
        None, State(), len(lines), min(lines, default=None), protocol_batches=batches
    )
