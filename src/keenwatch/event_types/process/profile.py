"""The pool member that knows what each program does on hosts of each role."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from msgspec import field
from msgspec.structs import replace

from keenwatch.arrays import AnyArray
from keenwatch.event_types.process import patterns
from keenwatch.event_types.process.patterns import Match, Trie, Use, mask_numbers
from keenwatch.event_types.process.roles import FLEET, assign_roles, find_role
from keenwatch.items import EXECUTE, READ
from keenwatch.protocols import TrainingData
from keenwatch.records import Record

ANY_PROGRAM, UNNAMED_PROGRAM = "*", ""
OCCASION_SECONDS, OCCASION_LINES = 2.0, 1_000  # The second is for logs without times.
BEHAVIOUR = ["host", "program", "operation", "object"]  # The columns that determine a score.

#: What is new about an event, with its score.
NEW_NAME, NEW_DIRECTORY, NEW_OPERATION, NEW_PROGRAM = "name", "directory", "operation", "program"
_SCORES = {NEW_NAME: 3.6, NEW_DIRECTORY: 4.1, NEW_OPERATION: 4.5, NEW_PROGRAM: 3.2}
_OPERATION_SCORES = {READ: 0.0, EXECUTE: 1.2}  # Added to those. Any other operation adds this:
_EFFECT_SCORE = 0.5


class Deviation(NamedTuple):
    novelty: str | None  # None for a known behaviour.
    match: Match  # In the program's own profile, if it has one for the operation.


class ProfileMember(Record, tag="process.profile"):
    max_uses: int = 200_000  # Beyond this, the least recently used objects are forgotten.
    #: The first and the last use of each behaviour, the oldest first.
    uses: pl.LazyFrame = field(name="uses", default=pl.LazyFrame())
    roles: dict[str, str] = field(name="roles", default={})  # By host.
    #: By role, program and operation.
    tries: dict[str, dict[str, dict[str, Trie]]] = field(name="tries", default={})

    def partial_fit(self, data: TrainingData, rng: np.random.Generator) -> Self:
        uses = pl.concat([self.uses.collect(), select_uses(data.new_rows)], how="diagonal")
        behaviour = pl.struct(BEHAVIOUR)
        uses = uses.filter(behaviour.is_first_distinct() | behaviour.is_last_distinct())
        last_index = pl.int_range(pl.len()).max().over(BEHAVIOUR)
        uses = uses.filter(last_index.rank("ordinal", descending=True) <= self.max_uses)
        roles = assign_roles(list_programs(uses))
        return replace(self, uses=uses.lazy(), roles=roles, tries=build_tries(uses, roles))

    def score_samples(self, features: Any) -> dict[str, AnyArray]:
        behaviours = features.behaviours.unique(maintain_order=True)
        scores = pl.Series("score", [self._score(*row) for row in behaviours.rows()], pl.Float64)
        joined = features.behaviours.join(
            behaviours.with_columns(scores), BEHAVIOUR, "left", maintain_order="left"
        )
        return {"deviation": joined["score"].to_numpy()}

    def find_deviation(self, host: str, program: str, operation: str, target: str) -> Deviation:
        """What the log attributes to no program is compared with all, and may be any's."""
        if host not in self._role_cache:
            self._role_cache[host] = find_role(self.roles, host)
        profiles, names = (
            self.tries[self._role_cache[host]],
            patterns.split_object(operation, target),
        )
        program = mask_numbers(program)

        def match_program(name: str) -> Match:
            return patterns.match_object(profiles.get(name, {}).get(operation, {}), names)

        is_new = program not in profiles or program == UNNAMED_PROGRAM
        match = match_program(ANY_PROGRAM if is_new else program)
        if not (is_new or operation in profiles[program]):
            return Deviation(NEW_OPERATION, match)
        if match.is_known or match_program(UNNAMED_PROGRAM).is_known:
            return Deviation(None, match)
        if is_new and program != UNNAMED_PROGRAM:
            return Deviation(NEW_PROGRAM, match)
        return Deviation(NEW_NAME if len(match.prefix) == len(names) - 1 else NEW_DIRECTORY, match)

    @cached_property
    def _role_cache(self) -> dict[str, str]:
        return {}

    def _score(self, host: str, program: str, operation: str, target: str) -> float:
        if not self.tries or not (
            novelty := self.find_deviation(host, program, operation, target)[0]
        ):
            return 0.0
        return _SCORES[novelty] + _OPERATION_SCORES.get(operation, _EFFECT_SCORE)


def select_behaviours(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.select(pl.col(BEHAVIOUR).fill_null(""))


def select_uses(rows: pl.DataFrame) -> pl.DataFrame:
    period = pl.coalesce(pl.col("time") // OCCASION_SECONDS, pl.col("line") // OCCASION_LINES)
    return rows.select(
        pl.col(BEHAVIOUR).fill_null(""),
        tree=pl.concat_str("host", "tree", separator=" ", ignore_nulls=True),
        period=period.cast(pl.Int64, strict=False).fill_null(0),
    )


def list_programs(uses: pl.DataFrame) -> dict[str, set[str]]:
    """Return the programs that act or are executed on each host."""
    programs: defaultdict[str, set[str]] = defaultdict(set)
    executed = uses.filter(operation=EXECUTE).select("host", program="object")
    for host, program in pl.concat([uses.select("host", "program"), executed]).unique().rows():
        programs[host].add(mask_numbers(program))
    return programs


def build_tries(uses: pl.DataFrame, roles: dict[str, str]) -> dict[str, dict[str, dict[str, Trie]]]:
    """Return the tries by role, program and operation. One role needs no `FLEET` beside it."""
    has_fleet = len(set(roles.values())) > 1
    grouped: defaultdict[tuple[str, str, str], list[Use]] = defaultdict(list)
    tries: dict[str, dict[str, dict[str, Trie]]] = {}
    for host, program, operation, use in iterate_uses(uses):
        for role in (roles[host], FLEET)[: 1 + has_fleet]:
            profiles = tries.setdefault(role, {})
            grouped[role, program, operation].append(use)
            grouped[role, ANY_PROGRAM, operation].append(use)
    for (role, program, operation), group in sorted(grouped.items()):
        profiles = tries[role]
        profiles.setdefault(program, {})[operation] = patterns.build_trie(operation, group)
    return tries


def iterate_uses(uses: pl.DataFrame) -> Iterator[tuple[str, str, str, Use]]:
    occasions: dict[tuple[str, int], int] = {}
    for host, program, operation, target, tree, period in uses.iter_rows():
        occasion = occasions.setdefault((tree, period), len(occasions))
        use = Use(patterns.split_object(operation, target), tree, occasion)
        yield host, mask_numbers(program), operation, use
