"""The roles of a table's columns, inferred once for a source from its header and first rows."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import msgspec
import polars as pl
from msgspec.structs import replace

from keenwatch.errors import LimitExceededError
from keenwatch.items import NORMAL, ORIGIN_SCHEMAS
from keenwatch.known_columns import is_known_category
from keenwatch.readers.errors import EncodingError, InvalidColumnError
from keenwatch.readers.flows.cells import (
    clean_strings,
    has_decimal_comma,
    normalize_name,
    parse_numbers,
)
from keenwatch.readers.flows.sensor import (
    COARSE_LABELS,
    DETAILED_LABELS,
    Sensor,
    list_inputs,
    normalize_protocol,
)
from keenwatch.readers.flows.sensors import SENSORS, generic
from keenwatch.readers.flows.timestamps import infer_day_first
from keenwatch.readers.labels import ATTACK, normalize_label
from keenwatch.records import Record

MAX_COLUMNS = 2000


class TableSchema(Record):
    # Normalised, in file order. A column that is not to be read has the name "".
    names: list[str] = msgspec.field(name="names")
    sensor_key: str | None = msgspec.field(name="sensor")  # In `SENSORS`; None for a generic table.
    # The feature and port columns of a generic table.
    numeric_columns: list[str] = msgspec.field(name="numeric_columns", default_factory=list)
    text_columns: list[str] = msgspec.field(name="text_columns", default_factory=list)
    decimal_comma: bool = msgspec.field(name="decimal_comma", default=False)
    day_first: bool | None = msgspec.field(name="day_first", default=None)
    type_is_label: bool = msgspec.field(name="type_is_label", default=False)

    @cached_property
    def sensor(self) -> Sensor:
        if self.sensor_key:
            return SENSORS[self.sensor_key]
        return generic.create_sensor(self.names, self.numeric_columns, self.text_columns)

    @cached_property
    def derivations(self) -> dict[str, pl.Expr]:
        return self.sensor.select_derivations(self.names)

    @cached_property
    def mapping(self) -> dict[str, pl.Expr]:
        """The sensor's mapping, without the features that this table cannot give."""
        available = {*self.names, *self.derivations}
        return {
            name: value
            for name, value in self.sensor.mapping.items()
            if name in ORIGIN_SCHEMAS["flows"] or value.meta.output_name() in available
        }

    @cached_property
    def time_columns(self) -> list[str]:
        """No column, one column, or a date and a time of day."""
        columns = self._find_first(self.sensor.time_columns)
        return ["date", "time"] if columns == ["time"] and "date" in self.names else columns

    @cached_property
    def label_columns(self) -> list[str]:
        """The coarse and the detailed label column, if the table has them."""
        coarse = self._find_first(COARSE_LABELS)
        others = [name for name in ("class", "attack") if name not in coarse]
        return coarse + self._find_first(
            [*DETAILED_LABELS, *others, *["type"] * self.type_is_label]
        )

    @cached_property
    def dtypes(self) -> dict[str, pl.DataType]:
        """The columns to read."""
        used = {*self.sensor.columns, *self.label_columns, *self.time_columns}
        used |= list_inputs(*self.derivations.values())
        numeric = self.sensor.numeric
        return {n: pl.Float64() if n in numeric else pl.String() for n in self.names if n in used}

    @cached_property
    def is_storable(self) -> list[bool]:
        """For each column, whether its text may be stored."""
        private = {n for n in self.text_columns if not (is_known_category(n) or generic.is_port(n))}
        return [name in self.dtypes and name not in private for name in self.names]

    def get_timestamps(self, rows: pl.DataFrame) -> pl.Series:
        """Return `time_columns` as one column, unparsed."""
        if len(self.time_columns) == 1:
            return rows[self.time_columns[0]]
        date, time = (clean_strings(rows[name].cast(pl.String)) for name in self.time_columns)
        return (date + " " + time).zip_with(time.str.contains(r"^\d\d?:").fill_null(False), time)

    def _find_first(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name in self.names][:1]


def detect_sensor(header: Sequence[str]) -> str | None:
    names = [normalize_name(name) for name in header[:MAX_COLUMNS]]
    for key, sensor in SENSORS.items():
        columns = set(map(sensor.resolve_name, names))
        if sensor.required <= columns.union(sensor.select_derivations(columns)):
            return key
    return None


