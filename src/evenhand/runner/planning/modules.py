"""The code of a user's benchmark, for the key: its own modules, and the local ones that they import."""

import ast
import sys
import sysconfig
import warnings
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name, spec_from_file_location
from pathlib import Path

from evenhand.records.base import digest
from evenhand.records.errors import InputError

_STANDARD = Path(sysconfig.get_path("stdlib")).resolve()


def module_hashes(roots: Iterable[str]) -> dict[str, str]:
    """Hash each module, without its comments and layout. Imports are read from the source, also inside functions."""
    waiting = [name for name in roots if name.partition(".")[0] != "evenhand"]
    packages = {name.partition(".")[0] for name in waiting} - sys.stdlib_module_names
    seen, hashes = set(), {}
    while waiting:
        name = waiting.pop()
        if not name or name in seen:
            continue
        seen.add(name)
        top, spec = name.partition(".")[0], _find(name)
        if top == "evenhand" or not spec or not spec.origin or not (file := Path(spec.origin)).is_file():
            continue
        if top not in packages and not _is_local(file):
            continue
        if file.suffix != ".py":
            hashes[name] = digest(file.read_bytes().hex())
            continue
        tree = _parsed(file)
        hashes[name] = digest(ast.unparse(tree))
        waiting += [name.rpartition(".")[0], *_imports(tree, spec.parent or "")]
    return dict(sorted(hashes.items()))


def file_of(name: str) -> Path | None:
    spec = _find(name)
    return Path(spec.origin) if spec and spec.origin else None


def _find(name: str) -> ModuleSpec | None:
    """Find a module's file without running any code."""
    loaded = sys.modules.get(name)
    if isinstance(spec := getattr(loaded, "__spec__", None), ModuleSpec):
        return spec
    if name == "__main__":
        # A script has no spec.
        return spec_from_file_location(name, getattr(loaded, "__file__", ""))
    parent = name.rpartition(".")[0]
    if not parent:
        return None if name in sys.stdlib_module_names else PathFinder.find_spec(name)
    places = (package := _find(parent)) and package.submodule_search_locations
    return PathFinder.find_spec(name, list(places)) if places else None


def _is_local(file: Path) -> bool:
    installed = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    return not installed and not file.resolve().is_relative_to(_STANDARD)


def _parsed(file: Path) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(file.read_bytes(), file)
    except (SyntaxError, ValueError, OSError) as error:
        raise InputError(f"The benchmark imports {file}, which cannot be read as Python: {error}") from None


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    """Each name that may be a module: in `from a import b`, both a and a.b."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module, names, level) if level <= package.count(".") + bool(package):
                base = resolve_name("." * level + (module or ""), package)
                yield from (base, *(f"{base}.{alias.name}" for alias in names))
            case ast.Call(function, [ast.Constant(str(name)), *_]) if not name.startswith("."):
                if ast.unparse(function).endswith(("import_module", "__import__")):
                    yield name
