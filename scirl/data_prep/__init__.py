"""Where tasks and warm-start transcripts come from, and how they are stored."""
