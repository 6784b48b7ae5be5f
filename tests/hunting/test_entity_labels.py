"""Labels and suppressions of entities, by command and in the console."""

import html
import json
import re

import pytest
from support.events import get_title
from support.site_log import C2_ADDRESS, DAY, HOST, START_TIME, SiteLog, make_labels, make_times

import keenwatch
from keenwatch.console.auth import Authenticator
from keenwatch.console.server import create_app
from keenwatch.operations.review_session import ReviewSession
from keenwatch.store.directory import ModelDirectory

TITLE = f"beacon from {HOST} to {C2_ADDRESS} port 4444"
#: Variations of the first day's beacon: a source, a destination, a port and a period.
CHANNELS = {
    "same": (HOST, C2_ADDRESS, 4444, 300),
    "other source": ("10.0.0.6", C2_ADDRESS, 4444, 300),
    "other port": (HOST, C2_ADDRESS, 4445, 300),
    "other source and address": ("10.0.0.7", "192.0.2.1", 4444, 300),
    "other period": (HOST, "192.0.2.2", 4444, 45),
}
UNLABELLED = dict.fromkeys(CHANNELS, "unknown")


def find_group(model, title=TITLE):
    [group] = [group for group in keenwatch.review(model) if group.description == title]
    return group


@pytest.fixture
def group_id(model, first_day, cli):
    cli("scan", model, first_day / "logs").ok()
    return find_group(model).id


@pytest.fixture
def later_logs(tmp_path):
    log = SiteLog()
    for seed, (*endpoints, period) in enumerate(CHANNELS.values(), 1):
        log.add_connections(make_times(150, period, 0.1, START_TIME + 2 * DAY, seed), *endpoints)
    return log.write_zeek(tmp_path / "later")


@pytest.fixture
def get_verdicts(model, later_logs, cli):
    def score_channels():
        rows = cli("score", model, later_logs, "--type", "host_pair").rows()
        last = {row[:3]: row[3] for row in rows["src", "destination", "dst_port", "verdict"].rows()}
        return {name: last[src, dst, str(port)] for name, (src, dst, port, _) in CHANNELS.items()}

    return score_channels


def test_normal_clears_only_that_channel_and_outlasts_learning(
    model, group_id, get_verdicts, later_logs, scan_entities, cli, tmp_path
):
    cli("label", model, group_id, "normal").ok()
    assert get_verdicts() == UNLABELLED | {"same": "normal"}
    logs = SiteLog().add_browsing(300, START_TIME + DAY).write_zeek(tmp_path / "second")
    assert "version 3" in cli("learn", model, logs).ok().out
    titles = list(map(get_title, scan_entities(model, later_logs)))
    assert len(titles) == len(CHANNELS) - 1 and TITLE not in titles
    cli("unlabel", model, group_id).ok()
    assert get_verdicts() == UNLABELLED


def test_an_attack_label_names_the_same_implant_elsewhere(model, group_id, get_verdicts, cli):
    cli("label", model, group_id, "implant").ok()
    assert get_verdicts() == dict.fromkeys(CHANNELS, "implant") | {"other period": "unknown"}
    assert TITLE not in cli("review", model, "--json").ok().out
    assert json.loads(cli("status", model, "--json").ok().out)["findings"]["labelled"] == 1
    assert "implant" in cli("status", model).ok().out
    cli("rollback", model).ok()
    assert get_verdicts() == UNLABELLED


def test_unlabel_returns_the_group_to_the_queue(model, group_id, get_verdicts):
    keenwatch.label(model, group_id, "implant")
    keenwatch.unlabel(model, group_id)
    assert get_verdicts() == UNLABELLED and find_group(model).count == 200


def test_learn_with_a_label_names_only_entities_that_alert(model, cli, tmp_path):
    log = SiteLog().add_tunnel()
    log.add_queries(make_times(20, 60), [f"host{index}.market.com" for index in range(20)])
    cli("learn", model, logs := log.write_zeek(tmp_path / "logs"), "--label", "iodine").ok()
    rows = cli("score", model, logs, "--type", "dns_domain").rows()
    verdicts = dict(rows["domain", "verdict"].rows())
    assert verdicts == {"tunnel.example": "iodine", "market.com": "normal"}


