"""Canonical system-call names, independent of the architecture and the tracing tool."""

from system_calls.tables.names import syscalls_names

# Sensor names.
CALL_NUMBERS = "call numbers"
CALL_NAMES = "call names"

FORK_CALLS = ["clone", "clone3", "fork", "vfork"]
EXEC_CALLS = ["execve", "execveat"]
EXIT_CALLS = ["exit", "exit_group"]

_CALLS_WITH_64_SUFFIX = (
    *("clock_gettime", "clock_settime", "fcntl", "fstat", "fstatfs", "ftruncate", "lstat"),
    *("sendfile", "stat", "statfs", "timer_gettime", "timer_settime", "timerfd_gettime"),
    *("timerfd_settime", "truncate"),
)

# 32-bit systems have wider versions of many calls, and sysdig shortens a few names.
ALIASES = {
    name: canonical
    for name in syscalls_names
    for suffix in ("32", "_time64")
    if name.endswith(suffix) and (canonical := name.removesuffix(suffix)) in syscalls_names
} | {
    **{f"{name}64": name for name in _CALLS_WITH_64_SUFFIX},
    **{name: f"{name}64" for name in ("pread", "prlimit", "pwrite")},
    **{"_llseek": "lseek", "_newselect": "select", "clock_getres_time64": "clock_getres"},
    **{"fadvise64_64": "fadvise64", "fstatat64": "newfstatat", "mmap2": "mmap"},
    **{"ugetrlimit": "getrlimit", "waitpid": "wait4"},
}

KNOWN_CALLS = frozenset(syscalls_names) | ALIASES.keys()
