"""The package's shape: imports run one way, and what is public is documented."""

import ast
import inspect
from importlib.util import resolve_name
from pathlib import Path

import pytest

import jmstats

ROOT = Path(jmstats.__file__).parent
LOWER = {"numerics", "intake", "base"}
MAY_IMPORT = {"numerics": set(), "intake": {"numerics"}, "base": LOWER, "datasets": set()}
FORBIDDEN = {"numerics": ("pandas", "patsy", "statsmodels"), "intake": ("statsmodels",)}


def imports(path):
    package = ".".join(path.relative_to(ROOT.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("room", sorted(path.parent.name for path in ROOT.glob("*/__init__.py")))
def test_imports_run_one_way(room):
    for path in (ROOT / room).glob("*.py"):
        for name in imports(path):
            top, _, rest = name.partition(".")
            assert top not in FORBIDDEN.get(room, ()), f"{path.name} imports {name}"
            assert room == "base" or not name.startswith("statsmodels.base"), f"{path.name} imports {name}"
            assert top != "jmstats" or rest.split(".")[0] in {room, *MAY_IMPORT.get(room, LOWER)}, (
                f"{path.name}: {name}"
            )


@pytest.mark.parametrize("name", jmstats.__all__)
def test_public_names_are_documented(name):
    assert inspect.getdoc(getattr(jmstats, name))
