"""`hunt` on public captures whose command-and-control channels are known."""

import gzip

import pytest
from support.events import LOW_SEVERITY, get_title

IOT = "iot23/CTU-IoT-Malware-Capture-{}-1.conn.log.labeled.gz"
CHANNELS = {
    "sites/proxy-beacon": ["10.136.0.18 to www.honestimnotevil.com port 3128"],
    "sites/njrat": ["192.168.1.115 to 41.108.179.197 port 1177"],
    "sites/simda": ["generated domains looked up by 192.168.1.116"],
    IOT.format(8): ["to 178.128.185.250 port 50", "to 128.185.250.50 port 50"],
    IOT.format(20): ["to 66.85.157.90 port 443"],
    IOT.format(21): ["to 66.85.157.90 port 443"],
    IOT.format(34): ["to 185.244.25.235 port 6667"],
    "dns-tunnels/dns2tcp-shell.pcap.gz": ["to example.attack"],
    "dns-tunnels/dnscat-shell.pcap.gz": ["to example.attack"],
    "dns-tunnels/iodine-transfer.pcap.gz": ["to example.attack"],
}


def remove_labels(path, output_path):
    """IoT-23 appends its labels to the last column, after three spaces."""
    lines = gzip.decompress(path.read_bytes()).splitlines()
    output_path.write_bytes(b"".join(line.partition(b"   ")[0] + b"\n" for line in lines))
    return output_path


@pytest.mark.parametrize("others", [[], ["sites/benign-day"]], ids=["alone", "mixed"])
@pytest.mark.parametrize("capture", CHANNELS)
def test_each_channel_is_in_the_top_three(capture, others, data, hunt, tmp_path):
    path = data / capture
    if capture.startswith("iot23"):
        path = remove_labels(path, tmp_path / "conn.log")
    titles = "\n".join(map(get_title, hunt(path, *(data / name for name in others), "--top", 3)))
    for channel in CHANNELS[capture]:
        assert channel in titles


def test_the_benign_day_has_nothing_above_low_severity(data, hunt):
    assert max(event["severity_id"] for event in hunt(data / "sites/benign-day")) <= LOW_SEVERITY
