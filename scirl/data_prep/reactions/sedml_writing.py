"""A time course as SED-ML that names nothing of the model. libsedml cannot share a process with libsbml."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from scirl.sbml.sedml import TimeCourse

_ALGORITHMS = {"cvode": 19, "rk4": 32, "euler": 30}
_STIFF_ALGORITHMS = {True: 288, False: 280}
_SETTINGS = {
    "relative_tolerance": 209,
    "absolute_tolerance": 211,
    "maximum_adams_order": 219,
    "maximum_bdf_order": 220,
    "maximum_num_steps": 415,
    "maximum_time_step": 467,
    "minimum_time_step": 485,
    "initial_time_step": 559,
}


def write_sedml(course: TimeCourse) -> str:
    """`read_time_course` gives `course` back."""
    root = Element("sedML", xmlns="http://sed-ml.org/sed-ml/level1/version4", level="1", version="4")
    models, simulations, tasks = (SubElement(root, f"listOf{name}") for name in ("Models", "Simulations", "Tasks"))
    SubElement(models, "model", id="model", language="urn:sedml:language:sbml", source="truth.xml")
    SubElement(tasks, "task", id="task", modelReference="model", simulationReference="course")
    times = {"initialTime": course.initial, "outputStartTime": course.start, "outputEndTime": course.end}
    grid = {name: repr(float(time)) for name, time in times.items()} | {"numberOfSteps": str(course.steps)}
    simulation = SubElement(simulations, "uniformTimeCourse", {"id": "course"} | grid)
    settings = dict(course.settings)
    kind = _STIFF_ALGORITHMS[bool(settings.pop("stiff"))] if "stiff" in settings else _ALGORITHMS[course.integrator]
    algorithm = SubElement(simulation, "algorithm", kisaoID=f"KISAO:{kind:07}")
    if settings:
        listed = SubElement(algorithm, "listOfAlgorithmParameters")
        for name, value in settings.items():
            SubElement(listed, "algorithmParameter", kisaoID=f"KISAO:{_SETTINGS[name]:07}", value=repr(value))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'
