"""What every environment must hold to, as checks that its author can run. docs/new-environment.md describes them."""

from scirl.evaluation.contract.case import Case
from scirl.evaluation.contract.checks import Breach, assert_contract, find_breaches

__all__ = ["Breach", "Case", "assert_contract", "find_breaches"]
