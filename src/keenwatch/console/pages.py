"""GET routes. None of them modifies the model."""

import numpy as np
from flask import Blueprint, Response, redirect, request, url_for
from flask.typing import ResponseReturnValue

from keenwatch.console import charts
from keenwatch.console.state import get_session, get_state, render_page
from keenwatch.detector.columns import Scored
from keenwatch.errors import InvalidArgumentError
from keenwatch.operations import review, suppress
from keenwatch.operations.overview import get_overview
from keenwatch.store.versions import list_history
from keenwatch.triage.pending import Pending

MAX_EXAMPLES = 8
MAX_EXAMPLE_FIELDS = 3  # Distinguishing fields shown beside each example.
MAX_TABLE_ROWS = 200  # For labels and for versions.

blueprint = Blueprint("pages", __name__)


@blueprint.context_processor
def _get_notice() -> dict[str, str | None]:
    return {"notice": get_state().notices.get_value(request.args.get("notice", ""))}


@blueprint.app_template_global()
def register_chart(chart: charts.Chart) -> str:
    return get_state().charts.add_value(chart)


@blueprint.get("/charts/<key>/<any(light, dark):theme>.png")
def show_chart(key: str, theme: str) -> Response:
    return Response(get_state().charts.get_or_404(key).render_png(theme), mimetype="image/png")


@blueprint.get("/")
def show_overview() -> str:
    session = get_session()
    snapshot, summary = session.get_model(), get_overview(session.directory)
    model, hours = snapshot.state.model, summary.hours
    return render_page(
        "overview",
        summary=summary,
        group_count=len(session.get_queue().snapshots),
        version=snapshot.version,
        event_types=[each for each in snapshot.site.event_types if not each.has_prior]
        or [model.event_type],
        rate=model.resolve_rate(),
        findings_chart=hours and charts.plot_findings(hours),
        rate_chart=hours and charts.plot_alert_rate(hours, model.resolve_rate()),
    )


@blueprint.get("/review")
def show_queue() -> str:
    queue = get_session().get_queue()
    return render_page(
        "queue",
        groups=[entry.group for entry in queue.snapshots],
        error=queue.error_message,
        is_stale=queue.is_outdated,
        grouped_at=queue.time,
    )


@blueprint.get("/review/next")
def show_next_group() -> ResponseReturnValue:
    entries = get_session().get_queue().snapshots
    url = (
        url_for(".show_group", group_id=entries[0].group.id) if entries else url_for(".show_queue")
    )
    return redirect(url, 303)


@blueprint.get("/groups/<group_id>")
def show_group(group_id: str, form_error: str | None = None) -> str:
    session = get_session()
    entry, snapshot = session.get_group(group_id), session.get_model()
    (event_type, explainer), rows = snapshot.get_detector(entry.detector), entry.rows
    comparisons, profile = (
        explainer.compare_rows(rows),
        explainer.compute_timeline(rows),
    )
    # The examples run evenly from the most typical item to the least.
    indices = np.linspace(0, len(rows) - 1, min(MAX_EXAMPLES, len(rows))).round().astype(int)
    examples, keys = event_type.add_entity_columns(rows[indices]), event_type.keys
    # Entity values are identifiers, so a port gets no thousands separator.
    columns = {column.heading: examples[column.name].cast(str) for column in keys.entity}
    fields = [
        c.title
        for c in comparisons
        if c.title in event_type.schema.keys() - {*keys.entity_names, *keys.details}
    ]
    columns |= {name: examples[name] for name in fields[:MAX_EXAMPLE_FIELDS]}
    columns |= event_type.summarize_examples(examples)
    return render_page(
        "group",
        group=entry.group,
        item_count=len(rows),
        retained_count=rows[Pending.is_retained].sum(),
        examples=examples.select(
            "source", "item", "line", "time", key=Pending.key.col, score=Scored.score.col
        ).to_dicts(),
        columns={
            heading: values.to_list() for heading, values in columns.items() if values.count()
        },
        comparisons=[(c, None if c.categories else charts.plot_histogram(c)) for c in comparisons],
        surprisal_chart=profile and charts.plot_surprisal(profile),
        window_start=profile and profile.window_start,
        window_calls=profile and profile.window,
        attacks=snapshot.site.list_attacks(),
        has_prior=event_type.has_prior,
        form_error=form_error,
        notice=None,
    )


@blueprint.get("/previews/<key>")
def show_label_preview(key: str) -> str:
    preview = get_state().previews.get_or_404(key)
    event_type, _ = get_session().get_model().get_detector(preview.snapshot.detector)
    keys = event_type.keys
    columns = {column.name: column for column in keys.entity}
    group, actor = preview.snapshot.group, columns[keys.actor]
    return render_page(
        "label_preview",
        key=key,
        preview=preview,
        group=group,
        columns=columns,
        actor=actor,
        is_entity=event_type.has_prior,
    )


@blueprint.get("/results/<key>")
def show_label_result(key: str) -> str:
    group_id, result = get_state().label_results.get_or_404(key)
    report = result.lesson
    return render_page(
        "label_result",
        group_id=group_id,
        label=result.name,
        version=result.version,
        learned_count=report.learned[result.name],
        reclassified_count=result.followed,
        closed_count=result.closed,
        excluded_match_count=result.followed_excluded,
        recalls=[(name, report.before[name].recall, r.recall) for name, r in report.after.items()],
        notes=report.notes,
    )


@blueprint.get("/labels")
def show_labels() -> str:
    model = get_session().directory.path
    labels, rules = review.list_labels(model)[::-1], suppress.list_suppressions(model)
    return render_page("labels", labels=labels[:MAX_TABLE_ROWS], total=len(labels), rules=rules)


@blueprint.get("/budget")
def show_budget() -> str:
    snapshot = get_session().get_model()
    if snapshot.state.model.calibration is None:
        raise InvalidArgumentError(
            "the model has learned no normal items yet, so every item alerts"
        )
    curve = snapshot.curve
    rate = curve.rate
    if "percent" in request.args:
        rate = parse_number(request.args["percent"]) / 100
        if not 0 < rate < 1:
            raise InvalidArgumentError("the rate must be above 0% and below 100%")
    elif "rate" in request.args:
        rate = parse_number(request.args["rate"])
    selected, points = curve.compute_point(rate), curve.list_choices(rate)
    return render_page(
        "budget",
        curve=curve,
        selected=selected,
        points=points,
        warnings=curve.list_caveats(selected),
        chart=charts.plot_operating_points(curve, points, selected),
    )


@blueprint.get("/versions")
def show_versions() -> str:
    versions = list_history(get_session().directory)[::-1]
    listed = [v for index, v in enumerate(versions) if index < MAX_TABLE_ROWS or v.has_file]
    return render_page("versions", versions=listed, total=len(versions))


def parse_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InvalidArgumentError(f"{text[:40]!r} is not a number") from None
