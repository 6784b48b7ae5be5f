"""Generalises the objects of one program and operation into a trie of patterns.

An object is a sequence of names. Where names of one class keep appearing and are never used again,
as in a directory of uploads, the trie gets a wildcard for that class. Everywhere else it is exact.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from keenwatch.items import CHANGE_PRIVILEGE, CONNECT, EXECUTE, LISTEN

Trie = dict[str, Any]  # By name, each with the trie of what follows it.

MAX_DEPTH = 24
MIN_OCCASIONS = 3  # On which transient names appeared, for their class to get a wildcard,
MIN_EXTENSION_OCCASIONS = 2  # or this if they share an extension.
MIN_GENERATED_NAMES = 5  # So many transient names of one length come from a generator.
MIN_GENERATED_LENGTH = 6
MIN_EXTENSIONS = 4  # Transient names with so many extensions make any extension normal.
MIN_EPHEMERAL_PORT = 32_768

ANY_FILE = "**"
_NUMBER = re.compile(
    r"(?<![g-z])(?=[0-9a-f-]*[0-9])[0-9a-f]{2}[0-9a-f-]{6,}|[0-9]+(?:[._-][0-9]+)*"
)
_EXTENSION = re.compile(r"[^.](\.[^./]{1,8})(?:\.#)?$")


class Use(NamedTuple):
    """One use of an object."""

    names: tuple[str, ...]
    tree: str
    occasion: int  # Identifies a few seconds of one tree.


class Match(NamedTuple):
    is_known: bool
    prefix: tuple[str, ...]  # The longest known start of the object, as patterns.
    alternatives: Trie  # What is known to follow that prefix.


@lru_cache(maxsize=1 << 16)
def mask_numbers(path: str) -> str:
    """Replace PIDs, dates, versions and hexadecimal ids with `#`.

    >>> mask_numbers("/proc/412/fd"), mask_numbers("app-2027-01-06.log"), mask_numbers("9f86d081a")
    ('/proc/#/fd', 'app-#.log', '#')
    """
    return _NUMBER.sub("#", path)


def split_object(operation: str, text: str) -> tuple[str, ...]:
    """Return the names of an object. All but the last end with a slash.

    >>> split_object("read", "/etc/hosts"), split_object("connect", "10.0.0.5:443")
    (('/', 'etc/', 'hosts'), ('port 443/', '10.0.0.5'))
    """
    if operation == CHANGE_PRIVILEGE:
        return (text,)
    if operation in (CONNECT, LISTEN) and not text.startswith("unix:"):
        address, _, port = text.rpartition(":")
        return f"port {port}/", address
    *directories, name = mask_numbers(text).split("/", MAX_DEPTH)
    return (*(f"{directory}/" for directory in directories), name)


def build_trie(operation: str, uses: Sequence[Use]) -> Trie:
    """A name is transient if only one tree used it or, with few trees, only one occasion."""
    has_many_trees = len({use.tree for use in uses}) >= MIN_OCCASIONS
    return _build_node(operation, uses, 0, has_many_trees)


def match_object(trie: Trie, names: Sequence[str]) -> Match:
    if not names:
        return Match(True, (), trie)
    best = Match(False, (), trie)
    for pattern in dict.fromkeys([names[0], _classify_name(names[0]), ANY_FILE]):
        if pattern in trie and (pattern != ANY_FILE or len(names) == 1):
            is_known, prefix, alternatives = match_object(trie[pattern], names[1:])
            if is_known or len(prefix) >= len(best.prefix):
                best = Match(is_known, (pattern, *prefix), alternatives)
            if is_known:
                break
    return best


def _build_node(operation: str, uses: Iterable[Use], depth: int, has_many_trees: bool) -> Trie:
    children: defaultdict[str, list[Use]] = defaultdict(list)
    for use in uses:
        if depth < len(use.names):
            children[use.names[depth]].append(use)
    child_count, transient = len(children), defaultdict[str, list[str]](list)  # By class.
    for name, child_uses in children.items():
        if len({use.tree if has_many_trees else use.occasion for use in child_uses}) == 1:
            transient[_classify_name(name)].append(name)
    file_classes = [pattern for pattern in transient if not pattern.endswith("/")]
    files = [name for pattern in file_classes for name in transient[pattern]]
    if (
        len(file_classes) >= MIN_EXTENSIONS
        and _count_occasions(files, children) >= 2 * MIN_OCCASIONS
    ):
        transient[ANY_FILE] = [name for pattern in file_classes for name in transient.pop(pattern)]
    for pattern, names in transient.items():
        minimum = MIN_EXTENSION_OCCASIONS if pattern.startswith("*.") else MIN_OCCASIONS
        # A few commands that were each run once do not make every program normal.
        is_recurring = operation != EXECUTE and _count_occasions(names, children) >= minimum
        if is_recurring or _is_generated(names, child_count):
            children[pattern] = [use for name in names for use in children.pop(name)]
    return {
        name: _build_node(operation, children[name], depth + 1, has_many_trees)
        for name in sorted(children)
    }


def _count_occasions(names: Iterable[str], children: dict[str, list[Use]]) -> int:
    return len({children[name][0].occasion for name in names})


def _is_generated(names: Sequence[str], child_count: int) -> bool:
    length, count = Counter(map(len, names)).most_common(1)[0]
    return length >= MIN_GENERATED_LENGTH and count >= max(MIN_GENERATED_NAMES, child_count / 2)


def _classify_name(name: str) -> str:
    """Return the wildcard that can stand for a name."""
    if port := re.fullmatch(r"port ([0-9]{1,5})/", name):
        return "port *-high/" if int(port[1]) >= MIN_EPHEMERAL_PORT else "port */"
    if name.endswith("/"):
        return "*/"
    extension = _EXTENSION.search(name)
    return "*" + (extension[1] if extension and not extension[1][1:].isdigit() else "")
