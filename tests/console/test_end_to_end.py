"""End to end: real `watch` and `serve` processes, and a browser."""

import json
import shutil
import signal
import socket

import pytest
from playwright.sync_api import expect

from keenwatch.errors import AddressUnavailableError, InvalidArgumentError, ModelNotFoundError
from keenwatch.samples import traces


@pytest.mark.parametrize("kind", ["flows", "traces"])
def test_a_new_attack_is_labelled_and_recognised_without_a_restart(
    kind, cli, start_command, open_tab, wait_until, write_day, baseline_model, tmp_path
):
    model, logs, output = tmp_path / "model", tmp_path / "logs", tmp_path / "findings.json"
    if kind == "flows":
        shutil.copytree(baseline_model, model)
        first, second = (write_day(number, {"password-guessing": 100}) for number in (1, 2))
        description, evidence, stop_signal = "on port 22", "in 5 minutes", signal.SIGINT
    else:
        cli("learn", model, traces.NORMAL, "--false-alarm-rate", 0.01).ok()
        first, second = traces.FIRST.misbehaving, traces.SECOND.misbehaving
        description, evidence, stop_signal = "8 traces of ./spool", "socketpair", signal.SIGTERM

    def deliver_log(log, name):
        shutil.copy(log, tmp_path / "arriving")
        (tmp_path / "arriving").rename(logs / f"{name}{log.suffix}")

    logs.mkdir()
    watch = start_command("watch", model, logs, "--output", output)
    serve = start_command("serve", model, "--port", 0)
    page = open_tab(java_script_enabled=kind == "flows")
    page.goto(serve.stdout.readline())
    expect(page.get_by_text("Nothing has been scored yet")).to_be_visible()

    deliver_log(first, "first")
    page.get_by_role("link", name="Review", exact=True).click()
    group = page.get_by_role("link", name=description).first
    wait_until(lambda: page.reload() and group.count() and "Updating." not in page.content())
    group.click()
    expect(page.locator("figure", has_text=evidence).first).to_be_visible()
    page.get_by_label("Name the attack").fill("Intruder")
    page.get_by_role("button", name="Label as attack").click()
    expect(page.get_by_role("heading", name="Learned as intruder")).to_be_visible()
    assert any("Now watching with version 2" in line for line in watch.stderr)
    assert "intruder" not in output.read_text()

    deliver_log(second, "second")
    wait_until(lambda: "intruder: " in output.read_text())
    page.get_by_role("link", name="Overview").click()
    expect(page.locator(".tile", has_text="Input")).to_contain_text("Arriving")
    page.get_by_role("link", name="Review", exact=True).click()
    wait_until(lambda: page.reload() and page.locator(".tag", has_text="intruder").count())

    page.get_by_role("link", name="Budget").click()
    page.get_by_role("cell").get_by_role("link", name="5%", exact=True).click()
    page.get_by_role("button", name="Apply 5%").click()
    expect(page.get_by_role("status")).to_have_text("Saved the budget as version 3.")
    assert any("Now watching with version 3" in line for line in watch.stderr)
    assert json.loads(cli("status", model, "--json").out)["false_alarm_rate"] == 0.05

    assert watch.poll() is None
    serve.send_signal(stop_signal)
    assert len(serve.stderr.readlines()) == 1
    assert serve.wait() == (130 if stop_signal == signal.SIGINT else 0)


def test_startup_errors_are_one_line(cli, baseline_model, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        error = cli("serve", baseline_model, "--port", port).assert_error(AddressUnavailableError)
    assert error.details == {"port": port}
    error = cli("serve", tmp_path / "none", "--port", 0).assert_error(ModelNotFoundError)
    assert error.file == str(tmp_path / "none")
    cli("serve", baseline_model, "--port", 70_000).assert_error(InvalidArgumentError)
