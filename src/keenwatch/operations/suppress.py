"""`suppress`: rules that silence alerts without changing the model."""

import re
import time
from collections.abc import Sequence
from pathlib import Path

from keenwatch.errors import (
    InvalidArgumentError,
    InvalidRuleError,
    LimitExceededError,
    NotFoundError,
)
from keenwatch.event_types import ENTITY_TYPES
from keenwatch.items import UNKNOWN
from keenwatch.operations.detector import Detector
from keenwatch.store import findings, suppressions
from keenwatch.store.directory import ModelDirectory
from keenwatch.store.findings import OPEN, SUPPRESSED
from keenwatch.store.suppressions import Suppression
from keenwatch.triage.suppression_rules import find_suppressed_findings, parse_terms

MAX_RULES = 1_000
MAX_RULE_CHARACTERS = 1_000  # Including its reason.
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}


def add_suppression(
    model: Path, terms: Sequence[str], duration: str | None = None, reason: str = ""
) -> tuple[int, int]:
    """Add a rule of `FIELD=VALUE` terms. Return its id, and the number of findings it closed."""
    expires = None if duration is None else time.time() + _parse_duration(duration)
    if len(reason) + sum(map(len, terms)) > MAX_RULE_CHARACTERS or not reason.isprintable():
        message = (
            f"a rule and its reason must be one line of at most {MAX_RULE_CHARACTERS:,} characters"
        )
        raise InvalidRuleError(message, field="reason")
    site = Detector.load(model).site
    fields = parse_terms(terms, [*map(type, site.event_types), *ENTITY_TYPES])
    verdicts = [UNKNOWN, *site.list_attacks()]
    if (verdict := fields.get("verdict", UNKNOWN)) not in verdicts:
        message = f"no alert has the verdict {verdict!r}; choose from {', '.join(verdicts)}"
        raise InvalidRuleError(message, field="verdict")
    with ModelDirectory(model).open_transaction(write=True) as db:
        id = suppressions.add_rule(db, fields, expires, reason)
        rules = suppressions.list_active(db)
        if len(rules) > MAX_RULES:
            message = f"there are {MAX_RULES:,} rules already; use networks, or remove some"
            raise LimitExceededError(message, limit=MAX_RULES)
        added = [rule for rule in rules if rule.id == id]
        closed = find_suppressed_findings(db, added)
        findings.set_state(db, closed, SUPPRESSED)
    return id, len(closed)


def remove_suppression(model: Path, id: int) -> int:
    """Remove a rule, and return the number of findings that it reopened."""
    ModelDirectory(model).require_model()
    with ModelDirectory(model).open_transaction(write=True) as db:
        removed = [rule for rule in suppressions.list_active(db) if rule.id == id]
        if not removed:
            raise NotFoundError(
                f"there is no rule {id}; `keenwatch suppress MODEL` lists them", id=id
            )
        suppressions.remove_rule(db, id)
        reopened = find_suppressed_findings(db, removed, SUPPRESSED)
        reopened -= find_suppressed_findings(db, suppressions.list_active(db), SUPPRESSED)
        findings.set_state(db, reopened, OPEN)
    return len(reopened)


def list_suppressions(model: Path) -> list[Suppression]:
    with ModelDirectory(model).open_transaction() as db:
        return suppressions.list_active(db)


def _parse_duration(duration: str) -> int:
    if not (match := re.fullmatch(r"([1-9][0-9]{0,5})([smhdw])", duration)):
        message = f"a duration is a number and s, m, h, d or w, such as 7d; got {duration!r}"
        raise InvalidArgumentError(message)
    return int(match[1]) * _UNIT_SECONDS[match[2]]
