"""The detector's hyperparameters. A model stores them, and keeps them when the defaults change.

Event types and pool members store their own hyperparameters in their records.
"""

from keenwatch.records import Record


class SamplingConfig(Record):
    """How a block is sampled and split into roles."""

    max_cost: int = 12_000_000  # Of the normal items, and of all attacks together, in cells.
    min_attack_shares: int = 5  # One attack gets at most the reciprocal of this of `max_cost`.
    normal_fit_end: float = 0.7  # Quantiles at which the fit and the fusion roles end.
    normal_fusion_end: float = 0.8
    attack_fit_end: float = 0.9
    min_split_items: int = 20  # An attack with fewer items in a block has none held out.
    max_role_cycles: int = 3  # Times that a timed log cycles through the three roles.
    min_cycle_items: int = 30  # Also the size from which a file is split on its own.


class ReplayConfig(Record):
    """The size and the ageing of the replay buffer."""

    normal_fit_items: int = 20_000
    normal_fusion_items: int = 5_000
    normal_calibration_items: int = 20_000
    normal_review_items: int = 4_000
    attack_fit_items: int = 2_000
    attack_fusion_items: int = 400
    attack_review_items: int = 2_000
    deferred_items: int = 5_000
    max_mean_cost: int = 300  # Fewer items are kept if their mean cost is higher.
    half_life_days: float = 14.0  # Of normal weights and counts, by the logs' time.
    decay: float = 0.8  # Of the same, for each full normal block without times.
    full_block_share: float = 0.1  # A block is full if it adds this share of the fitted weight.
    min_weight: float = 0.02  # An item whose weight decays below this is dropped.
    tail_share: float = 0.02  # Calibration items in this top share are kept by their score.
    rare_sensitivity: float = 5.0  # An old normal item is kept by its sensitivity above this.


class PoolConfig(Record):
    """When the pool is trained, and how long a block member lives."""

    min_new_items: int = 100  # The pool waits for this many new normal items,
    min_new_ratio: int = 10  # or for the number of fitted items divided by this, if that is less.
    block_sample_items: int = 5_000  # Items from which a block member learns.
    max_idle_blocks: int = 3  # A block member is pruned after so many blocks without selection.


class ClassifierConfig(Record):
    """Learn++ and its extremely randomised trees."""

    voters_per_block: int = 4
    max_voters_per_label: int = 8
    max_generations: int = 10  # Blocks without normal items whose voters each keep their alerts.
    draws: int = 40_000  # The size of the weighted sample for each voter.
    hard_item_weight: float = 10.0  # For misclassified items and for those labelled in review.
    old_voter_decay: float = 0.7  # Of earlier voters' weights, so that a correction prevails.
    fallback_voter_weight: float = 0.1  # For a voter that errs on half of its block or more.
    max_items_per_label: int = 40_000
    max_votes: int = 4_000_000  # Training items times labels. Ten labels never reach it.
    odds_smoothing: float = 0.01  # Added to both sides of the odds of an attack.
    tree_count: int = 12
    max_leaves: int = 2048
    max_split_trials: int = 48


class OpenSetConfig(Record):
    """The regions that limit a label's claims, and the allowlist. Distances are squared."""

    prototype_count: int = 96
    items_per_prototype: int = 40
    radius_quantile: float = 0.95
    radius_factor: float = 1.5
    max_distance_ratio: float = 0.5  # Outside its region, a label claims items this much nearer.
    closest_prototypes: int = 24  # The prototypes of each region that determine `closest`.
    min_name_support: float = 0.5  # A name needs this support, and one of three conditions:
    confident_support: float = 0.75  # this support;
    max_minor_support: float = 0.05  # at most this for all attacks but the two strongest,
    max_normal_support: float = 0.35  # with at most this for normal;
    rival_distance_ratio: float = 0.15  # or at most this ratio to any other attack's distance.
    allowlist_size: int = 512
    allowlist_normal_items: int = 4_000
    min_normal_ratio: float = 0.15  # Of an allowlist radius to the distance to normal items.
    max_attack_ratio: float = 0.25  # Of an allowlist radius to the distance to any attack.
    label_share: float = 0.1  # Of the extended pool's items, for each normal label,
    max_labelled_share: float = 0.5  # and for all together.
    diluted_tail_share: float = 0.02  # A block holds a periodic job if, of this top share of
    diluted_excess: float = 2.5  # novelty, it has this many times its part.
    min_rescored_novelty: float = 2.0  # The extended pool scores only items above this,
    min_novelty_drop: float = 1.0  # and counts only if it lowers their novelty by this.


