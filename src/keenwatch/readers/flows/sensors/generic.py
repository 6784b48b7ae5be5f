"""Generic tables: every column is evidence, except identifiers, times and labels."""

import re

import polars as pl

from keenwatch.errors import EmptyInputError
from keenwatch.items import ORIGIN_SCHEMAS
from keenwatch.readers.flows.sensor import (
    COARSE_LABELS,
    DETAILED_LABELS,
    Normalizer,
    Sensor,
    normalize_protocol,
    normalize_text,
    parse_port,
)

_SRC = "(?:src|source|s|orig|client|id_orig|ipv[46]_src|l4_src)"
_DST = "(?:dst|dest|destination|d|ds|resp|server|id_resp|ipv[46]_dst|l4_dst)"
_ADDRESS = "_?(?:ip|ip_?addr|ip_?address|addr|address|h|host)"
_ROLES = {
    "src": f"{_SRC}{_ADDRESS}|src|source|sa|ip_src",
    "dst": f"{_DST}{_ADDRESS}|dst|dest|destination|da|ip_dst",
    "src_port": f"{_SRC}_?(?:port|p)|(?:tcp|udp)_srcport",
    "dst_port": f"{_DST}_?(?:port|p)|(?:tcp|udp)_dstport",
    "time": "ts|stime|time|date_?time|(?:flow_)?start(?:_?time|_milliseconds)?|first_?seen"
    "|(?:event_)?time_?stamp",
}
_NEVER_EVIDENCE = (
    r"|(.*_)?(id|uid|uuid|guid|mac|oui|timestamp|label)|flowid|index|row|no|unnamed_\d+"
    r"|(index_)?level_\d+|date|ltime|te|(flow_)?end(_?time|_milliseconds)?|last_?seen"
    r"|difficulty(_level)?|(flow_)?alerted|(.*_)?(password|passwd|secret)"
)
_RAW_CONTENT = re.compile(
    r"(.*_)?(payload|ur[il]|referr?er|cookies?|authorization|arg[sv]?|arguments|proctitle)(_.*)?"
    r"|(.*_)?(packet|data|body|content|headers?|agent|token|cmd|cmdline|command(_line)?)"
    r"|http_(?!method$).*"
)
_PROTOCOL = re.compile(r"(ip_|l4_)?proto(col)?(_type|_identifier)?")
_ADDRESS_OR_TIME = (
    r"^(\d{1,3}(\.\d{1,3}){3}(:\d+)?|[[:xdigit:]]*(:[[:xdigit:].]*){2,7}"
    r"|\d{1,4}[-/.]\d\d?[-/.]\d{2,4}([T ].*)?)$"
)


def is_port(name: str) -> bool:
    return any(re.fullmatch(_ROLES[role], name) for role in ("src_port", "dst_port"))


def is_protocol(name: str) -> bool:
    """Such a column is text, whether it has names or numbers."""
    return bool(_PROTOCOL.fullmatch(name))


def is_raw_content(name: str) -> bool:
    """Such a column can hold any bytes and span lines. Only a number there, a size, is read."""
    return bool(_RAW_CONTENT.fullmatch(name))


def is_feature(sample: pl.Series, names: list[str]) -> bool:
    """Return whether a column is evidence or a port, by a sample and all column `names`."""
    name = sample.name
    if is_port(name):
        return True
    if name in (*COARSE_LABELS, *DETAILED_LABELS):
        return False
    has_role = any(re.fullmatch(role, name) for role in (_NEVER_EVIDENCE, *_ROLES.values()))
    if has_role and (name != "source" or _is_source_an_endpoint(names)):
        return False
    epoch = r"|^1\d{9}(\d{3})*(\.\d*)?$" if re.search("time|date|seen|epoch", name) else ""
    return sample.str.contains(_ADDRESS_OR_TIME + epoch).sum() <= sample.count() / 2


def _is_source_an_endpoint(names: list[str]) -> bool:
    """`source` can also name a feed or a sensor. As an endpoint, it pairs with a destination."""
    src, dst = ([n for n in names if re.fullmatch(_ROLES[role], n)] for role in ("src", "dst"))
    return len(src) <= len(dst)


def create_sensor(names: list[str], numeric: list[str], texts: list[str]) -> Sensor:
    """Return the mapping for a table whose features are `numeric` and `texts`."""
    roles = {
        role: name
        for role, pattern in _ROLES.items()
        for name in sorted(names, key=lambda name: (len(name), name))
        if re.fullmatch(pattern, name) and (is_port(name) or name not in numeric + texts)
    }
    time_columns = (roles.pop("time"),) if "time" in roles else ("date",)
    mapping = {role: pl.col(name) for role, name in roles.items()}
    mapping |= {role: parse_port(name) for role, name in roles.items() if name in texts}
    for name in sorted(name for name in numeric + texts if not is_port(name)):
        # A normalised name never ends with an underscore, so the new name is unused.
        mapping[f"{name}_" if name in ORIGIN_SCHEMAS["flows"] else name] = pl.col(name)
    if mapping.keys() <= ORIGIN_SCHEMAS["flows"].keys():
        raise EmptyInputError(
            "no column contains a measurement, only addresses, times, ids or labels"
        )
    # In Zeek's history, a letter's case indicates which side sent the packet.
    normalizers: dict[str, Normalizer] = {
        name: normalize_text for name in texts if name != "history" and not is_port(name)
    }
    normalizers |= {name: normalize_protocol for name in texts if is_protocol(name)}
    normalizers |= {name: _keep_numbers for name in texts if is_raw_content(name)}
    return Sensor("table", set(), set(numeric), mapping, time_columns, normalizers=normalizers)


def _keep_numbers(text: pl.Expr) -> pl.Expr:
    return pl.when(text.cast(pl.Float64, strict=False).is_not_null()).then(text)
