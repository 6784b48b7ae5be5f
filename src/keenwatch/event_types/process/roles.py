"""Host roles: groups of hosts that run the same programs."""

import math
from collections import Counter
from collections.abc import Mapping

from keenwatch.event_types.process.patterns import mask_numbers

FLEET = "*"  # The role that includes all hosts.
MIN_SIMILARITY = 0.5


def assign_roles(programs: Mapping[str, set[str]]) -> dict[str, str]:
    """Return each host's role, which is named after its first host.

    Similarity is Jaccard's, with each program weighted by its rarity, so that what all hosts run
    does not make a build host resemble a database host.
    """
    host_counts = Counter(name for names in programs.values() for name in names)
    weights = {name: math.log((len(programs) + 1) / count) for name, count in host_counts.items()}
    roles: dict[str, str] = {}
    leaders: list[str] = []
    for host, own in sorted(programs.items(), key=lambda pair: (len(pair[1]), pair[0])):
        similarities = {
            leader: math.fsum(map(weights.__getitem__, own & programs[leader]))
            / math.fsum(map(weights.__getitem__, own | programs[leader]))
            for leader in leaders
        }
        roles[host] = max(leaders, key=similarities.__getitem__, default=host)
        if similarities.get(roles[host], 0.0) < MIN_SIMILARITY:
            roles[host] = host
            leaders.append(host)
    return roles


def find_role(roles: Mapping[str, str], host: str) -> str:
    """A new host takes the role that most hosts have whose names differ only by numbers."""
    if host in roles or len(set(roles.values())) == 1:
        return roles.get(host) or next(iter(roles.values()))
    namesakes = Counter(
        r for other, r in roles.items() if mask_numbers(other) == mask_numbers(host)
    )
    return namesakes.most_common(1)[0][0] if namesakes else FLEET
