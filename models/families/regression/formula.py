"""Parsing of formulas. Formulaic evaluates their factors as Python, so only a fixed list of transforms is accepted."""

import ast
import re
from functools import lru_cache
from typing import Any, NamedTuple

from mixzoo.core.errors import MixzooError
from mixzoo.core.messages import Advice, Message

MAX_FORMULA_LENGTH = 20_000
MAX_CROSSINGS = 10_000  # bounds the terms that `*` and `**` expand to
MAX_TRANSFORM_SIZE = 200  # of a degree or of a spline's degrees of freedom
ELEMENTWISE_TRANSFORMS = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos")
BASIS_TRANSFORMS = ("poly", "bs", "cr")
TRANSFORMS = (*ELEMENTWISE_TRANSFORMS, *BASIS_TRANSFORMS, "I", "center", "scale", "offset", "C", "Treatment", "Sum")
_OPERATORS = ast.Add | ast.Sub | ast.Mult | ast.Div | ast.Pow | ast.Mod | ast.FloorDiv | ast.BitAnd | ast.BitOr

RANDOM_EFFECTS_ADVICE = Advice(
    " For random effects, use group= and random=.", " For random effects, use --unit and --random."
)
TRIALS_OPTION = Advice("trials=", "--trials")

Factor = tuple[str, bool]  # a column's name or an expression, and whether it is an expression
Term = tuple[Factor, ...]  # the intercept has no factor
INTERCEPT: Term = ()


class ParsedFormula(NamedTuple):
    responses: tuple[Term, ...]
    terms: tuple[Term, ...]
    offsets: tuple[Term, ...]


class FactorInputs(NamedTuple):
    columns: tuple[str, ...]
    categorical_columns: tuple[str, ...]  # those that are the argument of C()


@lru_cache(maxsize=256)
def parse_formula(text: str, parameter: str) -> ParsedFormula:
    """The terms of `text`, which is the argument `parameter`. Nothing in it is evaluated."""
    from formulaic import Formula
    from formulaic.errors import FormulaicError

    if len(text) > MAX_FORMULA_LENGTH or _count_crossings(text) > MAX_CROSSINGS:
        raise MixzooError(f"{parameter} is too large; list the terms that are needed.", parameter=parameter)
    try:
        formula = Formula(text, _ordering="none")
    except (FormulaicError, SyntaxError, RecursionError) as error:
        reason = "list the predictors in place of '.'." if "`.` operator" in str(error) else str(error).splitlines()[0]
        advice = RANDOM_EFFECTS_ADVICE if "|" in text else ""
        raise MixzooError(
            t"{parameter} {text!r} is not a valid formula: {reason}{advice}", parameter=parameter
        ) from None
    sides = getattr(formula, "lhs", ()), getattr(formula, "rhs", formula)
    if not all(hasattr(term, "factors") for side in sides for term in side):
        raise MixzooError(
            t"{parameter} cannot have parts separated by '|'.{RANDOM_EFFECTS_ADVICE}", parameter=parameter
        )
    responses, terms = (tuple(map(_convert_term, side)) for side in sides)
    list_columns(responses + terms)
    offsets = tuple(term for term in terms if any(is_code and code.startswith("offset(") for code, is_code in term))
    return ParsedFormula(responses, tuple(term for term in terms if term not in offsets), offsets)


def _count_crossings(text: str) -> float:
    """An upper bound on the terms of the expansion, from the operators outside calls and quotes."""
    text = re.sub(r"`[^`]*`|\{[^}]*\}", "x", text)
    while (shorter := re.sub(r"\w\([^()]*\)", "x", text)) != text:
        text = shorter
    groups = [[1.0, 0.0]]  # for each open parenthesis, the current product and the sum of the earlier ones
    for power, token in re.findall(r"(?:\*\*|\^)[\s(]*(\d*)|([()+*/:~-])", text):
        if token == "(":
            groups.append([1.0, 0.0])
        elif token == ")" and len(groups) > 1:
            size = sum(groups.pop())
            groups[-1][0] *= size
        elif token in ("+", "-", "~"):
            groups[-1] = [1.0, sum(groups[-1])]
        elif token in ("*", "/"):
            groups[-1][0] = 2 * groups[-1][0] + 1
        elif not token:
            groups[-1][0] = min(max(groups[-1][0], 2), MAX_CROSSINGS) ** min(int(power[:3] or 50), 50)
    return sum(map(sum, groups))


def _convert_term(term: Any) -> Term:
    if str(term) == "1":
        return INTERCEPT
    return tuple((factor.expr, factor.eval_method.value != "lookup") for factor in term.factors)


