"""Synthetic patients. ``release`` alone reads real rows; the rest works from its noisy statistics."""
