import html
import re
import shutil
import threading

import polars as pl
import pytest
from support import synthetic

import keenwatch
from keenwatch.detector.columns import Scored
from keenwatch.errors import (
    CorruptVersionError,
    EmptyInputError,
    InvalidArgumentError,
    InvalidRateError,
    InvalidRuleError,
    KeenwatchError,
    ModelBusyError,
    NotFoundError,
    ReservedLabelError,
    StaleGroupError,
    UnprintableLabelError,
    VersionNotFoundError,
)
from keenwatch.operations import review_session
from keenwatch.operations.pipeline.pipeline import Pipeline
from keenwatch.store import totals
from keenwatch.store.directory import ModelDirectory
from keenwatch.store.totals import HourlyTotal

LEAK_ADDRESS = "192.0.2.99"
PAGES = ["", "review", "review/next", "labels", "budget", "versions"]


@pytest.fixture
def assert_error(monkeypatch):
    """Assert that a response shows the latest error, which has exactly this class."""
    errors, initialize = [], KeenwatchError.__init__

    def record_error(error, *arguments, **details):
        initialize(error, *arguments, **details)
        if threading.current_thread() is threading.main_thread():  # The test client's.
            errors.append(error)

    def check_response(response, status, error_class):
        text, error = html.unescape(get_text(response, status)), errors.pop()
        assert type(error) is error_class and get_cause(error) in text
        errors.clear()
        return error

    monkeypatch.setattr(KeenwatchError, "__init__", record_error)
    return check_response


def get_cause(error):
    """Return the part of the message that a page shows unchanged."""
    return error.message[1:].partition(";")[0]


def get_text(response, status=200):
    assert response.status_code == status, response.text
    return " ".join(re.sub("<[^>]*>", " ", response.text).split())


def fetch_charts(console, page):
    """Return the images of a page's charts, in both themes."""
    responses = list(map(console.client.get, re.findall(r'"([^"]*\.png)"', page.text)))
    assert all(response.mimetype == "image/png" for response in responses)
    return [response.data for response in responses]


def get_label_counts(model):
    return keenwatch.Detector.load(model).state.label_counts


def test_a_label_covers_what_was_shown_and_no_later_items(
    cli, console, office, write_day, wait_until
):
    shown = console.find_group(LEAK_ADDRESS)
    cli("scan", office, write_day(3, {"exfiltration": 60})).ok()
    wait_until(lambda: not console.session.get_queue().is_outdated)
    assert console.find_group(LEAK_ADDRESS).group.count > shown.group.count
    assert "Learned as leak" in get_text(console.post(f"groups/{shown.group.id}", name="leak"))
    memory = keenwatch.Detector.load(office).state.replay_buffer.filter(label="leak").collect()
    assert set(memory["item"]) == set(shown.rows["item"])


def test_a_group_labelled_elsewhere_leaves_the_queue_before_regrouping(
    cli, open_console, office, monkeypatch, assert_error
):
    monkeypatch.setattr(review_session, "POLL_SECONDS", 1e6)
    console = open_console(office)
    id = keenwatch.review(office)[0].id
    assert id in console.get("review").text
    cli("label", office, id, "leak").ok()
    assert id not in console.get("review").text and "Updating." in get_text(console.get("review"))
    error = assert_error(console.post(f"groups/{id}", name="x"), 400, StaleGroupError)
    assert "leak" in error.message


def test_a_normal_label_is_previewed_with_the_items_it_would_clear(
    cli, console, office, write_day, wait_until
):
    earlier = console.find_group(LEAK_ADDRESS)
    cli("scan", office, write_day(3, {"exfiltration": 60})).ok()
    wait_until(lambda: not console.session.get_queue().is_outdated)
    [other] = set(console.find_group(LEAK_ADDRESS).rows["src"]) - set(earlier.rows["src"])
    before = get_label_counts(office)

    preview = console.post(f"groups/{earlier.group.id}", name="Benign.")
    assert re.search(rf"Items cleared.* {other} \d\d .*password-guessing 0 of", get_text(preview))
    assert get_label_counts(office) == before
    cli("budget", office, "--false-alarm-rate", 0.004).ok()
    preview = console.post(preview.request.path)
    assert "nothing was labelled" in get_text(preview) and get_label_counts(office) == before
    assert "Learned as normal" in get_text(console.post(preview.request.path))
    assert get_label_counts(office)["normal"] == before["normal"] + len(earlier.rows)


