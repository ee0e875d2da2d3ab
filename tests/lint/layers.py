#!/usr/bin/env python3
"""layers.py [BUILD]: check the sources against the folder tables of docs/architecture.md. Run it from the root.

A file uses another if it includes it, imports it, or has an undefined symbol that the other's object file in BUILD
(build/release) defines. CONTRIBUTING.md describes the tables.
"""

import ast
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

DECLARATION = Path("docs/architecture.md")
IMPORT_ROOT = Path("runtime/python")
C_SUFFIXES = ".c", ".h", ".inc", ".cu", ".cuh"
#: Files under this folder may call each other in a circle only within one folder, and only so many.
CIRCLES_ROOT, LARGEST_CIRCLE = Path("runtime"), 5

TABLE = re.compile(r"^\| Folder \|.*\| May use \|\n\|[-|]+\n((?:\|.*\n)+)", re.MULTILINE)
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<](.+?)[">]', re.MULTILINE)


class Use(NamedTuple):
    user: Path
    used: Path
    how: str


@dataclass(eq=False)
class Row:
    folders: list[Path]
    table: list["Row"]
    may_use: list[Path] = field(default_factory=list)


def inside(path: Path, folders: list[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


def rows_of(file: Path, rows: list[Row]) -> list[Row]:
    """The rows whose folders hold the file, from the innermost outwards."""
    return [row for parent in file.parents for row in rows if parent in row.folders]


def folders_named(name: str, rows: list[Row]) -> set[Path]:
    """A name is the path of a folder in these rows or around one, or else the end of such a path."""
    known = {path for row in rows for folder in row.folders for path in (folder, *folder.parents[:-1])}
    return {Path(name)} & known or {path for path in known if str(path).endswith(f"/{Path(name)}")}


def read_rows(problems: list[str]) -> list[Row]:
    cells: dict[Row, str] = {}
    for lines in TABLE.findall(DECLARATION.read_text()):
        table: list[Row] = []
        for line in lines.splitlines():
            first, *_, last = line.strip("|").split("|")
            table.append(Row([Path(name) for name in re.findall(r"`(.+?)`", first)], table))
            cells[table[-1]] = last
    rows = list(cells)
    if not rows:
        problems.append(f"{DECLARATION}: there is no table of folders")
    for row, cell in cells.items():
        problems += (f"{DECLARATION}: there is no folder {folder}" for folder in row.folders if not folder.is_dir())
        above = [folder for other in row.table[: row.table.index(row)] for folder in other.folders]
        for name in (item.strip() for item in cell.replace("`", "").split(",")):
            if name == "nothing":
                continue
            if name.startswith("the above"):
                within = Path(name.removeprefix("the above").removeprefix(" in "))
                row.may_use += (folder for folder in above if folder.is_relative_to(within))
            elif len(found := folders_named(name, row.table) or folders_named(name, rows)) == 1:
                row.may_use += found
            else:
                problems.append(f"{DECLARATION}: in the row of {row.folders[0]}, '{name}' names {len(found)} folders")
    return rows


def allowed(use: Use, rows: list[Row]) -> bool:
    """The innermost table that has both files decides, and there no row may use a later one."""
    own = rows_of(use.user, rows)
    for row in own:
        if others := rows_of(use.used, row.table):
            if others[0] is row:
                return row is own[0]
            return row.table.index(others[0]) < row.table.index(row) and inside(use.used, row.may_use)
        if inside(use.used, row.may_use):
            return True
    return False


def includes(files: list[Path]) -> Iterator[Use]:
    by_real_path = {file.resolve(): file for file in files}
    for file in files:
        for name in INCLUDE.findall(file.read_text()):
            if used := by_real_path.get((file.parent / name).resolve()) or by_real_path.get(Path(name).resolve()):
                yield Use(file, used, "#include")


def symbols(files: list[Path], build: Path, problems: list[str]) -> Iterator[Use]:
    sources: dict[str, Path] = {}
    for file in files:
        # libtool has a folder of its own, and Automake adds a prefix where a target has flags of its own.
        patterns = [f"{folder}{prefix}{file.stem}.o" for folder in ("", ".libs/") for prefix in ("", "*-")]
        objects = [path for pattern in patterns for path in (build / file.parent).glob(pattern)]
        newest = max(objects, key=lambda path: path.stat().st_mtime, default=None)
        if newest and newest.stat().st_mtime >= file.stat().st_mtime:
            sources[str(newest)] = file
        else:
            problems.append(f"{file}: {build} has no object file of it that is up to date")
    if not sources:
        return
    listing = subprocess.check_output(
        ["nm", "--extern-only", "--print-file-name", "--portability", *sources], text=True
    )
    entries = [(sources[path], name, kind) for path, name, kind in re.findall(r"(?m)^(.+): (\S+) (\S)", listing)]
    homes = {name: file for file, name, kind in entries if kind not in "Uvw"}
    yield from (Use(file, homes[name], name) for file, name, kind in entries if kind in "Uvw" and name in homes)


def imported_names(file: Path) -> Iterator[str]:
    """Dotted names, from statements at any depth and from literal arguments of `import_module` and `__import__`."""
    for node in ast.walk(ast.parse(file.read_text(), file)):
        match node:
            case ast.Import(names=names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                package = file.parents[level - 1].relative_to(IMPORT_ROOT).parts if level else ()
                yield from (".".join(filter(None, (*package, module, alias.name))) for alias in names)
            case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]):
                if ast.unparse(function).endswith(("import_module", "__import__")):
                    yield name


def imports(files: list[Path]) -> Iterator[Use]:
    modules = {(file.parent if file.stem == "__init__" else file.with_suffix("")): file for file in files}
    for file in files:
        for name in imported_names(file):
            path = IMPORT_ROOT.joinpath(*name.split("."))
            if used := modules.get(path) or modules.get(path.parent):
                yield Use(file, used, f"import {name}")


def circles(uses: list[Use]) -> list[list[Path]]:
    """The strongly connected components: the sets of files that all reach each other."""
    reach = defaultdict(set)
    for use in uses:
        reach[use.user].add(use.used)
    for middle, onwards in reach.items():
        for reached in reach.values():
            if middle in reached:
                reached |= onwards
    found = {frozenset(other for other in reached if file in reach.get(other, ())) for file, reached in reach.items()}
    return sorted(sorted(circle) for circle in found if len(circle) > 1)


def describe(uses: list[Use]) -> list[str]:
    """A line for each pair of files."""
    pairs = defaultdict(list)
    for use in sorted(set(uses)):
        pairs[use.user, use.used].append(use.how)
    return [f"{user} uses {used} ({', '.join(hows)})" for (user, used), hows in pairs.items()]


def check(build: Path) -> list[str]:
    problems: list[str] = []
    rows = read_rows(problems)
    roots = {Path(folder.parts[0]) for row in rows for folder in row.folders}
    files = sorted(file for root in roots for file in root.rglob("*") if file.suffix in (*C_SUFFIXES, ".py"))
    problems += (f"{file}: no row of {DECLARATION} has its folder" for file in files if not rows_of(file, rows))

    calls = [
        *symbols([file for file in files if file.suffix == ".c"], build, problems),
        *imports([file for file in files if file.suffix == ".py"]),
    ]
    uses = [*calls, *includes([file for file in files if file.suffix in C_SUFFIXES])]
    forbidden = [use for use in uses if rows_of(use.user, rows) and not allowed(use, rows)]
    problems += (f"{line}, which {DECLARATION} does not allow" for line in describe(forbidden))

    # A forbidden use is reported already, and the circles that it closes would bury it.
    calls = [use for use in calls if use.user.is_relative_to(CIRCLES_ROOT) and use not in forbidden]
    for circle in circles(calls):
        crosses = len({file.parent for file in circle}) > 1
        if crosses or len(circle) > LARGEST_CIRCLE:
            fault = "crosses a folder" if crosses else f"has more than {LARGEST_CIRCLE}"
            lines = describe([use for use in calls if use.user in circle and use.used in circle])
            problems.append("\n    ".join([f"A circle of {len(circle)} files {fault}:", *lines]))
    return problems


if __name__ == "__main__":
    sys.exit("\n".join(check(Path(sys.argv[1] if len(sys.argv) > 1 else "build/release"))) or 0)
