"""The checks of `scirl doctor`.

Each imports what it needs itself, so that a broken package fails one check and the others still report.
"""

from scirl.cli.checkup.examination import Subject, examine

__all__ = ["Subject", "examine"]
