"""Families for rankings.

Every model derives from `base.RankingModel`. ISR (`isr`) and `mallows` have a central ordering (`centered`).
`mallows`, `luce`, `thurstone` and `paired` marginalize a partial ranking over a `lattice` of item subsets.

In array shapes, `case` is the run and cluster axes flattened into one. A center holds each item's position, from 0;
an ordering holds the item at each position.
"""
