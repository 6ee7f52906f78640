"""The data behind an episode's plots. Models run only where they ran for their scores."""
