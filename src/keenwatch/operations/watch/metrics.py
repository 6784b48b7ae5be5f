"""The Prometheus metrics of `watch`."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from keenwatch.errors import AddressUnavailableError, InvalidArgumentError

MetricsSource = Callable[[], Mapping[str, float]]

COUNTERS = {
    "items_scored": "Items scored.",
    "alerts": "Items that alerted, suppressed ones too.",
    "alerts_suppressed": "Alerts that a suppression matched.",
    "findings": "Findings opened, other than those about health.",
    "findings_evicted": "Findings dropped from the store to keep it bounded.",
    "records_skipped": "Records that could not be read or did not fit the model.",
}
GAUGES = {
    "lag_bytes": "Bytes written to the open files and not yet read.",
    "lag_seconds": "Seconds since all input was last read to its end.",
    "last_input_timestamp_seconds": "When input last arrived, or 0.",
    "files_passed_over": "Files that are not logs for this model.",
    "alert_ratio": "The share of the latest items that alerted and were not suppressed.",
    "budget_ratio": "The share of normal items that may alert.",
    "unusual_ratio": "The share of the latest items that score above nine in ten normal ones.",
    "model_version": "The version in use.",
}


class _WatchCollector(Collector):
    def __init__(self, get_values: MetricsSource) -> None:
        self._get_values = get_values

    def collect(self) -> Iterator[Metric]:
        values = self._get_values()
        for family, names in ((CounterMetricFamily, COUNTERS), (GaugeMetricFamily, GAUGES)):
            for name, description in names.items():
                yield family(f"keenwatch_{name}", description, values.get(name, 0))


@contextmanager
def serve_metrics(address: str, get_values: MetricsSource) -> Iterator[str]:
    """Serve at `[HOST:]PORT` from another thread, and yield the URL."""
    match = re.fullmatch(
        r"(?:(\[[0-9A-Fa-f:.]+\]|[\w-]{1,63}(?:\.[\w-]{1,63})*):)?(\d{1,5})", address
    )
    if not match or int(match[2]) > 65_535:
        raise InvalidArgumentError(
            f"--metrics takes PORT or HOST:PORT, such as 9464; got {address!r}"
        )
    host, registry = match[1] or "127.0.0.1", CollectorRegistry()
    registry.register(_WatchCollector(get_values))
    ProcessCollector(registry=registry)
    try:
        server, _ = start_http_server(int(match[2]), host.strip("[]"), registry)
    except OSError as error:
        raise AddressUnavailableError(
            f"metrics cannot be served: {error.strerror}", address
        ) from error
    try:
        yield f"http://{host}:{server.server_port}/metrics"
    finally:
        server.shutdown()
        server.server_close()
