"""The JSON logs that have only process events."""

import json

import polars as pl
import pytest

from keenwatch.readers.errors import UnsupportedLogError
from keenwatch.readers.position import Position
from keenwatch.readers.step import advance

SECRET = "planted-secret"
TIME, SECONDS = "2024-01-01T00:00:00.500000000Z", 1704067200.5
EXPECTED = [
    ("/bin/app", "execute", "/bin/sh"),
    ("/bin/sh", "read", "/etc/a"),
    ("/bin/sh", "write", "/etc/b"),
    ("/bin/sh", "connect", "192.0.2.1:443"),
]


def make_falco_record(call, name=None, flags=None):
    fields = {"evt.type": call, "fd.name": name, "evt.arg.flags": flags, "proc.cmdline": SECRET}
    fields |= {"proc.pid": 11, "proc.ppid": 10}
    fields |= {"proc.exepath": "/bin/sh", "proc.pexepath": "/bin/app"}
    return {"hostname": "web", "output": SECRET, "time": TIME, "output_fields": fields}


def make_tetragon_record(key, function=None, *arguments):
    event = {
        "process": {"pid": 11, "uid": 0, "binary": "/bin/sh", "arguments": SECRET},
        "parent": {"pid": 10, "binary": "/bin/app", "arguments": SECRET},
    }
    event |= {"function_name": function, "args": arguments} if function else {}
    return {f"process_{key}": event, "node_name": "web", "time": TIME}


def make_tracee_record(name, pid=11, **arguments):
    return {
        **{"timestamp": int(SECONDS * 1e9), "hostName": "web", "eventName": name},
        **{"hostProcessId": pid, "hostParentProcessId": 10 if pid == 11 else 1},
        "args": [{"name": k, "value": v} for k, v in ({"argv": [SECRET]} | arguments).items()],
    }


def make_laurel_record(call, path=None, flags="0", pid=11):
    syscall = {"SYSCALL": call, "ARGV": ["0xffffff9c", "0x0", f"0x{flags}"], "pid": pid}
    syscall |= {"ppid": 10, "exe": "/bin/sh"} if pid == 11 else {"ppid": 1, "exe": "/bin/app"}
    return {
        **{"ID": f"{SECONDS:.3f}:1", "NODE": "web", "SYSCALL": syscall, "CWD": {"cwd": "/etc"}},
        **{"EXECVE": {"ARGV": [SECRET]}, "PATH": [{"name": "/etc"}, {"name": path}]},
        "SOCKADDR": [{"SADDR": {"saddr_fam": "inet", "addr": "192.0.2.1", "port": 443}}],
    }


def make_auditbeat_record(call, path=None, flags="0", pid=11):
    syscall = {"syscall": call, "a0": "ffffffffffffff9c", "a2": flags}
    syscall["socket"] = {"addr": "192.0.2.1", "port": "443"}
    process = {"pid": pid, "args": [SECRET], "working_directory": "/etc"}
    process["parent"] = {"pid": 10 if pid == 11 else 1}
    process["executable"] = "/bin/sh" if pid == 11 else "/bin/app"
    auditd = {"data": syscall, "paths": [{"name": path}]}
    return {"@timestamp": TIME, "host": {"name": "web"}, "process": process, "auditd": auditd}


def make_sysdig_record(call, info):
    record = {"evt.dir": "<", "evt.info": info, "evt.type": call, "evt.hostname": "web"}
    return record | {"evt.outputtime": int(SECONDS * 1e9), "proc.name": "sh", "thread.tid": 11}


