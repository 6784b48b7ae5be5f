import pytest

EVENTS = [
    ("web worker", 7, "<", "epoll_wait", "res=1"),
    ("web worker", 7, ">", "accept", "flags=0"),
    ("web worker", 7, ">", "switch", "next=0"),
    ("cron", 3, ">", "mmap2", ""),
    ("web worker", 7, "<", "accept", "fd=4 data=secret (9) > read"),
    ("web worker", 7, ">", "clone", ""),
    ("web worker", 8, "<", "clone", "res=0 exe=web args= tid=8(web) pid=8(web) ptid=7(web)"),
    ("web worker", 8, ">", "execve", "filename=/bin/sh "),
    ("web worker", 7, "<", "clone", "res=8 exe=web args= tid=7(web) pid=7(web) ptid=1(init)"),
    ("sh", 8, "<", "execve", "res=0 exe=sh args=secret tid=8(sh) pid=8(sh) ptid=7(web worker)"),
    ("sh", 8, ">", "execve", "filename=/nowhere"),
    ("sh", 8, "<", "execve", "res=-2(ENOENT) exe=nowhere"),
    ("sh", 8, ">", "signaldeliver", "sig=9(SIGKILL)"),
    ("sh", 8, ">", "procexit", "status=9"),
]
LAYOUTS = {
    "plain": "{n} 01:51:56.381165049 1 {comm} ({tid}) {way} {call} {info}",
    "pid.tid": "{n} 01:51:56.381165049 1 {comm} (2.{tid}) {way} {call} {info}",
    "epoch": "{n} 1700000000.381165049 1 {comm} ({tid}) {way} {call} {info}",
    "container": "{n} 01:51:56.381165049 1 box (0123456789ab) {comm} ({tid}:1) {way} {call} {info}",
    "LID-DS 2019": "{n} 01:51:56.381165049 1 33 {comm} {tid} {way} {call} {info}",
    "LID-DS 2021": "1700000000381165049 33 2 {comm} {tid} {call} {way} {info}",
}


def format_log(layout, events):
    names = "comm", "tid", "way", "call", "info"
    rows = (dict(zip(names, event, strict=True)) for event in events)
    return "".join(LAYOUTS[layout].format(n=n, **row) + "\n" for n, row in enumerate(rows))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_items(parse_log, layout):
    items = parse_log(format_log(layout, EVENTS) + "damage\n")
    assert (items.sensor, items.unreadable) == ("sysdig", (1, 15))
    assert items("pid", "program", "parent", "calls") == [
        (8, "/bin/sh", "web worker", "execve execve"),
        (7, "web worker", None, "epoll_wait accept clone"),
        (3, "cron", None, "mmap"),
    ]
    dated = layout in ("epoch", "LID-DS 2021")
    assert items("time")[0] == (pytest.approx(1700000000.381, abs=0.01) if dated else None)
    assert b"secret" not in items.stored


@pytest.mark.parametrize(("way", "shell"), [(">", "/bin/sh"), ("<", "sh")])
def test_entries_or_exits_alone_still_show_who_started_a_shell(parse_log, way, shell):
    events = [event for event in EVENTS[:10] if event[2:4] == (way, "execve")]
    assert parse_log(format_log("plain", events))("program", "parent") == [(shell, "web worker")]


def test_the_sample_has_an_item_a_thread(parse_log, data):
    for path in (data / "formats" / "sysdig").iterdir():
        rows = [row.split() for row in path.read_text().splitlines()]
        first = {row[4]: row[6] for row in reversed(rows)}
        calls = {
            int(tid): sum(row[4] == tid and row[6] == ">" for row in rows) + (way == "<")
            for tid, way in first.items()
        }
        items = parse_log(path.read_bytes()).items
        assert sorted(zip(items["pid"], items["calls"].list.len(), strict=True)) == sorted(
            calls.items()
        )
