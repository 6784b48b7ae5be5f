"""How calls become items, compared with a reference implementation."""

import random

import pytest

from keenwatch.items import ORIGIN_SCHEMAS, TRACE_SCHEMA
from keenwatch.readers import Position, advance

NOON = 1_700_000_000


def segment_reference(events):
    """Cut (line, pid, time, call) events one at a time. Times never run backwards here."""
    held, done, named = {}, [], set()

    def close(pids):
        for pid in sorted(pids, key=lambda pid: held[pid]["line"]):
            item = held.pop(pid)
            name = f"{pid}@{item['line']}" if pid in named else str(pid)
            named.add(pid)
            done.append((name, item["line"], " ".join(item["calls"])))

    for line, pid, time, call in events:
        close([p for p, item in held.items() if item["line"] + 250_000 < line])
        over = {
            p for p, i in held.items() if time > i["last_time"] + 60 or i["line"] + 250_000 == line
        }
        if pid in held and (pid in over or call == "execve"):
            close(over | {pid})
            over = set()
        item = held.setdefault(pid, {"line": line, "calls": []})
        item["calls"].append(call)
        item["last_time"] = time
        close(over | ({pid} if call == "exit_group" or len(item["calls"]) == 5000 else set()))
    close(list(held))
    return done


def draw_cuts(rng, log):
    return rng.sample(range(len(log)), min(len(log), 6))


@pytest.mark.parametrize("seed", range(8))
def test_timed_calls_match_the_reference_segmentation(parse_log, seed):
    rng, events, time = random.Random(seed), [], NOON
    for _ in range(80):
        time += rng.choice([0, 0, 0, 0, 1, 20, 60, 61, 5000])
        pid, call = rng.randint(1, 4), rng.choice(["read", "write", "execve", "exit_group"])
        for _ in range(rng.choice([1] * 40 + [2500, 5000]) if call == "read" else 1):
            events.append((len(events) + 1, pid, time, call))
    log = "".join(f"{pid} {time}.0 {call}() = 0\n" for _, pid, time, call in events)
    assert parse_log(log, cuts=draw_cuts(rng, log))("item", "line", "calls") == segment_reference(
        events
    )


@pytest.mark.parametrize("seed", range(5))
def test_untimed_calls_match_the_reference_segmentation(parse_log, seed):
    rng, events, line, log = random.Random(seed), [], 0, []
    for _ in range(40):
        pid, blank = rng.randint(1, 5), rng.choice([0] * 6 + [124_999, 249_999]) if line else 0
        line += blank
        log.append("\n" * blank)
        for _ in range(rng.choice([1, 1, 3, 2600])):
            line += 1
            events.append((line, pid, 0, str(rng.randrange(300))))
            log.append(f"{pid} {events[-1][3]}\n")
    log = "".join(log)
    items = parse_log(log, format="unm", cuts=draw_cuts(rng, log))
    assert items("item", "line", "calls") == segment_reference(events)
    assert dict(items.items.schema) == ORIGIN_SCHEMAS["traces"] | TRACE_SCHEMA


@pytest.mark.parametrize("outlying", [NOON + 10**8, NOON + 90, 10**400, NOON - 10**8], ids=range(4))
def test_one_outlying_timestamp_is_clamped(parse_log, outlying):
    rows = [(1, NOON), (2, NOON), (3, outlying), (1, NOON + 1), (2, NOON + 1), (3, NOON + 1)]
    items = parse_log("".join(f"{pid} {time}.0 read() = 0\n" for pid, time in rows))
    assert items("calls") == ["read read"] * 3
    assert all(NOON <= time <= NOON + 1 for time in items("time"))


def test_logs_joined_out_of_order_keep_their_own_gaps(parse_log):
    times = [NOON + 9000] * 2 + [NOON] * 2 + [NOON + 100] * 2
    items = parse_log("".join(f"7 {time}.0 read() = 0\n" for time in times))
    assert items("line", "time") == [(1, NOON + 9000), (3, NOON), (5, NOON + 100)]


def test_an_item_is_returned_as_soon_as_it_closes():
    log = f"1 {NOON}.0 read() = 0\n2 {NOON}.1 exit_group(0) = ?\n"
    step = advance("log", log.encode(), Position(), idle=True)
    assert step.batch.rows["item"].to_list() == ["2"]
    later = f"3 {NOON + 61}.0 read() = 0\n" * 2
    assert advance("log", later.encode(), step.position).batch.rows["item"].to_list() == ["1"]


def test_state_size_is_bounded_with_unique_pids():
    position, sizes, names = Position(), [], []
    for start in range(0, 1_000_000, 200_000):
        log = "".join(f"{row // 2} 5\n" for row in range(start, start + 200_000))
        step = advance("log", log.encode(), position)
        position = step.position
        sizes.append(len(position.to_bytes()))
        names += step.batch.rows["item"].to_list() if step.batch else []
    assert sizes[-1] <= sizes[2] * 1.01
    assert len(set(names)) == len(names) > 370_000
