"""Deciding what may leave."""
