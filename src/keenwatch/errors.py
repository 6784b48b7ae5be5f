"""Errors that a user can cause and correct: one class for each cause.

`keenwatch.readers.errors` has the causes that are specific to log files.
"""

from typing import ClassVar

from keenwatch.text import escape_unprintable


class KeenwatchError(Exception):
    """The root of all keenwatch errors. `str(error)` is one printable line.

    Parameters
    ----------
    message : str
        The cause and, where there is one, the remedy. By default the class's `template`.
    file : str, optional
        The log, model directory or address that the error concerns.
    line : int, optional
        The line number in `file`, from 1.
    **details
        Values for `template`, kept in the `details` attribute.

    Examples
    --------
    >>> error = LimitExceededError(file="conn.log", line=7, quantity="labels", limit=200)
    >>> print(error)
    conn.log, line 7: exceeds the limit of 200 labels
    >>> error.file, error.line, error.details["limit"]
    ('conn.log', 7, 200)
    """

    template: ClassVar[str] = ""

    def __init__(
        self, message: str = "", file: str | None = None, line: int | None = None, **details: object
    ) -> None:
        self.message = message or self.template.format(**details)
        self.file, self.line, self.details = file, line, details
        super().__init__(self.message, file, line)

    def __str__(self) -> str:
        location = self.file if self.line is None else f"{self.file}, line {self.line}"
        text = self.message if self.file is None else f"{location}: {self.message}"
        return escape_unprintable(text)


class InputError(KeenwatchError):
    """The base of errors in logs, labels and arguments."""


class InvalidArgumentError(InputError):
    """An option or a parameter has a value outside its domain."""


class InvalidRateError(InvalidArgumentError):
    template = "the false-alarm rate must be between 0 and 1, such as 0.001; got {rate}"


class InvalidLabelError(InvalidArgumentError):
    """A label is reserved, too long or not printable."""


class InvalidRuleError(InvalidArgumentError):
    """A suppression has an unknown field or an invalid value. `details` has the `field`."""


class ReservedLabelError(InvalidLabelError):
    template = "{label!r} cannot be a label: it means unlabelled"


class UnprintableLabelError(InvalidLabelError):
    template = "the label {label!r} is not one line of printable characters"


class UnmatchedLabelMapError(InvalidArgumentError):
    template = "no label, such as {label!r}, is in the first column of the label map"


class LimitExceededError(InputError):
    template = "exceeds the limit of {limit:,} {quantity}"


class LabelCountError(LimitExceededError):
    template = "exceeds the limit of {limit} labels; merge some with a label map"


class LabelLengthError(LimitExceededError, InvalidLabelError):
    template = "a label exceeds the limit of {limit} characters"


class EmptyInputError(InputError):
    """The input is readable, but has no items or no feature columns."""


class SchemaMismatchError(InputError):
    """The items are readable, but their event type, sensor or columns differ from the model's."""


class NotFoundError(InputError):
    """No review group, label or suppression has the given id."""


class BlockNotFoundError(NotFoundError):
    template = "block {block} is not a review label that this model still holds"


class StaleGroupError(InputError):
    """A review group was labelled, suppressed or regrouped after it was listed."""


class OutputError(InputError):
    """An output file cannot be written, or writing it would destroy other data."""


class DependencyError(InputError):
    """An optional package or an external program is missing or does not work."""


class AddressUnavailableError(InputError):
    """A server cannot listen on the given address."""


class ModelError(KeenwatchError):
    """The base of errors in a model or its directory."""


class NotFittedError(ModelError):
    template = "this detector has not learned anything yet"


class ModelNotFoundError(ModelError):
    template = "no model is here; `keenwatch learn` creates one"


class ModelAccessError(ModelError):
    """The operating system refused to read or write the model directory."""


class ModelBusyError(ModelError):
    """Another process holds a lock on the model directory."""


class UnsafeDirectoryError(ModelError):
    """The directory has foreign files, links, or SQLite objects that keenwatch did not create."""


class CorruptDatabaseError(ModelError):
    template = "its database cannot be used: {reason}"


class CorruptVersionError(ModelError):
    template = "version {version} is damaged; `keenwatch rollback` selects another one"


class InvalidVersionError(ModelError):
    template = "version {version} is not a model that this keenwatch reads: {reason}"


class UnsupportedFormatError(ModelError):
    template = "has format {found}, newer than this keenwatch's format {supported}; upgrade"


class VersionNotFoundError(ModelError):
    """The version to roll back to never existed, or its file was pruned."""


class StaleVersionError(ModelError):
    template = "has changed from version {expected} to {current}; load it again"


class ClusterError(KeenwatchError):
    """The base of errors in a Dask cluster."""


class ClusterConnectionError(ClusterError):
    """The scheduler is unreachable, or the connection to it was lost."""


class ClusterVersionError(ClusterError):
    """The scheduler or a worker lacks a package, or has another version of it."""


class ClusterWorkerError(ClusterError):
    """The cluster has no workers, or a task killed several of them."""