AUDIT_CALLS = [
    ("execve", None, "0", 10),
    ("execve",),
    ("openat", "a"),
    ("openat", "b", "241"),
    ("connect",),
]
PERMISSION = ("kprobe", "security_file_permission")
RECORDS = {
    "sysdig-json": [
        make_sysdig_record("execve", f"res=0 args={SECRET}. pid=11(sh) ptid=10(app) cwd= "),
        make_sysdig_record("write", f"res=14 data={SECRET} "),
        make_sysdig_record("open", "fd=3(<f>/etc/a) name=a(/etc/a) flags=1(O_RDONLY) "),
        make_sysdig_record("open", "fd=-13(EACCES) name=b(/etc/b) flags=2(O_WRONLY) "),
        make_sysdig_record("connect", "res=0 tuple=192.0.2.9:5000->192.0.2.1:443 "),
    ],
    "laurel": [make_laurel_record(*call) for call in AUDIT_CALLS],
    "auditbeat": [make_auditbeat_record(*call) for call in AUDIT_CALLS],
    "falco": [
        make_falco_record("execve"),
        make_falco_record("openat", "/etc/a", "O_RDONLY"),
        make_falco_record("openat", "/etc/b", "O_CREAT|O_WRONLY"),
        make_falco_record("connect", "192.0.2.9:5000->192.0.2.1:443"),
    ],
    "tetragon": [
        make_tetragon_record("exec"),
        make_tetragon_record(*PERMISSION, {"file_arg": {"path": "/etc/a"}}, {"int_arg": 4}),
        make_tetragon_record(*PERMISSION, {"file_arg": {"path": "/etc/b"}}, {"int_arg": 2}),
        make_tetragon_record(
            "kprobe", "tcp_connect", {"sock_arg": {"daddr": "192.0.2.1", "dport": 443}}
        ),
        make_tetragon_record("exit"),
    ],
    "tracee": [
        make_tracee_record("sched_process_exec", 10, pathname="/bin/app"),
        make_tracee_record("sched_process_exec", pathname="/bin/sh"),
        make_tracee_record("security_file_open", pathname="/etc/a", flags="O_RDONLY"),
        make_tracee_record("security_file_open", pathname="/etc/b", flags=0o101),
        make_tracee_record(
            "security_socket_connect", remote_addr={"sin_addr": "192.0.2.1", "sin_port": "443"}
        ),
    ],
}


def encode_lines(name):
    return [json.dumps(record).encode() + b"\n" for record in RECORDS[name]]


@pytest.mark.parametrize("name", RECORDS)
def test_events_are_independent_of_chunks_and_have_no_secret(name):
    lines = [*encode_lines(name), b"\n", b'{"truncated\n', b"[1]\n", b"{}\n"]
    step = advance("log", b"".join(lines), Position(), last=True, protocol_records=True)
    (batch,) = step.batches
    events = batch.rows.drop_nulls("program")
    prefix = "/bin/" if name == "sysdig-json" else ""  # It has only the short names of programs.
    expected = [tuple(value.removeprefix(prefix) for value in row) for row in EXPECTED]
    assert events.select("program", "operation", "object").rows() == expected
    assert events.select("host", "time").unique().rows() == [
        ("web", pytest.approx(SECONDS, abs=1e-3))
    ]
    assert (batch.sensor, step.position.format) == (name, name)
    assert (step.unreadable_count, step.first_unreadable_line) == (2, len(lines) - 2)
    position, frames = Position(), []
    for line in [*lines, b""]:
        step = advance("log", line, position, last=not line, idle=True, protocol_records=True)
        position = step.position
        frames += [each.rows for each in step.batches]
        tables = [*frames, *position.state.tables.values()]
        assert SECRET not in str([position.state.facts, *(table.rows() for table in tables)])
    assert pl.concat(frames).equals(batch.rows)


@pytest.mark.parametrize("name", RECORDS)
def test_log_is_refused_by_name_without_protocol_records(name):
    with pytest.raises(UnsupportedLogError, match=name):
        advance("log", b"".join(encode_lines(name)), Position(), last=True)


def test_sysmon_is_refused_by_name():
    line = b'Jan  1 00:00:00 web sysmon: <Event><System><Provider Name="Linux-Sysmon"/>\n'
    with pytest.raises(UnsupportedLogError, match="Sysmon for Linux"):
        advance("log", line * 3, Position(), last=True, protocol_records=True)
