import gzip
import random
import shutil
import subprocess
import sys

import polars as pl
import pytest

from keenwatch.readers import read

needs_strace = pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")

JOB = ["/bin/sh", "-c", "/bin/echo one | /bin/cat; printf 'x(y)' >&2; /bin/echo 'a = b' >&2; true"]
FAMILY = [
    ("/bin/cat", "/bin/sh"),
    ("/bin/echo", "/bin/sh"),
    ("/bin/echo", "/bin/sh"),
    ("/bin/sh", ""),
    *[("/bin/sh", "/bin/sh")] * 3,
]
OPTIONS = [
    "",
    "-ttt",
    "-t -q",
    "-tt -T -y -qq",
    "-r -i",
    "-ttt -r -n -i -Y -yy",
    "-k",
    "-C",
    "-xx -v -s 300 -e write=all",
    "-e raw=!execve --timestamps=unix,s",
]


def run_strace(directory, options, command, to_file=True):
    output = ["-o", "log"] if to_file else []
    arguments = [shutil.which("strace"), *options.split(), *output, *command]
    run = subprocess.run(arguments, cwd=directory, env={}, capture_output=True, check=True)
    return (directory / "log").read_bytes() if to_file else run.stderr


def get_stable_calls(items):
    """Each item's program and calls, without those that signals repeat or move."""
    racy = {"rt_sigreturn", "wait4"}
    rows = items.select(pl.col("program", "parent").fill_null(""), "calls").rows()
    return sorted((*names, [call for call in calls if call not in racy]) for *names, calls in rows)


@pytest.fixture(scope="module")
def plain(parse_log, tmp_path_factory):
    return get_stable_calls(
        parse_log(run_strace(tmp_path_factory.mktemp("plain"), "-f", JOB)).items
    )


@needs_strace
@pytest.mark.parametrize("to_file", [True, False], ids=["file", "stderr"])
@pytest.mark.parametrize("options", OPTIONS)
def test_every_variant_gives_the_same_items(parse_log, tmp_path, plain, options, to_file):
    log = run_strace(tmp_path, f"-f {options}", JOB, to_file)
    items = parse_log(log, cuts=random.Random(0).sample(range(len(log)), 3))
    assert [item[:2] for item in plain] == FAMILY
    assert get_stable_calls(items.items) == plain
    assert items.items["pid"].drop_nulls().n_unique() == 4
    assert (items("time")[0] is not None) == ("-ttt" in options or "unix" in options)
    assert items.unreadable[0] <= (0 if to_file else 2)  # The program's own output.


@needs_strace
@pytest.mark.parametrize("options", ["", "-r", "-t", "-ttt -n", "--timestamps=unix,s"])
def test_one_process_has_as_many_calls_as_strace_counts(parse_log, tmp_path, options):
    log = run_strace(tmp_path, f"-C {options}", ["/bin/true"])
    total = int(log.splitlines()[-1].split()[3])
    items = parse_log(log, cuts=[500])
    assert items("item", "pid", "program") == [("1", None, "/bin/true")]
    assert len(items.items["calls"][0]) == total + 1  # It does not count the exit.
    assert items.unreadable == (0, None)


@needs_strace
def test_with_ff_the_pid_is_in_the_name(tmp_path):
    subprocess.run(["strace", "-ff", "-o", tmp_path / "log", *JOB], capture_output=True, check=True)
    items = pl.concat(batch.rows for batch in read(tmp_path))
    assert len(items) == len(FAMILY)
    assert all(source.endswith(f".{pid}") for source, pid in items.select("source", "pid").rows())


@needs_strace
def test_an_execve_in_a_thread_takes_over_the_process(parse_log, tmp_path):
    script = (
        "import os, threading as t; t.Thread(target=os.execv, args=('/bin/true', ['t'])).start()"
    )
    items = parse_log(
        run_strace(tmp_path, "-f", [sys.executable, "-S", "-c", script]), cuts=[]
    ).items
    (true,) = items.filter(program="/bin/true").rows(named=True)
    assert true["pid"] == items.filter(line=1)["pid"].item()
    assert [call for call in true["calls"] if call.startswith("ex")] == ["execve", "exit_group"]


@needs_strace
def test_joined_logs_gzipped_and_cut_off_lose_nothing(tmp_path):
    log = run_strace(tmp_path, "-f", JOB, to_file=False)
    (tmp_path / "twice.gz").write_bytes(gzip.compress(log) + gzip.compress(log + b"ope"))
    logs = read(tmp_path / "twice.gz")
    items = pl.concat(batch.rows for batch in logs)
    assert [item[:2] for item in get_stable_calls(items)] == sorted(FAMILY * 2)
    assert items["item"].is_unique().all()
    assert "unreadable" in logs.notes()[0]


