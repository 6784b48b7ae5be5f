"""Rarity among hosts, by which a fleet's logs are hunted without a baseline."""

import math
from collections import defaultdict

import polars as pl

from keenwatch.event_types.process import patterns, profile
from keenwatch.items import EXECUTE, READ

MIN_HOSTS = 3  # That run a program, for any of its behaviours to be rare.
_OPERATION_SCORES = {READ: 0.5, EXECUTE: 2.0}  # Any other operation has this:
_EFFECT_SCORE = 1.3


def rate_rarity(rows: pl.DataFrame) -> pl.DataFrame:
    """Return each row's `score` and `reason`, by the hosts on which its program does the same."""
    uses = profile.select_uses(rows)
    events = list(profile.iterate_uses(uses))
    grouped: defaultdict[tuple[str, str], list[patterns.Use]] = defaultdict(list)
    program_hosts: defaultdict[str, set[str]] = defaultdict(set)
    for host, program, operation, use in events:
        grouped[program, operation].append(use)
        program_hosts[program].add(host)
    tries = {key: patterns.build_trie(key[1], group) for key, group in grouped.items()}
    keys = [
        (program, operation, patterns.match_object(tries[program, operation], use.names).prefix)
        for _, program, operation, use in events
    ]
    pattern_hosts: defaultdict[object, set[str]] = defaultdict(set)
    for key, (host, *_) in zip(keys, events, strict=True):
        pattern_hosts[key].add(host)
    results = []
    for key in keys:
        count, total = len(pattern_hosts[key]), len(program_hosts[key[0]])
        rarity = min(math.log10(total / count), 2.0)
        score = 1.6 * rarity + _OPERATION_SCORES.get(key[1], _EFFECT_SCORE)
        is_rare = total >= MIN_HOSTS * count
        reason = f"the program does this on {count:,} of the {total:,} hosts that run it"
        results.append((score * is_rare, reason))
    return pl.DataFrame(results, {"score": pl.Float64, "reason": pl.String}, orient="row")
