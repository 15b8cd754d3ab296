"""Groups of actors: ranks that keep their state between calls, even if a call is cancelled.

`actor_gang`, `supervisor` and `readings` run in the broker. `rank_actor`, `stopper` and
`collectives` run in each rank.
"""
