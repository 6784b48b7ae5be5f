"""Errors in the experiments' input."""

from keenwatch.errors import InputError


class DatasetNotFoundError(InputError):
    """The data directory lacks a public data set. The message says where to download it."""
