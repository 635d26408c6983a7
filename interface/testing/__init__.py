"""The conformance suite: the rules that every family obeys, for built-in and third-party families alike."""

from mixzoo.testing.cases import Case, create_case
from mixzoo.testing.checks import CHECKS, check_family

__all__ = ["CHECKS", "Case", "check_family", "create_case"]
