"""What the text of a formula says: its sides, its terms, and how each expression uses its names."""

import ast
from functools import lru_cache
from types import CodeType

import patsy

# Methods that take a table or a function to look values up in, and functions that deal with missing values.
_LOOKUPS = ("map", "apply", "isin", "replace", "astype")
_FOR_MISSING = (
    "fillna",
    "isna",
    "isnull",
    "notna",
    "notnull",
    "isnan",
    "nan_to_num",
    "isfinite",
    "combine_first",
    "fmax",
    "fmin",
)


def split_formula(formula: str) -> tuple[str, str]:
    """Split a formula at its outermost ``~``; with none, it is all right-hand side."""
    if not isinstance(formula, str):
        raise TypeError(f"A formula must be a string, not {type(formula).__name__}.")
    depth, quote = 0, ""
    for i, character in enumerate(formula):
        if quote or character in "'\"":
            quote = "" if character == quote else quote or character
        elif character == "~" and depth == 0:
            return formula[:i].strip(), formula[i + 1 :].strip()
        else:
            depth += (character in "([{") - (character in ")]}")
    return "", formula.strip()


@lru_cache(maxsize=256)
def parse_terms(formula: str) -> tuple[tuple[str, ...], ...]:
    """Return the terms of a formula's right-hand side, each as its factors' code."""
    try:
        terms = patsy.ModelDesc.from_formula(split_formula(formula)[1]).rhs_termlist
    except patsy.PatsyError as error:
        raise ValueError(f"Cannot read the formula {formula!r}: {error}") from error
    return tuple(tuple(factor.code for factor in term.factors) for term in terms)


def factor_codes(formula: str) -> list[str]:
    """Return the distinct factors of a formula's right-hand side."""
    return list(dict.fromkeys(code for term in parse_terms(formula) for code in term))


def parse(code: str) -> ast.expr:
    """Parse one expression."""
    try:
        return ast.parse(code.strip(), mode="eval").body
    except SyntaxError as error:
        raise ValueError(f"Cannot read {code!r} in a formula. Write a name with spaces as Q('the name').") from error


def named(node: ast.AST) -> str | None:
    """Return the name that a node is: an identifier, or the text in ``Q("...")``."""
    match node:
        case ast.Name(name) | ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
            return name
    return None


class Expression(ast.NodeTransformer):
    """A compiled expression, in which each use of a name is a look-up of its own: ``value0``, ``call0``, ...

    That keeps functions apart from columns which happen to share their names.

    Attributes
    ----------
    values, calls : list of str
        The name behind each look-up.
    by_label : set of int
        The values whose labels alone matter: the first argument of ``C()``, or a side of ``==`` with text.
    converted : set of int
        The values that are converted by ``.astype``.
    labels, compared : set of str
        The names that are treated as labels or dates, and those that are compared with text.
    lookups : set of str
        The names that are passed to ``map`` and the like.
    may_be_missing : set of str
        The names whose missing values the expression deals with.
    """

    def __init__(self, code: str) -> None:
        self.values: list[str] = []
        self.calls: list[str] = []
        self.by_label: set[int] = set()
        self.converted: set[int] = set()
        self.labels: set[str | None] = set()
        self.compared: set[str | None] = set()
        self.lookups: set[str | None] = set()
        self.may_be_missing: set[str | None] = set()
        rewritten = ast.fix_missing_locations(ast.Expression(self.visit(parse(code))))
        self.compiled: CodeType = compile(rewritten, "<formula>", "eval")

    def visit_Name(self, node: ast.AST) -> ast.AST:
        """Number a value."""
        self.values.append(named(node) or "")
        return ast.Name(f"value{len(self.values) - 1}", ast.Load())

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        """Note a comparison with text."""
        if any(isinstance(side, ast.Constant) and isinstance(side.value, str) for side in node.comparators):
            self.compared.add(named(node.left))
            if named(node.left) is not None and isinstance(node.ops[0], ast.Eq | ast.NotEq):
                self.by_label.add(len(self.values))
        return self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """Note what is read as text or as dates."""
        if node.attr in ("str", "dt"):
            self.labels |= _names_in(node.value)
        if node.attr in ("map", "astype") and named(node.value) is not None:
            self.labels.add(named(node.value))
            self.converted |= {len(self.values)} if node.attr == "astype" else set()
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """Number a function that is called by its name."""
        if named(node) is not None:
            return self.visit_Name(node)
        if isinstance(node.func, ast.Attribute):
            if node.func.attr in _LOOKUPS:
                self.lookups |= set(map(named, node.args))
            if node.func.attr in _FOR_MISSING:
                self.may_be_missing |= _names_in(node)
            if node.func.attr == "where" and node.args:
                # A value that is not chosen may be missing, but a condition on a missing value would only be false.
                self.may_be_missing |= _names_in(node) - _names_in(node.args[0]) - _names_compared_in(node)
            if node.func.attr == "isin" and any(isinstance(getattr(n, "value", 0), str) for n in ast.walk(node)):
                self.labels.add(named(node.func.value))
        if not isinstance(node.func, ast.Name):
            return self.generic_visit(node)
        if node.func.id == "C" and node.args and named(node.args[0]) is not None:
            self.labels.add(named(node.args[0]))
            self.by_label.add(len(self.values))
        self.calls.append(node.func.id)
        function = ast.Name(f"call{len(self.calls) - 1}", ast.Load())
        return ast.Call(function, [self.visit(a) for a in node.args], [self.visit(k) for k in node.keywords])


@lru_cache(maxsize=1024)
def expression(code: str) -> Expression:
    """Compile an expression."""
    return Expression(code)


def _names_in(tree: ast.AST) -> set[str | None]:
    return set(map(named, ast.walk(tree)))


def _names_compared_in(tree: ast.AST) -> set[str | None]:
    return {name for node in ast.walk(tree) if isinstance(node, ast.Compare) for name in _names_in(node)}
