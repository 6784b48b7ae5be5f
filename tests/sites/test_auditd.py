"""Audit logs as sites usually configure them, with only execve records."""

import random
from itertools import count

import pytest

WEB_USER, ADMIN = 33, 1000
SHELL, SSHD, CRON, WEB = "/usr/bin/dash", "/usr/sbin/sshd", "/usr/sbin/cron", "/usr/sbin/apache2"
TOOLS = [f"/usr/bin/{name}" for name in ("ls", "cat", "grep", "sed", "awk", "find", "date", "id")]
CGI, DUMP = "/usr/bin/php-cgi", "/usr/bin/pg_dump"


class Host:
    def __init__(self, name, seed):
        self.name, self.rng, self.lines = name, random.Random(seed), []
        self.pids, self.time = count(300), 1_767_600_000.0 + seed * 86_400
        self.daemons = {program: self.start_process(program, 1, 0) for program in (SSHD, CRON, WEB)}

    def start_process(self, program, parent, uid):
        pid = next(self.pids)
        self.time += self.rng.expovariate(0.1)
        self.lines.append(
            f"node={self.name} type=SYSCALL msg=audit({self.time:.3f}:{pid}): arch=c000003e "
            f"syscall=59 success=yes exit=0 a0=1 a1=2 a2=3 a3=4 items=2 ppid={parent} pid={pid} "
            f"auid=4294967295 uid={uid} gid={uid} euid={uid} suid={uid} fsuid={uid} egid={uid} "
            f'sgid={uid} fsgid={uid} tty=(none) ses=4294967295 comm="{program.split("/")[-1]}" '
            f'exe="{program}" key="keenwatch"\n'
        )
        return pid

    def run_jobs(self, job_count, tools=TOOLS):
        """Pages served through CGI, and shells from logins and cron that run a few tools."""
        for _ in range(job_count):
            self.start_process(CGI, self.daemons[WEB], WEB_USER)
            daemon, uid = self.rng.choice([(SSHD, ADMIN), (CRON, 0)])
            shell = self.start_process(SHELL, self.daemons[daemon], uid)
            for tool in self.rng.choices(tools, k=self.rng.randint(1, 4)):
                self.start_process(tool, shell, uid)
        return self

    def write_log(self, directory):
        (directory / f"{self.name}.log").write_text("".join(self.lines))
        return directory / f"{self.name}.log"


@pytest.fixture(scope="module")
def model(tmp_path_factory, cli):
    directory = tmp_path_factory.mktemp("audit")
    logs = (
        Host("web1", 0).run_jobs(600).write_log(directory),
        Host("db1", 1).run_jobs(600, [*TOOLS, DUMP]).write_log(directory),
    )
    cli("learn", directory / "model", *logs).ok()
    return directory / "model"


@pytest.fixture
def host():
    """A host that the model has never seen."""
    return Host("web2", 2).run_jobs(100)


@pytest.fixture
def score_by_pid(cli, model, host, tmp_path):
    def score_host():
        rows = cli("score", model, host.run_jobs(100).write_log(tmp_path)).rows()
        return dict(zip(rows["item"].cast(int), rows["verdict"], strict=True))

    return score_host


@pytest.mark.parametrize("uid", [WEB_USER, 0])
def test_a_web_server_that_starts_a_shell_is_flagged(host, score_by_pid, uid):
    cron_shell = host.start_process(SHELL, host.daemons[CRON], 0)
    web_shell = host.start_process(SHELL, host.daemons[WEB], uid)
    verdicts = score_by_pid()
    assert (verdicts[cron_shell], verdicts[web_shell]) == ("normal", "unknown")


def test_a_program_never_seen_is_flagged(host, score_by_pid):
    shell = host.start_process(SHELL, host.daemons[SSHD], ADMIN)
    new_tool = host.start_process("/tmp/new-tool", shell, ADMIN)
    verdicts = score_by_pid()
    assert (verdicts[shell], verdicts[new_tool]) == ("normal", "unknown")


def test_programs_share_a_baseline_across_hosts(host, score_by_pid):
    dump = host.start_process(DUMP, host.start_process(SHELL, host.daemons[CRON], 0), 0)
    verdicts = score_by_pid()
    assert verdicts[dump] == "normal"
    assert sum(verdict != "normal" for verdict in verdicts.values()) <= 0.01 * len(verdicts)
