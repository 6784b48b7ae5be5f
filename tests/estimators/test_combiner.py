import numpy as np
import pandas as pd
import pytest

from keenwatch.estimators.combiner import BooleanCombiner


def make_scores(strengths, seed=0, n=500):
    rng = np.random.default_rng(seed)
    y = rng.random(n) < 0.3
    return rng.normal(size=(n, len(strengths))) + np.outer(y, strengths), y


def test_adding_to_a_stored_hull_equals_fitting_all_at_once():
    X, y = make_scores([1, 1, 1, 1])
    batch, incremental = BooleanCombiner().fit(X, y), BooleanCombiner().fit(X[:, :1], y)
    areas = [incremental.add(X[:, :k], y).auch_ for k in (2, 3, 4)]
    assert areas[0] < areas[1] < areas[2] == batch.auch_
    assert incremental.rule() == batch.rule()
    with pytest.raises(ValueError, match="begin with the 4 earlier columns"):
        incremental.add(X[:, :2], y)


def test_crisp_classifiers_that_are_useless_alone_combine_by_name():
    X = pd.DataFrame({"login": [False, False, True, True], "badge": [False, True, False, True]})
    y = ["fine", "odd", "odd", "fine"]
    combiner = BooleanCombiner().fit(X, y)
    assert combiner.rule() == "(login > 0.5) xor (badge > 0.5)"
    assert combiner.predict(X).tolist() == y
    assert BooleanCombiner(negations=False).fit(X, y).auch_ < 1


def test_the_operating_point_moves_without_refitting():
    X, y = make_scores([1, 1.5])
    combiner = BooleanCombiner().fit(X, y)
    responses = combiner.combination_.compute_responses(X)
    fpr, tpr = responses[~y].mean(axis=0), responses[y].mean(axis=0)
    for rate in (0, 0.05, 0.3, 1):
        alerts = combiner.operate_within(rate).predict(X)
        assert alerts[~y].mean() <= rate
        assert alerts[y].mean() == tpr[fpr <= rate].max()
    alerts = combiner.operate_at_costs(false_alarm=1, miss=20, prior=0.01).predict(X)
    cost = 0.99 * alerts[~y].mean() + 0.2 * (1 - alerts[y].mean())
    assert cost == pytest.approx((0.99 * fpr + 0.2 * (1 - tpr)).min())


@pytest.mark.parametrize(
    ("criterion", "best"), [("auch", 1), ("partial_auch", 0), ("detection", 0)]
)
def test_the_criterion_decides_what_is_selected(criterion, best):
    X, y = np.arange(200)[:, None] < [40, 130], np.arange(200) < 100
    assert BooleanCombiner(1, criterion=criterion, max_fpr=0.05).fit(X, y).members_ == [best]


def test_unselected_columns_are_pruned_permanently():
    X, y = make_scores([0, 2, 0, 2, 0])
    combiner = BooleanCombiner(0.015, lifetime=2).fit(X[:, :2], y)
    assert combiner.pool_.tolist() == [0, 1]
    assert combiner.add(X[:, :4], y).pool_.tolist() == [1, 2, 3]
    X[:, 0] = y
    assert combiner.add(X, y).pool_.tolist() == [1, 3, 4]
    assert sorted(combiner.members_) == [1, 3]
    assert combiner.score(X, y) > 0.9


def test_held_out_items_shorten_the_search():
    strengths = [2, 2, 0, 0, 0, 0]
    X, y = make_scores(strengths)
    held_out = make_scores(strengths, seed=1, n=3000)
    assert len(BooleanCombiner(0).fit(X, y).members_) > 2
    assert sorted(BooleanCombiner(0).fit(X, y, held_out=held_out).members_) == [0, 1]
    with pytest.raises(ValueError, match="needs a tol"):
        BooleanCombiner().fit(X, y, held_out=held_out)
