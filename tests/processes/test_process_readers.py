"""Process events as the strace and audit readers give them."""

import polars as pl
import pytest
from support.host_logs import SECRET, SHELL, AuditLog, format_open, write_run

import keenwatch
from keenwatch.items import PROCESS_EVENTS
from keenwatch.readers.position import Position
from keenwatch.readers.step import advance


def read_events(*paths):
    logs = keenwatch.read(*paths, protocol_records=True)
    return pl.concat(batch.rows for batch in logs if batch.kind == PROCESS_EVENTS)


def build_audit_log():
    log = AuditLog().add_session("web", 100, "cat")
    directory, current = 'PATH item=0 name="/var/" nametype=PARENT', 'CWD cwd="/var"'

    def add_call(number, *records, **fields):
        log.add_call("web", number, 102, 101, "/usr/bin/cat", *records, **fields)

    add_call(257, current, 'PATH item=0 name="../etc/a"', arguments="ffffff9c 0 0", result=3)
    add_call(257, current, directory, "PATH item=1 name=622063", arguments="ffffff9c 0 241")
    add_call(
        257, current, 'PATH item=0 name="/srv" mode=040755', arguments="ffffff9c 0 0", result=5
    )
    add_call(257, current, 'PATH item=0 name="d"', arguments="5 0 0", result=-13)
    add_call(257, current, 'PATH item=0 name="/absent"', arguments="ffffff9c 0 0", result=-2)
    add_call(42, "SOCKADDR saddr=02001F900A0000070000000000000000", result=-115)
    add_call(49, "SOCKADDR saddr=0A0000160000000000000000000000000000000000000001")
    add_call(42, "SOCKADDR saddr=01002F72756E2F7300" + SECRET.encode().hex().upper())
    add_call(117, arguments="ffffffff 21 ffffffff")
    return log


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([format_open("/a//b/../c", "O_RDWR")], ("write", "/a/c", False)),
        ([format_open("/a\\x20b", result="-1 EACCES (Permission denied)")], ("read", "/a b", True)),
        (['chdir("/srv") = 0', format_open("x/y")], ("read", "/srv/x/y", False)),
        ([format_open("x")], ("read", "x", False)),
        (['openat(7</var/lib>, "x", O_RDONLY) = 3</var/lib/x>'], ("read", "/var/lib/x", False)),
        (
            [format_open("/opt", "O_DIRECTORY", "7"), 'unlinkat(7, "x", 0) = 0'],
            ("write", "/opt/x", False),
        ),
        (['unlinkat(9, "x", 0) = 0'], ("write", "?/x", False)),
        (['renameat2(AT_FDCWD, "/a", AT_FDCWD, "/b", 0) = 0'], ("write", "/b", False)),
        (['openat(dirfd=AT_FDCWD, pathname="/a", flags=O_RDONLY) = 3'], ("read", "/a", False)),
        (
            [
                'openat(AT_FDCWD, "/a", O_RDONLY <unfinished ...>',
                "<... openat resumed>) = -1 EPERM (x)",
            ],
            ("read", "/a", True),
        ),
        (
            [
                "bind(3, {sa_family=AF_INET6, sin6_port=htons(80), sin6_flowinfo=htonl(0), "
                'inet_pton(AF_INET6, "::", &sin6_addr), sin6_scope_id=0}, 28) = 0'
            ],
            ("listen", "[::]:80", False),
        ),
        (
            ['connect(3, {sa_family=AF_UNIX, sun_path=@"bus"}, 6) = 0'],
            ("connect", "unix:@bus", False),
        ),
        (["setresuid(-1, 0, -1) = 0"], ("change privilege", "uid 0", False)),
    ],
)
def test_strace_gives_the_operation_and_its_object(tmp_path, calls, expected):
    absent = format_open("/absent", result="-1 ENOENT (No such file or directory)")
    events = read_events(write_run(tmp_path / "a.strace", 0, *calls, absent))
    assert events.select("operation", "object", "failed").row(-1) == expected


def test_lineage_follows_forks_and_a_reused_pid(tmp_path):
    reuse = (1, "+++ exited with 0 +++"), "vfork() = CHILD+1", (1, format_open("/a"))
    events = read_events(write_run(tmp_path / "a.strace", 0, *SHELL, *reuse))
    assert events.select("lineage", "object").tail(3).rows() == [
        ("app.py", "/bin/sh"),
        ("app.py > sh", "/usr/bin/id"),
        ("app.py", "/a"),
    ]
    assert events["tree"].n_unique() == 1


def test_audit_records_are_joined_across_rotated_files(tmp_path):
    lines = build_audit_log().lines
    (tmp_path / "audit.log.1").write_text("".join(lines[:14]))  # It ends inside an event.
    (tmp_path / "audit.log").write_text("".join(lines[14:]))
    events = read_events(tmp_path)
    assert events.select("operation", "object", "failed")[3:].rows() == [
        ("read", "/etc/a", False),
        ("write", "/var/b c", False),
        ("read", "/srv", False),
        ("read", "/srv/d", True),
        ("connect", "10.0.0.7:8080", False),
        ("listen", "[::1]:22", False),
        ("connect", "unix:/run/s", False),
        ("change privilege", "uid 33", False),
    ]
    assert events.select("lineage", "host", "source").row(-1) == (
        "sshd > bash > cat",
        "web",
        str(tmp_path / "audit.log"),
    )


@pytest.mark.parametrize("format", ["strace", "auditd"])
def test_events_ignore_chunk_boundaries_and_checkpoints_hold_no_argument(tmp_path, format):
    path = tmp_path / "log"
    path = write_run(path, 0, *SHELL) if format == "strace" else build_audit_log().write(path)
    lines, position, frames = path.read_bytes().splitlines(True), Position(), []
    for start in range(0, len(lines), 7):
        data, is_last = b"".join(lines[start : start + 7]), start + 7 >= len(lines)
        step = advance(str(path), data, position, idle=True, last=is_last, protocol_records=True)
        stored = step.position.to_bytes()
        assert (
            SECRET.encode() not in stored and SECRET.encode().hex().upper().encode() not in stored
        )
        position = Position.from_bytes(stored)
        frames += [batch.rows for batch in step.protocol_batches]
    assert pl.concat(frames).rows() == read_events(path).rows()
