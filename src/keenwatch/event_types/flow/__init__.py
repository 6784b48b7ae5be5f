"""The flow event type: one network flow, with the recent activity of its endpoints."""
