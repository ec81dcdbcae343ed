"""Differential privacy: the only source of privacy noise."""
