import ast
import graphlib
import importlib.util
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src"


def imports(source):
    """Returns the modules that each module imports, also inside a function or only for a type checker."""
    files = {".".join(file.relative_to(source).with_suffix("").parts): file for file in source.rglob("*.py")}
    modules = {name.removesuffix(".__init__") for name in files}
    graph = {}
    for name, file in files.items():
        found = set()
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                found |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                found |= {f"{base}.{alias.name}" if f"{base}.{alias.name}" in modules else base for alias in node.names}
        graph[name.removesuffix(".__init__")] = found & modules
    return graph


def test_the_package_has_no_import_circle():
    graph = imports(SOURCE)
    assert {"devgate._files", "devgate._errors"} <= graph["devgate._async"]
    graphlib.TopologicalSorter(graph).prepare()


def test_a_circle_is_found_behind_type_checking(tmp_path):
    (tmp_path / "p").mkdir()
    (tmp_path / "p/a.py").write_text("from . import b")
    (tmp_path / "p/b.py").write_text("if TYPE_CHECKING:\n    from .a import A")
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(imports(tmp_path)).prepare()
