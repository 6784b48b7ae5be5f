"""Application state that persists between requests."""

import secrets
from typing import Any, Generic, TypeVar, cast

from flask import abort, current_app, render_template

from keenwatch.console.charts import Chart
from keenwatch.operations.label_preview import LabelPreview
from keenwatch.operations.review import LabelResult
from keenwatch.operations.review_session import ReviewSession

MAX_CACHED_RESULTS = 20
MAX_CACHED_CHARTS = 200

T = TypeVar("T")


class ExpiringCache(Generic[T]):
    """The newest `capacity` values, under random keys for use in URLs."""

    def __init__(self, capacity: int = MAX_CACHED_RESULTS) -> None:
        self._capacity = capacity
        self._values: dict[str, T] = {}

    def add_value(self, value: T) -> str:
        key = secrets.token_hex(4)
        self._values[key] = value
        for expired in list(self._values)[: -self._capacity]:
            self._values.pop(expired, None)
        return key

    def get_value(self, key: str) -> T | None:
        return self._values.get(key)

    def get_or_404(self, key: str) -> T:
        return self.get_value(key) or abort(404, "This result has expired.")


class ConsoleState:
    """Forms redirect to a cached result, so that reloading a page does not submit them again."""

    def __init__(self, session: ReviewSession) -> None:
        self.session = session
        self.previews = ExpiringCache[LabelPreview]()
        self.label_results = ExpiringCache[tuple[str, LabelResult]]()  # With the group id.
        self.notices = ExpiringCache[str]()
        self.charts = ExpiringCache[Chart](MAX_CACHED_CHARTS)


def get_state() -> ConsoleState:
    return cast(ConsoleState, current_app.extensions["keenwatch"])


def get_session() -> ReviewSession:
    return get_state().session


def render_page(name: str, **context: Any) -> str:
    model = get_session().directory.path.resolve().name
    return render_template(f"{name}.html", model=model, **context)
