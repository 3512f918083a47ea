"""Rules for the package's source, whose breach no other test would show."""

import ast
import graphlib

import pytest
from oracle import FORMATS, ROOT
from tilejit import _library

MODULES = {path.stem: ast.parse(path.read_text()) for path in sorted((ROOT / "python" / "tilejit").glob("*.py"))}


def imported_by(module):
    """Also within functions, where an import would only hide a circle."""
    names = set()
    for node in ast.walk(MODULES[module]):
        if isinstance(node, ast.ImportFrom) and node.level:
            names |= {node.module} if node.module else {alias.name for alias in node.names}
    return names


def test_no_imports_run_in_a_circle():
    order = list(graphlib.TopologicalSorter({module: imported_by(module) for module in MODULES}).static_order())
    assert order.index("_library") < order.index("_prepare") < order.index("_qtensor")


def test_no_type_is_checked_against_a_union():
    """PyTorch 2.8 cannot compile `isinstance(x, int | float)`. Later releases can, so running them proves nothing."""
    checks = [
        (module, node)
        for module, tree in MODULES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "issubclass")
    ]
    assert checks
    assert not [f"{module}.py:{node.lineno}" for module, node in checks if "|" in ast.unparse(node.args[1])]


BINDING = ["_calls", "_checks", "_formats", "_gemm", "_library", "_operands", "_prepare", "_qtensor", "_quantize"]


@pytest.mark.parametrize("module", [*BINDING, "_dialects", "_experts", "_packed", "_reading", "_scales", "_writing"])
def test_a_module_that_asks_the_tables_knows_no_format_or_epilogue_by_name(module):
    constants = {node.value for node in ast.walk(MODULES[module]) if isinstance(node, ast.Constant)}
    assert not constants & {*FORMATS, *_library.GATED_EPILOGUES}
