"""The operation that each system call performs."""

import polars as pl

from keenwatch.items import CHANGE_PRIVILEGE, CONNECT, EXECUTE, LISTEN, READ, WRITE
from keenwatch.readers.processes.resolution import CHANGE_DIRECTORY
from keenwatch.readers.traces.names import EXEC_CALLS

OPEN_CALLS = ["open", "openat", "openat2"]  # They write if their flags say so.
#: Of a call with two paths, the second is the object.
WRITE_CALLS = [
    *("creat", "truncate", "mkdir", "mkdirat", "rmdir", "unlink", "unlinkat", "chmod", "fchmodat"),
    *("rename", "renameat", "renameat2", "link", "linkat", "symlink", "symlinkat"),
]
#: With the index of the argument that becomes the effective id.
ID_CALLS = {"setuid": 0, "setgid": 0} | dict.fromkeys(
    ["setreuid", "setregid", "setresuid", "setresgid"], 1
)
OPERATIONS = {
    **dict.fromkeys(EXEC_CALLS, EXECUTE),
    **dict.fromkeys(OPEN_CALLS, READ),
    **dict.fromkeys(WRITE_CALLS, WRITE),
    **dict.fromkeys(ID_CALLS, CHANGE_PRIVILEGE),
    **{"connect": CONNECT, "bind": LISTEN, "chdir": CHANGE_DIRECTORY},
}
WRITE_FLAGS = "O_(WRONLY|RDWR|CREAT|TRUNC)"
WRITE_MASK = 0o1103  # The same flags as bits.


def get_operation(call: pl.Expr, has_write_flags: pl.Expr) -> pl.Expr:
    """Return the operation of each call, or null."""
    operation = call.replace_strict(OPERATIONS, default=None)
    return pl.when(operation == READ, has_write_flags).then(pl.lit(WRITE)).otherwise(operation)


def format_identity(call: pl.Expr, number: pl.Expr) -> pl.Expr:
    """Return the object of one of `ID_CALLS`, such as "uid 0"."""
    return pl.format("{} {}", call.str.tail(3), number)
