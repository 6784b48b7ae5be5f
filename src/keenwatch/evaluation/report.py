"""Reports: self-contained HTML files, whose first two lines name the command that wrote them."""

import base64
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import jinja2

from keenwatch.errors import OutputError
from keenwatch.evaluation.metrics import format_ratio
from keenwatch.store.staging import create_staging_directory, publish_path
from keenwatch.text import escape_template_value

DEFAULT_PATH = Path("evaluation.html")

EVALUATION_TEMPLATE = Path(__file__).with_name("report.html")


def resolve_report_path(requested: Path | None, template: Path = EVALUATION_TEMPLATE) -> Path:
    """Return a writable path, which holds nothing but an earlier report."""
    path = requested or DEFAULT_PATH
    with _translate_os_errors(path):
        if not _is_stream(path):
            _check_replaceable(path, template)
            create_staging_directory(Path(os.path.realpath(path)).parent).cleanup()
    return path.absolute()


def render_report(path: Path, template: Path, **content: Any) -> None:
    """Render the template to `path`. All text is escaped, including labels and paths."""
    environment = jinja2.Environment(
        autoescape=True,
        finalize=escape_template_value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "base64": lambda data: base64.b64encode(data).decode(),
        "commas": "{:,}".format,
        "ratio": format_ratio,
    }
    page = environment.from_string(template.read_text("utf-8")).render(content)
    with _translate_os_errors(path):
        if _is_stream(path):
            path.write_text(page, "utf-8")
            return
        target = Path(os.path.realpath(path))
        with create_staging_directory(target.parent) as staging:
            Path(staging, target.name).write_text(page, "utf-8")
            _check_replaceable(path, template)
            publish_path(Path(staging, target.name), target)


def _is_stream(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()


def _check_replaceable(path: Path, template: Path) -> None:
    signature = b"\n".join(template.read_bytes().split(b"\n")[:2])
    with suppress(FileNotFoundError), path.open("r+b") as file:
        if file.read(len(signature)) not in (b"", signature):
            raise OutputError("exists and is not a report; choose a file with --report", str(path))


@contextmanager
def _translate_os_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"the report cannot be written: {error.strerror}; choose a file with --report"
        raise OutputError(message, str(path)) from error