def test_the_preview_predicts_the_effect_on_a_known_attack(console, office):
    entry = console.find_group("on port 22")
    preview = console.post(f"groups/{entry.group.id}", normal="")
    hidden = int(re.search(r"password-guessing (\d+) of", get_text(preview))[1])
    still_alerting = re.search(r"(\d+) of the \d+ items would still alert", get_text(preview))
    console.post(preview.request.path)
    model = keenwatch.Detector.load(office).model
    cleared = (model.score_rows(entry.rows, model.resolve_rate())[Scored.verdict] == "normal").sum()
    assert int(still_alerting[1] if still_alerting else 0) == len(entry.rows) - cleared
    assert hidden >= cleared and ("would hide some" in get_text(preview)) == bool(hidden)


def test_a_group_can_be_suppressed_instead(console, office, wait_until):
    entry, before = console.find_group(LEAK_ADDRESS), get_label_counts(office)
    preview = console.post(f"groups/{entry.group.id}", normal="")
    rule = dict(re.findall(r'<input name="(\w+)" value="(.*?)"', preview.text))
    source = entry.rows["src"][0]
    assert rule == {"src": source, "dst": LEAK_ADDRESS, "dst_port": "443", "verdict": "unknown"}
    assert "Added rule 1" in get_text(console.post("suppressions", **rule, **{"for": "7d"}))
    assert LEAK_ADDRESS not in console.get("review").text and get_label_counts(office) == before
    assert "Removed rule 1" in get_text(console.post("suppressions/1/remove"))
    wait_until(lambda: entry.group.id in console.get("review").text)


def test_the_curve_uses_held_out_items_and_predicts_the_alert_count(console, office, write_day):
    page = get_text(console.get("budget?percent=2"))
    assert "Held-out ROC curve" in page and re.search(r"password-guessing \d+ of 10 ", page)
    expected = float(re.search(r"Expected alerts a day (\S+)", page)[1].replace(",", ""))
    console.post("budget", rate=0.02)
    alerts = (
        keenwatch.Detector.load(office).score(write_day(4, size=5000))["verdict"] != "normal"
    ).sum()
    assert 0.5 < alerts / 1000 * 86_400 / expected < 2  # The log lasts 1,000 seconds.


def test_the_overview_shows_faults_and_tolerates_outlying_timestamps(console, office):
    watcher = Pipeline(ModelDirectory(office))
    watcher.set_health("input stopped", "conn.log", "no line for an hour")
    watcher.commit(
        lambda db: totals.add_counts(
            db, {}, [HourlyTotal(0, 1, 0, 0), HourlyTotal(1 << 40, 0, 0, 7)]
        )
    )
    page = get_text(console.get())
    assert "input stopped: conn.log: no line for an hour" in page and "Not watched" in page
    assert "1970-01-01 00:00:00: 0 findings" in page and page.count("A gap in the logs") == 4
    assert len(fetch_charts(console, console.get())) == 4


def test_a_model_without_attacks_has_no_roc_curve(open_console, baseline_model, tmp_path):
    console = open_console(shutil.copytree(baseline_model, tmp_path / "model"))
    page = get_text(console.get("budget"))
    assert "No attack is held out yet" in page and "Held-out ROC" not in page
    assert "to keep within 500 false findings" in get_text(
        console.post("budget", findings_per_day=500)
    )


def test_an_attack_from_review_is_measured_on_a_copy_that_never_saw_the_items(
    open_console, tmp_path
):
    """The later half of this label looks normal, so only a model fitted to it would alert."""
    outliers = pl.concat([synthetic.make_uploads(20, 1), synthetic.make_flows(20, 2)])
    detector = synthetic.train_detector(synthetic.make_flows(2000, 0))
    detector.learn(outliers, "leak", representative=False)
    detector.save(tmp_path / "model")
    console = open_console(tmp_path / "model")
    assert synthetic.compute_alert_rate(detector, outliers[20:], 0.02) > 0.7
    assert "Not known" in get_text(console.get("budget"))
    assert "Held-out ROC curve" in get_text(console.post("budget/measure"))
    page = get_text(console.post("budget", rate=0.02))
    assert "as version 2" in page and re.search("leak [0-3] of 20 ", page)
    assert get_label_counts(tmp_path / "model")["leak"] == 40


