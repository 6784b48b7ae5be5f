"""The public samples, against counts made line by line without the readers."""

import gzip
import json

import pytest
from readers.flow_samples import load

from keenwatch.readers import read_label_map

IS_FLOW = {
    "formats/zeek": lambda line: not line.startswith("#"),
    "iot23": lambda line: not line.startswith("#"),
    "formats/suricata": lambda line: json.loads(line)["event_type"] == "flow",
    "formats/argus": lambda line: line[0].isdigit() and "\tman\t" not in line,
    "formats/nfdump": lambda line: line[4] == "-",
    "formats/nfstream": lambda line: line[0].isdigit(),
    "cicids2017": lambda line: line[0].isdigit(),
    "nsl-kdd": lambda line: True,
}


@pytest.mark.parametrize("directory", IS_FLOW)
def test_every_flow_is_read_once(data, directory):
    paths = list((data / directory).iterdir())
    assert paths
    for path in paths:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
            expected = [number for number, line in enumerate(lines, 1) if IS_FLOW[directory](line)]
        batch, notes = load(path)
        assert (batch.rows["line"].to_list(), notes) == (expected, [])


def test_every_cicflowmeter_measure_is_found(data):
    batch, _ = load(data / "cicids2017/cic_ids2017_multiclass.csv.gz")
    assert [name for name in batch.evidence if not batch.rows[name].count()] == []
    assert len(batch.evidence) == 77  # This release has no protocol column.


def test_the_kdd_label_map(data):
    categories = read_label_map(data / "kdd99/categories.txt")
    assert set(categories.values()) == {"dos", "probe", "r2l", "u2r"}
