"""Checks how the modules in src/ depend on each other: python3 tests/imports.py.

1. A layer uses only the layers below it, and only `engine::runtime::onnx` uses `ort` (see docs/architecture.md).
2. Modules with the same parent do not import each other in a circle. A folder counts as one module, with all that it
   holds. A name that is re-exported counts for the file that defines it. A parent and its children may use each
   other, since that is how Rust spreads one type over several files.

Test code is left out.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent / "src"

# Highest first.
LAYERS = ["cli", "views", "app", "engine", "graph", "format", "finding", "tensor"]

# The only modules that may use each of these crates.
CRATE_USERS = {
    "ort": ["engine::runtime::onnx"],
    "ratatui": ["cli", "views"],
    "ratatui_image": ["cli"],
    "crossterm": ["cli", "app"],
    "clap": ["cli"],
}

# Circles that are still to be broken, as `parent: members`. Remove each line with its circle.
KNOWN_CIRCLES: list[str] = []

# A path from the crate's root, such as `("engine", "run", "Run")`.
ItemPath = tuple[str, ...]

COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]* | /\*.*?\*/ | \bb?r(\#*)".*?"\1 | "(?:\\.|[^"\\])*" | '(?:\\.[^']*|[^'\\])'""", re.VERBOSE | re.DOTALL
)
TEST_MODULE = re.compile(r"#\[cfg\(test\)\]\s*(?:pub\S*\s+)?mod (\w+)\s*(;|\{.*?\n\})", re.DOTALL)
VISIBILITY = re.compile(r"\bpub\([^)]*\)")
USE = re.compile(r"\buse\s+([^;]+);")
INLINE_PATH = re.compile(r"(?<![\w:])\w+(?:::\w+)+")


@dataclass(frozen=True)
class Import:
    """`user` names `item`, which is not of this crate if `is_external`."""

    user: ItemPath
    item: ItemPath
    is_external: bool

    def __str__(self) -> str:
        return f"{'::'.join(self.user)} uses {'::'.join(self.item)}"


def read_modules(source: Path) -> dict[ItemPath, str]:
    """Each file's code, without comments, literals and tests."""
    modules: dict[ItemPath, str] = {}
    test_files: set[ItemPath] = set()
    for file in sorted(source.rglob("*.rs")):
        module = tuple(part for part in file.relative_to(source).with_suffix("").parts if part not in ("mod", "lib"))
        code = COMMENT_OR_LITERAL.sub("", file.read_text(encoding="utf-8"))
        test_files.update((*module, name) for name, _ in TEST_MODULE.findall(code))
        modules[module] = VISIBILITY.sub("pub", TEST_MODULE.sub("", code))

    def is_left_out(module: ItemPath) -> bool:
        return module == ("main",) or any(module[: len(tests)] == tests for tests in test_files)

    return {module: code for module, code in modules.items() if not is_left_out(module)}


def use_leaves(tree: str) -> Iterator[tuple[str, ItemPath]]:
    """Each name that a `use` brings in, with its path as written: `a::{b as c, d}` gives c and d."""
    prefixes: list[ItemPath] = [()]
    for text, delimiter in re.findall(r"([^{},]*)([{},])", tree + ","):
        written, _, alias = text.strip().partition(" as ")
        path = prefixes[-1] + tuple(re.findall(r"\w+|\*", written))
        if delimiter == "{":
            prefixes.append(path)
        elif written:
            path = path[:-1] if path[-1] == "self" else path
            yield alias or path[-1], path
        if delimiter == "}":
            prefixes.pop()


