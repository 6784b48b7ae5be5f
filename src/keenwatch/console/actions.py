"""POST routes. Each runs one operation, and redirects to a page that shows the result."""

from collections.abc import Collection

from flask import Blueprint, redirect, request, url_for
from werkzeug import Response

from keenwatch.console import pages
from keenwatch.console.state import get_session, get_state
from keenwatch.detector.labels import validate_label
from keenwatch.errors import InputError, InvalidArgumentError
from keenwatch.items import NORMAL
from keenwatch.operations import budget, label_preview, review, suppress
from keenwatch.store import versions
from keenwatch.text import format_count
from keenwatch.triage.groups import GroupSnapshot

blueprint = Blueprint("actions", __name__)


@blueprint.post("/groups/<group_id>")
def label_group(group_id: str) -> Response | tuple[str, int]:
    """Apply an attack label. A normal label, chosen by button or by name, is only previewed."""
    session, form = get_session(), request.form
    with session.lock_for_change():
        entry, excluded_keys = session.get_group(group_id), form.getlist("exclude")
        try:
            name = NORMAL if "normal" in form else validate_label(form.get("name", ""))
            if name == NORMAL:
                return _preview_label(entry, excluded_keys)
            return _apply_label(entry, name, excluded_keys)
        except InputError as error:
            return pages.show_group(group_id, form_error=error.message), 400


@blueprint.post("/previews/<key>")
def confirm_label(key: str) -> Response:
    session, preview = get_session(), get_state().previews.get_or_404(key)
    with session.lock_for_change():
        entry = session.get_group(preview.snapshot.group.id)
        if session.get_model().version != preview.version:
            notice = "The model has changed, so nothing was labelled. This is the new preview."
            return _preview_label(
                entry, preview.excluded_keys, get_state().notices.add_value(notice)
            )
        return _apply_label(entry, NORMAL, preview.excluded_keys)


@blueprint.post("/labels/<group_id>/undo")
def undo_label(group_id: str) -> Response:
    with get_session().lock_for_change():
        result = review.unlabel(get_session().directory.path, group_id)
    reopened = format_count(result.reopened, "finding")
    return _redirect_to("labels", f"Removed the label {result.name}, and reopened {reopened}.")


@blueprint.post("/suppressions")
def add_rule() -> Response:
    form = request.form.to_dict()
    duration, reason = form.pop("for", "") or None, form.pop("reason", "")
    fields = {name: value.strip() for name, value in form.items() if value.strip()}
    if fields.keys() <= {"verdict"}:
        raise InvalidArgumentError("this rule would match every host; fill in a field")
    terms = [f"{name}={value}" for name, value in fields.items()]
    with get_session().lock_for_change():
        rule_id, closed_count = suppress.add_suppression(
            get_session().directory.path, terms, duration, reason
        )
    closed = format_count(closed_count, "open finding")
    return _redirect_to("labels", f"Added rule {rule_id}, which suppressed {closed}.")


@blueprint.post("/suppressions/<int:rule_id>/remove")
def remove_rule(rule_id: int) -> Response:
    with get_session().lock_for_change():
        reopened = format_count(
            suppress.remove_suppression(get_session().directory.path, rule_id), "finding"
        )
    return _redirect_to("labels", f"Removed rule {rule_id}, which reopened {reopened}.")


@blueprint.post("/budget")
def set_budget() -> Response:
    rate, daily_count = (
        pages.parse_number(request.form[name]) if name in request.form else None
        for name in ("rate", "findings_per_day")
    )
    session = get_session()
    with session.lock_for_change():
        was_measured, model = session.get_model().curve.is_retrained, session.directory.path
        version = budget.save_budget(model, false_alarm_rate=rate, findings_per_day=daily_count)
    if was_measured:
        session.get_model().measure_review_attacks()
    return _redirect_to("budget", f"Saved the budget as version {version}.")


@blueprint.post("/budget/measure")
def measure_curve() -> Response:
    get_session().get_model().measure_review_attacks()
    return redirect(url_for("pages.show_budget"), 303)


@blueprint.post("/versions/<int:number>/rollback")
def restore_version(number: int) -> Response:
    session = get_session()
    with session.lock_for_change():
        versions.roll_back(session.directory, number)
    notice = f"The model is now at version {number}."
    if missing_count := sum(
        not label.is_learned for label in review.list_labels(session.directory.path)
    ):
        notice += (
            f" It lacks {format_count(missing_count, 'label')}."
            " To review such a group again, undo its label under Labels."
        )
    return _redirect_to("versions", notice)


def _preview_label(
    entry: GroupSnapshot, excluded_keys: Collection[str], notice_key: str | None = None
) -> Response:
    session = get_session()
    preview = label_preview.preview_normal_label(
        session.directory, entry, excluded_keys, session.get_queue().pending.get(entry.detector)
    )
    key = get_state().previews.add_value(preview)
    return redirect(url_for("pages.show_label_preview", key=key, notice=notice_key), 303)


def _apply_label(entry: GroupSnapshot, name: str, excluded_keys: Collection[str]) -> Response:
    directory, group = get_session().directory, entry.group
    result = review.label_rows(directory, group.id, entry.stored, name, excluded_keys)
    key = get_state().label_results.add_value((group.id, result))
    return redirect(url_for("pages.show_label_result", key=key), 303)


def _redirect_to(page: str, notice: str) -> Response:
    return redirect(
        url_for(f"pages.show_{page}", notice=get_state().notices.add_value(notice)), 303
    )
