import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import keenwatch
from keenwatch.errors import (
    InvalidArgumentError,
    InvalidRateError,
    LabelCountError,
    OutputError,
    ReservedLabelError,
)
from keenwatch.evaluation.accumulator import MetricsAccumulator
from keenwatch.evaluation.metrics import compute_metrics
from keenwatch.evaluation.plots import create_plots
from keenwatch.evaluation.rendering import ACCENT, render_chart
from keenwatch.operations.evaluate import evaluate_model
from keenwatch.readers.errors import FileAccessError
from keenwatch.samples import flows

MARKUP = "<script>alert(1)</script> $\\frac{$ [/bold]"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A model that knows floods, and a later log with a flood and a scan, in several forms."""
    directory = tmp_path_factory.mktemp("site")
    flows.write_log(
        flows.simulate(3000, attacks={"flood": 100}), directory / "old.log", labelled=True
    )
    detector = keenwatch.Detector()
    detector.learn(directory / "old.log")
    detector.false_alarm_rate = 0.01
    detector.save(directory / "model")
    log = flows.simulate(1000, attacks={"flood": 60, "port-scan": 40}, seed=1)
    flows.write_log(log, directory / "mixed.log", labelled=True)
    for label in ("normal", "flood", "port-scan"):
        flows.write_log(log.filter(label=label), directory / f"{label}.log")
    return directory


@pytest.fixture
def run(site, tmp_path, monkeypatch, cli):
    """Run `keenwatch evaluate` in an empty directory."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments, model=site / "model": cli("evaluate", model, *arguments)


def write_labelled_log(path, labels):
    flows.write_log(flows.simulate(len(labels)).with_columns(label=labels), path, labelled=True)
    return path


def test_the_metrics_are_those_of_the_scores_and_the_model_is_unchanged(site, run):
    def read_model_files():
        return {file: file.read_bytes() for file in (site / "model").rglob("*") if file.is_file()}

    before = read_model_files()
    _, out, _ = run(site / "mixed.log", "--false-alarm-rate", 0.05, "--json")
    metrics = json.loads(out)

    rows = pl.concat(keenwatch.Detector.load(site / "model").stream(site / "mixed.log", 0.05))
    attack, alert = (rows["label"] != "normal").to_numpy(), (rows["verdict"] != "normal").to_numpy()
    assert (metrics["normal"], metrics["attacks"], metrics["budget"]) == (1000, 100, 0.05)
    assert metrics["auc"] == pytest.approx(roc_auc_score(attack, rows["score"]))
    assert metrics["accuracy"] == pytest.approx((attack == alert).mean())
    assert metrics["detection_rate"] == pytest.approx(alert[attack].mean())
    assert metrics["false_alarm_rate"] == pytest.approx(alert[~attack].mean())
    for label, verdict, count in rows.group_by("label", "verdict").len().rows():
        assert metrics["confusion"][label][verdict] == count
    assert (
        metrics["labels"]["flood"]["named"] == len(rows.filter(label="flood", verdict="flood")) > 0
    )
    assert metrics["labels"]["port-scan"]["named"] is None
    assert Path(metrics["report"]).samefile("evaluation.html")
    assert read_model_files() == before


def test_the_report_is_one_file_with_its_plots(site, run):
    status, out, _ = run(site / "mixed.log")
    page = Path("evaluation.html").read_text()
    assert status == 0
    assert str(Path.cwd() / "evaluation.html") in out
    assert re.search(r"port-scan +40 .*not learned", out)
    assert re.findall(r'(?:src|href)="([^;"]*)', page) == ["data:image/svg+xml"] * 4
    assert "Confusion" in page


def test_attack_logs_are_labelled_and_mapped_and_the_rest_is_presumed_normal(site, run):
    Path("map.txt").write_text("port-scan probe\n")
    attacks = f"--attack=Flood={site}/flood.log", f"--attack=port-scan={site}/port-scan.log"
    _, out, notes = run(site / "normal.log", *attacks, "--label-map", "map.txt", "--json")
    items = {label: recall["items"] for label, recall in json.loads(out)["labels"].items()}
    assert items == {"normal": 1000, "flood": 60, "probe": 40}
    assert "Presumed normal, for lack of a label: 1,000" in notes


def test_a_given_label_replaces_the_logs_own(site):
    metrics = evaluate_model(site / "model", [(keenwatch.read(site / "mixed.log"), "worm")]).metrics
    assert (metrics.normal, metrics.attacks, list(metrics.labels)) == (0, 1100, ["worm"])


