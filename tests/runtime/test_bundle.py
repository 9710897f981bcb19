import ast
import sys
from collections import Counter

from envforge.install.probe import probe_source


def test_is_python_3_8_with_only_the_standard_library():
    nodes = list(ast.walk(ast.parse(probe_source(), feature_version=(3, 8))))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    assert {name.partition(".")[0] for name in modules} <= sys.stdlib_module_names


def test_no_module_hides_a_name_of_another():
    body = ast.parse(probe_source()).body
    names = [node.name for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    names += [node.targets[0].id for node in body if isinstance(node, ast.Assign)]
    imports = [node for node in body if isinstance(node, ast.Import | ast.ImportFrom)]
    names += {alias.asname or alias.name for node in imports for alias in node.names}
    assert [name for name, count in Counter(names).items() if count > 1] == []
