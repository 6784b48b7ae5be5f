"""DNS queries and TLS and HTTP sessions, which the flow formats parse only on request."""
