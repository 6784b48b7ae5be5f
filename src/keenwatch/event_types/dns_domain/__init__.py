"""DNS domains: a client and a registered domain over time."""
