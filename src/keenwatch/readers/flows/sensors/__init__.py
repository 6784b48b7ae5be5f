"""One module for each sensor. The sensor is detected from the columns, in any file format."""

from keenwatch.readers.flows.sensors import (
    argus,
    calls,
    cicflowmeter,
    kdd,
    nfdump,
    nfstream,
    suricata,
    zeek,
)

SENSORS = {
    "zeek": zeek.SENSOR,
    "suricata": suricata.SENSOR,
    "suricata-netflow": suricata.NETFLOW_SENSOR,
    "argus": argus.SENSOR,
    "nfdump": nfdump.SENSOR,
    "nfstream": nfstream.SENSOR,
    "cicflowmeter": cicflowmeter.SENSOR,
    "kdd": kdd.SENSOR,
    calls.KEY: calls.SENSOR,
}
