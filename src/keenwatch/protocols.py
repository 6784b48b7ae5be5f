"""The extension interfaces, and the values that cross them.

`EventType`, `StreamTransform`, `PoolMember` and `TrainingFilter` each have a contract suite in
`tests/contracts`, which runs on every registered implementation.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol, Self, TypeVar, runtime_checkable

import numpy as np
import polars as pl

from keenwatch.arrays import AnyArray, Float32Array, IndexArray
from keenwatch.items import Batch

S = TypeVar("S")
T = TypeVar("T")


class Workers(Protocol):
    """Runs tasks concurrently. `keenwatch.parallel.workers` implements it."""

    def submit(self, function: Callable[..., T], /, *args: Any) -> Future[T]:
        """Run `function` on a thread."""

    def submit_remote(self, function: Callable[..., T], /, *args: Any) -> Future[T]:
        """Run a picklable `function` on the cluster if there is one, and otherwise on a thread."""

    def map_ordered(self, function: Callable[[S], T], inputs: Iterable[S]) -> Iterator[T]:
        """Like `map`, but on threads, and reading only a few `inputs` ahead."""

    def map_nested(self, function: Callable[[S], T], inputs: Iterable[S]) -> Iterator[T]:
        """Like `map_ordered`, for a caller that itself runs on one of the threads."""


class Features(Protocol):
    """A batch of items as arrays. Each event type adds the attributes that its members read."""

    def __len__(self) -> int: ...

    @property
    def embedding(self) -> Float32Array:
        """Shape (item_count, width). It needs no fitting, so classifiers of any age can read it."""


@dataclass(frozen=True)
class TrainingData:
    """The normal items from which a pool member learns one block.

    A member that accumulates multiplies its statistics by `decay` and adds `new_rows`. A member
    that cannot is refitted to `replay_rows`, a bounded sample of all blocks including this one.
    """

    event_type: "EventType"
    new_rows: pl.DataFrame
    replay_rows: pl.DataFrame
    decay: float


@runtime_checkable
class PoolMember(Protocol):
    """A one-class model of normal items. An implementation is a `Record` with a `tag`."""

    @classmethod
    def get_key(cls) -> str:
        """Return the stable key under which the member is stored."""

    def partial_fit(self, data: TrainingData, rng: np.random.Generator) -> Self:
        """Return a copy that has also learned `data`. `self` may be unfitted."""

    def score_samples(self, features: Any) -> Mapping[str, AnyArray]:
        """Return named arrays of shape (item_count,), independent of the rest of the batch.

        A float array is a finite anomaly score in any unit, higher for more anomalous items. A
        Boolean array flags items that get at least `FusionConfig.flagged_neg_log_p`.
        """


class StreamTransform(Protocol):
    """Derives columns from the records that precede each record.

    The state is a frame of bounded size. It holds no library's hash, because `watch` stores it
    together with `key` and `state_version`.
    """

    key: ClassVar[str]
    state_version: ClassVar[int]
    output_schema: ClassVar[Mapping[str, pl.DataType]]  # The columns that it adds.

    @property
    def warmup_rows(self) -> int:
        """The number of records after which the output is independent of the initial state."""

    def transform(
        self, rows: pl.DataFrame, state: pl.DataFrame
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return the items and the next state. The initial state is an empty frame."""

    def merge_states(self, earlier: pl.DataFrame, later: pl.DataFrame) -> pl.DataFrame:
        """Return the state after two consecutive streams, each begun from the initial state."""


#: "batch" sees the input as it is read, and "buffer" the sampled block, with its roles,
#: merged into the replay buffer.
FilterStage = Literal["batch", "buffer"]

#: "calibrate" lets an item set thresholds but train nothing, and needs the "batch" stage. "defer"
#: delays its use by some blocks, and "hold" until it is labelled; both need a later stage.
FilterAction = Literal["drop", "calibrate", "defer", "hold"]


@dataclass(frozen=True)
class FilterDecision:
    """What to do with the rows at `indices`, and a stable key for the `reason`."""

    indices: IndexArray
    action: FilterAction
    reason: str