class FusionConfig(Record):
    """The combination of the members' scores."""

    temperature: float = 2.0  # Of the soft maximum.
    flagged_neg_log_p: float = 3.8  # The least novelty of a flagged item: p of about 0.02.
    min_rule_items: int = 40  # Of each class, to fit Boolean rules and to validate them.
    min_rule_gain: float = 0.003  # In area under the ROC hull, for each member in a rule.
    vertex_step: float = 10.0  # More than the range of the classifier's log odds.


class CalibrationConfig(Record):
    """The map from scores to p-values."""

    knot_count: int = 1000
    min_tail_scale: float = 0.05  # Scores are nats or unit distances, so less is noise.
    tail_damping: float = 4.0  # Extrapolation is linear about this far, then logarithmic.
    fold_count: int = 3
    chunks_per_fold: int = 10  # A timed block is split into folds by so many runs of time each.
    min_tie_items: int = 3  # Held-out items with equal scores that mark a repeated item.
    time_slice_count: int = 30  # A member's calibrator omits the scores of a slice of time that
    max_slice_excess: float = 3.0  # has this many times its share of the tail.
    novelty_share: float = 0.8  # Of any budget. The rest is reserved for known attacks.
    even_odds_p_value: float = 0.02  # The p-value of an item that is as likely an attack as not,
    odds_exponent: float = 3.0  # and the power of the odds by which it falls.
    max_odds_excess: float = 4.0  # The odds may claim a p this many times too low, at most.
    min_extrapolation_items: int = 20_000  # From this many calibration items, a threshold may
    extrapolation_factor: float = 10.0  # lie this many times beyond their finest rate.


class BurstConfig(Record):
    """The test on the count of near-identical items."""

    max_p_value: float = 0.05  # Only items this unusual are counted.
    projection_count: int = 3
    cell_width: float = 0.25  # In standard deviations of normal items.
    sample_items: int = 2_000
    overdispersion: float = 3.0  # Counts in logs vary more than Poisson counts do.
    max_factor: float = 10.0  # A burst's p is at least 1 over this times the baseline's size.


class BudgetConfig(Record):
    """The conversion of a budget in findings into a false-alarm rate."""

    untimed_rate: float = 0.001  # The default rate for logs without times.
    max_rate: float = 0.01  # Otherwise a quiet log could spend a daily budget on most items.
    max_findings: int = 5_000  # Points on the curve of findings against rate.


class FilterConfig(Record):
    """The training filters, which apply to unlabelled items."""

    # A lower support would remove the tail on which thresholds are set, block after block.
    known_attack_support: float = 0.9

    min_calibration_items: int = 300  # Below this, no item counts as an outlier.
    deferral_p_value: float = 0.04  # Items below it are deferred, unless twice as many as expected.
    deferral_blocks: int = 4
    outlier_p_value: float = 0.002
    shift_share: float = 0.1  # This share of outliers is a distribution shift.
    burst_share: float = 0.01  # Normal traffic has fewer outliers, and thresholds need those.

    max_clusters: int = 12
    cluster_sample_items: int = 3_000
    min_cluster_items: int = 12
    cluster_radius_factor: float = 3.0  # On the squared radius, to include the cluster's fringe.
    min_suspect_items: int = 3  # Deferred held-out items that keep a cluster under suspicion.
    min_recurrences: int = 3  # Blocks in which a burst must occur before it is learned.
    suspect_growth: float = 2.5  # The growth of a cluster's share that raises suspicion,
    continued_growth: float = 1.2  # and the growth that sustains it.
    plateau_ratio: float = 2.0  # Suspicion ends when a step fits this much better than a ramp.


class PriorConfig(Record):
    """The scores of event types with a prior, on whose scale no false-alarm rate is defined."""

    alert_rate: float = 0.001  # An item alerts above this score: 3.
    min_named_prior: float = 2.0  # From this prior, an item that is like a label alerts.
    name_radius: float = 1.5  # A squared distance in the embedding.
    closest_radius: float = 1_000.0  # Further attacks are of another kind of behaviour.
    max_prototypes: int = 200  # For each label in a block.


class DetectorConfig(Record):
    """All hyperparameters of a detector, by stage.

    >>> DetectorConfig(replay=ReplayConfig(decay=0.9)).replay.decay
    0.9
    """

    sampling: SamplingConfig = SamplingConfig()
    replay: ReplayConfig = ReplayConfig()
    pool: PoolConfig = PoolConfig()
    classifier: ClassifierConfig = ClassifierConfig()
    open_set: OpenSetConfig = OpenSetConfig()
    fusion: FusionConfig = FusionConfig()
    calibration: CalibrationConfig = CalibrationConfig()
    bursts: BurstConfig = BurstConfig()
    budget: BudgetConfig = BudgetConfig()
    filters: FilterConfig = FilterConfig()
    prior: PriorConfig = PriorConfig()
