"""Errors in the scores and labels that are given to fusion."""

from keenwatch.errors import InvalidArgumentError


class SingleClassError(InvalidArgumentError, ValueError):
    template = "the {subset} items must include both normal items and attacks"


class NonFiniteScoreError(InvalidArgumentError, ValueError):
    template = "Boolean combination needs finite scores"
