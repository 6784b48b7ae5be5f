"""Review groups, suppression rules, and the quarantine of unreviewed items."""