class Crate:
    def __init__(self, source: Path) -> None:
        self.modules = read_modules(source)
        self.uses = {
            module: [leaf for tree in USE.findall(code) for leaf in use_leaves(tree)]
            for module, code in self.modules.items()
        }

    def imported_as(self, module: ItemPath, name: str) -> ItemPath | None:
        """The path, as written, by which the module imports the name."""
        return next((path for bound, path in self.uses[module] if bound == name), None)

    def resolve(self, module: ItemPath, path: ItemPath) -> ItemPath | None:
        """Where the item that `module` calls `path` is defined, or `None` if that is in another crate."""
        first, rest = path[0], path[1:]
        if first == "crate":
            return self.resolve_inside((), rest)
        imported = self.imported_as(module, first)
        is_alias = imported is not None and imported[0] != first
        if first in ("self", "super") or (*module, first) in self.modules or is_alias:
            return self.resolve_inside(module, path)
        return None

    def resolve_inside(self, module: ItemPath, path: ItemPath) -> ItemPath | None:
        if not path:
            return module
        first, rest = path[0], path[1:]
        if first in ("self", "super"):
            return self.resolve_inside(module if first == "self" else module[:-1], rest)
        # A function may share its name with the module that defines it, and the module is then the better guess.
        if (*module, first) in self.modules:
            return self.resolve_inside((*module, first), rest)
        if imported := self.imported_as(module, first):
            return self.resolve(module, imported + rest)
        return (*module, first)

    def imports(self) -> Iterator[Import]:
        for module, code in self.modules.items():
            paths = [path for _, path in self.uses[module]]
            paths += [tuple(text.split("::")) for text in INLINE_PATH.findall(USE.sub("", code))]
            for path in paths:
                item = self.resolve(module, path)
                yield Import(module, path if item is None else item, is_external=item is None)


def layer_faults(imports: list[Import]) -> Iterator[str]:
    for use in imports:
        if not use.user or not use.item:
            continue
        if use.user[0] not in LAYERS:
            yield f"`{use.user[0]}` is not among the layers"
        elif use.is_external:
            allowed = CRATE_USERS.get(use.item[0])
            if allowed and not any(f"{'::'.join(use.user)}::".startswith(f"{module}::") for module in allowed):
                yield f"{use}, but only {' and '.join(allowed)} may"
        elif use.item[0] in LAYERS[: LAYERS.index(use.user[0])]:
            yield f"{use}, which is in a higher layer"


def sibling_imports(crate: Crate, imports: list[Import]) -> dict[ItemPath, dict[ItemPath, Import]]:
    """For each module, the siblings that it or anything in it uses, each with an example."""
    edges: dict[ItemPath, dict[ItemPath, Import]] = defaultdict(dict)
    for use in imports:
        differences = [depth for depth, (a, b) in enumerate(zip(use.user, use.item, strict=False), 1) if a != b]
        if use.is_external or not differences:
            continue
        user, used = use.user[: differences[0]], use.item[: differences[0]]
        if used in crate.modules:
            edges[user].setdefault(used, use)
    return edges


def reachable(edges: dict[ItemPath, dict[ItemPath, Import]], start: ItemPath) -> set[ItemPath]:
    seen: set[ItemPath] = set()
    pending = [start]
    while pending:
        new = edges.get(pending.pop(), {}).keys() - seen
        seen |= new
        pending += new
    return seen


def circles(edges: dict[ItemPath, dict[ItemPath, Import]]) -> dict[str, list[Import]]:
    """Each strongly connected set of siblings, by name, with the imports that tie it together."""
    reach = {module: reachable(edges, module) for module in edges}
    found = {}
    for module in edges:
        members = sorted(other for other in reach[module] if module in reach.get(other, ()))
        if members:
            name = f"{'::'.join(module[:-1]) or 'crate'}: {' '.join(member[-1] for member in members)}"
            found[name] = [use for member in members for used, use in edges[member].items() if used in members]
    return found


def faults(source: Path) -> list[str]:
    crate = Crate(source)
    imports = list(crate.imports())
    found = sorted(set(layer_faults(imports)))
    all_circles = circles(sibling_imports(crate, imports))
    for name, uses in all_circles.items():
        if name not in KNOWN_CIRCLES:
            found.append("\n    ".join([f"these import each other in a circle: {name}", *map(str, uses)]))
    found += [
        f"this circle is gone, so remove it from the list: {name}" for name in KNOWN_CIRCLES if name not in all_circles
    ]
    return found


if __name__ == "__main__":
    sys.exit("\n".join(faults(SOURCE)) or None)
