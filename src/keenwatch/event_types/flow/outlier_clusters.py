"""Small, compact groups of the baseline that are far from the rest of it.

An attack in the first block looks like this, and every member would learn it as normal.
"""

import numpy as np

from keenwatch.arrays import AnyArray, BoolArray, FloatArray, HashArray, IndexArray
from keenwatch.records import Record


class OutlierClusterFinder(Record):
    min_share: float = 0.003  # Of all flows, for one group,
    max_share: float = 0.02
    max_total_share: float = 0.027  # and for all groups together.
    max_sources: int = 5  # They produce most of the group. What all hosts do is not an attack.
    min_margin: float = 1.15  # The distance to other flows, less the radius. A column spans 1.

    def find_clusters(
        self, centroids: AnyArray, clusters: IndexArray, distances: AnyArray, sources: HashArray
    ) -> BoolArray:
        """Mark the centroids of such groups, given each flow's cluster and squared distance."""
        shares = np.bincount(clusters, minlength=len(centroids)) / len(clusters)
        between = ((centroids[:, None] - centroids) ** 2).sum(axis=2)
        margins = np.zeros(len(centroids))
        for group in _list_dendrogram_nodes(centroids):
            is_member = group[clusters]
            if not self.min_share <= is_member.mean() <= self.max_share:
                continue
            source_counts = np.sort(np.unique(sources[is_member], return_counts=True)[1])
            if source_counts[-self.max_sources :].sum() > is_member.sum() / 2:
                to_others = between[:, ~group & (shares > 0)].min(axis=1)[clusters[is_member]]
                squares = [to_others + distances[is_member], distances[is_member]]
                separation, radius = np.sqrt(np.median(squares, axis=1))
                margins[group] = np.maximum(margins[group], separation - radius)
        share_as_remote: FloatArray = (margins >= margins[:, None]) @ shares
        return (margins > self.min_margin) & (share_as_remote <= self.max_total_share)


def _list_dendrogram_nodes(centroids: AnyArray) -> list[BoolArray]:
    """Return each cluster and each union that average linkage forms, as masks of the centroids."""
    from scipy.cluster.hierarchy import linkage  # Slow to import, and not needed for scoring.

    nodes = list(np.eye(len(centroids), dtype=bool))
    if len(centroids) > 1:
        for left, right in linkage(centroids, "average")[:, :2].astype(int):
            nodes.append(nodes[left] | nodes[right])
    return nodes
