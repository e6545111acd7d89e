"""Which modules of a Rust crate use which others, leaving its tests aside.

It reads paths, not types: a method call on a value from another module is no use of that module. A re-export is
followed to the module that defines the name, so a parent's `pub use` hides nothing.
"""

import graphlib
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

Module = tuple[str, ...]
Graph = dict[str, set[str]]

# The name of a folder's own file among its children.
ROOT = "mod"

_COMMENT_OR_LITERAL = re.compile(r'//[^\n]*|r(#*)".*?"\1|"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])\'', re.S)
_USE = re.compile(r"\b(pub(?:\([^)]*\))? )?use ([^;]+);")
_PATH = re.compile(r"(?<![\w:])[a-z_]\w*(?:::\w+)+")
_VISIBILITY = re.compile(r"\bpub\(in [^)]*\)")


def product_code(text: str) -> str:
    """A file without the test module that ends it."""
    return re.split(r"^#\[cfg\(test\)\]\n(?:pub\S* )?mod \w+ \{", text, maxsplit=1, flags=re.M)[0]


def product_files(source: Path) -> Iterator[Path]:
    """The files of a crate's `src`, but for those that only its tests are built from."""
    files = sorted(source.rglob("*.rs"))
    for_tests: set[Module] = set()
    for file in files:
        names = re.findall(r"#\[cfg\(test\)\]\n(?:pub\S* )?mod (\w+);", file.read_text(encoding="utf-8"))
        for_tests.update((*_module_of(source, file), name) for name in names)
    for file in files:
        module = _module_of(source, file)
        if not any(module[: len(tests)] == tests for tests in for_tests):
            yield file


class Crate:
    def __init__(self, source: Path) -> None:
        self._code: dict[Module, str] = {}
        for file in product_files(source):
            code = _COMMENT_OR_LITERAL.sub("", product_code(file.read_text(encoding="utf-8")))
            self._code[_module_of(source, file)] = code
        self._imports = {module: self._imports_of(module) for module in self._code}
        self._uses = {module: self._uses_of(module) for module in self._code}

    def folders(self) -> list[Module]:
        return sorted({module[:-1] for module in self._code if module})

    def graph(self, folder: Module) -> Graph:
        """The uses among the files and folders that are directly in `folder`."""

        def child(module: Module) -> str | None:
            if module[: len(folder)] != folder:
                return None
            return ROOT if module == folder else module[len(folder)]

        graph: Graph = defaultdict(set)
        for module, used in self._uses.items():
            if user := child(module):
                graph[user].update(name for other in used if (name := child(other)) and name != user)
        return dict(graph)

    def _imports_of(self, module: Module) -> dict[str, Module]:
        paths = (path for _, tree in _USE.findall(self._code[module]) for path in _expand(tree))
        return dict(paths)

    def _uses_of(self, module: Module) -> set[Module]:
        code = self._code[module]
        body = _VISIBILITY.sub("", _USE.sub("", code))
        words = set(re.findall(r"\w+", body))
        # What a module only hands on is not used by it.
        paths = [path for name, path in self._imports[module].items() if name in words]
        for visibility, tree in _USE.findall(code):
            if not visibility and not any(other[:-1] == module for other in self._code if other):
                paths.extend(path for _, path in _expand(tree))
        paths.extend(tuple(path.split("::")) for path in _PATH.findall(body))
        return {home for path in paths if (home := self._home(module, path)) is not None}

    def _home(self, module: Module, path: Module, is_start: bool = True) -> Module | None:
        """The module that defines what `path` names, as seen from `module`. `None` if it is in another crate."""
        if not path:
            return module
        first, rest = path[0], path[1:]
        if first in ("crate", "self", "super"):
            return self._home({"crate": (), "self": module, "super": module[:-1]}[first], rest, False)
        if (*module, first) in self._code:
            return self._home((*module, first), rest, False)
        imported = self._imports.get(module, {}).get(first)
        if imported and imported[0] != first:
            return self._home(module, imported + rest)
        return None if is_start else module


def cycle(graph: Graph) -> list[str]:
    """One circle of uses, or nothing."""
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return list(reversed(error.args[1]))
    return []


def _module_of(source: Path, file: Path) -> Module:
    parts = file.relative_to(source).with_suffix("").parts
    return parts[:-1] if parts[-1] in ("mod", "lib", "main") else parts


def _expand(tree: str, prefix: Module = ()) -> Iterator[tuple[str, Module]]:
    """Each name that a `use` brings in, with its path."""
    head, brace, rest = tree.strip().partition("{")
    if brace:
        inner = prefix + tuple(part for part in head.strip().split("::") if part)
        for branch in _branches(rest.rpartition("}")[0]):
            yield from _expand(branch, inner)
    elif head:
        text, _, alias = head.partition(" as ")
        path = prefix + tuple(text.strip().split("::"))
        if path[-1] == "self":
            path = path[:-1]
        yield alias.strip() or path[-1], path


def _branches(text: str) -> Iterator[str]:
    """Splits at the commas that are outside braces."""
    depth, start = 0, 0
    for index, char in enumerate(text):
        depth += (char == "{") - (char == "}")
        if char == "," and depth == 0:
            yield text[start:index]
            start = index + 1
    yield text[start:]
