"""The one error of an answer."""


class EquationError(Exception):
    """The equation is at fault. The message is for the model."""
