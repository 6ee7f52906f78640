"""Reaction tasks: generated, imported from models, and kept apart from a benchmark."""
