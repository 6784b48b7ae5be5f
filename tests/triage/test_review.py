import errno
import json

import pytest
from support import synthetic

import keenwatch
from keenwatch.errors import (
    LabelLengthError,
    ModelAccessError,
    ModelNotFoundError,
    NotFoundError,
    ReservedLabelError,
    StaleGroupError,
    UnprintableLabelError,
)
from keenwatch.operations.pipeline.pipeline import Pipeline
from keenwatch.samples import traces
from keenwatch.store import findings, labels
from keenwatch.store.directory import ModelDirectory


def count_states(model):
    with ModelDirectory(model).open_transaction() as db:
        return findings.count_by_state(db)


def list_ids(groups):
    return [group["id"] for group in groups]


def test_a_new_attack_in_flows_is_named_after_one_label(
    cli, list_groups, model_to_review, guessing_id, compute_share
):
    before = list_groups(model_to_review)
    assert before == list_groups(model_to_review)
    group = before[list_ids(before).index(guessing_id)]
    assert (group["verdict"], len(group["examples"])) == ("unknown", 5)
    assert group["count"] > 70 and group["description"].endswith("on port 22")

    assert (
        "as guessing, in version 2"
        in cli("label", model_to_review, guessing_id, "Guessing").ok().out
    )
    assert compute_share(model_to_review, "password-guessing", "guessing") > 0.8
    assert compute_share(model_to_review, "exfiltration", "unknown") > 0.8
    assert compute_share(model_to_review, "normal", "normal") > 0.98
    listed_items = {
        example["item"] for other in list_groups(model_to_review) for example in other["examples"]
    }
    assert listed_items.isdisjoint(example["item"] for example in group["examples"])
    output = cli("review", model_to_review).ok().out
    assert "closest known attack: guessing" in output
    assert guessing_id in output.partition("label given")[2]


def test_a_new_attack_in_traces_is_named_after_one_label(cli, tmp_path):
    model = tmp_path / "spool"
    cli("learn", model, traces.NORMAL, "--false-alarm-rate", 0.01).ok()
    cli("scan", model, traces.FIRST.work, traces.FIRST.misbehaving).ok()
    group = keenwatch.review(model)[0]
    assert {example["source"] for example in group.examples} == {str(traces.FIRST.misbehaving)}
    assert keenwatch.label(model, group.id, "snoop").lesson.learned == {"snoop": 8}
    assert set(cli("score", model, traces.SECOND.misbehaving).rows()["verdict"]) == {"snoop"}
    assert "snoop" not in cli("score", model, traces.SECOND.work).rows()["verdict"]
    keenwatch.unlabel(model, group.id)
    assert keenwatch.review(model)[0] == group


def test_a_first_known_attack_keeps_weak_alerts_in_review(tmp_path):
    model, detector = tmp_path / "model", synthetic.train_detector(synthetic.make_flows(3000, 0))
    detector.save(model)
    pipeline = Pipeline(ModelDirectory(model), 0.05)
    pipeline.process_batch(keenwatch.readers.from_frame(synthetic.make_flows(400, 9)))
    pipeline.commit()
    before = sum(group.count for group in keenwatch.review(model) if group.findings)

    larger = {name: (sent + 0.8, received) for name, (sent, received) in synthetic.SERVICES.items()}
    detector.learn(synthetic.make_flows(300, 5, larger), "larger")
    detector.save(model)
    assert sum(group.count for group in keenwatch.review(model) if group.findings) == before > 0
    while groups := [group for group in keenwatch.review(model) if group.findings]:
        keenwatch.label(model, groups[0].id, "normal")
    assert "open" not in count_states(model)


def test_a_false_alarm_stops_and_other_attacks_do_not(cli, model_to_review, leak_id, compute_share):
    cli("label", model_to_review, leak_id, "normal").ok()
    assert compute_share(model_to_review, "exfiltration", "normal") > 0.9
    assert compute_share(model_to_review, "password-guessing", "unknown") > 0.8


def test_a_known_verdict_can_be_corrected(
    cli, list_groups, model_to_review, guessing_id, write_day, compute_share
):
    cli("label", model_to_review, guessing_id, "flood").ok()
    cli("scan", model_to_review, write_day(3, {"password-guessing": 200})[0]).ok()
    group = next(group for group in list_groups(model_to_review) if group["verdict"] == "flood")
    cli("unlabel", model_to_review, guessing_id).ok()
    cli("label", model_to_review, group["id"], "guessing").ok()
    assert compute_share(model_to_review, "password-guessing", "guessing") > 0.8


def test_unlabel_keeps_later_labels_and_reopens(
    cli, list_groups, model_to_review, guessing_id, leak_id, compute_share
):
    cli("label", model_to_review, guessing_id, "guessing").ok()
    cli("label", model_to_review, leak_id, "leak").ok()
    remainder = next(
        group for group in list_groups(model_to_review) if group["description"].endswith("port 22")
    )
    assert (
        keenwatch.label(model_to_review, remainder["id"], "guessing").closed == 1
    )  # Its finding was split.
    assert keenwatch.unlabel(model_to_review, remainder["id"]).reopened == 1
    closed = count_states(model_to_review)["labelled"]
    cli("unlabel", model_to_review, guessing_id).ok()
    assert compute_share(model_to_review, "password-guessing", "guessing") == 0
    assert compute_share(model_to_review, "exfiltration", "leak") > 0.8
    assert count_states(model_to_review)["labelled"] == closed > 0
    assert list_groups(model_to_review)[0]["description"].endswith("on port 22")
    assert cli("unlabel", model_to_review, guessing_id).assert_error(NotFoundError).details == {
        "id": guessing_id
    }
    cli("label", model_to_review, guessing_id, "ssh").ok()


