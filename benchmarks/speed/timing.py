"""Time and memory measurements of calls and commands."""

import os
import re
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

KEENWATCH = Path(sysconfig.get_path("scripts"), "keenwatch")
ROOT = Path(__file__).parents[2]


@dataclass(frozen=True, order=True)
class Cost:
    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float

    def to_row(self) -> dict[str, str]:
        return {
            "wall s": format_number(self.wall_seconds),
            "CPU s": format_number(self.cpu_seconds),
            "cores": f"{self.cpu_seconds / self.wall_seconds:.1f}",
            "peak MB": f"{self.peak_megabytes:,.0f}",
        }


@dataclass(frozen=True)
class Comparison:
    workload: str
    peer: str
    keenwatch_cost: Cost
    peer_cost: Cost
    target: float

    def to_row(self) -> dict[str, str]:
        cost, peer_cost = self.keenwatch_cost, self.peer_cost
        return {
            "workload": self.workload,
            "peer": self.peer,
            "wall s": format_number(cost.wall_seconds),
            "CPU s": format_number(cost.cpu_seconds),
            "peer wall s": format_number(peer_cost.wall_seconds),
            "peer CPU s": format_number(peer_cost.cpu_seconds),
            "by wall": f"{format_number(peer_cost.wall_seconds / cost.wall_seconds)}x",
            "by CPU": f"{format_number(peer_cost.cpu_seconds / cost.cpu_seconds)}x",
            "target": f"{self.target:,}x",
        }


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".removesuffix(".")


def measure_call(call: Callable[..., Any], *arguments: Any, repeats: int = 1) -> tuple[Cost, Any]:
    """Return the cost of the fastest of `repeats` calls, and the last call's result."""
    costs = []
    for _ in range(repeats):
        Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM, the peak resident memory.
        wall, cpu = time.perf_counter(), time.process_time()
        result = call(*arguments)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
        costs.append(Cost(wall, cpu, int(peak) * 1024 / 1e6))
    return min(costs), result


def measure_command(
    *command: object, output: object = os.devnull, input_file: object = os.devnull
) -> Cost:
    """Return the cost of a new process that reads `input_file` and writes the file `output`."""
    arguments = [str(word) for word in command]
    meter = [sys.executable, Path(__file__).with_name("meter.py"), str(output), *arguments]
    env = os.environ | {"OMP_WAIT_POLICY": "passive"}  # Excludes XGBoost's spin waits.
    with Path(input_file).open("rb") as input_stream:
        process = subprocess.run(
            meter, cwd=ROOT, env=env, stdin=input_stream, capture_output=True, text=True
        )
    if process.returncode:
        raise SystemExit(f"{' '.join(arguments)} failed:\n{process.stderr}")
    return Cost(*map(float, process.stdout.split()))


def require_agreement(workload: str, is_equal: bool) -> None:
    """Exit unless both sides gave the same result, without which a timing is invalid."""
    if not is_equal:
        raise SystemExit(f"The results of {workload} disagree.")
