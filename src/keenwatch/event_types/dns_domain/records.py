"""DNS queries reduced to a registered domain and numbers. No subdomain leaves this module."""

import polars as pl

from keenwatch.event_types.dns_domain.character_model import measure_surprisal
from keenwatch.event_types.entity.domains import (
    find_registered_domains,
    get_top_level_domains,
    list_top_level_domains,
)
from keenwatch.event_types.entity.event_type import MAX_NAME_CHARACTERS, has_valid_time
from keenwatch.kernels.hashing import hash_distinct_strings

MIN_RANDOM_BITS = 5.0  # For each character of a domain's own label.
MIN_RANDOM_CHARACTERS = 6

_LOCAL_PORTS = [137, 5353, 5355]  # NetBIOS, mDNS and LLMNR.
#: Types whose answers can carry data. Clients seldom ask for them under many names.
_PAYLOAD_TYPES = ["TXT", "NULL", "CNAME", "MX", "KEY", "ANY", "*", "10", "65399"]
# A reverse lookup is exempt only if it is well formed, because anyone can name a zone in `arpa`.
_REVERSE = r"^((\d{1,3}\.){1,4}in-addr|([0-9a-f]\.){1,32}ip6)\.arpa$"
_BLOCKLIST = r"^(\d{1,3}\.){4}[a-z.-]{1,32}$"  # An address, looked up in a reputation service.


def conform_queries(rows: pl.DataFrame) -> pl.DataFrame:
    rows = rows.filter(
        has_valid_time(),
        pl.col("src").is_not_null(),
        ~pl.col("dst_port").is_in(_LOCAL_PORTS).fill_null(False),
        ~pl.col("query").str.contains(f"{_REVERSE}|{_BLOCKLIST}"),
    )
    rows = rows.with_columns(domain=find_registered_domains(rows["query"])).drop_nulls("domain")
    queries, domains = rows["query"], rows["domain"].str.tail(MAX_NAME_CHARACTERS)
    subdomains = queries.str.strip_suffix(rows["domain"]).str.strip_suffix(".")
    labels = domains.str.extract(r"^([^.]+)")
    lengths = labels.str.len_bytes()
    # Hosting providers give out random labels under their own, longer suffixes.
    is_random = (
        (pl.Series(measure_surprisal(labels)) >= MIN_RANDOM_BITS * lengths)
        & (lengths >= MIN_RANDOM_CHARACTERS)
        & domains.str.contains(r"^[^.]+(\.[a-z]{2,3})?\.[^.]+$")
        & ~domains.str.starts_with("xn--")
    )
    is_public = get_top_level_domains(domains).is_in(list_top_level_domains())
    return rows.select(
        *("source", "line", "time", "label"),
        pl.col("item", "src").str.head(MAX_NAME_CHARACTERS),
        domain=domains,
        resolver_hash=pl.Series(hash_distinct_strings(rows["dst"])),
        name_hash=pl.Series(hash_distinct_strings(queries)),
        name_bytes=subdomains.str.len_chars(),
        name_bits=pl.Series(measure_surprisal(subdomains)),
        is_payload_type=pl.col("query_type").is_in(_PAYLOAD_TYPES).fill_null(False),
        is_nonexistent=pl.col("response_code").eq_missing("NXDOMAIN")
        & is_public
        & subdomains.is_in(["", "www"]),
        is_random=is_random & is_public,
    )
