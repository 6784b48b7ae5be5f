import polars as pl
import pytest
from playwright.sync_api import expect
from werkzeug import Request, Response

from keenwatch.samples import flows
from keenwatch.store import versions

MARKUP = "<img/src='x'/onerror=document.title='ran'>"


def test_the_token_is_needed_and_is_removed_from_the_url(console, open_tab):
    page, home = open_tab(), console.origin + console.auth.url_prefix
    for address in (console.origin, home, console.login_url[:-1], f"{console.origin}/?token=é"):
        assert page.goto(address).status == 403
        assert console.auth.url_prefix not in page.content()
    assert page.goto(f"{console.origin}/static/none").status == 404
    assert console.auth.url_prefix not in page.content()

    assert page.goto(console.login_url).status == 200
    assert page.url == home
    assert console.auth.token not in page.content() + str(page.context.cookies())
    assert page.evaluate("document.cookie") == ""
    assert open_tab().goto(home).status == 403


def test_a_foreign_host_is_refused_even_with_the_token(console, open_tab):
    page = open_tab()  # Chromium resolves any name under localhost to loopback.
    assert page.goto(console.login_url.replace("127.0.0.1", "rebound.localhost")).status == 403
    assert page.goto(console.login_url.replace("127.0.0.1", "localhost")).status == 200


@pytest.mark.parametrize("name", ["127.0.0.1", "localhost"], ids=["same site", "other site"])
def test_a_page_on_another_port_gets_nothing(console, open_tab, serve_wsgi, name):
    """The other page is given the secret URL prefix."""
    home, cookies = console.origin + console.auth.url_prefix, []

    @Request.application
    def serve_other_page(request):
        cookies.extend(request.cookies)
        form = f'<form method=post action="{home}versions/1/rollback"><button>Go</button></form>'
        return Response(f'{form}<iframe src="{home}"></iframe>', mimetype="text/html")

    page = open_tab()
    page.goto(console.login_url)
    page.goto(serve_wsgi(serve_other_page).replace("127.0.0.1", name))
    assert cookies == []
    assert "keenwatch" not in page.frames[1].title()
    read = "url => fetch(url, {credentials: 'include'}).then(() => 'read', () => 'refused')"
    assert page.evaluate(read, home) == "refused"
    page.evaluate("document.cookie = 'keenwatch=planted'")
    page.get_by_role("button").click()
    expect(page.get_by_text("came from another site")).to_be_visible()
    assert versions.list_history(console.session.directory)[-1].is_current
    assert page.goto(home).status == 200


def test_a_forwarded_port_works_but_only_from_its_own_origin(console):
    def post_rollback(**headers):
        path = f"{console.auth.url_prefix}versions/1/rollback"
        return console.client.post(path, base_url="http://localhost:9", headers=headers).status_code

    assert (
        post_rollback()
        == post_rollback(Origin="null")
        == post_rollback(Origin="http://localhost:8")
        == 403
    )
    assert versions.list_history(console.session.directory)[-1].is_current
    assert post_rollback(Origin="http://localhost:9") == 303
    assert console.post("budget", rate="0" * 20_000).status_code == 413


def test_log_text_is_shown_as_text(cli, office, open_console, open_tab, tmp_path):
    log = flows.simulate(200, attacks={"exfiltration": 200}, start=flows.START + 10**6, seed=9)
    hostile = pl.when(pl.col("label") != "normal").then(pl.lit(f"{MARKUP}\u202e\x1b[2J"))
    log = log.with_columns(hostile.otherwise(each).alias(each) for each in ("service", "id.orig_h"))
    flows.write_log(log, path := tmp_path / "<i>conn.log")
    cli("scan", office, path).ok()
    console, page, fetched = open_console(office), open_tab(), []
    page.on("request", lambda request: fetched.append(request.url))

    def assert_escaped():
        shown = page.locator("main").inner_text()
        assert f"{MARKUP}\\u202e\\x1b[2J" in shown
        assert "\u202e" not in page.content() and "\x1b" not in page.content()
        assert page.locator("main img:not(.chart img), main i").count() == 0

    page.goto(console.login_url)
    page.get_by_role("link", name="See the queue").click()
    page.get_by_role("heading", name="Review").wait_for()
    assert_escaped()
    page.get_by_role("link", name=MARKUP).first.click()
    page.get_by_label("Name the attack").fill(MARKUP)
    assert_escaped()
    page.get_by_role("button", name="Label as attack").click()
    page.get_by_role("heading", name=f"Learned as {MARKUP}").wait_for()
    page.goto(f"{console.origin}{console.auth.url_prefix}labels")
    assert_escaped()
    assert all(url.startswith(console.origin) for url in fetched)

    with page.expect_console_message(lambda message: "inline event handler" in message.text):
        page.evaluate("markup => document.body.insertAdjacentHTML('beforeend', markup)", MARKUP)
    assert page.title() != "ran"