class TrainingFilter(Protocol):
    """Decides which unlabelled items are held out of a block."""

    key: ClassVar[str]
    stage: ClassVar[FilterStage]

    def select_rows(
        self, rows: pl.DataFrame, rng: np.random.Generator, workers: Workers
    ) -> Iterable[FilterDecision]:
        """Decide on unlabelled rows only. The "batch" stage runs on threads, without `rng`."""


@dataclass(frozen=True)
class Contrast:
    """The distribution of one field in a review group and in normal items, as shares."""

    title: str
    group_shares: list[float]
    normal_shares: list[float]
    categories: list[str]  # Empty for a numeric field.
    bin_edges: list[float]  # Empty for a categorical field.
    distance: float  # Total variation distance, from 0 to 1.


@dataclass(frozen=True)
class Timeline:
    """The surprisal along one item that is a sequence."""

    surprisal: list[float]  # The mean over the window that ends at each step.
    normal_limit: float  # The 95th percentile of the maximum in normal items.
    window_start: int  # The index at which the worst window starts.
    window: list[tuple[str, bool]]  # Its steps, and whether each is surprising by itself.


@dataclass(frozen=True)
class Baseline:
    """What an explainer compares items with: the pool's members and normal replay items."""

    members: Mapping[str, PoolMember]
    fitted_rows: pl.LazyFrame
    held_out_rows: pl.LazyFrame


#: What an item has that no normal item had, the stronger evidence last.
NEW_ACTION, NEW_ACTOR = 1, 2


class Explainer(Protocol):
    """Says why items alert, in the terms of their logs."""

    def describe_behaviours(self, rows: pl.DataFrame) -> pl.Series:
        """Return a short phrase for each row's largest deviation. It runs on every alert."""

    def explain_rows(self, rows: pl.DataFrame) -> list[list[str]]:
        """Return each row's reasons, the strongest first. It runs on a few rows."""

    def rate_novelty(self, rows: pl.DataFrame) -> IndexArray:
        """Return `NEW_ACTOR`, `NEW_ACTION` or 0 for each row. It runs on every alert."""

    def compare_rows(self, rows: pl.DataFrame) -> list[Contrast]:
        """Return the fields in which `rows` differ most from normal items."""

    def compute_timeline(self, rows: pl.DataFrame) -> Timeline | None:
        """Return the timeline of the first row, if it is a sequence."""


@dataclass(frozen=True)
class EntityColumn:
    """A column that identifies the subject of a finding, and that a suppression can match."""

    name: str
    heading: str  # "Source"
    preposition: str  # "from", as in "290 flows from 10.0.1.48".
    plural: str  # "sources", as in "290 flows from 12 sources".
    value_type: Literal["text", "address", "name", "port"] = "text"


@dataclass(frozen=True)
class GroupingKeys:
    """The columns by which training, findings and review group an event type's items."""

    entity: tuple[EntityColumn, ...]  # One to three. Alerts with equal values are one finding.
    actor: str  # Who performs an item.
    identity: tuple[str, ...]  # If all are null, alerts are grouped by behaviour.
    source: str  # The machine from which an item comes.
    strata: tuple[str, ...] = ()  # Each combination of values is split into roles separately.
    details: tuple[str, ...] = ()  # Also stored with a finding's examples.
    #: Items with the same value cluster together in review. With one more entity column, it
    #: identifies a finding's items precisely enough to quarantine those that did not alert.
    affinity: str | None = None
    attributes: tuple[EntityColumn, ...] = ()  # Further columns that a suppression can match.
    #: If set, items with equal values here are repeats. A finding keeps one example of each.
    behaviour: tuple[str, ...] = ()

    @property
    def behaviour_names(self) -> list[str]:
        """The columns that identify what a label of an event type with a prior covers."""
        return list(self.behaviour) or self.entity_names

    @property
    def entity_names(self) -> list[str]:
        return [column.name for column in self.entity]


@dataclass(frozen=True)
class Technique:
    """A MITRE ATT&CK technique, and optionally one of its sub-techniques."""

    id: str
    name: str
    sub_technique: "Technique | None" = None


