"""The calls in the user's code as plain syntax, and the signs that a checkpoint holds objects beside tensors."""

from __future__ import annotations

import ast
import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from envforge.analysis.code.cells import parse_cell
from envforge.core.errors import Origin
from envforge.core.requirements import Program

_MAX_DEPTH = 100  # `ast.unparse` recurses, and generated code can nest without limit
# What these return is an object of a class that torch.load does not allow by default.
_MAKES_AN_OBJECT = re.compile(
    r".*\.(parse_args|from_pretrained|from_config)|argparse\.Namespace|types\.SimpleNamespace"
    r"|omegaconf\.OmegaConf\.(load|create)"
    r"|torch\.nn\.(?!Parameter$)[A-Z]\w+|torchvision\.models\.\w+|timm\.create_model|pathlib\.\w*Path"
    r"|numpy\.(array|asarray|zeros|ones|arange|mean|random\.(get_state|randn?))"
)
_KEEPS_THE_MODEL = ("to", "cuda", "cpu", "eval", "train", "half", "float")
_ONLY_OF_A_MODEL = ("eval", "train", "parameters", "named_parameters", "state_dict", "forward", "load_state_dict")
_PLAIN_TYPES = re.compile(
    r"(?:(?:typing\.)?(?:int|float|str|bool|None|Optional|Union|list|List|tuple|Tuple)\b|[\[\], |.])+"
)
_MAX_HOPS = 5


class CallNode(NamedTuple):
    name: str  # dotted, with import aliases undone; "?" stands for an owner that has no name
    node: ast.Call
    origin: Origin


