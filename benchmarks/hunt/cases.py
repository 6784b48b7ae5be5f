"""A benchmark case: its logs, its ground truth, and the test of a ranked entry against it."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.hunt import zeek


@dataclass(frozen=True)
class Entry:
    """One row of a detector's ranked list. `destination` is an address, a name or a domain."""

    kind: str
    src: str | None
    destination: str | None
    dst_port: int | None = None
    severity: int | None = None
    score: float | None = None


@dataclass(frozen=True)
class Target:
    """A channel to find. No `destinations` means generated domains; no `dst_port`, any port."""

    kind: str
    sources: tuple[str, ...]
    destinations: tuple[str, ...] = ()
    dst_port: int | None = None

    def matches_entry(self, entry: Entry) -> bool:
        return (
            entry.kind == self.kind
            and entry.src in self.sources
            and entry.destination in (self.destinations or (None,))
            and (self.dst_port is None or entry.dst_port in (None, self.dst_port))
        )


@dataclass(frozen=True)
class Case:
    """Zeek logs or the path of a packet capture, with no `targets` if it is benign."""

    name: str
    logs: zeek.Logs | Path
    targets: tuple[Target, ...] = ()
    #: Destinations of the malware's other traffic, which is neither a target nor benign.
    malicious_destinations: tuple[str, ...] = ()
    attributes: dict[str, str | float | bool] = field(default_factory=dict)

    def is_benign_entry(self, entry: Entry) -> bool:
        return entry.destination not in self.malicious_destinations and not any(
            target.matches_entry(entry) for target in self.targets
        )

    def write_input(self, output_directory: Path) -> Path:
        """Write the logs under `output_directory`, and return the path to hunt."""
        directory = output_directory / self.name
        if isinstance(self.logs, Path):
            directory.mkdir(parents=True, exist_ok=True)
            return shutil.copyfile(self.logs, directory / self.logs.name)
        zeek.write_logs(self.logs, directory)
        return directory
