"""Measures answers and models outside training."""
