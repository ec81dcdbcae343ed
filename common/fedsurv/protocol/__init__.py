"""How parties work through an analysis together, each on its own copy, by verified totals."""
