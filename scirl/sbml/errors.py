"""What can be wrong with a model or an experiment. Each message is a short clause that an agent can act on."""

from scirl.errors import ScirlError


class ModelError(ScirlError):
    """A document cannot be read, or is not a valid model."""


class SimulationError(ModelError):
    """A valid model could not be integrated."""


class ExperimentError(ScirlError):
    """The experiment asks for something that the system does not allow."""