def test_charts_need_authentication_and_have_alt_text(console):
    page = console.get("review/next")
    images = re.findall(r'<img src="([^"]*\.png)" alt="(.*?)"', page.text)
    assert images and all("overlap by" in alt_text for _, alt_text in images)
    assert console.client.get(images[0][0]).status_code == 200
    assert console.client.application.test_client().get(images[0][0]).status_code == 403
    assert console.get("charts/none/light.png").status_code == 404
    assert "unsafe" not in page.headers["Content-Security-Policy"]


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_a_budget_can_be_selected_on_the_chart(console, open_tab, theme):
    page = open_tab(color_scheme=theme)
    page.goto(console.login_url)
    page.goto(f"{page.url}budget")
    image = page.locator(".chart img")
    assert image.evaluate("img => img.naturalWidth && img.currentSrc").endswith(f"{theme}.png")
    page.locator(".chart a", has_text="A budget of 5%").click()
    page.get_by_role("button", name="Apply 5%").wait_for()


def test_a_rollback_reports_the_labels_that_it_drops(console):
    console.post(f"groups/{console.find_group(LEAK_ADDRESS).group.id}", name="leak")
    assert "It lacks 1 label" in get_text(console.post("versions/2/rollback"))


@pytest.mark.parametrize("items", [synthetic.make_flows, synthetic.make_traces])
@pytest.mark.parametrize("label", ["normal", "attack"])
def test_logs_without_times_or_entities_have_every_page(open_console, tmp_path, items, label):
    model = tmp_path / "model"
    synthetic.train_detector((items(300, 0), label)).save(model)
    outliers = synthetic.make_uploads if items is synthetic.make_flows else synthetic.make_shells
    watcher = Pipeline(ModelDirectory(model), 0.05)
    watcher.process_batch(keenwatch.readers.from_frame(outliers(30, 1)))
    watcher.commit()
    console = open_console(model)
    for path in PAGES:
        response = console.get(path)
        get_text(response, 400 if (path, label) == ("budget", "attack") else 200)
        fetch_charts(console, response)
    shown = console.get("review/next")
    assert not {"Time", "Source", "Program"} & set(re.findall("<th>(.*?)</th>", shown.text))
    assert ("most often calling" in shown.text) == (items is synthetic.make_traces)
    group = shown.request.path
    assert "Label as normal?" in get_text(console.post(group, normal=""))


def test_bad_input_gets_a_page_that_names_the_cause(console, office, assert_error):
    entry, before = console.find_group(LEAK_ADDRESS), get_label_counts(office)
    group = f"groups/{entry.group.id}"
    for path, form, status, error_class in [
        (group, {"name": "unknown"}, 400, ReservedLabelError),
        (group, {}, 400, ReservedLabelError),
        (group, {"name": "a\u202eb"}, 400, UnprintableLabelError),
        (group, {"name": "x", "exclude": entry.rows["_key"].to_list()}, 400, EmptyInputError),
        ("groups/%00", {"name": "x"}, 400, StaleGroupError),
        ("labels/none/undo", {}, 400, NotFoundError),
        ("budget", {"rate": "nan"}, 400, InvalidRateError),
        ("budget", {"findings_per_day": "many"}, 400, InvalidArgumentError),
        ("budget", {}, 400, InvalidArgumentError),
        ("suppressions", {"verdict": "unknown", "src": " "}, 400, InvalidArgumentError),
        ("suppressions", {"src": "desk"}, 400, InvalidRuleError),
        (f"suppressions/{10**30}/remove", {}, 400, NotFoundError),
        (f"versions/{10**30}/rollback", {}, 409, VersionNotFoundError),
    ]:
        assert_error(console.post(path, **form), status, error_class)
    assert "has expired" in get_text(console.post("previews/none"), 404)
    assert "Not found" in get_text(console.post("nowhere"), 404)
    assert_error(console.get("budget?rate=inf"), 400, InvalidRateError)
    assert_error(console.get("budget?percent=0"), 400, InvalidArgumentError)
    assert "too few calibration items" in get_text(console.get("budget?rate=1e-320"))
    assert fetch_charts(console, console.get("budget?rate=1e-320"))
    assert get_label_counts(office) == before


def test_a_busy_model_is_still_shown_but_not_changed(console, office, monkeypatch, assert_error):
    monkeypatch.setattr(review_session, "LOCK_TIMEOUT_SECONDS", 0.1)
    with ModelDirectory(office).lock_for_writing():
        assert all(get_text(console.get(path)) for path in PAGES)
        assert_error(console.post("budget", rate=0.01), 409, ModelBusyError)


def test_a_damaged_version_can_be_rolled_back(open_console, office, wait_until, assert_error):
    ModelDirectory(office).get_version_path(2).write_bytes(b"damaged")
    console = open_console(office)
    error = assert_error(console.get(), 409, CorruptVersionError)
    assert error.details == {"version": 2} and get_cause(error) in console.get("review").text
    assert "now at version 1" in get_text(console.post("versions/1/rollback"))
    wait_until(lambda: LEAK_ADDRESS in console.get("review").text)