@pytest.mark.parametrize(
    ("label", "present", "absent", "reason"),
    [
        ("normal", "false alarms", "detection", "no item is labelled as an attack"),
        ("flood", "detection", "false alarms", "no item is normal"),
    ],
)
def test_one_class_gives_the_metrics_that_exist(site, run, label, present, absent, reason):
    _, out, _ = run(site / f"{label}.log", "--label", label)
    assert re.search(rf"{present} +[\d.]+%", out)
    assert re.search(rf"{absent} +none +{reason}", out)
    assert re.search(rf"AUC +none +{reason}", out)
    assert reason in Path("evaluation.html").read_text()


def test_a_model_without_normal_items_is_evaluated_with_a_warning(site, run):
    detector = keenwatch.Detector()
    detector.learn(site / "flood.log", "flood")
    detector.save("attacks-only")
    _, out, notes = run(site / "mixed.log", "--json", model="attacks-only")
    assert json.loads(out)["false_alarm_rate"] == 1
    assert detector.caveats()[0] in notes


def test_labels_stay_text(run):
    _, out, _ = run(write_labelled_log(Path("odd.log"), pl.Series(["normal", MARKUP] * 20)))
    page = Path("evaluation.html").read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert "[/bold]" in out


def test_only_a_report_is_replaced(site, run):
    report = Path("evaluation.html")
    report.write_text("my own page")
    assert run(site / "flood.log").assert_error(OutputError).file == str(report)
    assert report.read_text() == "my own page"

    report.unlink()
    assert run(site / "flood.log", "--report", report)[0] == 0
    assert run(site / "flood.log", "--label", "storm")[0] == 0
    assert "storm" in report.read_text()


@pytest.mark.parametrize(
    ("arguments", "error_class", "file"),
    [
        ("absent.log --report nowhere/page.html", OutputError, "nowhere/page.html"),
        ("absent.log --report .", OutputError, "."),
        ("{site}/flood.log --report {site}/flood.log", OutputError, "{site}/flood.log"),
        ("absent.log --report {site}/model/keenwatch.db", OutputError, "{site}/model/keenwatch.db"),
        ("{site}/normal.log --attack flood", InvalidArgumentError, None),
        ("{site}/normal.log --attack unknown={site}/flood.log", ReservedLabelError, None),
        ("{site} --attack flood={site}/flood.log", InvalidArgumentError, "{site}/flood.log"),
        ("{site}/normal.log --false-alarm-rate 0", InvalidRateError, None),
        ("absent.log", FileAccessError, "absent.log"),
    ],
)
def test_bad_input_gets_one_line_and_no_report(site, run, arguments, error_class, file):
    result = run(*(word.format(site=site) for word in arguments.split()))
    assert result.assert_error(error_class).file == (file and file.format(site=site))
    assert result.status == 1
    assert not list(Path().iterdir())


def test_a_column_of_identifiers_is_rejected_as_labels(run):
    log = write_labelled_log(Path("ids.log"), pl.Series([f"id{n}" for n in range(300)]))
    assert run(log).assert_error(LabelCountError).file == "ids.log"


def test_plots_stay_small_with_many_items():
    attack = np.arange(400_000) % 2
    scores = np.random.default_rng(0).exponential(size=len(attack)) + attack
    rows = pl.DataFrame({"score": scores, "label": pl.Series(["normal", "worm"]).gather(attack)})
    rows = rows.with_columns(source=pl.lit("log"), verdict=pl.lit("normal"), _presumed=False)
    accumulator = MetricsAccumulator()
    accumulator.add_rows(rows)
    metrics = compute_metrics(accumulator, 0.01, [])
    plots = create_plots(metrics, *accumulator.get_sorted_scores(), lambda rate: -np.log10(rate))
    assert len(plots) == 4
    assert max(len(plot.svg) for plot in plots) < 100_000


def test_concurrent_rendering_matches_sequential_rendering():
    def draw(axes):
        axes.plot([1, 2], color=ACCENT)
        axes.set_title("$\\frac{$")  # Invalid as mathtext.

    def render(theme):
        return render_chart(draw, (200, 100), "png", theme)

    expected = [render("light"), render("dark")]
    assert expected[0] != expected[1]
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(render, ["light", "dark"] * 4)) == expected * 4
