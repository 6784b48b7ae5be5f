"""The mapping from a sensor's columns to the flow schema, and expressions that sensors share."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from keenwatch.readers.flows.cells import parse_numbers
from keenwatch.readers.flows.timestamps import parse_timestamps

# Temporary columns. A normalised column name never starts with an underscore, so none collides.
LINE_COLUMN = "_line"
TIME_COLUMN = "_time"  # In Unix seconds.
IS_PARSED_COLUMN = "_is_parsed"  # Whether each numeric cell of the row is a number or null.
IS_TOTAL_COLUMN = "_is_total"

# Names of label columns, in order of precedence.
COARSE_LABELS = (
    *("label", "labels", "class", "attack"),
    *("is_attack", "binary_label", "target", "outcome"),
)
DETAILED_LABELS = (
    *("detailed_label", "detailedlabel", "label_detailed", "attack_name", "attack_type"),
    *("attack_cat", "attack_category", "attack_label", "sub_cat", "subcategory", "category"),
)

Normalizer = Callable[[pl.Expr], pl.Expr]

_PROTOCOLS = {"1": "icmp", "2": "igmp", "6": "tcp", "17": "udp", "47": "gre", "50": "esp"}
_PROTOCOLS |= {"132": "sctp"} | dict.fromkeys(["58", "icmp6", "icmpv6", "ipv6-icmp"], "icmp")


@dataclass(frozen=True, eq=False)
class Sensor:
    """The expressions use normalised column names. A column that a log lacks is null.

    A feature is absent from the batch if the log lacks the first column that gives its value.
    """

    name: str
    required: set[str]  # A table with all these columns belongs to this sensor.
    numeric: set[str]  # The columns to read as numbers. The others are strings.
    mapping: dict[str, pl.Expr]  # An expression for each origin and evidence column.
    time_columns: tuple[str, ...] = ()  # The first that a log has gives the time.
    allows_time_of_day: bool = False  # The tool prints times without dates, which become null.
    day_first: bool | None = None  # The default for a date such as 01/02/2024.
    is_flow: pl.Expr = field(default_factory=lambda: pl.lit(True))  # Other records are skipped.
    is_complete: pl.Expr = field(default_factory=lambda: pl.lit(True))  # Others are unreadable.
    resolve_alias: Callable[[str], str] = str  # For column names that differ between releases.
    normalizers: dict[str, Normalizer] = field(default_factory=dict)  # Applied before `mapping`.
    derivations: dict[str, pl.Expr] = field(default_factory=dict)  # For columns that a log lacks.
    extract_label: Normalizer = lambda label: label

    @cached_property
    def columns(self) -> set[str]:
        """The columns that the expressions use."""
        expressions = [*self.mapping.values(), self.is_flow, self.is_complete]
        return list_inputs(*expressions)

    def select_derivations(self, names: Collection[str]) -> dict[str, pl.Expr]:
        """Return the derivations that a table with the columns `names` needs and can compute."""
        return {
            name: expression
            for name, expression in self.derivations.items()
            if name not in names and list_inputs(expression).issubset(names)
        }

    @cached_property
    def identifiers(self) -> set[str]:
        """The high-cardinality columns, which give a flow's origin."""
        origin = [
            self.mapping[key] for key in self.mapping.keys() & {"item", "src", "dst", "src_port"}
        ]
        return {name for each in origin for name in each.meta.root_names()} - set(self.normalizers)

    def resolve_name(self, name: str) -> str:
        """Return the sensor's name for a column, ignoring underscores."""
        return self._compact_names.get(name.replace("_", "")) or self.resolve_alias(name)

    @cached_property
    def _compact_names(self) -> dict[str, str]:
        names = (*self.columns, *self.time_columns, *list_inputs(*self.derivations.values()))
        return {name.replace("_", ""): name for name in names}


def list_inputs(*expressions: pl.Expr) -> set[str]:
    """Return the log's columns that `expressions` read."""
    return {name for each in expressions for name in each.meta.root_names()} - {TIME_COLUMN}


def compute_duration(end_column: str) -> pl.Expr:
    end = pl.col(end_column).map_batches(parse_timestamps, pl.Float64, is_elementwise=True)
    return (end - pl.col(TIME_COLUMN)).round(6)


def normalize_protocol(protocol: pl.Expr) -> pl.Expr:
    """Return a protocol's name, given its name or its number."""
    number = protocol.cast(pl.Float64, strict=False).cast(pl.UInt8, strict=False).cast(pl.String)
    return pl.coalesce(number, protocol.str.to_lowercase()).replace(_PROTOCOLS)


def normalize_text(text: pl.Expr) -> pl.Expr:
    return text.str.to_lowercase().str.replace_all(r"\s+", " ")


def parse_port(column: str) -> pl.Expr:
    """Parse a string column, for logs that may print a service name instead of a port."""
    return pl.col(column).map_batches(_parse_integers, pl.Float64, is_elementwise=True)


def _parse_integers(cells: pl.Series) -> pl.Series:
    numbers = parse_numbers(cells, decimal_comma=False)
    is_grouped = (numbers != numbers.floor()).fill_null(False)
    return parse_numbers(cells, True).zip_with(is_grouped, numbers) if is_grouped.any() else numbers


def map_ports(src: pl.Expr, dst: pl.Expr, protocol: pl.Expr) -> dict[str, pl.Expr]:
    """Sensors store ICMP's type and IPsec's SPI in the port columns. Those values become null."""
    is_icmp, is_ipsec = protocol == "icmp", protocol.is_in(["esp", "ah", "51"])
    ports: dict[str, pl.Expr] = {}
    for name, port in (("src_port", src), ("dst_port", dst)):
        cell = pl.when(is_ipsec).then(port.meta.output_name())  # `port` may be slow to evaluate.
        is_spi = is_ipsec & cell.cast(pl.Float64, strict=False).ne_missing(0)
        ports[name] = pl.when(~(is_icmp | is_spi).fill_null(False)).then(port)
    return ports


def map_columns(**columns: str) -> dict[str, pl.Expr]:
    return {name: pl.col(column) for name, column in columns.items()}
