"""The syntax of audit records: raw, enriched or interpreted, from auditd, syslog or the journal."""

import re

import polars as pl

from keenwatch.readers.flows.timestamps import parse_timestamps
from keenwatch.readers.format import Chunk
from keenwatch.readers.traces.text import extract_groups, parse_seconds, read_lines

DELETED_SUFFIX = r"(;[0-9a-f]{8})? \(deleted\)$"  # An update replaced the file.

_RECORD = r"type=[A-Z0-9_\[\]]+ (?:msg=)?audit\([0-9]"
_CALL_START = "type=SYSCALL msg=audit("
_IGNORED = r"^(?:-*\s*$|time->|-- )"  # The separators of ausearch and journalctl.
_JOURNAL = (
    r"(?:[A-Z][a-z]{2} )??(?P<time>[A-Z][a-z]{2} +[0-9]+ [0-9:.]+|[0-9][-+0-9:.TZ]+(?: [0-9:]{8})?)"
    r"(?: [A-Z]{3,5})? (?P<host>[^ ]+) audit(?:\[[0-9]+\])?: (?P<type>[A-Z0-9_]+) "
)
_JOURNAL_HOST = r"^journal ([^ ]+) "
_STAMP = r"^(?P<time>[0-9]+\.[0-9]+):[0-9]+\): "
_ANY_STAMP = r"^(?P<time>[^)]+):[0-9]+\): "
_INTERPRETED_STAMP = r"^(?P<time>[^)]+):[0-9]+\) : "  # From `ausearch -i`, which also drops quotes.
_ID = "[0-9]{1,10}"
_EXE = r'exe=(?P<exe>"[^"]*"|[0-9A-F]*)'
_CALL = rf"arch=(?P<call>[0-9a-f]+ syscall=-?{_ID})"
_OUTCOME = r" success=(?P<success>yes|no) exit=(?P<exit>-?[0-9]+)"
_IDS = (
    rf"ppid=(?P<ppid>{_ID}) pid=(?P<pid>{_ID}) auid=[^ ]+ uid=(?P<uid>{_ID}) gid=[^ ]+ "
    rf"euid=(?P<euid>{_ID}) "
)
_SYSCALL = (
    rf"{_STAMP}{_CALL}{_OUTCOME} (?:[ai][^ ]+ )+{_IDS}(?:[sfet][^ ]+ )+comm=(?P<comm>[^ ]+) {_EXE}",
    rf"{_ANY_STAMP}{_CALL}(?: per=[0-9a-f]+)?(?:{_OUTCOME})? .*? {_IDS}.*? "
    rf"comm=(?P<comm>[^ ]*) {_EXE}",
    rf"{_INTERPRETED_STAMP}arch=(?P<call>[^ ]+ syscall=[^ ]+)(?: per=[^ ]+)?"
    rf"(?: success=(?P<success>yes|no) exit=(?P<exit>[^ ]+))? .*? ppid=(?P<ppid>{_ID}) "
    rf"pid=(?P<pid>{_ID}) auid=.*? uid=(?P<uid>.+?) gid=.*? euid=(?P<euid>.+?) suid=.*? "
    r"comm=(?P<plain_comm>.*?) exe=(?P<plain_exe>.*?)(?: subj=| key=|\s*$)",
)
_MESSAGE = (  # From sshd, cron or sudo.
    rf"{_ANY_STAMP}(?:user )?pid=(?P<pid>{_ID}) .* msg='.*\b{_EXE}",
    rf"{_INTERPRETED_STAMP}(?:user )?pid=(?P<pid>{_ID}) .* msg='.*\bexe=(?P<plain_exe>/[^ ']*)",
)
_SYSLOG_HOST = (
    r"^(?:<[0-9]+>(?:1 )?)?(?:[A-Z][a-z]{2} +[0-9]+ [0-9:.]+|[0-9-]{10}T[^ ]+) ([^ ]*[^ :]) "
)


def detect_format(head: str) -> bool:
    rows = [row for row in head.split("\n", 50)[:50] if not re.match(_IGNORED, row)]
    pattern = re.compile(rf'[^"{{]{{0,200}}?{_RECORD}|{_JOURNAL}')
    return sum(bool(pattern.match(row[:400])) for row in rows) >= max(len(rows) / 2, 1)


