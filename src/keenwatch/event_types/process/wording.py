"""The titles and reasons of process events."""

from collections.abc import Mapping, Sequence
from typing import Any

from keenwatch.event_types.process import profile
from keenwatch.event_types.process.patterns import ANY_FILE, Match
from keenwatch.event_types.process.profile import Deviation
from keenwatch.items import CHANGE_PRIVILEGE, CONNECT, EXECUTE, LISTEN, READ, WRITE

MAX_LISTED_NAMES = 3

#: The past tense and the past participle of each operation.
_VERBS = {
    EXECUTE: ("executed", "executed"),
    READ: ("read", "read"),
    WRITE: ("wrote", "written"),
    CONNECT: ("connected to", "connected to"),
    LISTEN: ("listened on", "listened on"),
    CHANGE_PRIVILEGE: ("changed to", "changed to"),
}


def get_name(program: str | None) -> str:
    return (program or "an unnamed program").rpartition("/")[2]


def describe_events(events: Sequence[Mapping[str, Any]]) -> str:
    """Return a phrase such as "nginx executed /bin/sh; nginx > sh executed /usr/bin/id on web"."""
    phrases, previous = [], None
    for event in sorted(events, key=lambda event: (event.get("time") or 0, event["line"] or 0)):
        actor = event["lineage"] or get_name(event["program"])
        action = f"{_VERBS[event['operation']][0]} {event['object']}"
        phrases.append(f", {action}" if actor == previous else f"; {actor} {action}")
        previous = actor
    return "".join(phrases)[2:] + (f" on {events[0]['host']}" if events[0]["host"] else "")


def explain_event(event: Mapping[str, Any], deviation: Deviation) -> list[str]:
    past, participle = _VERBS.get(event["operation"], ("used", "used"))
    name, target = get_name(event["program"]), event["object"]
    if deviation.novelty == profile.NEW_PROGRAM:
        contrast = "the program is new here"
    elif deviation.novelty == profile.NEW_OPERATION:
        contrast = f"it has never {participle} anything"
    elif deviation.novelty:
        contrast = _describe_alternatives(deviation.match, participle)
    else:
        contrast = "this was labelled as an attack"
    reasons = [f"{name} {past} {target}{', which failed' * bool(event['failed'])}; {contrast}"]
    if event["operation"] == EXECUTE and event["lineage"]:
        reasons.append(f"{event['lineage']} > {get_name(target)}")
    return reasons


def _describe_alternatives(match: Match, participle: str) -> str:
    """Say what the program has used where the object leaves its profile."""
    prefix, names = "".join(match.prefix), list(match.alternatives)
    if prefix.startswith("port "):
        prefix, scope = "", f"on {prefix[:-1]} "
    else:
        scope = f"under {prefix} " * bool(prefix)
    if len(names) > MAX_LISTED_NAMES:
        return f"{scope}it has only {participle} {len(names):,} other names or patterns"
    return (
        f"{scope}it has only {participle} {' and '.join(_format_pattern(prefix, n) for n in names)}"
    )


def _format_pattern(prefix: str, name: str) -> str:
    if name.startswith("port "):
        return name[:-1].replace("port *-high", "high ports").replace("port *", "low ports")
    return prefix + name.replace(ANY_FILE, "*") + "*" * name.endswith("/")