class CodeTree:
    """All the programs as one, without regard to scope or order."""

    def __init__(self, programs: Iterable[Program]) -> None:
        self.nodes: list[ast.AST] = []
        self.classes: set[str] = set()  # those that the code defines
        self.imported: set[str] = set()  # top-level modules
        self.assigned: dict[str, list[ast.expr]] = defaultdict(list)  # by variable; `x[key] =` counts for x
        self.unpacked: dict[ast.expr, int] = {}  # into how many names a value goes
        self._aliases: dict[str, str] = {}
        calls: list[tuple[ast.Call, Origin]] = []
        for program in programs:
            for number, source in program.cells:
                statements = (statement for statement in parse_cell(source).statements if _is_shallow(statement))
                for node in (node for statement in statements for node in ast.walk(statement)):
                    self._take(node)
                    if isinstance(node, ast.Call):
                        calls.append((node, Origin(program.file, node.lineno, number)))
        self.calls = [CallNode(self.name_of(node.func), node, origin) for node, origin in calls]

    def name_of(self, node: ast.expr) -> str:
        if isinstance(node, ast.Attribute):
            return f"{self.name_of(node.value)}.{node.attr}"
        return self._aliases.get(node.id, node.id) if isinstance(node, ast.Name) else "?"

    def _take(self, node: ast.AST) -> None:
        self.nodes.append(node)
        if isinstance(node, ast.Import):
            self._aliases.update({alias.asname: alias.name for alias in node.names if alias.asname})
            self.imported.update(alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            self._aliases.update({alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names})
            self.imported.add(node.module.partition(".")[0])
        elif isinstance(node, ast.ClassDef):
            self.classes.add(node.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                variable = target.value if isinstance(target, ast.Subscript) else target
                self.assigned[ast.unparse(variable)].append(node.value)
                if isinstance(target, ast.Tuple) and not any(isinstance(name, ast.Starred) for name in target.elts):
                    self.unpacked[node.value] = len(target.elts)


def _is_shallow(statement: ast.stmt) -> bool:
    level: list[ast.AST] = [statement]
    for _ in range(_MAX_DEPTH):
        if not (level := [child for node in level for child in ast.iter_child_nodes(node)]):
            return True
    return False


class Pickles:
    """The tests that the `shows` key of compat/behaviour.toml names."""

    def __init__(self, tree: CodeTree) -> None:
        self._tree = tree
        self.signs: dict[str, Callable[[ast.Call], bool]] = {
            "same-file-saved-with-objects": lambda load: _file_of(load, 0) in self._files_with_objects,
            "objects-saved": self._may_read_objects,
            "saved-with-another-protocol": lambda _: self._saves_with_another_protocol,
            "result-used-as-model": self._is_used_as_model,
            "objects-in-hyperparameters": lambda _: self._saves_objects_as_hyperparameters,
        }

    @functools.cached_property
    def _saves(self) -> list[tuple[str, bool]]:
        """The file of each `torch.save`, as the code spells it, and whether it gets an object."""
        calls = (call for call in self._tree.calls if call.name == "torch.save" and call.node.args)
        return [(_file_of(call.node, 1), self._is_object(call.node.args[0])) for call in calls]

    @functools.cached_property
    def _files_with_objects(self) -> set[str]:
        plain = {file for file, is_object in self._saves if not is_object}
        return {file for file, is_object in self._saves if is_object and file} - plain

    @functools.cached_property
    def _saves_with_another_protocol(self) -> bool:
        """The safe loader knows neither the frames of protocol 4 nor the text of protocol 0, whatever they hold."""
        keywords = (keyword for call in self._tree.calls if call.name == "torch.save" for keyword in call.node.keywords)
        return any(
            keyword.arg == "pickle_protocol" and ast.unparse(keyword.value) not in ("2", "3") for keyword in keywords
        )

    def _may_read_objects(self, load: ast.Call) -> bool:
        """Objects are saved somewhere, and this file is not known to be another."""
        file = _file_of(load, 0)
        same = [is_object for saved, is_object in self._saves if saved == file]
        others = [is_object for saved, is_object in self._saves if not (_is_literal(saved) and _is_literal(file))]
        return any(same or others)

    def _is_object(self, node: ast.expr, hops: int = 0) -> bool:
        if isinstance(node, ast.Dict | ast.List | ast.Tuple):
            parts = node.values if isinstance(node, ast.Dict) else node.elts
            return any(self._is_object(part, hops) for part in parts)
        if isinstance(node, ast.Call):
            name = self._tree.name_of(node.func)
            if name == "dict":
                return any(self._is_object(keyword.value, hops) for keyword in node.keywords)
            if isinstance(node.func, ast.Attribute) and node.func.attr in _KEEPS_THE_MODEL:
                return self._is_object(node.func.value, hops)
            return name in self._tree.classes or _MAKES_AN_OBJECT.fullmatch(name) is not None
        if isinstance(node, ast.Name | ast.Attribute) and hops < _MAX_HOPS:
            spelling = ast.unparse(node)
            assigned = self._tree.assigned.get(spelling, ())
            return spelling in self._models or any(self._is_object(value, hops + 1) for value in assigned)
        return False

    @functools.cached_property
    def _models(self) -> set[str]:
        """The variables on which the code calls a method that only a model has."""
        methods = (call.node.func for call in self._tree.calls if isinstance(call.node.func, ast.Attribute))
        return {ast.unparse(method.value) for method in methods if method.attr in _ONLY_OF_A_MODEL}

    def _is_used_as_model(self, load: ast.Call) -> bool:
        return any(
            _without_moves(value) is load for name in self._models for value in self._tree.assigned.get(name, ())
        )

    @functools.cached_property
    def _saves_objects_as_hyperparameters(self) -> bool:
        functions = (node for node in self._tree.nodes if isinstance(node, ast.FunctionDef))
        return any(any(_unplain_hyperparameters(function)) for function in functions if function.name == "__init__")


def _unplain_hyperparameters(constructor: ast.FunctionDef) -> Iterator[str]:
    """The parameters that `save_hyperparameters` keeps, less those whose annotation or default shows a plain value."""
    calls = (node for node in ast.walk(constructor) if isinstance(node, ast.Call))
    for call in (call for call in calls if getattr(call.func, "attr", "") == "save_hyperparameters"):
        chosen = {argument.value for argument in call.args if isinstance(argument, ast.Constant)}
        ignoring = (node for keyword in call.keywords if keyword.arg == "ignore" for node in ast.walk(keyword.value))
        ignored = {node.value for node in ignoring if isinstance(node, ast.Constant)}
        arguments = constructor.args
        defaults = [*[None] * (len(arguments.args) - len(arguments.defaults)), *arguments.defaults]
        parameters = zip(arguments.args + arguments.kwonlyargs, defaults + arguments.kw_defaults, strict=False)
        for parameter, default in list(parameters)[1:]:
            is_kept = parameter.arg not in ignored and (not chosen or parameter.arg in chosen)
            if is_kept and not _is_plain(parameter.annotation, default):
                yield parameter.arg
        if arguments.kwarg and not chosen:
            yield arguments.kwarg.arg


def _is_plain(annotation: ast.expr | None, default: ast.expr | None) -> bool:
    if annotation:
        return _PLAIN_TYPES.fullmatch(ast.unparse(annotation)) is not None
    return isinstance(default, ast.Constant) and default.value is not None


def _without_moves(node: ast.expr) -> ast.expr:
    """`torch.load(path)` for `torch.load(path).to(device)`."""
    while isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _KEEPS_THE_MODEL:
        node = node.func.value
    return node


def _file_of(call: ast.Call, position: int) -> str:
    given = [*call.args[position : position + 1], *(keyword.value for keyword in call.keywords if keyword.arg == "f")]
    return ast.unparse(given[0]) if given else ""


def _is_literal(spelling: str) -> bool:
    return spelling.startswith(("'", '"'))
