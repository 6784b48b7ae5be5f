"""The prior score of a host pair: the evidence for its strongest behaviour, plus its context.

The unit is that of all scores, a power of ten. Amounts are those of about the last day. Nothing
here names a vendor, address or domain.
"""

import math

import polars as pl

from keenwatch.event_types.entity.event_type import rate_prevalence, select_strongest
from keenwatch.event_types.host_pair.direction import INBOUND, INTERNAL, OUTBOUND

BEACON, RECONNECTION, LONG_CONNECTION = "beacon", "reconnection attempts", "long connection"
UPLOAD, SCAN = "upload", "slow scan"

MIN_BEACON_SECONDS = 200.0  # A shorter run of regular connections is mostly a loop of requests.
MIN_SCAN_SECONDS = 1_800.0  # A faster scan shows in the context of its flows.
#: Ports whose usual protocols poll by design: DNS, DHCP, NTP, NetBIOS, SNMP, syslog and discovery.
_POLLED_PORTS = [53, 67, 68, 123, 137, 138, 161, 162, 514, 546, 547, 1900, 5353, 5355]
_MAX_POLL_PACKET_BYTES = 600  # Larger packets on those ports carry something else.
#: Ports of the web, mail, encrypted DNS, proxies and push notifications.
_CLIENT_PORTS = [80, 443, 465, 587, 853, 993, 995, 3128, 5222, 5223, 5228, 8080]

_COUNT, _PORT, _DIRECTION = pl.col("recent_count"), pl.col("dst_port"), pl.col("direction")
_HOURS = (pl.col("time") - pl.col("first_time")) / 3_600
_OPEN_HOURS = pl.max_horizontal("recent_open_seconds", "longest_seconds") / 3_600
FAILED_SHARE = pl.col("recent_failed_count") / _COUNT.clip(1)
IS_UNRESOLVED = (
    pl.col("has_dns")
    & (pl.col("resolved_count") == 0)
    & (_DIRECTION == OUTBOUND)
    & ~pl.col("is_proxied")
)
HAS_UNUSUAL_PORT = ~_PORT.is_in(_CLIENT_PORTS + _POLLED_PORTS) & ~pl.col("is_proxied")


def weigh_evidence(rows: pl.DataFrame) -> pl.DataFrame:
    """Add `behaviour` and `PRIOR`."""
    is_scan, context = pl.col("is_scan"), pl.col("context")
    channels = {
        BEACON: _rate_beacon(),
        RECONNECTION: _rate_reconnection(),
        LONG_CONNECTION: 1.4 + 1.9 * _OPEN_HOURS.log10(),
        UPLOAD: _rate_upload(),
    }
    evidence = {name: pl.when(~is_scan).then(score + context) for name, score in channels.items()}
    evidence[SCAN] = pl.when(is_scan).then(_rate_scan())
    rows = rows.with_columns(
        is_unresolved=IS_UNRESOLVED, has_unusual_port=HAS_UNUSUAL_PORT.fill_null(False)
    )
    rated = rows.lazy().with_columns(context=_rate_context())
    return rated.with_columns(select_strongest(evidence)).drop("context").collect()


def _rate_beacon() -> pl.Expr:
    """Regularity saturates, so that an exact timer has little lead over a jittered implant."""
    timing = 1 - (-pl.col("regularity") / 6).exp()
    timing *= (_HOURS * 3_600 / MIN_BEACON_SECONDS).clip(0, 1)
    callbacks = (_COUNT * pl.col("callback_share") / 16).log10().clip(0, 1.5)
    persistence = (_HOURS / 24).clip(0, 1).sqrt()
    strength = 2.3 + 0.6 * callbacks + 0.5 * persistence + 0.5 * pl.col("size_regularity")
    # An exporter that splits one connection at a timeout writes adjoining flows.
    is_continuous = pl.col("open_seconds") > 0.95 * 3_600 * _HOURS
    is_continuous &= pl.col("longest_seconds") < 2 * pl.col("period")
    no_content = pl.col("recent_empty_count") / _COUNT.clip(1)  # Connectivity and update checks.
    is_download = pl.col("typical_bytes_in") > 1e5
    return timing * strength - 1.2 * no_content - 1.0 * is_continuous - 1.0 * is_download


def _rate_reconnection() -> pl.Expr:
    """An implant whose server is down retries for hours, often without any fixed period."""
    is_persistent = (FAILED_SHARE > 0.5) & (_HOURS > 0.25) & (_DIRECTION == OUTBOUND)
    return pl.when(is_persistent).then(0.9 * pl.col("recent_failed_count").log10().clip(0, 3.7))


def _rate_upload() -> pl.Expr:
    is_upload = (pl.col("recent_bytes_out") > 4 * pl.col("recent_bytes_in")) & (
        _DIRECTION != INBOUND
    )
    return pl.when(is_upload).then(2 + 1.2 * (pl.col("recent_bytes_out") / 1e8).log10())


def _rate_scan() -> pl.Expr:
    """The internet scans every public address all day, so an inbound scan says little."""
    is_slow = _HOURS * 3_600 >= MIN_SCAN_SECONDS
    size = (1.7 * _COUNT.log10()).clip(0, 4.5)
    fails_routinely = _PORT.is_in([80, 443, *_POLLED_PORTS]).fill_null(False)
    return size * is_slow - 2.0 * (_DIRECTION == INBOUND) - 1.2 * fails_routinely


def _rate_context() -> pl.Expr:
    packet_bytes = pl.col("recent_bytes_out") / pl.max_horizontal("recent_packets_out", _COUNT, 1)
    is_dns = pl.col("service").str.contains("dns")
    is_polled = (
        _PORT.is_in(_POLLED_PORTS)
        & (pl.col("protocol").ne_missing("tcp") | is_dns | (_DIRECTION == INTERNAL))
        & (packet_bytes <= _MAX_POLL_PACKET_BYTES)
    )
    is_internal = _DIRECTION == INTERNAL
    # A vendor serves many names from one domain. An operator's domain seldom has more than one.
    breadth = (pl.col("sibling_count").clip(1).log() / math.log(4)).clip(0, 1.5)
    return pl.sum_horizontal(
        0.6 * (pl.col("has_unusual_port") & ~is_internal),
        0.4 * pl.col("is_unresolved"),
        0.3 * FAILED_SHARE,
        0.3 * (pl.col("client_use_count") == 1),
        -3.5 * is_polled,
        -1.5 * is_internal,
        -1.5 * (_PORT.is_null() & pl.col("protocol").is_not_null()),  # Such as monitoring by ICMP.
        -0.8 * breadth,
        -rate_prevalence(),
    )