@runtime_checkable
class EventType(Protocol):
    """A kind of item, bound to the columns of one sensor.

    An implementation is a `Record` with a `tag`, stored with the model. `BaseEventType` gives
    defaults for most of this interface.
    """

    item_noun: ClassVar[str]
    keys: ClassVar[GroupingKeys]
    members: ClassVar[Sequence[PoolMember]]  # Unfitted. They learn every block and always vote.
    block_members: ClassVar[Sequence[PoolMember]]  # Each learns one block, and votes if selected.
    finding_sample_size: ClassVar[int]  # Items stored with each finding.
    review_page_size: ClassVar[int]  # Stored items that review reads at a time.
    spans_lines: ClassVar[bool]  # An item covers many lines, and is emitted when it ends.
    has_uniform_embedding: ClassVar[bool]  # All columns of the embedding have the same unit.
    record_kinds: ClassVar[tuple[str, ...]]  # The kinds of batches whose records are its items.
    #: Its members, and any `PRIOR` column, score on a fixed scale. They are added, not calibrated.
    has_prior: ClassVar[bool]
    is_entity: ClassVar[bool]  # It has a prior, and a tracker that summarises records as items.

    @property
    def sensor(self) -> str: ...

    @property
    def schema(self) -> dict[str, pl.DataType]:
        """The columns of an item after the stream transforms, starting with `COMMON_ORIGIN`."""

    @property
    def transforms(self) -> Sequence[StreamTransform]: ...

    @property
    def has_migrated_items(self) -> bool:
        """A migration changed the stored items, so they no longer give their findings' ids."""

    @classmethod
    def get_key(cls) -> str:
        """Return the stable key, which is also the plural that messages use."""

    @classmethod
    def from_batch(cls, batch: Batch) -> Self | None:
        """Infer the schema from a model's first batch, or return None for another type's batch."""

    def conform_batch(self, batch: Batch) -> pl.DataFrame:
        """Return the rows with the schema's input columns, or raise `SchemaMismatchError`."""

    def list_unused_columns(self, batch: Batch) -> list[str]:
        """Return the feature columns of `batch` that the schema lacks."""

    def compact_batches(self, batches: Iterable[pl.DataFrame]) -> Iterable[pl.DataFrame]:
        """Convert a block's rows to their form in the replay buffer."""

    def measure_cost(self, rows: pl.DataFrame) -> IndexArray:
        """Return each item's cost in memory and time, in table cells."""

    def extract_features(self, rows: pl.DataFrame) -> Features: ...

    def create_probe_row(self) -> pl.DataFrame:
        """Return one valid item without information, with which a loaded model is validated."""

    def create_explainer(self, baseline: Baseline) -> Explainer: ...

    def add_entity_columns(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return `rows` with all of `keys.entity`, as strings or, for ports, as Int32."""

    def get_alert_flags(self) -> Mapping[str, pl.Expr]:
        """Return the `can_widen`, `is_failed` and `is_large` flags for sessionization."""

    def list_signatures(self, rows: pl.DataFrame) -> pl.Series | None:
        """With a prior, findings that share half of these values are one review group."""

    def rate_rarity(self, rows: pl.DataFrame) -> pl.DataFrame | None:
        """With a prior, return the `score` and `reason` of each item among `rows`, for `hunt`."""

    def describe_group(self, rows: pl.DataFrame) -> str:
        """Return a clause that ends the description of a review group, or an empty string."""

    def summarize_examples(self, rows: pl.DataFrame) -> Mapping[str, pl.Series]:
        """Return further columns for a table of examples, by heading."""

    @classmethod
    def describe_entity(
        cls, entity: Mapping[str, Any], examples: Sequence[Mapping[str, Any]], count: int
    ) -> str:
        """Return the subject of a finding with `count` alerts, for its title.

        A column that varies has a list of its first distinct values in `entity`.
        """

    @classmethod
    def describe_example(cls, example: Mapping[str, Any], entity: Mapping[str, Any]) -> str:
        """Return the subject of one example if it is narrower than `entity`, else ""."""

    @classmethod
    def get_local_host(
        cls, entity: Mapping[str, Any], examples: Sequence[Mapping[str, Any]]
    ) -> str | None:
        """Return the machine to whose incident a finding belongs."""

    @classmethod
    def find_technique(cls, example: Mapping[str, Any]) -> Technique | None:
        """Return the technique that an example's behaviour implies, if any."""

    @classmethod
    def build_ocsf_evidence(cls, example: Mapping[str, Any]) -> dict[str, Any]:
        """Return one example as an OCSF Evidence Artifacts object. None values are omitted."""
