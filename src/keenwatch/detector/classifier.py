"""The known-attack classifier: Learn++ over all labels, with an open-set region for each."""

from functools import partial
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from msgspec import field

from keenwatch.arrays import BoolArray, Float32Array, FloatArray, IndexArray
from keenwatch.detector.batching import embed_rows
from keenwatch.detector.columns import FIT, REVIEW, Replay
from keenwatch.detector.config import ClassifierConfig, DetectorConfig, OpenSetConfig
from keenwatch.detector.open_set import Region
from keenwatch.items import NORMAL
from keenwatch.learners import kmeans, learnpp
from keenwatch.learners.forest import Forest
from keenwatch.protocols import EventType, Workers
from keenwatch.records import Record


class Support(NamedTuple):
    by_label: FloatArray  # The newest voters' shares, with shape (item_count, label_count).
    #: The lowest share of normal in any generation, so a new label withdraws no earlier alert.
    normal: FloatArray
    base_normal: FloatArray  # The share of normal in the oldest generation, which no label changes.


class Classifier(Record):
    labels: tuple[str, ...] = field(name="labels", default=(NORMAL,))  # Normal is always first.
    voters: tuple[Forest, ...] = field(name="voters", default=())
    weights: tuple[float, ...] = field(name="weights", default=())
    #: The voters of each block since the last one with normal items, by their number, oldest first.
    generation_sizes: tuple[int, ...] = field(name="generation_sizes", default=())
    regions: dict[str, Region] = field(name="regions", default={})
    #: Whether `max_minor_support` applies. A stored classifier keeps its verdicts until it learns.
    uses_minor_support: bool = field(name="uses_minor_support", default=False)

    def partial_fit(
        self,
        buffer: pl.DataFrame,
        event_type: EventType,
        config: DetectorConfig,
        rng: np.random.Generator,
        workers: Workers,
    ) -> Self | None:
        """Add voters trained on new and replayed items. Return None if there is no attack."""
        parameters = config.classifier
        rows = _select_training_rows(buffer, parameters, rng)
        if rows is None:
            return None
        present = set(rows["label"].unique())
        # If a label was corrected away, the old voters must not vote for it.
        old = self if present.issuperset(self.labels[1:]) else type(self)()
        names = old.labels + tuple(sorted(present - set(old.labels)))
        labels = rows["label"].cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int64)
        points = embed_rows(event_type, rows)

        is_hard = (rows[Replay.role] == REVIEW).to_numpy()
        if old.voters:
            is_hard = is_hard | (
                old.compute_support(points, parameters).by_label.argmax(axis=1) != labels
            )
        item_weights = np.where(is_hard, parameters.hard_item_weight, 1.0)
        item_weights /= np.sqrt(np.bincount(labels)[labels])
        fit_forest = partial(
            Forest.fit,
            mapper=workers.map_nested,
            tree_count=parameters.tree_count,
            max_leaves=parameters.max_leaves,
            max_split_trials=parameters.max_split_trials,
        )
        voters, weights = learnpp.fit_voters(
            points,
            labels,
            item_weights,
            fit_forest,
            vote=learnpp.combine_by_consultation,
            rounds=parameters.voters_per_block,
            draws=parameters.draws,
            rng=rng,
        )
        if not voters:  # Most items are inseparable, but some labels may still be distinct.
            repeats = np.ceil(parameters.draws * item_weights / item_weights.sum()).astype(np.int64)
            voters = [fit_forest(points, labels, repeats, int(rng.integers(2**31)))]
            weights = [parameters.fallback_voter_weight]
        has_new_normal = (rows[Replay.block] == rows[Replay.block].max()).filter(labels == 0).any()
        sizes = (*(() if has_new_normal else old.generation_sizes), len(voters))
        sizes = sizes[-parameters.max_generations :]
        voters = [*old.voters, *voters]
        weights = [*(parameters.old_voter_decay * weight for weight in old.weights), *weights]
        kept = learnpp.select_newest_voters(
            voters, max(parameters.max_voters_per_label, sum(sizes))
        )
        regions = {
            names[label]: Region.fit(points[labels == label], config.open_set, rng)
            for label in np.unique(labels)
        }
        voters, weights = [voters[i] for i in kept], [weights[i] for i in kept]
        return type(self)(
            names, tuple(voters), tuple(weights), sizes, regions, uses_minor_support=True
        )

    @property
    def attack_regions(self) -> dict[int, Region]:
        """The regions of the attacks, by index in `labels`."""
        regions = self.regions.items()
        return {self.labels.index(name): region for name, region in regions if name != NORMAL}

    def compute_support(self, points: Float32Array, config: ClassifierConfig) -> Support:
        ballots = learnpp.collect_ballots(self.voters, self.weights, points)
        newest = learnpp.select_newest_voters(self.voters, config.max_voters_per_label)
        by_label = learnpp.combine_by_consultation([ballots[i] for i in newest], len(self.labels))
        normal = base_normal = by_label[:, 0]
        end = len(ballots)
        for size in reversed(self.generation_sizes):
            generation, end = ballots[end - size : end], end - size
            votes = sum(
                weight * shares[:, 0] * (classes[0] == 0) for classes, weight, shares in generation
            )
            base_normal = np.divide(votes, sum(weight for _, weight, _ in generation))
            normal = np.minimum(normal, base_normal)
        return Support(by_label, normal, base_normal)

    def find_closest_attack(
        self, points: Float32Array, support: FloatArray, config: OpenSetConfig
    ) -> IndexArray:
        """Return the attack with the most support or, if none has any, the nearest one."""
        closest, has_vote = np.ones(len(points), np.int64), support[:, 1:].any(axis=1)
        closest[has_vote] += support[has_vote, 1:].argmax(axis=1)
        regions = self.attack_regions
        if len(regions) > 1 and not has_vote.all():
            prototypes = [each.prototypes[: config.closest_prototypes] for each in regions.values()]
            owners = np.repeat(list(regions), list(map(len, prototypes)))
            nearest, _ = kmeans.find_nearest(points, np.vstack(prototypes))
            closest = np.where(has_vote, closest, owners[nearest])
        return closest

    def confirm_names(
        self, points: Float32Array, labels: IndexArray, support: FloatArray, config: OpenSetConfig
    ) -> BoolArray:
        """Return whether each item takes its label as a name, given the `support` of all labels.

        A new family draws votes to several of its relatives and lies among them. A known attack
        shares its votes only with normal items or with one similar attack, or else is much nearer
        to its label than to any other attack.
        """
        is_named = self.match_regions(points, labels, config)
        if not self.generation_sizes:  # A classifier of format 1 names by its regions alone.
            return is_named
        own_support = support[np.arange(len(labels)), labels]
        is_named &= own_support >= config.min_name_support
        divided = np.flatnonzero(is_named & (own_support < config.confident_support))
        if self.uses_minor_support:
            minor_support = np.sort(support[divided, 1:], axis=1)[:, :-2].sum(axis=1)
            is_spread = minor_support > config.max_minor_support
            divided = divided[is_spread | (support[divided, 0] > config.max_normal_support)]
        if len(divided):
            distances = np.full((len(self.labels), len(divided)), np.inf)
            for label, region in self.attack_regions.items():
                distances[label] = region.compute_distances(points[divided])
            own = labels[divided], np.arange(len(divided))
            own_distances, distances[own] = distances[own], np.inf
            is_named[divided] = own_distances <= config.rival_distance_ratio * distances.min(axis=0)
        return is_named

    def match_regions(
        self, points: Float32Array, labels: IndexArray, config: OpenSetConfig
    ) -> BoolArray:
        """Return whether each item is in its label's region or much nearer to it than to normal."""
        matches = np.zeros(len(points), bool)
        for label, region in self.attack_regions.items():
            indices = np.flatnonzero(labels == label)
            distances = region.compute_distances(points[indices]) if len(indices) else np.empty(0)
            is_far = distances > region.radius
            if NORMAL in self.regions and is_far.any():
                to_normal = self.regions[NORMAL].compute_distances(points[indices[is_far]])
                is_far[is_far] = distances[is_far] > config.max_distance_ratio * to_normal
            matches[indices] = ~is_far
        return matches


def _select_training_rows(
    buffer: pl.DataFrame, config: ClassifierConfig, rng: np.random.Generator
) -> pl.DataFrame | None:
    """Limit the items of each label, dropping the newest block's first, and then the total.

    In the total, each label keeps items by the square root of its size, review items first.
    """
    rows = buffer.select("label", Replay.role, Replay.block).with_row_index()
    rows = rows.filter(Replay.role.col.is_in([FIT, REVIEW]))
    if (rows["label"] == NORMAL).all():
        return None
    is_newest = (rows[Replay.block] == rows[Replay.block].max()).to_numpy()
    rows = rows.with_columns(order=rng.random(len(rows)) + is_newest)
    rows = rows.filter(pl.col("order").rank("ordinal").over("label") <= config.max_items_per_label)
    order = pl.col("order") % 1 + (Replay.role.col != REVIEW)
    rows = rows.with_columns(order=((order.rank("ordinal") - 1) / pl.len().sqrt()).over("label"))
    max_items = config.max_votes // rows["label"].n_unique()
    return buffer[rows.filter(pl.col("order").rank("ordinal") <= max_items)["index"]]