def test_a_label_names_a_tunnel_to_another_domain(model, scan_entities, cli, tmp_path):
    cli("scan", model, SiteLog().add_tunnel().write_zeek(tmp_path / "first")).ok()
    group = find_group(model, f"DNS tunnel from {HOST} to tunnel.example")
    cli("label", model, group.id, "iodine").ok()
    log = SiteLog().add_tunnel(200, "other.example", START_TIME + DAY, "10.0.0.6")
    [event] = scan_entities(model, log.write_zeek(tmp_path / "second"))
    assert event["unmapped"]["verdict"] == "iodine"


def test_a_suppression_silences_matching_entities(model, group_id, later_logs, scan_entities, cli):
    cli("suppress", model, f"dst={C2_ADDRESS}", "dst_port=4444").ok()
    assert TITLE not in cli("review", model, "--json").ok().out
    entities = [event["unmapped"]["who"] for event in scan_entities(model, later_logs)]
    pairs = {(entity["dst"], entity["dst_port"]) for entity in entities}
    assert pairs == {(C2_ADDRESS, 4445), ("192.0.2.1", 4444), ("192.0.2.2", 4444)}
    cli("suppress", model, "--remove", 1).ok()
    assert TITLE in cli("review", model, "--json").ok().out


@pytest.mark.parametrize("rule", ["domain=tunnel.example", "destination=cdn.implant.example"])
def test_a_name_can_be_suppressed(rule, model, scan_entities, cli, tmp_path):
    log = SiteLog().add_tunnel().add_connections(make_times(99, 300), name="cdn.implant.example")
    cli("suppress", model, rule).ok()
    [event] = scan_entities(model, log.write_zeek(tmp_path / "logs"))
    assert rule.partition("=")[2] not in get_title(event)


def test_normal_for_generated_domains_leaves_the_same_clients_tunnel(model, cli, tmp_path):
    names = [f"{label}.com" for label in make_labels(100, 14)]
    log = SiteLog().add_tunnel().add_queries(make_times(100, 60), names, code="NXDOMAIN")
    cli("scan", model, logs := log.write_zeek(tmp_path / "logs")).ok()
    keenwatch.label(model, find_group(model, f"generated domains looked up by {HOST}").id, "normal")
    rows = cli("score", model, logs, "--type", "dns_domain").rows()
    verdicts = dict(rows["behaviour", "verdict"].rows())
    assert verdicts == {"generated domains": "normal", "DNS tunnel": "unknown"}


@pytest.fixture
def console(model, group_id):
    """Request a path, by POST if there is a form, and return the path and text of the result."""
    with ReviewSession(ModelDirectory(model)) as session:
        auth = Authenticator()
        client = create_app(session, auth).test_client()
        client.get(f"/?token={auth.token}")

        def request_page(path, form=None):
            options = {"headers": {"Origin": "http://localhost"}, "follow_redirects": True}
            send = client.get if form is None else client.post
            response = send(auth.url_prefix + path, data=form, **options)
            assert response.status_code == 200, path
            text = " ".join(html.unescape(re.sub("<[^>]*>", " ", response.text)).split())
            return response.request.path.removeprefix(auth.url_prefix), text

        assert TITLE in request_page("review")[1]
        yield request_page


@pytest.mark.parametrize("name", ["normal", "implant"])
def test_the_console_shows_and_labels_an_entity(name, model, group_id, console, get_verdicts):
    _, page = console(f"groups/{group_id}")
    assert TITLE in page and find_group(model).reasons[0] in page
    path, page = console(f"groups/{group_id}", {"name": name})
    if name == "normal":
        assert path.startswith("previews/") and TITLE in page
        assert get_verdicts() == UNLABELLED
        path, page = console(path, {})
    assert path.startswith("results/") and f"Learned as {name}" in page
    assert get_verdicts()["same"] == name and TITLE in console("labels")[1]
    for path in ("", "budget", "versions"):
        assert "keenwatch" in console(path)[1]


def test_the_preview_does_not_claim_that_normal_covers_other_sources(group_id, console):
    _, page = console(f"groups/{group_id}", {"name": "normal"})
    assert TITLE in page and "any source may do the same" not in page
