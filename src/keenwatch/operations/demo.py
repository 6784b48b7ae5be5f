"""`demo`: the sample logs, and one scenario for each event type."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from keenwatch.errors import OutputError
from keenwatch.samples import flows, traces

DAY_SECONDS = 86_400
FLOWS_PER_LOG = 20_000
ATTACK_FLOWS_PER_LOG = 200


@dataclass(frozen=True)
class Dataset:
    """Logs that contain an attack. `log` has a label column, unless there is an `attack_log`."""

    text: str
    log: str
    attack_log: str | None = None


@dataclass(frozen=True)
class Scenario:
    """A baseline and two occurrences of one attack. Paths are relative to the demo directory."""

    title: str
    model: str
    item_noun: str
    attack: str
    false_alarm_rate: float
    baseline_text: str
    baseline_log: str
    first: Dataset
    labelling_text: str
    second: Dataset


SPOOL = Scenario(
    title="System calls: real strace recordings",
    model="spool",
    item_noun="processes",
    attack="snoop",
    false_alarm_rate=0.01,
    baseline_text="A small document store runs its daily jobs. keenwatch learns a baseline.",
    baseline_log="normal.strace.gz",
    first=Dataset(
        "Later, a few jobs also copy the store's files into a socket. keenwatch has not "
        "learned this attack.",
        "work1.strace.gz",
        "snoop1.strace.gz",
    ),
    labelling_text="You inspect those jobs and label them.",
    second=Dataset("It happens again, in other jobs.", "work2.strace.gz", "snoop2.strace.gz"),
)

OFFICE = Scenario(
    title="Network flows: simulated Zeek logs",
    model="office",
    item_noun="flows",
    attack="password-guessing",
    false_alarm_rate=0.001,
    baseline_text="Monday in a simulated office: web, mail, DNS, file shares and some SSH.",
    baseline_log="monday.log",
    first=Dataset(
        "On Tuesday, one host guesses SSH passwords. The log has a label column, which scoring "
        "never sees, so that the verdicts can be checked.",
        "tuesday.log",
    ),
    labelling_text="Now keenwatch learns Tuesday with its labels. It needs no older log.",
    second=Dataset("On Wednesday, the guessing starts again.", "wednesday.log"),
)


def write_sample_logs(directory: Path | None) -> Path:
    """Write the scenarios' logs into a new or empty directory, by default a temporary one."""
    try:
        root = directory or Path(tempfile.mkdtemp(prefix="keenwatch-demo-"))
        if root.exists() and (not root.is_dir() or any(root.iterdir())):
            raise OutputError("the demo needs a new or empty directory", str(root))
        root.mkdir(parents=True, exist_ok=True)
        _copy_recordings(root)
        _simulate_office(root)
    except OSError as error:
        location = str(directory or "the temporary directory")
        raise OutputError(f"cannot be written: {error.strerror}", location) from error
    return root.absolute()


def _copy_recordings(root: Path) -> None:
    shutil.copyfile(traces.NORMAL, root / SPOOL.baseline_log)
    for dataset, recording in ((SPOOL.first, traces.FIRST), (SPOOL.second, traces.SECOND)):
        shutil.copyfile(recording.work, root / dataset.log)
        shutil.copyfile(recording.misbehaving, root / str(dataset.attack_log))


def _simulate_office(root: Path) -> None:
    for day, name in enumerate([OFFICE.baseline_log, OFFICE.first.log, OFFICE.second.log]):
        attacks = {OFFICE.attack: ATTACK_FLOWS_PER_LOG} if day else None
        log = flows.simulate(
            FLOWS_PER_LOG, attacks=attacks, start=flows.START + day * DAY_SECONDS, seed=day
        )
        flows.write_log(log, root / name, labelled=bool(attacks))
