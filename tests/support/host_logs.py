"""Writes small strace and audit logs with arguments."""

import random
from itertools import count

START = 1_800_000_000
SECRET = "hunter2-planted"
PAGES = ["index", "about", "news", "shop"]


def format_open(path, flags="O_RDONLY", result="3"):
    return f'openat(AT_FDCWD, "{path}", {flags}) = {result}'


def format_connect(address, port):
    peer = f'{{sa_family=AF_INET, sin_port=htons({port}), sin_addr=inet_addr("{address}")}}'
    return f"connect(4, {peer}, 16) = 0"


def format_exec(program):
    return f'execve("{program}", ["x", "{SECRET}"], ["TOKEN={SECRET}"]) = 0'


def write_run(path, seed, *actions):
    """Write one run of a web service. An action is a call, or a child's number and its call."""
    rng, pid = random.Random(seed), 1_000 + 10 * seed
    calls = [format_exec("/srv/app.py"), format_open("/etc/app.conf")]
    for page in rng.sample(PAGES, len(PAGES)):
        upload = "".join(rng.choices("ghijklmnop", k=rng.randint(5, 12)))
        calls += [format_open(f"/srv/site/pages/{page}.html"), f'write(3, "{SECRET}", 15) = 15']
        calls += [format_open(f"/srv/site/uploads/{upload}.bin", "O_WRONLY|O_CREAT")]
        calls += [format_open(f"/proc/{pid}/status"), format_connect("10.0.0.9", 5432)]
    lines = []
    for index, action in enumerate([*calls, *actions]):
        child, call = action if isinstance(action, tuple) else (0, action)
        call = call.replace("CHILD+1", str(pid + child + 1))
        lines.append(f"{pid + child} {START + 600 * seed + index / 100:.6f} {call}\n")
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(lines))
    return path


#: A shell that runs `id`.
SHELL = (
    "vfork() = CHILD+1",
    (1, format_exec("/bin/sh")),
    (1, "vfork() = CHILD+1"),
    (2, format_exec("/usr/bin/id")),
)


class AuditLog:
    def __init__(self, start=START):
        self.lines, self._serials, self._start = [], count(1), start

    def add_call(self, host, number, pid, ppid, exe, *records, arguments="0 0 0", result=0):
        serial = next(self._serials)
        a0, a1, a2 = arguments.split()
        call = (
            f"SYSCALL arch=c000003e syscall={number} success={'no' if result < 0 else 'yes'} "
            f"exit={result} a0={a0} a1={a1} a2={a2} a3=0 items=1 ppid={ppid} pid={pid} auid=0 "
            f'uid=33 gid=33 euid=33 suid=33 fsuid=33 ses=1 comm="x" exe="{exe}" key=(null)'
        )
        for record in (call, *records, f"PROCTITLE proctitle={SECRET.encode().hex().upper()}"):
            kind, _, fields = record.partition(" ")
            stamp = f"{self._start + serial}.000:{serial}"
            self.lines.append(f"node={host} type={kind} msg=audit({stamp}): {fields}\n")
        return self

    def add_exec(self, host, pid, ppid, exe):
        arguments = f'EXECVE argc=2 a0="x" a1="{SECRET}"'
        return self.add_call(host, 59, pid, ppid, exe, arguments, f'PATH item=0 name="{exe}"')

    def add_session(self, host, pid, *programs):
        """Add a login shell that runs `programs`."""
        self.add_exec(host, pid, 1, "/usr/sbin/sshd").add_exec(host, pid + 1, pid, "/bin/bash")
        for offset, program in enumerate(programs, 2):
            self.add_exec(host, pid + offset, pid + 1, f"/usr/bin/{program}")
        return self

    def write(self, path):
        path.parent.mkdir(exist_ok=True)
        path.write_text("".join(self.lines))
        return path
