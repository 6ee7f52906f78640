"""Reading and simulating SBML.

`loading`, `simulator` and what imports them load native libraries, which belong in a worker process.
Do not import libsedml in a process that uses libsbml: its bindings take over libsbml's `ASTNode` and XML classes.
"""