def check_column_count(column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise LimitExceededError(quantity="columns", limit=MAX_COLUMNS)


def parse_header(header: Sequence[str]) -> TableSchema:
    """Return the part of the schema that the column names determine."""
    check_column_count(len(header))
    names = [normalize_name(name) for name in header]
    if key := detect_sensor(header):
        names = [SENSORS[key].resolve_name(name) for name in names]
        return TableSchema([n if n not in names[:i] else "" for i, n in enumerate(names)], key)
    for name, count in Counter(names).items():
        if name and count > 1:
            message = f"{count} columns are named {name!r}; rename or remove one"
            raise InvalidColumnError(message, column=name)
    return TableSchema(names, None)


def infer_schema(schema: TableSchema, sample: pl.DataFrame, separator: str = ",") -> TableSchema:
    """Complete the result of `parse_header` from the first rows, as strings in `sample`."""
    sample = _clear_icmp_ports(sample)
    if schema.sensor_key:
        features = [column for column in sample if column.name in schema.sensor.numeric]
    else:
        if _is_type_a_label(schema, sample):
            schema, sample = replace(schema, type_is_label=True), sample.drop("type")
        features = [c for c in map(clean_strings, sample) if generic.is_feature(c, schema.names)]
    values = pl.concat([pl.Series(dtype=pl.String), *features])
    values = clean_strings(values.unique())
    ports = [clean_strings(column) for column in features if generic.is_port(column.name)]
    decimal_comma = has_decimal_comma(values, ports, separator)
    schema = replace(schema, decimal_comma=decimal_comma)
    if not schema.sensor_key:
        numeric = [column.name for column in features if _is_numeric(column, decimal_comma)]
        text = [column.name for column in features if column.name not in numeric]
        schema = replace(schema, numeric_columns=numeric, text_columns=text)
        for column in features:
            _check_encoding(column)
    if schema.time_columns:
        times = clean_strings(schema.get_timestamps(sample))
        if schema.sensor.allows_time_of_day:
            times = times.filter(~times.str.contains(r"^\d\d?:\d\d:[\d.]+$"))
        day_first = infer_day_first(times, schema.sensor.day_first, decimal_comma)
        schema = replace(schema, day_first=day_first)
    return schema


def _clear_icmp_ports(sample: pl.DataFrame) -> pl.DataFrame:
    """An ICMP row may have `type.code` as its port, which is not a formatted number."""
    protocols = list(filter(generic.is_protocol, sample.columns))
    if not protocols:
        return sample
    is_icmp = normalize_protocol(pl.col(protocols[0]).str.strip_chars()) == "icmp"
    return sample.with_columns(
        pl.when(is_icmp).then(pl.lit("0")).otherwise(name).alias(name)
        for name in filter(generic.is_port, sample.columns)
    )


def _check_encoding(sample: pl.Series) -> None:
    if sample.str.contains("\ufffd").any() and not generic.is_raw_content(sample.name):
        message = f"column {sample.name} is not UTF-8; save the table as UTF-8"
        raise EncodingError(message, column=sample.name)


def _is_type_a_label(schema: TableSchema, sample: pl.DataFrame) -> bool:
    """`type` names the attack, as in ToN-IoT, if it is `normal` exactly where the label is.

    A sample of attacks cannot show that, so it must have ToN-IoT's label 1 and `conn_state`.
    """
    if "type" not in schema.names or not schema.label_columns:
        return False
    label, type = (normalize_label(pl.col(name)) for name in (schema.label_columns[0], "type"))
    is_consistent = ((label == NORMAL) == (type == NORMAL)).all() & type.str.contains(r"^\D").all()
    is_ton_iot = (label == ATTACK).all() & ("conn_state" in schema.names)
    return bool(sample.select(is_consistent & ((label == NORMAL).any() | is_ton_iot)).item())


def _is_numeric(sample: pl.Series, decimal_comma: bool) -> bool:
    """Allow a few invalid cells. An empty column is text, because that type loses no value."""
    if generic.is_protocol(sample.name):
        return False
    number_count = parse_numbers(sample, decimal_comma).count()
    other_count = sample.count() - number_count
    return other_count < number_count and other_count <= max(1, number_count / 50)
