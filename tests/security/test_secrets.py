"""Arguments and payloads reach neither a model directory nor any output."""

import json
from pathlib import Path

import pytest
from fuzz.planted import AUDITD, EVENTS, PAYLOADS, SECRET, STRACE, SYSDIG
from readers.flow_samples import json_lines

from keenwatch.errors import EmptyInputError
from keenwatch.readers import Position, advance
from keenwatch.readers.errors import InvalidLabelMapError, UnknownFormatError

LOGS = {
    "strace": STRACE,
    "auditd": AUDITD,
    "sysdig": SYSDIG,
    "suricata": json_lines(EVENTS),
    "table": PAYLOADS,
}
SECRET_ENCODINGS = [SECRET.encode(), SECRET.encode().hex().encode()]


@pytest.mark.parametrize("format", LOGS)
def test_a_secret_reaches_no_output_and_no_stored_file(cli, watch_until, format):
    log, offset = LOGS[format], LOGS[format].index(SECRET)
    Path("logs/a").write_text(log)
    Path("logs/b").write_text(
        log + log[: offset + len(SECRET)] + "\n"
    )  # Truncated after the secret.
    Path("logs/fragment").write_text(log[offset:].partition("\n")[0] + "\n")
    Path("logs/web.json").write_text(json_lines([{"cookie": SECRET}]))
    outputs = [cli("learn", "model", "logs").ok()]
    outputs += [
        cli(subcommand, "model", "logs", "--false-alarm-rate", 0.99).ok()
        for subcommand in ("scan", "score")
    ]
    groups = json.loads(cli("review", "model", "--json").ok().out)
    outputs += [groups, cli("label", "model", groups[0]["id"], "leak").ok()]
    error_class = EmptyInputError if format == "table" else UnknownFormatError
    outputs += [cli("score", "model", "logs/fragment").assert_error(error_class)]
    outputs += [
        cli("learn", "model", "logs/a", "--label-map", "logs/b").assert_error(InvalidLabelMapError)
    ]
    outputs += watch_until(lambda messages: any("Skipping" in message for message in messages))
    outputs += [cli(subcommand, "model").ok() for subcommand in ("status", "history", "review")]

    files = [Path("findings.json"), *filter(Path.is_file, Path("model").rglob("*"))]
    for content in ["\n".join(map(str, outputs)).encode(), *(file.read_bytes() for file in files)]:
        assert not any(encoding in content.lower() for encoding in SECRET_ENCODINGS)


def test_a_read_position_inside_a_row_holds_no_payload():
    start = f'{PAYLOADS}80,{SECRET},"{SECRET}, and\n'.encode()
    position = advance("log", start, Position(), idle=True).position
    assert SECRET.encode() not in position.to_bytes()
    rest = advance("log", b'more",Bern\n', position, last=True)
    assert rest.batch.rows.select(rest.batch.evidence).rows() == [(80, None, None, "bern")]
