"""Logs with `SECRET` in every field that holds an argument or a payload."""

from readers.flow_samples import eve_event

SECRET = "hunter2"

STRACE = f"""\
10:00:00.1 execve("/bin/sh", ["sh", "-c", "{SECRET}"], 0x7ffc /* 9 vars */) = 0
10:00:00.2 write(1</dev/pts/0>, "{SECRET}\\n", 8) = 8 <0.000020>
10:00:00.3 clone(child_stack=NULL, flags=SIGCHLDstrace: Process 8 attached
, child_tidptr=0x7f) = 8
[pid     8] 10:00:00.4 execveat(3, "", ["{SECRET}"], 0x1, AT_EMPTY_PATH <unfinished ...>
[pid     7] 10:00:00.5 read(0,  <unfinished ...>
[pid     8] 10:00:00.6 <... execveat resumed>) = 0
[pid     7] 10:00:00.7 <... read resumed>"{SECRET}", 64) = 7
[pid     8] 10:00:00.8 execve(0x7f12, ["{SECRET}"], NULL) = 0
[pid     8] 10:00:00.8 lseek(3, 0, SEEK_SET) = 0
[pid     8] 10:00:00.9 +++ exited with 0 +++
10:00:01.0 --- SIGCHLD {{si_signo=SIGCHLD, si_pid=8}} ---
10:00:01.1 exit_group(0) = ?
"""
AUDITD = "".join(
    f"node=web type={kind} msg=audit(1700000000.250:7): {body}\n"
    for kind, body in [
        ("EXECVE", f'argc=3 a0="mysql" a1="-p{SECRET}" a2={SECRET.encode().hex().upper()}'),
        ("PROCTITLE", f'proctitle="{SECRET}"'),
        ("SYSTEM_BOOT", 'pid=1 uid=0 msg=\'comm="init" exe="/sbin/init" res=success\''),
        ("USER_CMD", f'pid=5 uid=0 msg=\'cmd="{SECRET}" exe="/bin/sudo" res=success\''),
        (
            "SYSCALL",
            "arch=c000003e syscall=59 success=yes exit=0 a0=1 items=2 ppid=5 pid=6 auid=1 uid=33 "
            'gid=33 euid=0 suid=0 tty=(none) comm="sh" exe=2F612062 key=(null)\x1dARCH=x86_64',
        ),
    ]
)
_EVENTS = [
    ("web worker", 7, ">", "read", "fd=4 size=64"),
    ("web worker", 7, "<", "read", f"res=7 data={SECRET} (9) > read 9 > read >"),
    ("web worker", "<NA>", "<", "read", f"res=7 data={SECRET} (9) > read 9 > read >"),
    ("web", 8, "<", "clone", f"res=0 exe=web args={SECRET} tid=8(web) pid=8(web) ptid=7(web)"),
    ("web", 8, ">", "execve", "filename=/bin/sh "),
    ("sh", 8, "<", "execve", f"res=0 args={SECRET} tid=8(sh) pid=8(sh) ptid=7(web) env={SECRET}"),
    ("sh", 8, ">", "procexit", "status=9"),
]
SYSDIG, *LID_DS = (
    "".join(layout.format(*event) + "\n" for event in _EVENTS)
    for layout in (
        "1 01:51:56.381165049 1 {0} ({1}) {2} {3} {4}",
        "1 01:51:56.381165049 1 33 {0} {1} {2} {3} {4}",
        "1700000000381165049 33 2 {0} {1} {3} {2} {4}",
    )
)
_HTTP = {"url": f"/?key={SECRET}", "http_user_agent": SECRET, "request_body": SECRET, "length": 5}
EVENTS = [
    {"payload_printable": SECRET} | eve_event(event_type="alert", http=_HTTP),
    eve_event(event_type="http", http=_HTTP),
    eve_event(http=_HTTP, tcp={"tcp_flags_ts": "1b", "tcp_flags_tc": "14"}),
]
PAYLOADS = (
    f'bytes,http.url,payload,site\n60,/?key={SECRET},"{SECRET},\n{SECRET}",Rome\n70,/,,Oslo\n'
)