def list_columns(terms: tuple[Term, ...]) -> tuple[str, ...]:
    """The columns that `terms` read. An expression that is not allowed raises `MixzooError`."""
    return tuple(dict.fromkeys(name for term in terms for factor in term for name in find_inputs(factor).columns))


@lru_cache(maxsize=4096)
def find_inputs(factor: Factor) -> FactorInputs:
    """The columns that `factor` reads, after checking that it is only arithmetic and calls of `TRANSFORMS`."""
    code, is_expression = factor
    if not is_expression:
        return FactorInputs((code,), ())
    checker = _ExpressionChecker(code)
    return FactorInputs(tuple(dict.fromkeys(checker.columns)), tuple(checker.categorical_columns))


class _ExpressionChecker:
    def __init__(self, code: str) -> None:
        self.code, self.quoted_names = code, dict[str, str]()
        self.columns, self.categorical_columns = list[str](), list[str]()
        # Backticks in a string or a comment would be read differently here and by formulaic.
        source = re.sub(r"""("[^"`\\]*"|'[^'`\\]*')|`([^`'"\\]*)`|(["'`#\\])""", self._replace_quoted_name, code)
        try:
            self._check_node(ast.parse(source.strip(), mode="eval").body)
        except SyntaxError, RecursionError:
            raise self._create_error("it is not a valid expression") from None
        if not self.columns:
            raise self._create_error("it reads no column")

    def _replace_quoted_name(self, match: re.Match[str]) -> str:
        if match[3]:
            raise self._create_error(f"it has an unexpected {match[3]}")
        if match[1]:
            return match[1]
        self.quoted_names[alias := f"_quoted_{len(self.quoted_names)}"] = match[2]
        return alias

    def _create_error(self, reason: str) -> MixzooError:
        hint = (
            Message(t" For a binomial response, give the totals in {TRIALS_OPTION}.")
            if self.code.startswith("cbind(")
            else ""
        )
        return MixzooError(
            t"The formula's term {self.code!r} is not allowed: {reason}. A term may use arithmetic, comparisons and"
            t" {', '.join(TRANSFORMS)}; compute anything else as a column of the data.{hint}",
            parameter="formula",
        )

    def _check_node(self, node: ast.expr) -> None:
        match node:
            case ast.Name(name):
                self.columns.append(self.quoted_names.get(name, name))
            case ast.Constant(int() | float()):
                pass
            case ast.UnaryOp(operand=operand):
                self._check_node(operand)
            case ast.BinOp(left, operator, right) if isinstance(operator, _OPERATORS):
                column_count = len(self.columns)
                self._check_node(left)
                self._check_node(right)
                if isinstance(operator, ast.Pow) and len(self.columns) == column_count:  # such as 9**9**9
                    raise self._create_error("a power must involve a column")
            case ast.Compare(left, _, comparators):
                for operand in (left, *comparators):
                    self._check_argument(operand)
            case ast.Call(function, arguments, keywords):
                self._check_call(ast.unparse(function), arguments, keywords)
            case _:
                raise self._create_error(f"it contains {ast.unparse(node)!r}")

    def _check_call(self, name: str, arguments: list[ast.expr], keywords: list[ast.keyword]) -> None:
        if name not in TRANSFORMS and name not in [f"np.{transform}" for transform in ELEMENTWISE_TRANSFORMS]:
            raise self._create_error(f"it calls {name}")
        if any(keyword.arg is None or keyword.arg.startswith("_") for keyword in keywords):
            raise self._create_error("it has an unknown keyword")
        if name.removeprefix("np.") in (*ELEMENTWISE_TRANSFORMS, "I", "offset"):
            if len(arguments) != 1 or keywords:
                raise self._create_error(f"{name} takes one argument")
            return self._check_node(arguments[0])
        for argument in (*arguments, *(keyword.value for keyword in keywords)):
            self._check_argument(argument)
        sizes = [*arguments[1:2], *(keyword.value for keyword in keywords if keyword.arg in ("df", "degree"))]
        for size in [*sizes, *arguments[3:4]] if name in BASIS_TRANSFORMS else []:
            if not (isinstance(size, ast.Constant) and type(size.value) is int and size.value <= MAX_TRANSFORM_SIZE):
                raise self._create_error(f"a degree or df is a whole number up to {MAX_TRANSFORM_SIZE}")
        if name == "C" and arguments and isinstance(arguments[0], ast.Name):
            self.categorical_columns.append(self.quoted_names.get(arguments[0].id, arguments[0].id))

    def _check_argument(self, node: ast.expr) -> None:
        """Like `_check_node`, but text and lists are allowed too."""
        if isinstance(node, ast.List | ast.Tuple):
            for element in node.elts:
                self._check_argument(element)
        elif not isinstance(node, ast.Constant):
            self._check_node(node)