def test_unlabel_after_a_rollback_removes_no_other_label(
    cli, model_to_review, guessing_id, leak_id, compute_share
):
    cli("label", model_to_review, leak_id, "leak").ok()
    before = count_states(model_to_review)
    cli("rollback", model_to_review).ok()
    assert count_states(model_to_review) == before
    assert "leak (rolled back)" in cli("review", model_to_review).ok().out
    cli("label", model_to_review, guessing_id, "guessing").ok()  # Its block has the other's number.
    result = keenwatch.unlabel(model_to_review, leak_id)
    assert result.version is None and result.reopened == before["labelled"]
    assert compute_share(model_to_review, "password-guessing", "guessing") > 0.8

    cli("rollback", model_to_review, 2).ok()
    assert "leak (restored by a rollback)" in cli("review", model_to_review).ok().out
    cli("unlabel", model_to_review, leak_id).ok()
    assert compute_share(model_to_review, "exfiltration", "leak") == 0


def test_an_attack_whose_label_was_rolled_back_is_not_learned_as_normal(
    cli, model_to_review, leak_id, write_day, compute_share
):
    cli("label", model_to_review, leak_id, "leak").ok()
    cli("rollback", model_to_review).ok()
    cli(
        "learn", model_to_review, write_day(1, {"password-guessing": 100, "exfiltration": 60})[0]
    ).ok()
    assert compute_share(model_to_review, "exfiltration", "unknown") > 0.9


def test_a_label_covers_only_the_items_listed_at_review(model_to_review, write_day):
    path, _ = write_day(4, {"port-scan": 400}, size=100)
    (batch,) = keenwatch.read(path)
    split_index = int(batch.rows["failed"].arg_true()[25])
    pipeline = Pipeline(ModelDirectory(model_to_review))
    pipeline.set_health("input stopped", "conn.log", "no line for an hour")
    pipeline.process_batch(batch.with_rows(batch.rows[:split_index]))
    pipeline.commit()
    groups = keenwatch.review(model_to_review)
    assert {group.verdict for group in groups} <= {"unknown", "normal"}
    group = next(g for g in groups if g.examples[0]["source"] == str(path) and g.count > 5)
    pipeline.process_batch(batch.with_rows(batch.rows[split_index:]))
    pipeline.commit()

    assert keenwatch.label(model_to_review, group.id, "scan").lesson.learned == {
        "scan": group.count
    }
    assert pipeline.refresh()
    detector = keenwatch.Detector.load(model_to_review)
    assert pipeline.version == detector.version
    buffer = detector.state.replay_buffer.filter(label="scan").collect()
    assert set() < set(buffer["item"]) <= set(batch.rows["item"][:split_index])


def test_an_attack_that_was_presumed_normal_can_be_relabelled(
    cli, list_groups, write_day, compute_share, tmp_path
):
    path, true_labels = write_day(5, {"exfiltration": 100}, size=4000)
    cli("learn", tmp_path / "m", path, "--false-alarm-rate", 0.005).ok()
    group = list_groups(tmp_path / "m")[0]
    assert group["verdict"] == "normal"
    assert {true_labels[example["item"]] for example in group["examples"]} == {"exfiltration"}
    cli("label", tmp_path / "m", group["id"], "leak").ok()
    buffer = keenwatch.Detector.load(tmp_path / "m").state.replay_buffer.collect()
    relabelled = buffer.filter(label="leak")["item"]
    assert len(relabelled) == group["count"]
    assert set(relabelled).isdisjoint(buffer.filter(label="normal")["item"])
    assert compute_share(tmp_path / "m", "exfiltration", "leak") > 0.8


def test_a_failed_label_changes_nothing(cli, model_to_review, guessing_id, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = count_states(model_to_review)
    monkeypatch.setattr(ModelDirectory, "write_version", raise_disk_full)
    error = cli("label", model_to_review, guessing_id, "guessing").assert_error(ModelAccessError)
    assert (error.file, error.__cause__.errno) == (str(model_to_review), errno.ENOSPC)
    assert count_states(model_to_review) == before
    assert json.loads(cli("status", model_to_review, "--json").ok().out)["version"] == 1
    with ModelDirectory(model_to_review).open_transaction() as db:
        assert labels.list_labels(db) == []


@pytest.mark.parametrize(
    ("name", "error_class"),
    [
        ("unknown", ReservedLabelError),
        (" ", ReservedLabelError),
        ("x" * 201, LabelLengthError),
        ("a\nb", UnprintableLabelError),
        ("\udcff", UnprintableLabelError),
    ],
)
def test_an_invalid_label_is_refused(cli, model_to_review, guessing_id, name, error_class):
    assert (
        type(cli("label", model_to_review, guessing_id, name).assert_error(error_class))
        is error_class
    )


def test_an_invalid_group_id_is_refused(cli, model_to_review, guessing_id, tmp_path):
    for group_id in ("0000", "\udcff"):
        assert cli("label", model_to_review, group_id, "x").assert_error(NotFoundError).details == {
            "id": group_id
        }
    assert cli("unlabel", model_to_review, guessing_id).assert_error(NotFoundError).details == {
        "id": guessing_id
    }
    cli("label", model_to_review, guessing_id, "guessing").ok()
    error = cli("label", model_to_review, guessing_id, "other").assert_error(StaleGroupError)
    assert error.details == {"id": guessing_id, "label": "guessing"}
    error = cli("label", tmp_path / "none", guessing_id, "x").assert_error(ModelNotFoundError)
    assert error.file == str(tmp_path / "none")
    assert not (tmp_path / "none").exists()
