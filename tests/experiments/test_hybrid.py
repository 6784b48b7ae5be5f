import gzip

import numpy as np
import polars as pl
import pytest

from keenwatch.errors import InvalidLabelError
from keenwatch.experiments import hybrid, kdd, systems
from keenwatch.experiments.hybrid_report import compute_metrics

TYPES = {"flood": "dos", "sweep": "probe", "guess": "r2l", "rootkit": "u2r", "novel": "probe"}


def write_records(path, counts, rng):
    """Records in KDD's layout. Each attack type raises a column of its own."""
    lines = []
    for index, (name, count) in enumerate(counts.items()):
        numbers = rng.integers(0, 50, (count, 37))
        numbers[:, index] += 5000 * (name != "normal")
        lines += [f"0,tcp,http,SF,{','.join(map(str, row))},{name}.\n" for row in numbers]
    path.write_bytes(gzip.compress("".join(lines + lines[-1:] * 9).encode()))


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    data_directory, rng = tmp_path_factory.mktemp("data") / "kdd99", np.random.default_rng(0)
    data_directory.mkdir()
    known = dict.fromkeys(list(TYPES)[:4], 200)
    write_records(data_directory / "kddcup.data_10_percent.gz", {"normal": 10_000} | known, rng)
    write_records(data_directory / "corrected.gz", {"normal": 1000} | known | {"novel": 50}, rng)
    (data_directory / "categories.txt").write_text("".join(f"{k} {v}\n" for k, v in TYPES.items()))
    return data_directory.parent


@pytest.fixture(scope="module")
def split(data_directory):
    return kdd.split_records(kdd.load_records(data_directory), 1.0, seed=0)


@pytest.fixture(scope="module", params=["as published", "with a normal class"])
def system(request, split):
    system = hybrid.make_systems(split, hybrid.QUICK)[request.param]()
    system.learn(split.blocks[0])
    return system


def test_validation_records_are_in_no_block_and_copies_are_counted(split):
    learned = kdd.select_features(pl.concat(split.blocks))
    assert not set(learned.rows()) & set(kdd.select_features(split.validation).rows())
    assert len(learned.columns) == 41
    new = split.test.filter("_new")
    assert (len(new), new["_copies"].sum(), set(new["_type"])) == (50, 59, {"novel"})


def test_every_arrangement_keeps_the_validation_set_within_the_budget(system, split):
    for verdicts in system.predict(split.validation).values():
        # An MLP rounds a row by its index in the batch, so an item can pass its own copy.
        assert (verdicts["verdict"] != "normal").sum() <= systems.BUDGET * len(verdicts) + 1


def test_neither_test_labels_nor_other_test_records_decide_a_verdict(system, split):
    whole, part = (
        system.predict(split.test),
        system.predict(split.test[:300].drop("label", "_type")),
    )
    for arrangement, verdicts in part.items():
        assert verdicts.equals(whole[arrangement][:300])


def test_k_means_finds_a_type_that_was_never_taught(system, split):
    verdicts = system.predict(split.test.filter("_new"))[systems.MISUSE_FIRST]
    assert "normal" not in verdicts["verdict"]


def test_a_record_counts_as_often_as_the_file_holds_it():
    test = pl.DataFrame(
        {"label": ["dos", "r2l", "normal", "normal"], "_copies": [8, 2, 1, 3]}
    ).with_columns(_new=pl.col("label") == "r2l")
    verdicts = pl.DataFrame({"verdict": ["dos", "normal", "unknown", "normal"], "closest": "dos"})
    (row,) = compute_metrics("blocks", 1, test, {"any": verdicts})
    shown = "detection", "false alarms", "distinct detection", "new types detected"
    assert row.select(shown).row(0) == (0.8, 0.25, 0.5, 0.0)


def test_a_type_without_a_category_is_named(data_directory, tmp_path):
    (tmp_path / "kdd99").mkdir()
    for log in data_directory.glob("kdd99/*.gz"):
        (tmp_path / "kdd99" / log.name).symlink_to(log)
    (tmp_path / "kdd99" / "categories.txt").write_text("flood dos\nsweep probe\nguess r2l\n")
    with pytest.raises(InvalidLabelError) as caught:
        kdd.load_records(tmp_path)
    assert caught.value.file == str(tmp_path / "kdd99" / "categories.txt")
    assert caught.value.details == {"labels": ["novel", "rootkit"]}
