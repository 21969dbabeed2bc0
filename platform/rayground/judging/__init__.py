"""Models that are consulted and not trained: the judge, and the cache and budgets that all of them share."""