def test_entry_and_exit_are_one_call_and_either_may_be_missing(parse_log):
    items = parse_log("""\
1 <... poll resumed>) = 1
1 read(3,  <unfinished ...>
2 write(1, "", 0) = 0
1 <... read resumed>"", 9) = 0
1 --- SIGCHLD {si_signo=SIGCHLD} ---
1 <... read resumed>"", 9) = 0
2 futex(0x1,  <unfinished ...>
2 +++ killed by SIGKILL +++
1 syscall_0x3e8(0) = -1 ENOSYS (Function not implemented)
1 accept(3,  <detached ...>
""")
    assert items("calls") == ["write futex", "poll read read syscall_0x3e8 accept"]


def test_children_inherit_though_their_lines_come_before_the_forks_return(parse_log):
    items = parse_log("""\
1 execve("/bin/web", [], 0x1) = 0
2 execve("/bin/cron", [], 0x1) = 0
1 vfork( <unfinished ...>
2 vfork( <unfinished ...>
4 execve("/nowhere/sh", [], 0x1) = -1 ENOENT (No such file or directory)
3 getpid() = 3
4 execve("/bin/sh", [], 0x1 <unfinished ...>
3 exit_group(0) = ?
4 <... execve resumed>) = 0
2 <... vfork resumed>) = 3
1 <... vfork resumed>) = 4
3 getpid() = 3
""")
    assert items("item", "program", "parent", "calls") == [
        ("4", "/bin/web", "/bin/web", "execve"),
        ("3", "/bin/cron", "/bin/cron", "getpid exit_group"),
        ("1", "/bin/web", None, "execve vfork"),
        ("2", "/bin/cron", None, "execve vfork"),
        ("4@7", "/bin/sh", "/bin/web", "execve"),
        ("3@12", None, None, "getpid"),
    ]


def test_unprefixed_lines_belong_to_the_only_live_process(parse_log):
    items = parse_log("""\
execve("/bin/web", [], 0x1) = 0
clone(child_stack=NULL, flags=SIGCHLDstrace: Process 6 attached
, child_tidptr=0x1) = 6
started[pid     5] exit_group(0) = ?
[pid     5] +++ exited with 0 +++
setsid() = 6
listening on port 80
write(2, "up\\n", 3up
) = 3
""")
    assert items("pid", "program", "calls") == [
        (5, "/bin/web", "execve clone exit_group"),
        (6, "/bin/web", "setsid write"),
    ]
    assert items.unreadable == (1, 7)


def test_a_call_broken_by_a_notice_does_not_hide_the_first_process(parse_log):
    items = parse_log("""\
execve("/bin/sh", [], 0x1) = 0
close(4strace: Process 6 attached
) = 0
[pid     5] getpid() = 5
""")
    assert items("pid", "calls") == [(5, "execve close getpid")]


def test_an_attached_process_is_named_by_its_notice_and_comm(parse_log):
    items = parse_log("""\
strace: Process 5 attached
10:00:00 accept(3, NULL, NULL) = 4
10:00:00 fork() = 6<web>
strace: Process 6 attached
[pid     6<web>] 10:00:00 read(4, "", 1) = 0
[pid     5<web>] 10:00:01 close(4) = 0
[pid     5<web>] 10:05:00 accept(3, NULL, NULL) = 4
""")
    assert items("pid", "program", "time", "calls") == [
        (5, "web", None, "accept fork close"),
        (6, "web", None, "read"),
        (5, "web", None, "accept"),
    ]


def test_arguments_can_hold_anything_and_are_never_kept(parse_log):
    log = (
        b'1 execve("/opt/caf\\303\\251 \\"x\\"", ["secret) = -1"], 0x1) = 0\n'
        b'1 write(1, "secret\x1d\xff[pid 9] +++ exited with 0 +++ fork() = 7", 5) = 5\n'
        b'1 execve("/bin/x", ["secret) = 0"], 0x1) = -1 ENOENT (No such file or directory)\n'
        b'1 execve("/bin/y", ["secret) = 0 "], 0x1 <unfinished ...>\n'
        b"1 <... execve resumed>) = -1 EACCES (Permission denied)\n"
    )
    items = parse_log(log)
    assert items("program", "calls") == [('/opt/café "x"', "execve write execve execve")]
    assert b"secret" not in items.stored
