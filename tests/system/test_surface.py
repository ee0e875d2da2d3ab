"""The names that docs/compatibility.md promises to keep. surface.txt lists them, one to a line."""

import re
import shutil
import sys
from pathlib import Path

import pytest

PREFIX = Path(shutil.which("tcgd") or "").parents[1]
PROMISED = Path(__file__).with_name("surface.txt").read_text().splitlines()
PROGRAMS = "tcgd", "tcgd run", "tcgd exec", "tcgd gdb", "tcgd-repl", "tcgd-tensor", "tcgd-memory"

SIGNATURES = """
import dataclasses, inspect, tcgd

def signature(function):
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    return inspect.Signature([each for each in parameters if each.name != "self"])

SPECIAL = "__bool__", "__enter__", "__getitem__", "__iter__", "__len__"
print(f"Recorder{signature(tcgd.Recorder)}")
for name in dir(tcgd):
    thing = getattr(tcgd, name)
    if not inspect.isclass(thing):
        print(f"{name}{signature(thing)}")
        continue
    print(name + (f", an error of the kind {thing.__base__.__name__}" if issubclass(thing, Exception) else ""))
    for member, value in {**inspect.get_annotations(thing), **vars(thing)}.items():
        if member in SPECIAL or not member.startswith("_"):
            print(f"{name}.{member}{signature(value) if inspect.isfunction(value) else ''}")
"""


def command(work):
    """Each option is on a line with its command, and ends in = if it takes a value."""
    for row in work.query("help")["commands"]:
        yield row["name"]
        if row["alias"]:
            yield f"{row['alias']} for {row['name']}"
        yield from (f"{row['name']} {option['name']}{'=' * bool(option['value'])}" for option in row["options"])


def program(work):
    for name in PROGRAMS:
        usage = work.execute(*name.split(), "--help").expect("clean").stdout
        flags = re.findall(r"(?<![\w-])--[a-z][\w-]+|(?<=\n  )-e?x\b", usage)
        yield from (f"{name} {flag}" for flag in flags if name != "tcgd" or flag == "--version")
        if name.startswith("tcgd-"):
            yield from (
                f"{name} {word}" for word in re.findall(rf"(?m)^(?:Usage:)? +{name} (?:\S+ )?([a-z][\w-]+) ", usage)
            )


def symbol(work):
    symbols = work.execute("nm", "-D", "--defined-only", PREFIX / "lib/libtcgd.so").stdout
    names = re.findall(r"(?m) [^A] (\S+)$", symbols)
    return [name for name in names if not name.endswith("@@TCGD_PRIVATE")]


def header(work):
    """Declarations. Members and enumerators have their places, since the ABI rests on those."""
    text = re.sub(r"(?s)/\*.*?\*/|#ifdef __cplusplus.*?#endif|#[^\n]*", "", (PREFIX / "include/tcgd.h").read_text())
    for kind, body, plain in re.findall(r"([\w ]+) \{(.*?)\};|(\S.*?);", " ".join(text.split())):
        if plain:
            yield plain
        parts = (part.strip() for part in body.split("," if "enum" in kind else ";"))
        yield from (f"{kind.strip()} [{place}] {part}" for place, part in enumerate(parts) if part)


def python(work):
    return work.execute(sys.executable, "-c", SIGNATURES).expect("clean").stdout.splitlines()


@pytest.mark.parametrize("find", [command, program, symbol, header, python])
def test_the_public_names_are_those_that_were_promised(work, find):
    found = {f"{find.__name__}: {name}" for name in find(work)}
    promised = {line for line in PROMISED if line.startswith(f"{find.__name__}: ")}
    assert promised, "nothing is pinned"
    assert not promised - found, "Users rely on these:\n" + "\n".join(sorted(promised - found))
    assert not found - promised, "Add these to surface.txt, if they are meant:\n" + "\n".join(sorted(found - promised))
