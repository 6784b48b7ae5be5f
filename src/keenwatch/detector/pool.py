"""The pool: one-class models of normal items, matched by key."""

from collections.abc import Container
from dataclasses import replace
from typing import Self

import numpy as np
import polars as pl
from msgspec import field

from keenwatch.detector.config import PoolConfig
from keenwatch.protocols import EventType, PoolMember, TrainingData, Workers
from keenwatch.records import Record


class Pool(Record):
    """Standing members learn every block and always vote.

    A block member learns one block. It votes only if Boolean fusion selects it, and is pruned
    after `max_idle_blocks` consecutive blocks without selection.
    """

    members: dict[str, PoolMember] = field(name="members", default={})
    block_members: dict[str, PoolMember] = field(name="block_members", default={})
    idle_blocks: dict[str, int] = field(name="idle_blocks", default={})

    def partial_fit(
        self,
        data: TrainingData,
        block: int,
        config: PoolConfig,
        rng: np.random.Generator,
        workers: Workers,
    ) -> Self:
        """Update the event type's standing members, and add its block members for `block`."""
        sample = data.new_rows[rng.permutation(len(data.new_rows))[: config.block_sample_items]]
        block_data = TrainingData(data.event_type, sample, sample, 1.0)
        unfitted = data.event_type.block_members
        futures = {
            f"{member.get_key()}.{block}.{index}": workers.submit_remote(
                member.partial_fit, block_data, member_rng
            )
            for index, (member, member_rng) in enumerate(
                zip(unfitted, rng.spawn(len(unfitted)), strict=True)
            )
        }
        # A member that a release adds to an existing pool catches up from the replay buffer.
        initial_data = replace(data, new_rows=data.replay_rows) if self.members else data
        members = {}
        for member in data.event_type.members:
            if (key := member.get_key()) in self.members:
                members[key] = self.members[key].partial_fit(data, rng)
            else:
                members[key] = member.partial_fit(initial_data, rng)
        added = {key: future.result() for key, future in futures.items()}
        return type(self)(members, self.block_members | added, self.idle_blocks)

    def prune_members(self, selected: Container[str], config: PoolConfig) -> Self:
        """Count one block toward the lifetime of each block member that is not `selected`."""
        idle_blocks = {
            key: 0 if key in selected else self.idle_blocks.get(key, 0) + 1
            for key in self.block_members
        }
        kept = {key: count for key, count in idle_blocks.items() if count < config.max_idle_blocks}
        return type(self)(self.members, {key: self.block_members[key] for key in kept}, kept)


def fit_standing_members(
    event_type: EventType, rows: pl.DataFrame, rng: np.random.Generator
) -> Pool:
    """Return a pool of the event type's standing members, fitted to `rows` alone."""
    data = TrainingData(event_type, rows, rows, 1.0)
    return Pool({member.get_key(): member.partial_fit(data, rng) for member in event_type.members})
