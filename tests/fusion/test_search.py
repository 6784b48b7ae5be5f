import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from keenwatch.fusion import roc
from keenwatch.fusion.boolean import ValidationSet
from keenwatch.fusion.errors import SingleClassError
from keenwatch.fusion.pruning import update_idle_counts
from keenwatch.fusion.search import search_combination


def make_two_attack_scores(seed, n=600, useless=6):
    """Columns 0 and 1 each see one of two attacks, and the others see nothing."""
    rng = np.random.default_rng(seed)
    attack_type = rng.choice(3, n, p=[0.7, 0.2, 0.1])
    scores = rng.normal(size=(n, 2 + useless))
    scores[attack_type == 1, 0] += 3
    scores[attack_type == 2, 1] += 3
    return scores, attack_type > 0


def test_search_takes_the_best_column_and_then_its_complement():
    scores, y = make_two_attack_scores(0)
    combination = search_combination(scores, y, tol=0.02)
    assert combination.used_columns.tolist() == [0, 1]
    assert combination.auch == ValidationSet(scores, y).combine([0, 1]).auch
    assert search_combination(scores, y, tol=1).used_columns.tolist() == [0]
    assert search_combination(scores, y, tol=0.02, first=1).used_columns.tolist() == [1, 0]


def test_held_out_items_stop_the_fitting_of_noise():
    scores, y = make_two_attack_scores(0)
    assert len(search_combination(scores, y, tol=1e-4).used_columns) > 4
    stopped = search_combination(scores, y, tol=1e-4, held_out=make_two_attack_scores(1, n=5000))
    assert stopped.used_columns.tolist() == [0, 1]
    with pytest.raises(SingleClassError) as caught:
        search_combination(scores, y, tol=0, held_out=(scores[y], y[y]))
    assert caught.value.details == {"subset": "held-out"}


def test_without_negations_a_higher_score_is_never_less_suspicious():
    scores, y = make_two_attack_scores(0)
    scores[:, 1] *= -1
    combination = search_combination(scores, y, tol=0, negations=False)
    higher = scores + np.random.default_rng(0).exponential(size=scores.shape)
    assert (combination.find_first_vertex(higher) <= combination.find_first_vertex(scores)).all()
    assert search_combination(scores, y, tol=0.02).auch > combination.auch + 0.02


@pytest.mark.parametrize(
    "criterion", [roc.make_partial_area_criterion(0.05), roc.make_detection_criterion(0.01)]
)
def test_a_criterion_for_few_false_alarms_prefers_a_precise_column(criterion):
    y = np.arange(200) < 100
    precise, broad = np.arange(200) < 40, np.arange(200) < 130
    scores = np.column_stack([precise, broad]).astype(float)
    assert search_combination(scores, y, tol=1).used_columns.tolist() == [1]
    assert search_combination(scores, y, tol=1, criterion=criterion).used_columns.tolist() == [0]


def test_criteria_on_a_known_curve():
    curve = np.array([0, 0, 0.2, 1]), np.array([0, 0.4, 0.8, 1])
    assert roc.compute_area(*curve) == pytest.approx(0.84)
    assert roc.make_partial_area_criterion(0.1)(*curve) == pytest.approx(0.5)
    assert roc.make_detection_criterion(0.1)(*curve) == pytest.approx(0.6)
    assert roc.make_detection_criterion(0)(*curve) == 0.4


def test_the_curve_agrees_with_scikit_learn_and_the_hull_covers_it():
    scores, y = make_two_attack_scores(0)
    tied = scores[:, 0].round(1)
    assert roc.compute_area(*roc.compute_curve(tied, y)) == pytest.approx(roc_auc_score(y, tied))
    fpr, tpr = roc.compute_curve(tied, y)
    assert (np.interp(fpr, *roc.compute_hull(tied, y)) >= tpr - 1e-12).all()
    assert (
        roc.compute_area(*roc.compute_hull(tied, y))
        == ValidationSet(tied[:, None], y).combine([0]).auch
    )


def test_member_is_pruned_when_idle_count_reaches_lifetime():
    idle, keep = update_idle_counts(
        np.array([0, 1, 2, 2]), np.array([False, False, False, True]), 3
    )
    assert idle.tolist() == [1, 2, 3, 0]
    assert keep.tolist() == [True, True, False, True]
    assert update_idle_counts(idle, np.zeros(4, bool), np.inf)[1].all()
