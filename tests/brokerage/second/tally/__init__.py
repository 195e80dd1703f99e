"""A trading-account service: an append-only journal, kept in whole cents."""
