"""The `scirl` command."""

from scirl.cli.commands import main

__all__ = ["main"]
