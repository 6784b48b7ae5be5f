"""The context columns in words that an analyst can verify by counting rows of the log.

The transform reads a bounded number of earlier rows, whose times may lie on either side of the
flow's. Each count is therefore a lower bound, over a span around the flow.
"""

import math

from keenwatch.event_types.flow.context import FlowContext
from keenwatch.text import format_count

#: `{port}` and `{host_port}` name the destination port, or say that the flows have none.
_REASONS = {
    "source.flows": "the source made at least {count} flows {port}",
    "source.targets": "the source reached at least {count} hosts with flows {port}",
    "source.failed": "at least {count} of the source's flows {port} failed",
    "source.regularity": "the source's flows {port} come at regular intervals",
    "pair.flows": "the source made at least {count} flows to this host",
    "pair.ports": "the source reached at least {count} ports of this host",
    "pair.failed": "at least {count} of the source's flows to this host failed",
    "pair.regularity": "the flows come at regular intervals",
    "target.flows": "all sources made at least {count} flows {host_port}",
    "target.sources": "at least {count} sources made flows {host_port}",
    "target.failed": "at least {count} flows {host_port} failed",
    "target.regularity": "flows from all sources {host_port} come at regular intervals",
}
_PORT_PHRASES = {
    True: {"port": "to this port", "host_port": "to this port of the host"},
    False: {"port": "without a port", "host_port": "without a port to this host"},
}
_SERIES_TITLES = {
    "source": "The source's flows {port}",
    "pair": "The source's flows to this host",
    "target": "All flows {host_port}",
}
_MEASURE_TITLES = {
    "flows": "count in {span}, extrapolated above {depth}",
    "targets": "hosts among the last {window} in {span}",
    "ports": "port values among the last {window} in {span}",
    "sources": "sources among the last {window} in {span}",
    "failed": "failures among the last {window} in {span}",
    "regularity": "regularity",
}


def describe_excess(
    column: str, value: float, usual: float, has_port: bool, context: FlowContext
) -> str:
    """Return the reason for a `value` of a context `column` that exceeds the `usual` one."""
    key, count, seconds = column.removeprefix("recent."), round(value), context.horizon_seconds
    if key.endswith(".flows") and count > context.max_depth:  # A rate: recover what was counted.
        count = context.max_depth + 1
        seconds = min(math.ceil(count * seconds / value), seconds)
    count -= key == "pair.ports"  # The absence of a port, as in ICMP, may be one of the values.
    reason = _REASONS[key].format(count=f"{count:,}", **_PORT_PHRASES[has_port])
    if key.endswith(".regularity"):
        return reason
    reason, limit = f"{reason} within {_format_span(seconds)} of this flow", round(usual)
    if limit > context.max_depth:
        return f"{reason}, faster than usual"
    span = f" in {_format_span(context.horizon_seconds)}" * (seconds != context.horizon_seconds)
    return f"{reason}, usually {'up to ' * (limit > 1)}{limit:,}{span}"


def format_chart_title(column: str, has_port: bool, context: FlowContext) -> str:
    _, series, measure = column.split(".")
    return f"{_SERIES_TITLES[series]}: {_MEASURE_TITLES[measure]}".format(
        span=_format_span(context.horizon_seconds),
        depth=context.max_depth,
        window=context.max_depth + 1,
        **_PORT_PHRASES[has_port],
    )


def _format_span(seconds: float) -> str:
    minutes, remainder = divmod(math.ceil(seconds), 60)
    return (
        format_count(math.ceil(seconds), "second") if remainder else format_count(minutes, "minute")
    )
