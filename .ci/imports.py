"""Fails on an import cycle between a crate's top-level modules, or on an import that runs upward.

Cargo keeps crates from importing in a circle, but modules may. The server's floors are checked as
crates of their own. Test code is exempt, since a test may need what lies above its subject.
"""

import re
import sys
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

ModulePath = tuple[str, ...]

SERVER = "server"
# Top down, each with the libraries that it must not name.
FLOORS = {
    "commands": {"sqlx"},
    "api": {"sqlx", "clap"},
    "services": {"sqlx", "clap", "axum", "http_body", "tower_http"},
    "stores": {"clap", "axum", "http_body", "tower_http"},
}
DIALECTS = {"openai", "lorax", "vllm"}

TEXT = re.compile(
    r"""//[^\n]*|/\*.*?\*/|\bb?r(\#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.[^']*|[^'\\])'""", re.DOTALL
)
TEST_MODULE = re.compile(r"^#\[cfg\(test\)\]\nmod \w+ \{$.*?^\}$", re.DOTALL | re.MULTILINE)
TEST_DECLARATION = re.compile(r"#\[cfg\(test\)\]\s*(?:#\[.*\]\s*)*(?:pub\S* )?mod (\w+);")
VISIBILITY = re.compile(r"\bpub\([^)]*\)")
TOKEN = re.compile(r"\w+|::|\S")


@dataclass(frozen=True)
class Import:
    place: str
    module: ModulePath
    # From the crate's root. For another crate's item, `library` names the crate.
    target: ModulePath
    library: str | None = None


def blank(match: re.Match[str]) -> str:
    return "\n" * match[0].count("\n")


def read_paths(code: str) -> Iterator[tuple[int, ModulePath]]:
    """Each path in `code` with its line. `a::{b, c}` gives `a::b` and `a::c`."""
    tokens = [
        (number, token)
        for number, line in enumerate(VISIBILITY.sub("", code).split("\n"), 1)
        for token in TOKEN.findall(line)
    ]
    prefixes: list[ModulePath] = []
    path: ModulePath = ()
    previous = ""
    for number, token in tokens:
        if token == "{" and previous == "::":
            prefixes.append(path)
        elif token.isidentifier() and previous == "::":
            path += (token,)
        elif token != "::":
            if len(path) > 1:
                yield number, path
            if token == "}" and prefixes:
                prefixes.pop()
            path = (*(prefixes[-1] if prefixes else ()), token) if token.isidentifier() else ()
        previous = token


def read_modules(source: Path) -> dict[ModulePath, tuple[Path, str]]:
    """Each module's file, and its code without comments, strings or tests."""
    modules = {}
    for file in sorted(source.rglob("*.rs")):
        module = file.relative_to(source).with_suffix("").parts
        if module != ("main",):
            module = module[:-1] if module[-1] in ("mod", "lib") else module
            modules[module] = (file, TEST_MODULE.sub(blank, TEXT.sub(blank, file.read_text())))
    tests = {
        (*module, name)
        for module, (_, code) in modules.items()
        for name in TEST_DECLARATION.findall(code)
    }
    return {
        module: read
        for module, read in modules.items()
        if not any(module[: len(test)] == test for test in tests)
    }


def read_imports(root: Path, crate: str) -> list[Import]:
    modules = read_modules(root / crate / "src")
    imports = []
    for module, (file, code) in modules.items():
        for line, path in read_paths(code):
            place = f"{file.relative_to(root)}:{line}"
            ups = path.count("super")
            if path[0] == "crate":
                imports.append(Import(place, module, path[1:]))
            elif ups:
                imports.append(Import(place, module, module[: len(module) - ups] + path[ups:]))
            elif (*module, path[0]) in modules:
                imports.append(Import(place, module, module + path))
            else:
                imports.append(Import(place, module, (), library=path[0]))

    # `crate::Item` means the module from which the root re-exports that item. So with a floor.
    origins = {
        (*one.module, one.target[-1]): one.target
        for one in imports
        if len(one.module) <= 1
        and len(one.target) > len(one.module) + 1
        and one.target[: len(one.module)] == one.module
    }

    def resolve(target: ModulePath) -> ModulePath:
        for depth in (1, 2):
            if target[:depth] not in modules:
                target = origins.get(target[:depth], target)
        return target

    return [Import(one.place, one.module, resolve(one.target), one.library) for one in imports]


def find_cycles(imports: list[Import], parent: ModulePath) -> Iterator[str]:
    """Among the children of `parent`."""
    depth = len(parent)
    edges: dict[str, dict[str, str]] = {}
    for one in imports:
        ends = (one.module, one.target)
        if all(len(end) > depth and end[:depth] == parent for end in ends):
            importer, imported = (end[depth] for end in ends)
            if importer != imported:
                edges.setdefault(importer, {}).setdefault(imported, one.place)
    while True:
        try:
            TopologicalSorter(edges).prepare()
            return
        except CycleError as error:
            cycle = error.args[1][::-1]
            steps = [f"{a} -> {b} ({edges[a][b]})" for a, b in pairwise(cycle)]
            yield "import cycle: " + ", ".join(steps)
            del edges[cycle[0]][cycle[1]]


def find_upward_imports(imports: list[Import]) -> Iterator[str]:
    order = list(FLOORS)
    for one in imports:
        if not one.module:
            continue
        floor, (reached, *_) = one.module[0], one.target or ("",)
        if floor not in FLOORS:
            yield f"{one.place}: `{floor}` is on none of the floors {', '.join(order)}"
        elif one.library in FLOORS[floor]:
            yield f"{one.place}: `{floor}` must not use the library `{one.library}`"
        elif reached in order[: order.index(floor)]:
            yield f"{one.place}: `{floor}` imports upward, from `{reached}`"
        elif floor == reached == "api":
            dialects = {*one.module[1:2], *one.target[1:2]} & DIALECTS
            if len(dialects) == 2:
                yield f"{one.place}: dialect `{one.module[1]}` imports from `{one.target[1]}`"


def find_faults(root: Path) -> Iterator[str]:
    for crate in tomllib.loads((root / "Cargo.toml").read_text())["workspace"]["members"]:
        imports = read_imports(root, crate)
        yield from find_cycles(imports, ())
        if crate == SERVER:
            yield from find_upward_imports(imports)
            for floor in FLOORS:
                yield from find_cycles(imports, (floor,))


if __name__ == "__main__":
    faults = list(dict.fromkeys(find_faults(Path(__file__).resolve().parent.parent)))
    sys.exit("\n".join(faults) or None)
