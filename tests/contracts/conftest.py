"""Sample data for the contract suites. A new event type adds one entry to `SAMPLE_LOGS`."""

from typing import NamedTuple

import polars as pl
import pytest
from support import host_logs

import keenwatch
from keenwatch.event_types import EVENT_TYPES
from keenwatch.items import Batch
from keenwatch.operations.scoring import TransformChain
from keenwatch.samples import flows, traces


def write_flow_logs(directory):
    paths = directory / "normal.log", directory / "attack.log"
    flows.write_log(flows.simulate(4000), paths[0])
    attacks = {"port-scan": 60, "exfiltration": 40}
    flows.write_log(
        flows.simulate(200, attacks=attacks, start=flows.START + 9000, seed=1), paths[1]
    )
    return paths


def write_process_logs(directory):
    normal = [host_logs.write_run(directory / f"run{seed}", seed).read_text() for seed in range(20)]
    (directory / "normal.strace").write_text("".join(normal))
    return directory / "normal.strace", host_logs.write_run(
        directory / "attack", 30, *host_logs.SHELL
    )


#: For each event type, a function that returns the paths of a normal log and of one with attacks.
SAMPLE_LOGS = {
    "flows": write_flow_logs,
    "traces": lambda directory: (traces.NORMAL, traces.FIRST.misbehaving),
    "process_event": write_process_logs,
}


class Sample(NamedTuple):
    detector: keenwatch.Detector  # It has learned `normal_rows`.
    batch: Batch  # The normal log as read.
    normal_rows: pl.DataFrame  # Items, after the stream transforms.
    attack_rows: pl.DataFrame

    @property
    def event_type(self):
        return self.detector.model.event_type


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """A `Sample` for each registered event type, by key."""

    def load_sample(event_class):
        key = event_class.get_key()
        normal, attack = (
            [
                b
                for b in keenwatch.read(path, protocol_records=True)
                if b.kind in event_class.record_kinds
            ]
            for path in SAMPLE_LOGS[key](tmp_path_factory.mktemp(key))
        )
        detector = keenwatch.Detector()
        detector.learn(normal, false_alarm_rate=0.01)
        event_type = detector.model.event_type
        frames = (map(event_type.conform_batch, batches) for batches in (normal, attack))
        rows = [pl.concat(TransformChain(event_type).transform_frames(each)) for each in frames]
        return Sample(detector, normal[0], *rows)

    return {each.get_key(): load_sample(each) for each in EVENT_TYPES}


@pytest.fixture(params=[each.get_key() for each in EVENT_TYPES])
def sample(request, samples):
    return samples[request.param]
