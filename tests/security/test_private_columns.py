"""Values of unrecognised table columns are learned, but neither stored nor shown."""

import json
import re

import polars as pl
import pytest
from support.private_table import SECRET, TEXT_COLUMNS, dump_directory, make_table

from keenwatch import Detector
from keenwatch.errors import SchemaMismatchError
from keenwatch.readers import from_frame

# The lookbehind excludes the fractional digits of a float.
PRIVATE_VALUE = re.compile(rf"{SECRET}|(?<!\d\.)\b(4[.,]?11[12]\d|537,?2\d\d,?\d\d\d|5\.372\d*e)")


@pytest.fixture(scope="module")
def detector():
    detector = Detector()
    detector.learn(make_table(900, 0))
    return detector


def test_no_value_reaches_an_output_or_a_stored_file(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_table(900, 0).write_csv("normal.csv")
    make_table(120, 1, 20).write_parquet("attack.parquet")
    outputs = [cli("learn", "model", "normal.csv", "--false-alarm-rate", 0.05).ok()]
    outputs += [cli("scan", "model", "attack.parquet").ok()]
    groups = json.loads(cli("review", "model", "--json").ok().out)
    outputs += [groups, cli("label", "model", groups[0]["id"], "theft").ok()]
    outputs += [cli("status", "model", "--json").ok()]
    make_table(20, 2).with_columns(bytes="jwt").write_csv("mismatch.csv")
    outputs += [cli("score", "model", "mismatch.csv").assert_error(SchemaMismatchError)]
    assert "has a value that was never seen" in str(outputs)
    assert not PRIVATE_VALUE.search(str(outputs))
    assert not PRIVATE_VALUE.search(dump_directory("model").decode("latin-1"))


@pytest.mark.parametrize("name", [*TEXT_COLUMNS, "credit_card", "ssn"])
def test_a_new_value_alerts_and_its_reason_names_only_the_column(detector, name):
    table = make_table(50, 1).with_columns(make_table(50, 1, 50)[name])
    assert (detector.score(table, 0.02)["verdict"] == "unknown").mean() > 0.9
    event_type = detector.model.event_type
    rows = event_type.conform_batch(from_frame(table))
    rows, _ = event_type.transforms[0].transform(rows, pl.DataFrame())
    explainer = event_type.create_explainer(detector.state.baseline)
    reasons, contrasts = explainer.explain_rows(rows)[0], explainer.compare_rows(rows)
    assert f"{name} has a value that was never seen in the stored normal flows" in reasons
    assert name in [contrast.title for contrast in contrasts]
    assert not PRIVATE_VALUE.search(str(contrasts))


def test_a_column_of_unique_values_does_not_hide_other_reasons():
    def add_nonces(table):
        return table.with_columns(nonce=pl.format("{}-{}", pl.lit(SECRET), "time"))

    detector = Detector()
    detector.learn(add_nonces(make_table(900, 0)).drop("src_ip"))
    event_type = detector.model.event_type
    table = add_nonces(make_table(50, 1)).with_columns(service=pl.lit("telnet"))
    explainer = event_type.create_explainer(detector.state.baseline)
    reasons = str(explainer.explain_rows(event_type.conform_batch(from_frame(table))))
    assert "service is telnet" in reasons and "nonce" not in reasons


def test_recognised_categories_and_large_measurements_keep_their_values():
    detector = Detector()
    detector.learn(make_table(100, 0).with_columns(pl.col("bytes") * 10**6))
    rows = detector.state.replay_buffer.collect()
    assert set(rows["service"]) == {"http", "dns"}
    assert rows["bytes"].is_between(1e8, 9e8).all()


def test_digests_depend_on_the_training_data_alone(detector):
    def compute_digest(fitted):
        return fitted.model.event_type.conform_batch(from_frame(make_table(1, 9)))["jwt"].item()

    same, other = Detector(), Detector()
    same.learn(make_table(900, 0))
    other.learn(make_table(900, 1))
    assert compute_digest(same) == compute_digest(detector) != compute_digest(other)
    assert same.score(make_table(50, 2)).equals(detector.score(make_table(50, 2)))
