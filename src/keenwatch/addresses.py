"""IP addresses and networks in columns of text."""

import ipaddress
from collections.abc import Iterable
from contextlib import suppress

import polars as pl

from keenwatch.errors import InvalidArgumentError


def normalize_networks(networks: Iterable[str]) -> tuple[str, ...]:
    """Return the networks in canonical CIDR notation, or raise `InvalidArgumentError`."""
    try:
        return tuple(str(ipaddress.ip_network(text.strip(), strict=False)) for text in networks)
    except ValueError as error:
        raise InvalidArgumentError(f"a local network is in CIDR notation, but {error}") from None


def match_networks(texts: pl.Series, networks: Iterable[str]) -> pl.Series:
    """Return whether each value is an address in one of `networks`.

    >>> match_networks(pl.Series(["10.0.0.1", "::1", "web"]), ["10.0.0.0/8"]).to_list()
    [True, False, False]
    """
    is_inside, addresses = pl.repeat(False, len(texts), eager=True), {}
    for network in map(ipaddress.ip_network, networks):
        if network.version not in addresses:
            addresses[network.version] = parse_addresses(texts, network.version)
        low, high = (pl.lit(int(network[end]), pl.UInt128) for end in (0, -1))
        is_inside |= addresses[network.version].is_between(low, high).fill_null(False)
    return is_inside


def parse_addresses(texts: pl.Series, version: int) -> pl.Series:
    """Return each address of this IP `version` as an integer, and null for other values."""
    parse_address, numbers = (ipaddress.IPv4Address if version == 4 else ipaddress.IPv6Address), {}
    for text in texts.drop_nulls().unique():
        with suppress(ValueError):
            numbers[text] = int(parse_address(text))
    old, new = (
        pl.Series(list(numbers), dtype=pl.String),
        pl.Series([*numbers.values()], dtype=pl.UInt128),
    )
    return texts.replace_strict(old, new, default=None, return_dtype=pl.UInt128)
