"""Programs that are sent to the sandbox as text."""
