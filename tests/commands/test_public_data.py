"""Detection quality on public data, through the commands and with default settings."""

import polars as pl
from sklearn.metrics import roc_auc_score


def read_is_attack(path):
    return ~pl.read_csv(path, has_header=False, infer_schema=False)[:, 41].str.starts_with("normal")


def test_adfa_ld_from_normal_traces_alone(cli, data, tmp_path):
    adfa = data / "adfa-ld"
    cli("learn", tmp_path, adfa / "Training_Data_Master").ok()
    scored = cli("score", tmp_path, adfa / "Validation_Data_Master", adfa / "Attack_Data_Master")
    rows = scored.rows()
    assert len(rows) == 5118
    assert roc_auc_score(rows["source"].str.contains("Attack_Data_Master"), rows["score"]) >= 0.82


def test_nsl_kdd_by_category(cli, data, tmp_path):
    train, test = (data / "nsl-kdd" / f"KDD{part}+.txt.gz" for part in ("Train", "Test"))
    cli("learn", tmp_path, train, "--label-map", data / "kdd99" / "categories.txt").ok()
    verdicts = cli("score", tmp_path, test, "--false-alarm-rate", 0.03).rows()["verdict"]
    assert ((verdicts != "normal") == read_is_attack(test)).mean() >= 0.83


def test_kdd99_by_category(cli, data, tmp_path):
    kdd = data / "kdd99"
    train, test = kdd / "kddcup.data_10_percent.gz", kdd / "corrected.gz"
    cli("learn", tmp_path, train, "--label-map", kdd / "categories.txt").ok()
    verdicts = cli("score", tmp_path, test, "--false-alarm-rate", 0.01).rows()["verdict"]
    assert len(verdicts) == 311_029
    assert set(verdicts) <= {"normal", "unknown", "dos", "probe", "r2l", "u2r"}
    assert ((verdicts != "normal") == read_is_attack(test)).mean() >= 0.9


def test_unm_sendmail(cli, data, tmp_path):
    normal, intrusion = (data / "unm" / "sendmail" / name for name in ("normal", "intrusion"))
    held_out = [normal / "bounce-2.int", normal / "queue.int"]
    cli("learn", tmp_path, *sorted(set(normal.iterdir()) - set(held_out))).ok()

    def find_alerts(*paths):
        rows = cli("score", tmp_path, *paths, "--false-alarm-rate", 0.05).rows()
        return rows.select("source", is_alert=pl.col("verdict") == "unknown")

    detected = find_alerts(intrusion).group_by("source").agg(pl.col("is_alert").any())
    assert len(detected) == len(list(intrusion.iterdir()))
    assert detected["is_alert"].mean() >= 0.9
    assert find_alerts(*held_out)["is_alert"].mean() <= 0.05
