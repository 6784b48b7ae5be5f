"""Reads the OCSF events that `hunt` and `scan` print, and a model's stored findings."""

import json

from keenwatch.store import findings
from keenwatch.store.directory import ModelDirectory

LOW_SEVERITY = 2


def parse_events(result):
    return [json.loads(line) for line in result.ok().out.splitlines()]


def list_findings(model):
    with ModelDirectory(model).open_transaction() as db:
        return findings.list_newest(db, limit=1_000)


def select_entity_events(events):
    return [e for e in events if e["unmapped"]["kind"] in ("host_pair", "dns_domain")]


def get_title(event):
    """Return the title without its verdict."""
    return event["finding_info"]["title"].partition(": ")[2]


def get_score(event):
    return event["unmapped"]["score"]


def list_techniques(event):
    attacks = event["finding_info"].get("attacks", [])
    return [attack.get("sub_technique", attack["technique"])["uid"] for attack in attacks]


def find_event(events, text):
    """Return the only event whose title contains `text`."""
    matches = [event for event in events if text in get_title(event)]
    assert len(matches) == 1, list(map(get_title, events))
    return matches[0]
