"""Exact statistics, each split into sums that add across sites and a result worked out from their total."""
