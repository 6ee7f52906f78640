"""Train language models to do science. The core is in `scirl.agent`.

Nothing is imported here: the sandbox's warm process and every Ray worker pay for this file.
"""

__version__ = "0.1.0"
