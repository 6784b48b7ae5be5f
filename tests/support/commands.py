"""Runs a command in the test's own process, and holds the result of a command."""

import io
import logging
import sys
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from typing import NamedTuple
from unittest import mock

import polars as pl
import pytest
import typer.main

from keenwatch.cli import main

_get_cached_command = cache(typer.main.get_command)  # Typer would rebuild its parser for each run.


class ProcessOutput(NamedTuple):
    status: int
    out: str
    err: str


class Result(ProcessOutput):
    error = None  # The KeenwatchError that ended the command. Only the `cli` fixture sets it.

    def ok(self):
        assert self.status == 0, self.err
        return self

    def rows(self):
        """Parse the CSV that `score` printed."""
        return pl.read_csv(self.ok().out.encode(), infer_schema=False).cast({"score": float})

    def assert_error_line(self):
        """Assert that the command failed with one line on standard error, and return that line."""
        assert self.status != 0
        assert self.out == ""
        assert self.err.startswith("keenwatch: ") and self.err.count("\n") == 1, self.err
        return self.err

    def assert_error(self, error_class):
        """Assert that the command failed cleanly with an `error_class`, and return the error."""
        self.assert_error_line()
        assert isinstance(self.error, error_class), repr(self.error)
        return self.error


def run_in_process(*arguments):
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    records, handler = [], logging.Handler(logging.ERROR)
    handler.emit = records.append
    logger = logging.getLogger("keenwatch")
    with (
        mock.patch.object(sys, "argv", ["keenwatch", *map(str, arguments)]),
        mock.patch.object(logger, "handlers", [*logger.handlers, handler]),
        mock.patch.object(typer.main, "get_command", _get_cached_command),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as exit_info,
    ):
        main()
    result = Result(exit_info.value.code, out.buffer.getvalue().decode(), err.getvalue())
    result.error = getattr(records[-1], "error", None) if records else None
    return result
