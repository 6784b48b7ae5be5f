"""Parsing of suppression rules, and their matching against rows."""

import ipaddress
import sqlite3
from collections.abc import Sequence

import polars as pl

from keenwatch.addresses import parse_addresses
from keenwatch.detector.labels import normalize_label
from keenwatch.errors import InvalidRuleError
from keenwatch.event_types import get_event_classes
from keenwatch.items import UNKNOWN
from keenwatch.protocols import EventType
from keenwatch.store.findings import OPEN, load_summaries
from keenwatch.store.suppressions import Suppression


def parse_terms(terms: Sequence[str], event_classes: Sequence[type[EventType]]) -> dict[str, str]:
    """Return `FIELD=VALUE` terms with each value in its canonical spelling.

    One of `event_classes` must have all the fields.
    """
    candidates = [_get_value_types(each) for each in event_classes]
    fields: dict[str, str] = {}
    for term in terms:
        name, _, value = term.partition("=")
        value_types = {field: kind for each in candidates for field, kind in each.items()}
        if name not in value_types or not value or not value.isprintable():
            rule = f"with {', '.join(fields)}, a rule takes" if fields else "a rule is"
            message = f"{rule} FIELD=VALUE, with one of {', '.join(value_types)}; got {term!r}"
            raise InvalidRuleError(message, field=name)
        candidates = [each for each in candidates if name in each]
        if name in fields:
            message = f"{name} is given twice, but all fields must match; add two rules"
            raise InvalidRuleError(message, field=name)
        fields[name] = _normalize_value(name, value, value_types[name])
    return fields


def match_rules(
    rows: pl.DataFrame, rules: Sequence[Suppression], event_class: type[EventType]
) -> pl.Series:
    """Return the id of the first rule that each row matches, or null."""
    value_types = _get_value_types(event_class)
    addresses: dict[str, pl.Series] = {}

    def match_field(name: str, value: str) -> pl.Expr:
        if value_types[name] != "address" or not ("/" in value or ":" in value):
            return pl.col(name) == (int(value) if value_types[name] == "port" else value)
        network = ipaddress.ip_network(value)  # Also for one IPv6 address, which has many forms.
        if (column := f"{name}/{network.version}") not in addresses:
            addresses[column] = parse_addresses(rows[name], network.version)
        low, high = (pl.lit(int(network[end]), pl.UInt128) for end in (0, -1))
        return pl.col(column).is_between(low, high)

    matches = [
        pl.when(*(match_field(name, value) for name, value in rule.fields.items())).then(rule.id)
        for rule in rules
        if rule.fields.keys() <= value_types.keys()
    ]
    rule_id = pl.coalesce(*matches, pl.repeat(None, pl.len(), dtype=pl.Int64))
    return rows.lazy().with_columns(**addresses).select(rule_id).collect().to_series()


def find_suppressed_findings(
    db: sqlite3.Connection, rules: Sequence[Suppression], state: str = OPEN
) -> set[str]:
    """Return the findings in `state` all of whose items match a rule. A varying field is null."""
    ids: set[str] = set()
    for event_class in get_event_classes().values():
        summaries = load_summaries(db, event_class, state)
        ids.update(summaries["id"].filter(match_rules(summaries, rules, event_class).is_not_null()))
    return ids


def _get_value_types(event_class: type[EventType]) -> dict[str, str]:
    columns = (*event_class.keys.entity, *event_class.keys.attributes)
    return {column.name: str(column.value_type) for column in columns} | {"verdict": "label"}


def _normalize_value(name: str, value: str, value_type: str) -> str:
    if value_type == "label":
        return UNKNOWN if value.lower() == UNKNOWN else normalize_label(value)
    if value_type == "name":
        return value.lower().removesuffix(".")
    if value_type == "port":
        if not (value.isdecimal() and len(value) <= 5 and int(value) < 1 << 16):
            raise InvalidRuleError(
                f"{name} must be a number up to 65535; got {value!r}", field=name
            )
        return str(int(value))
    if value_type == "address":
        try:
            network = ipaddress.ip_network(value)
        except ValueError as error:
            message = f"{name} must be an address or a network: {error}"
            raise InvalidRuleError(message, field=name) from None
        return str(network if network.num_addresses > 1 else network.network_address)
    return value
