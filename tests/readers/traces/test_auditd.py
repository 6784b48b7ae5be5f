import re

import pytest

EXECVE, VFORK, ACCEPT = 59, 58, 43
WEB, SHELL = "/usr/sbin/web", "/usr/bin/dash"


def format_call(number, pid, ppid, exe, *, exit=0, at=0, arch="c000003e", euid=33):
    exe = exe.encode().hex().upper() if " " in exe else f'"{exe}"'
    return (
        f"type=SYSCALL msg=audit({1_700_000_000 + at}.250:7): arch={arch} syscall={number} "
        f"success={'no' if exit < 0 else 'yes'} exit={exit} a0=1 a1=2 a2=3 a3=4 items=2 "
        f"ppid={ppid} pid={pid} auid=4294967295 uid=33 gid=33 euid={euid} suid=33 fsuid=33 egid=33 "
        f'sgid=33 fsgid=33 tty=(none) ses=4294967295 comm="name" exe={exe} key=(null)\n'
    )


def format_record(kind, body):
    return f"type={kind} msg=audit(1700000000.250:7): {body}\n"


ARGUMENTS = format_record("EXECVE", 'argc=2 a0="sh" a1="secret"')


@pytest.mark.parametrize(
    ("before", "after", "host"),
    [
        ("", "", None),
        ("node=web1 ", "", "web1"),
        ("", '\x1dARCH=x86_64 SYSCALL=execve UID="www"', None),
        ("Jan  2 10:00:00 web1 audispd: ", ' ARCH=x86_64 SYSCALL=execve UID="www"', "web1"),
        ("2026-01-02T10:00:00.1+00:00 relay audisp-syslog[9]: node=web1 ", "", "web1"),
        ("<14>1 2026-01-02T10:00:00Z web1 audit - - - ", "", "web1"),
        ("----\ntime->Fri Jan  2 10:00:00 2026\n", "", None),
    ],
)
def test_every_wrapping_gives_the_same_items(parse_log, before, after, host):
    rows = [
        format_call(EXECVE, 5, 1, WEB),
        format_call(EXECVE, 6, 5, SHELL, euid=0),
        ARGUMENTS,
        ARGUMENTS,
    ]
    items = parse_log("".join(f"{before}{row.rstrip()}{after}\n" for row in rows))
    assert (items.sensor, items.unreadable) == ("auditd", (0, None))
    assert items("host", "time", "calls", "program", "parent", "user", "outcome") == [
        (host, 1_700_000_000.25, "execve", WEB, None, "33", "success"),
        (host, 1_700_000_000.25, "execve", SHELL, WEB, "33 as 0", "success"),
    ]
    assert b"secret" not in items.stored


def test_the_kernels_own_log_is_read(parse_log):
    row = format_call(EXECVE, 5, 1, WEB).replace("type=SYSCALL msg=", "[ 12.5] audit: type=1300 ")
    assert parse_log(row)("program") == [WEB]


def test_call_numbers_are_resolved_by_architecture(parse_log):
    numbers = [("c000003e", 11), ("40000003", 192), ("c00000b7", 63), ("c000003e", 999), ("ff", 1)]
    items = parse_log(
        "".join(format_call(number, 5, 1, WEB, arch=arch) for arch, number in numbers)
    )
    assert items("calls") == ["munmap mmap read c000003e_999 ff_1"]


def test_strings_in_hexadecimal_and_replaced_files_are_read(parse_log):
    log = format_call(EXECVE, 5, 1, "/opt/my app") + format_call(ACCEPT, 6, 1, f"{WEB} (deleted)")
    assert parse_log(log)("program") == ["/opt/my app", WEB]


SHELLS = {
    "the server's execve, long ago": [
        format_call(EXECVE, 5, 1, WEB, at=-90_000),
        format_call(EXECVE, 9, 5, SHELL),
    ],
    "any call of the server's": [format_call(ACCEPT, 5, 1, WEB), format_call(EXECVE, 9, 5, SHELL)],
    "the fork of a silent worker": [
        format_call(VFORK, 4, 1, WEB, exit=5),
        format_call(EXECVE, 9, 5, SHELL),
    ],
    "a fork logged late": [format_call(EXECVE, 9, 5, SHELL), format_call(VFORK, 5, 1, WEB, exit=9)],
    "the child's failed try": [
        format_call(EXECVE, 9, 5, WEB, exit=-2),
        format_call(EXECVE, 9, 5, SHELL),
    ],
    "an orphan's fork": [
        format_call(ACCEPT, 1, 0, "/sbin/init"),
        format_call(VFORK, 5, 1, WEB, exit=9),
        format_call(EXECVE, 9, 1, SHELL),
    ],
    "a PID used before": [
        format_call(EXECVE, 9, 2, "/bin/ls"),
        format_call(ACCEPT, 5, 1, WEB),
        format_call(EXECVE, 9, 5, SHELL),
    ],
    "the server's own message": [
        format_record(
            "USER_AUTH", f"pid=5 uid=0 auid=1 ses=1 msg='op=PAM exe=\"{WEB}\" res=success'"
        ),
        format_call(EXECVE, 9, 5, SHELL),
    ],
}


@pytest.mark.parametrize("evidence", SHELLS)
def test_a_shell_has_the_web_server_as_its_parent(parse_log, evidence):
    items = parse_log("".join(SHELLS[evidence])).items.filter(program=SHELL)
    assert items.select("parent", "outcome", "calls").rows() == [(WEB, "success", ["execve"])]


def test_a_process_is_its_host_boot_and_pid(parse_log):
    boot = format_record(
        "SYSTEM_BOOT", "pid=2 uid=0 auid=1 ses=1 msg='exe=\"/bin/utmp\" res=success'"
    )
    accept, shell = format_call(ACCEPT, 5, 1, WEB), format_call(EXECVE, 9, 5, SHELL)
    rows = zip("abaabab", [accept, accept, boot, shell, shell, accept, accept], strict=True)
    items = parse_log("".join(f"node={host} {row}" for host, row in rows))
    assert items("item", "host", "parent", "calls") == [
        ("5", "a", None, "accept"),
        ("5@2", "b", None, "accept accept"),
        ("9", "a", None, "execve"),
        ("9@5", "b", WEB, "execve"),
        ("5@6", "a", None, "accept"),
    ]


def test_malformed_lines_are_counted_and_a_message_is_never_parsed_as_a_call(parse_log):
    row = format_call(EXECVE, 5, 1, WEB, exit=-13)
    forged = format_record("USER", f"pid=8 uid=1 msg='{format_call(EXECVE, 9, 5, SHELL).strip()}'")
    items = parse_log(row + forged + "damage\n" + row[:150])
    assert (items("program", "outcome"), items.unreadable) == ([(WEB, "failure")], (2, 3))


def test_each_sample_has_an_item_a_process(parse_log, data):
    for path in (data / "formats" / "auditd").iterdir():
        pids = re.findall(r"type=SYSCALL .* pid=(\d+) ", path.read_text())
        items = parse_log(path.read_bytes(), cuts=[1000]).items
        counts = zip(items["pid"], items["calls"].list.len(), strict=True)
        assert sorted(counts) == sorted((int(pid), pids.count(pid)) for pid in set(pids)), path
