"""Metrics and rewards: pure functions of arrays."""
