"""A reaction task as a folder, in SciGym's layout."""

from pathlib import Path

from scirl.agent import Task
from scirl.envs.reactions.problem import ReactionProblem
from scirl.errors import ScirlError
from scirl.sbml.errors import ModelError
from scirl.sbml.safe_xml import local_name, parse_xml, read_xml
from scirl.sbml.sedml import read_time_course

FILE_NAMES = ("truth.xml", "partial.xml", "truth.sedml")


def is_reaction_folder(path: Path) -> bool:
    """A folder with only some of the files is one too, so that it is reported and not skipped."""
    return any((path / name).is_file() for name in FILE_NAMES)


def read_reaction_folder(path: Path) -> Task:
    if missing := [name for name in FILE_NAMES if not (path / name).is_file()]:
        raise ScirlError(f"The task folder {path} lacks {' and '.join(missing)}. It needs {', '.join(FILE_NAMES)}.")
    truth, partial, sedml = (_read(path / name) for name in FILE_NAMES)
    name = path.resolve().name
    return ReactionProblem(truth, partial, sedml, source=name).to_task(name)


def _read(file: Path) -> str:
    try:
        text = read_xml(file)
        if file.suffix == ".sedml":
            read_time_course(text)
        elif local_name(parse_xml(text)) != "sbml":
            raise ModelError("it is not SBML")
    except ModelError as error:
        raise ScirlError(f"{file} cannot be used: {error}.") from None
    return text
