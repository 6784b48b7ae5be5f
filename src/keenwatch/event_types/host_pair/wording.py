"""The title and the reasons of a host pair. Every number can be counted in the logs."""

from collections.abc import Iterator, Mapping
from typing import Any

from keenwatch.event_types.entity.activity import RING_SIZE
from keenwatch.event_types.entity.event_type import describe_prevalence
from keenwatch.event_types.host_pair import evidence
from keenwatch.event_types.host_pair.direction import OUTBOUND
from keenwatch.text import format_bytes, format_count, format_duration

MIN_STATED_SHARE = 0.5  # Of the connections that have a property.


def describe_pair(example: Mapping[str, Any]) -> str:
    behaviour, destination, port = (example[n] for n in ("behaviour", "destination", "dst_port"))
    direction = f"{example['direction']} " * (example["direction"] != OUTBOUND)
    text = f"{direction}{behaviour} from {example['src']} to {destination or 'many hosts'}"
    if port is not None:
        return f"{text} port {port}"
    if behaviour == evidence.SCAN and destination:
        return f"{text}, many ports"
    return f"{text} ({example['protocol']})" if example["protocol"] else text


def explain_pair(item: Mapping[str, Any]) -> list[str]:
    count, span = round(item["count"]), format_duration(item["time"] - item["first_time"])
    if item["behaviour"] == evidence.SCAN:
        targets = format_count(count, "port" if item["destination"] else "host")
        return [f"the first connection to each of {targets} failed, in {span}"]
    return [
        _describe_behaviour(item, f"{format_count(count, 'connection')} in {span}"),
        ", ".join(_describe_content(item)),
        "; ".join(_describe_context(item)),
    ]


def _describe_behaviour(item: Mapping[str, Any], total: str) -> str:
    if item["behaviour"] == evidence.LONG_CONNECTION:
        longest = format_duration(item["longest_seconds"])
        if item["count"] == 1:
            return f"1 connection, open for {longest}"
        return f"{total}, the longest open for {longest}"
    if item["behaviour"] != evidence.BEACON or not item["period"]:
        return total
    period = f"every {format_duration(item['period'])} ± {item['jitter']:.0%}"
    details = ["counting a burst as one"] * (item["callback_share"] < 0.9)
    details += [f"over the last {RING_SIZE}"] * (item["count"] > RING_SIZE)
    return f"{total}, {period}" + f" ({', '.join(details)})" * bool(details)


def _describe_content(item: Mapping[str, Any]) -> Iterator[str]:
    yield f"{format_bytes(item['bytes_out'])} sent, {format_bytes(item['bytes_in'])} received"
    if item["failed_count"] >= MIN_STATED_SHARE * item["count"]:
        yield f"{item['failed_count']:,.0f} refused or unanswered"
    elif item["behaviour"] == evidence.BEACON and item["size_regularity"] >= 0.8:
        # The typical size is rounded to 9%, so the mean is better wherever the two agree.
        mean, typical = item["bytes_out"] / item["count"], item["typical_bytes_out"]
        size = float(f"{mean if abs(mean - typical) < 0.06 * mean else typical:.2g}")
        yield f"most send about {format_bytes(size)}"


def _describe_context(item: Mapping[str, Any]) -> Iterator[str]:
    yield describe_prevalence(item, "contacted") + " on that port" * (item["dst_port"] is not None)
    if item["is_unresolved"]:
        yield "no earlier DNS answer gave its address"
    if item["client_use_count"] == 1:
        yield "its user agent or TLS fingerprint had no other destination"
    if item["destination"] != item["dst"]:
        yield f"{'through the proxy' if item['is_proxied'] else 'last at'} {item['dst']}"