def split_records(chunk: Chunk) -> pl.DataFrame:
    """Return each line with the `head` before its stamp, and the `body` from there on."""
    text, head = pl.col("text"), pl.col("head")
    parts = text.str.splitn("audit(", 2).struct.rename_fields(["head", "body"])
    rows = _convert_journal_lines(read_lines(chunk).with_columns(parts.struct.unnest()))
    rows = rows.with_columns(
        is_call=head.str.ends_with("type=SYSCALL msg=") | head.str.ends_with("type=1300 "),
        is_boot=head.str.ends_with("type=SYSTEM_BOOT msg=") | head.str.ends_with("type=1127 "),
    )
    return _find_joined_calls(rows)


def parse_records(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """Return the calls, boots and messages that name a program, and the unreadable lines."""
    text, head, body = map(pl.col, ("text", "head", "body"))

    def extract_fields(records: pl.DataFrame, *patterns: str) -> pl.DataFrame:
        fields = extract_groups(records["body"], *patterns)
        return records.select("line", "head", "is_boot").hstack(fields)

    calls = extract_fields(rows.filter("is_call"), *_SYSCALL)
    is_message = pl.col("is_boot") | body.str.contains("msg='", literal=True)
    messages = extract_fields(rows.filter(~pl.col("is_call"), is_message), *_MESSAGE)
    other = rows.filter(body.is_null()).filter(~text.str.contains(_IGNORED))
    unreadable_lines = pl.concat([other["line"], calls.filter(pl.col("call").is_null())["line"]])
    rows = pl.concat([calls, messages], how="diagonal").sort("line")
    rows = rows.with_columns(
        host=extract_host(head),
        time=_parse_times(rows["time"]),
        exe=pl.coalesce("exe", '"' + pl.col("plain_exe").str.replace(DELETED_SUFFIX, "") + '"'),
        comm=pl.coalesce("comm", '"' + pl.col("plain_comm") + '"'),
    )
    return rows, unreadable_lines.sort()


def extract_host(head: pl.Expr) -> pl.Expr:
    patterns = r"(?:^| )node=([^ ]+) ", _SYSLOG_HOST, _JOURNAL_HOST
    return pl.coalesce(head.str.extract(pattern) for pattern in patterns)


def decode_string(value: str) -> str:
    """Decode a value, which is hexadecimal if it contains a space or a special character."""
    if re.fullmatch("(?:[0-9A-F]{2})+", value):
        value = bytes.fromhex(value).decode(errors="replace")
        return re.sub(DELETED_SUFFIX, "", value)
    return value[1:-1] if value.startswith('"') else ""


def _convert_journal_lines(rows: pl.DataFrame) -> pl.DataFrame:
    """The journal prints `TIME HOST audit[PID]: TYPE FIELDS`. Give it a raw `head` and `body`."""
    indices = rows["body"].is_null().arg_true()
    if indices.is_empty():
        return rows
    fields = extract_groups(rows["text"].gather(indices), f"^{_JOURNAL}(?P<fields>.*)")
    updates = fields.select(
        head=pl.format("journal {} type={} msg=", "host", "type"),
        body=pl.format("{}:0): {}", "time", "fields"),
    )
    return rows.with_columns(rows[new.name].scatter(indices, new) for new in updates)


def _find_joined_calls(rows: pl.DataFrame) -> pl.DataFrame:
    """A collector may join an event's records on one line, with SYSCALL in any position.

    The stamps must be equal, and a user-space message is never searched, because it has free text.
    """
    bodies = pl.when(~pl.col("is_call")).then("body")
    indices = rows.select(bodies.str.contains(_CALL_START, literal=True)).to_series().arg_true()
    if indices.is_empty():
        return rows
    body = pl.col("body")
    before, call = (body.str.splitn(_CALL_START, 2).struct[index] for index in (0, 1))
    is_call = call.str.starts_with(body.str.extract(r"^([^)]*\))")).fill_null(False)
    is_call &= ~before.str.contains("msg='", literal=True)
    updates = rows[indices].select(
        body=pl.when(is_call).then(call).otherwise(body), is_call=is_call
    )
    return rows.with_columns(rows[new.name].scatter(indices, new) for new in updates)


def _parse_times(stamps: pl.Series) -> pl.Series:
    """Return Unix seconds, or the time of day if the date is ambiguous or has no year."""
    seconds = stamps.cast(pl.Float64, strict=False)
    if seconds.null_count() == stamps.null_count():
        return seconds
    day_first, month_first = (parse_timestamps(stamps, order) for order in (True, False))
    is_certain = (day_first == month_first).fill_null(True) | stamps.str.contains(r"^\d+\.\d+\.")
    time_of_day = parse_seconds(stamps.str.extract(r" (\d\d:\d\d:[\d.]+)$"))
    dated = pl.when(is_certain).then(day_first.fill_null(month_first))
    return pl.select(pl.coalesce(dated, time_of_day)).to_series()
