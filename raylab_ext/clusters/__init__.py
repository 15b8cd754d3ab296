"""The kinds of cluster, each behind the `Provider` base class, and the client of a dashboard."""
