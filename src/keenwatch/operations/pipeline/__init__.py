"""From batches to stored findings: the path that `scan` and `watch` share."""
