"""Registered domains, by the Public Suffix List."""

from functools import cache
from pathlib import Path

import polars as pl
from publicsuffixlist import PSLFILE, PublicSuffixList


def find_registered_domains(names: pl.Series) -> pl.Series:
    """Return each name's registered domain, or null for a public suffix or a single label.

    >>> names = pl.Series(["a.b.example.com", "www.example.co.uk", "co.uk", "printer"])
    >>> find_registered_domains(names).to_list()
    ['example.com', 'example.co.uk', None, None]
    """
    suffixes, rule_tails, wildcard_parents = _load_rules()
    domains = names.str.extract(r"([^.]+\.[^.]+)$")
    # The library is called for each name, so only where a rule of several labels can apply.
    is_deep = domains.is_in(rule_tails) | get_top_level_domains(domains).is_in(wildcard_parents)
    if len(indices := is_deep.arg_true()):
        distinct = names[indices].unique()
        results = pl.Series([suffixes.privatesuffix(name) for name in distinct], dtype=pl.String)
        domains.scatter(indices, names[indices].replace_strict(distinct, results))
    return domains


def get_top_level_domains(names: pl.Series) -> pl.Series:
    return names.str.extract(r"([^.]+)$")


@cache
def list_top_level_domains() -> pl.Series:
    """Return the public top-level domains, as one list."""
    return get_top_level_domains(_read_rules()).unique().implode()


@cache
def _read_rules() -> pl.Series:
    lines = Path(PSLFILE).read_text("utf-8").splitlines()
    rules = (line for line in lines if line and not line.startswith("//"))
    return pl.Series([rule if rule.isascii() else _encode_rule(rule) for rule in rules])


def _encode_rule(rule: str) -> str:
    labels = rule.split(".")
    return ".".join(x if x.isascii() else "xn--" + x.encode("punycode").decode() for x in labels)


@cache
def _load_rules() -> tuple[PublicSuffixList, pl.Series, pl.Series]:
    rules = _read_rules()
    tails = rules.str.extract(r"([^.!]+\.[^.]+)$").drop_nulls().unique()
    parents = tails.filter(tails.str.starts_with("*.")).str.slice(2)
    return (
        PublicSuffixList(rules.to_list(), accept_encoded_idn=False),
        tails.implode(),
        parents.implode(),
    )
