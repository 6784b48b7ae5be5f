"""The errors that are specific to log files: one class for each cause."""

from collections.abc import Iterator
from contextlib import contextmanager

from keenwatch.errors import InputError, ModelError


class FileAccessError(InputError):
    template = "cannot be read: {reason}"


class UnknownFormatError(InputError):
    """The content is in no supported log format."""


class UnsupportedLogError(InputError):
    """The log is recognised, but this variant of it cannot be used."""


class EncodingError(InputError):
    """The content is not UTF-8 text with newline terminators."""


class CorruptFileError(InputError):
    """A compressed, Parquet or capture file cannot be decoded."""


class MalformedRecordError(InputError):
    """A line or a row cannot be parsed."""


class InvalidColumnError(InputError):
    """A column is missing, is duplicated or has an unusable type."""


class AmbiguousValueError(InputError):
    """A date or a number, which is in `details["value"]`, has several interpretations."""


class InvalidTimestampError(InputError):
    template = "{value!r} is not a timestamp; save times as ISO 8601 or Unix seconds"


class MixedLogsError(InputError):
    template = "found incompatible logs, {first} and {second}; name the files of one of them"


class InvalidLabelMapError(InputError):
    """A label map is malformed or contradicts itself."""


class CorruptCheckpointError(ModelError):
    template = "a saved read position is damaged"


def copy_error(error: InputError, file: str, line: int | None = None) -> InputError:
    """Return an error of the same class, message and details, in `file`."""
    return type(error)(error.message, file, line or error.line, **error.details)


@contextmanager
def locate_errors(file: str) -> Iterator[None]:
    """Set `file` on the errors of code that has only the file's content."""
    try:
        yield
    except InputError as error:
        raise copy_error(error, file) from error
