"""The columns that the detector adds to items. The replay buffer stores those of `Replay`."""

import polars as pl

from keenwatch.items import NORMAL, Column

#: Items labelled in review are a biased sample: they train the classifier and the allowlist only.
FIT, FUSION, CALIBRATION, REVIEW = "fit", "fusion", "calibration", "review"

NEVER_DUE = 2**31 - 1  # The `Replay.due` of an item that is held out until it is labelled.

IS_NORMAL = pl.col("label") == NORMAL


class Replay:
    """Columns of an item in the replay buffer."""

    presumed = Column("_presumed", pl.Boolean)  # Normal only because it has no label.
    role = Column("_role", pl.Enum([FIT, FUSION, CALIBRATION, REVIEW]))  # Never changes.
    weight = Column("_weight", pl.Float64)  # The number of items that it represents, decayed.
    block = Column("_block", pl.Int32)  # The block that added it.
    due = Column("_due", pl.Int32)  # The first block that may use it.
    #: Its novelty by members and calibrators that were not fitted to it, or null if not computed.
    novelty = Column("_novelty", pl.Float64)


class Sampling:
    """Columns of an item while its block is sampled."""

    calibration_only = Column("_calibration_only", pl.Boolean)
    draw = Column("_draw", pl.Float64)  # Uniform. The lowest draws are kept.
    cost = Column("_cost", pl.Int64)


class Scored:
    """The model's result for an item, beside the item's own columns."""

    score = Column("_score", pl.Float64)
    verdict = Column("_verdict", pl.String)
    closest = Column("_closest", pl.String)
    cell = Column("_cell", pl.UInt64)  # Of a mildly unusual item in a stream. See `bursts`.
