"""No two modules of the package import each other: not for types, in a function, or indirectly."""

from graphlib import CycleError, TopologicalSorter

import grimp
import pytest


def cycle_in(package):
    graph = grimp.build_graph(package, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        return error.args[1]
    return None


def test_the_package_has_no_import_cycle():
    assert cycle_in("mcp_sub_server") is None


@pytest.mark.parametrize("hidden_by", ["if TYPE_CHECKING:", "def later():"])
def test_a_cycle_that_python_would_allow_is_found(tmp_path, monkeypatch, hidden_by):
    package = tmp_path / "cyclic"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "a.py").write_text("import cyclic.b\n")
    (package / "b.py").write_text(f"{hidden_by}\n    import cyclic.a\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert set(cycle_in("cyclic")) == {"cyclic.a", "cyclic.b"}
