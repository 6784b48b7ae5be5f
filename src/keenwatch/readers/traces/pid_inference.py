"""Attribution of the strace lines that have no PID.

On standard error, strace writes a PID only while it traces several processes. An unprefixed line
therefore belongs to the only live process, and the first process shows its PID late or never.
"""

import msgspec
import polars as pl

from keenwatch.readers.format import State
from keenwatch.readers.traces.call_pairing import ENTRY, EXIT, NOTICE
from keenwatch.readers.traces.names import FORK_CALLS

_ROOT = 0  # The key of the first process, whatever its PID.
_MAX_PROCESSES = 1_000
_CHANGE_SCHEMA = dict.fromkeys(["line", "oldest_process", "root_pid"], pl.Int64)


class _ProcessTree(msgspec.Struct):
    alive: list[int] = msgspec.field(name="alive", default_factory=list)  # Oldest first.
    # The PIDs that forks returned while the root's PID was unknown.
    children: list[int] = msgspec.field(name="announced", default_factory=list)
    root_pid: int | None = msgspec.field(name="root_pid", default=None)
    # Whether the last unprefixed call is unfinished.
    is_in_call: bool = msgspec.field(name="has_unfinished_call", default=False)

    def add_event(
        self, pid: int | None, phase: int, attached: int | None, child: int | None
    ) -> None:
        """Record a call, or a notice that a process was attached."""
        if not self.alive:
            self.alive, self.children = [_ROOT], []
            self.root_pid = pid if phase != NOTICE else attached
        lacks_root_pid = self.root_pid is None and self.alive[0] == _ROOT
        if pid is None and phase != NOTICE:
            self.is_in_call = phase == ENTRY
        elif pid is not None and pid != self.root_pid and pid not in self.alive:
            if (
                lacks_root_pid
                and pid not in self.children
                and (phase == EXIT or not self.is_in_call)
            ):
                self.root_pid = pid
            else:
                self.alive.append(pid)
        if attached is not None and attached != self.root_pid and attached not in self.alive:
            self.alive.append(attached)
        del self.alive[_MAX_PROCESSES:]
        if lacks_root_pid and child is not None:
            self.children = [*self.children, child][-_MAX_PROCESSES:]

    def remove_process(self, pid: int | None) -> None:
        key = _ROOT if pid == self.root_pid else pid
        if pid is None:
            self.alive = []
        elif key in self.alive:
            self.alive.remove(key)


def infer_processes(rows: pl.DataFrame, state: State) -> tuple[pl.DataFrame, State]:
    """Add `process`, and fill in `pid` wherever the lines so far determine it."""
    tree = msgspec.convert(state.facts.get("process_tree", {}), _ProcessTree)
    pid, ends, lacks_pid = pl.col("pid"), pl.col("ends"), pl.col("pid").is_null()
    child = pl.when(pl.col("call").is_in(FORK_CALLS)).then("result")
    may_change_tree = (
        ends
        | ends.shift(1, fill_value=True)
        | ends.shift(1, fill_value=True).over(pid, (lacks_pid & ends).cum_sum().alias("run"))
        | (lacks_pid & ~(lacks_pid & (pl.col("phase") != NOTICE)).shift(-1, fill_value=False))
        | pl.coalesce("attached", child).is_not_null()
    )
    changes = []
    events = rows.select("line", "pid", "phase", "attached", child, "ends", "call")
    events = events.filter(rows.select(may_change_tree).to_series())
    for line, *event, has_ended, call in events.iter_rows():
        if call or not has_ended:
            tree.add_event(*event)
        changes.append((line, tree.alive[0] if tree.alive else _ROOT, tree.root_pid))
        if has_ended:
            tree.remove_process(event[0])
    rows = rows.join_asof(pl.DataFrame(changes, _CHANGE_SCHEMA, orient="row"), on="line")
    is_root = pid == pl.col("root_pid")
    process = pl.when(lacks_pid).then("oldest_process").when(is_root).then(_ROOT).otherwise(pid)
    pid = pl.when(process == _ROOT).then("root_pid").otherwise(process)
    rows = rows.with_columns(process=process, pid=pid).drop("oldest_process", "root_pid")
    return rows, state.with_facts(process_tree=msgspec.to_builtins(tree))
