"""Tables with one system call in each row. `readers.call_table` groups the rows into items."""

import polars as pl

from keenwatch.readers.flows.sensor import Sensor, map_columns

KEY = "calls"

_SYNONYMS = {  # Without underscores.
    "syscall": "call callname systemcall syscallname syscallnr syscallnumber syscallid",
    "pid": "processid processpid procpid tid threadid",
    "ppid": "parentpid parentprocessid",
    "program": "exe executable comm process processname procname programname",
    "host": "hostname node",
    "user": "uid userid username",
}
_NAMES = {synonym: name for name, synonyms in _SYNONYMS.items() for synonym in synonyms.split()}

SENSOR = Sensor(
    KEY,
    required={"syscall", "pid"},
    numeric=set(),
    time_columns=("ts", "timestamp", "time", "datetime", "event_time"),
    allows_time_of_day=True,
    is_complete=pl.col("syscall").is_not_null()
    & pl.col("pid").cast(pl.Float64, strict=False).is_between(0, 2**32).fill_null(False),
    resolve_alias=lambda name: _NAMES.get(name.replace("_", ""), name),
    normalizers={  # A frame with a missing value has floats in place of integers.
        "syscall": lambda call: call.str.to_lowercase().str.extract(r"^(\w{1,64})(\.0)?$"),
        "user": lambda user: user.str.strip_suffix(".0"),
    },
    mapping=map_columns(**{name: name for name in _SYNONYMS}),
)
