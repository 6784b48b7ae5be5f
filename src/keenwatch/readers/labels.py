"""Normalisation of the labels in logs."""

import polars as pl

from keenwatch.items import NORMAL, normalize_labels

ATTACK = "attack"

_BINARY = dict.fromkeys(["0", "0.0", "false"], NORMAL) | dict.fromkeys(["1", "1.0", "true"], ATTACK)


def normalize_label(label: pl.Expr) -> pl.Expr:
    """Apply `normalize_labels`, and name the two values of a binary column."""
    return normalize_labels(label).replace(_BINARY)


def merge_labels(coarse: pl.Expr, detailed: pl.Expr) -> pl.Expr:
    """`coarse` decides whether an item is an attack, and `detailed` names the attack."""
    names_attack = coarse.ne_missing(NORMAL) & ~detailed.is_in([NORMAL, ATTACK])
    return pl.when(names_attack).then(detailed).otherwise(pl.coalesce(coarse, detailed))
