"""The allow list of feature columns whose values may be stored and shown, by normalised name."""

import re

_CATEGORY = re.compile(
    r"(ip_|l4_|l7_|app_)?proto(col)?(_type|_identifier)?|service|(conn_|flow_|tcp_)?state|history"
    r"|((src|dst|client|server)_)?(tcp_)?flags?|flgs|dir(ection)?|http_method|icmp_(type|code)"
)
_MEASUREMENT = re.compile(
    r"(.*_)?[sd]?(bytes?|byts|octets|packets?|pkts?|dur|duration|rate|load|bps|throughput|size|len"
    r"|length|count|total|iat|active|idle|min|max|mean|avg|std|variance)(_.*)?|dst_port"
)


def is_known_category(name: str) -> bool:
    """The text of such a column comes from a protocol's or a sensor's vocabulary."""
    return bool(_CATEGORY.fullmatch(name))


def is_known_measurement(name: str) -> bool:
    """A number in such a column is a quantity, however large, and not an identifier."""
    return bool(_MEASUREMENT.fullmatch(name))
