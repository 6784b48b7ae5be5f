import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import ExtraTreeClassifier

from keenwatch import LearnPP
from keenwatch.estimators.mlp import WeakMLP

CENTRES = {"normal": (-2, -2), "scan": (2, 2), "dos": (-2, 2), "backdoor": (2, -2)}


def make_block(*names, size=60, seed=0):
    labels = np.repeat(names, size)
    noise = np.random.default_rng(seed).normal(0, 0.3, (len(labels), 2))
    return np.array([CENTRES[name] for name in labels]) + noise, labels


@pytest.mark.parametrize(
    "weak",
    [None, WeakMLP(), LinearSVC(), KNeighborsClassifier(), LogisticRegression()],
    ids=repr,
)
def test_one_class_a_block_is_neither_forgotten_nor_outvoted(weak):
    ensemble = LearnPP(weak, random_state=0)
    for seed, name in enumerate(["normal"] * 4 + ["scan", "dos", "backdoor", "normal"]):
        ensemble.partial_fit(*make_block(name, seed=seed))
    assert ensemble.classes_.tolist() == sorted(CENTRES)
    assert ensemble.score(*make_block(*CENTRES, seed=99)) > 0.98


def test_one_item_beside_thousands_is_learned():
    ensemble = LearnPP(random_state=0).fit(*make_block("normal", "scan", size=3000))
    ensemble.partial_fit([CENTRES["dos"]], ["dos"])
    assert ensemble.predict([CENTRES["dos"], CENTRES["scan"]]).tolist() == ["dos", "scan"]


def test_as_published_a_late_class_is_outvoted_until_it_has_the_members():
    ensemble = LearnPP.as_published(estimator=LogisticRegression(), n_estimators=2, random_state=0)
    for seed in range(2):
        ensemble.partial_fit(*make_block("normal", "scan", seed=seed))
    recalls = [
        ensemble.partial_fit(*make_block("normal", "scan", "dos", seed=seed)).score(
            *make_block("dos")
        )
        for seed in range(3)
    ]
    assert recalls[0] < 0.1
    assert recalls[-1] == 1
    assert len(ensemble.members_) == 10


def test_random_state_is_set_inside_a_pipeline():
    weak = make_pipeline(StandardScaler(), ExtraTreeClassifier())
    points = np.random.default_rng(0).uniform(-3, 3, (200, 2))
    one, other = (LearnPP(weak, random_state=1).fit(*make_block(*CENTRES)) for _ in range(2))
    np.testing.assert_array_equal(one.predict_proba(points), other.predict_proba(points))


def test_rejected_block_leaves_predictions_unchanged():
    ensemble = LearnPP(DummyClassifier(), keep=0, random_state=0).fit(*make_block("scan"))
    with pytest.raises(ValueError, match="too weak"):
        ensemble.partial_fit(*make_block(*CENTRES))
    with pytest.raises(ValueError, match="Mix of label input types"):
        ensemble.partial_fit([[0, 0]], [1])
    assert ensemble.predict_proba([[0, 0]]).tolist() == [[1.0]]


@pytest.mark.parametrize(
    "setting", [{"voting": "soft"}, {"keep": -1}, {"n_estimators": 0}, {"members_a_class": 0}]
)
def test_invalid_parameter_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        LearnPP(**setting).fit(*make_block("scan"))


def test_the_mlp_stops_at_the_first_pass_that_meets_the_goal():
    X, y = make_block(*CENTRES)
    mlp = WeakMLP(random_state=0).fit(X, y)
    assert [layer.shape for layer in mlp.network_.coefs_] == [(2, 41), (41, 4)]
    assert np.mean((mlp.predict_proba(X) - (y[:, None] == mlp.classes_)) ** 2) <= 0.02
    assert WeakMLP(max_iter=mlp.n_iter_ - 1, random_state=0).fit(X, y).error_ > 0.02


def test_the_mlp_does_not_swallow_an_interrupt(monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(MLPClassifier, "_backprop", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        WeakMLP().fit(*make_block(*CENTRES))
