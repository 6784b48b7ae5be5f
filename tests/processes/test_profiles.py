"""Findings and labels of process events, through the commands."""

import shutil

import pytest
from jsonschema import validate
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema
from support.events import get_title, list_techniques, parse_events
from support.host_logs import SECRET, SHELL, AuditLog, format_connect, format_open, write_run

import keenwatch
from keenwatch.findings import ocsf

READ_SECRET = format_open("/srv/site/secret/shadow")


@pytest.fixture(scope="module")
def learned(tmp_path_factory, cli):
    directory = tmp_path_factory.mktemp("service")
    for seed in range(8):
        write_run(directory / "logs" / f"run{seed}.strace", seed)
    cli("learn", directory / "model", directory / "logs").ok()
    return directory / "model"


@pytest.fixture
def model(learned, tmp_path):
    return shutil.copytree(learned, tmp_path / "model")


@pytest.fixture
def scan(cli):
    def scan_events(*arguments):
        events = parse_events(cli("scan", *arguments))
        return [event for event in events if event["unmapped"]["kind"] == "process_event"]

    return scan_events


def test_each_action_is_one_finding_with_its_object_and_normal_runs_have_none(
    model, tmp_path, scan
):
    actions = {
        "app.py read /srv/site/secret/shadow": [READ_SECRET] * 5,
        "app.py read /etc/passwd": [format_open("/etc/passwd")],
        "app.py wrote /etc/cron.d/job": [format_open("/etc/cron.d/job", "O_WRONLY")],
        "app.py wrote /srv/site/uploads/x.php": [format_open("/srv/site/uploads/x.php", "O_CREAT")],
        "app.py connected to 10.0.0.9:4444": [format_connect("10.0.0.9", 4444)],
        "app.py connected to 10.0.0.8:5432": [format_connect("10.0.0.8", 5432)],
        "app.py changed to uid 0": ["setuid(0) = 0"],
        "app.py executed /bin/sh; app.py > sh executed /usr/bin/id": SHELL,
    }
    for seed, calls in enumerate([*actions.values(), [], [], []], 20):
        write_run(tmp_path / "logs" / f"run{seed}.strace", seed, *calls)
    events = scan(model, tmp_path / "logs", "--false-alarm-rate", "0.01")
    assert list(map(get_title, events)) == list(actions)
    assert events[0]["count"] == 5
    assert "it has only read /srv/site/pages/*" in events[0]["message"]
    assert [list_techniques(events[index]) for index in (2, 7)] == [["T1053.003"], ["T1059.004"]]
    evidence = events[7]["evidences"][0]
    assert evidence["process"]["parent_process"]["name"] == evidence["actor"]["process"]["name"]
    schema = OcsfJsonSchemaEmbedded(get_ocsf_schema(ocsf.SCHEMA_VERSION))
    for event in events:
        validate(event, schema.get_class_schema("detection_finding"))
    assert SECRET not in str(events)
    assert not any(SECRET.encode() in file.read_bytes() for file in model.rglob("*.*"))


def test_a_new_endpoint_is_one_group_and_one_label_clears_only_it(model, tmp_path, scan):
    def write_report_run(directory, seed, *actions):
        report = format_open(f"/srv/site/reports/{'z' * seed}.csv", "O_WRONLY")
        path = tmp_path / directory / f"run{seed}.strace"
        return write_run(path, seed, format_open("/srv/site/report.tmpl"), report, *actions)

    for seed in (20, 21, 22):
        write_report_run("first", seed)
    write_run(tmp_path / "first" / "shell.strace", 23, *SHELL)
    assert len(scan(model, tmp_path / "first")) == 4
    (group,) = [group for group in keenwatch.review(model) if "report" in group.description]
    assert keenwatch.label(model, group.id, "normal").closed == 3
    fresh = write_report_run("later", 30), write_report_run("later", 31, READ_SECRET)
    assert list(map(get_title, scan(model, *fresh))) == ["app.py read /srv/site/secret/shadow"]
    keenwatch.unlabel(model, group.id)
    assert len(scan(model, write_report_run("last", 40))) == 1


def test_an_attack_label_names_a_repeat_and_learn_withholds_an_open_finding(
    model, tmp_path, scan, cli
):
    first = write_run(tmp_path / "first.strace", 20, READ_SECRET)
    scan(model, first)
    cli("learn", model, first).ok()
    assert len(scan(model, write_run(tmp_path / "second.strace", 21, READ_SECRET))) == 1
    (group,) = [group for group in keenwatch.review(model) if "shadow" in group.description]
    keenwatch.label(model, group.id, "theft")
    (event,) = scan(model, write_run(tmp_path / "third.strace", 22, READ_SECRET))
    assert event["unmapped"]["verdict"] == "theft"
    cli("suppress", model, "object=/srv/site/secret/shadow").ok()
    assert scan(model, write_run(tmp_path / "fourth.strace", 23, READ_SECRET)) == []


def build_fleet(start):
    log = AuditLog(start).add_session("build", 100, "ls", "curl", "gcc", "make")
    for number in range(9):
        log.add_session(f"db{number}", 100, "ls", "psql", *["pg_dump"] * (number < 5))
    return log


def test_a_build_host_excuses_nothing_on_a_database_host(tmp_path, scan, cli):
    cli("learn", tmp_path / "model", build_fleet(1_800_000_000).write(tmp_path / "a.log")).ok()
    log = build_fleet(1_800_090_000).add_session("db2", 500, "curl")
    log.add_session("db20", 500, "psql").add_session("db21", 500, "gcc")
    log.add_session("other", 500, "gcc", "psql")
    assert list(map(get_title, scan(tmp_path / "model", log.write(tmp_path / "b.log")))) == [
        "sshd > bash executed /usr/bin/curl on db2",
        "sshd > bash executed /usr/bin/gcc on db21",
    ]


def test_hunt_lists_what_few_hosts_do(tmp_path, cli):
    log = build_fleet(1_800_000_000).add_session("db2", 500, "nc").write(tmp_path / "a.log")
    events = parse_events(cli("hunt", log, "--report", tmp_path / "report.html"))
    assert {get_title(event).rpartition(" on ")[2] for event in events} == {"db2", "build"}
    assert all("on 1 of the 10 hosts that run it" in event["message"] for event in events)
    assert "/usr/bin/nc" in (tmp_path / "report.html").read_text()
