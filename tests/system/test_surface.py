"""The public names are those in surface.txt, and none goes without an upgrade step."""

import contextlib
import re
import shutil
import sys
from pathlib import Path

import pytest

import surface

PREFIX = Path(shutil.which("tcgd") or "").parents[1]
LISTED = Path(__file__).with_name("surface.txt").read_text().splitlines()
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
    promised, removed = surface.split(line for line in LISTED if line.startswith(f"{find.__name__}: "))
    surface.assert_kept(found, promised, removed)
    assert not found - promised, "Add these to surface.txt, if they are meant:\n" + "\n".join(sorted(found - promised))


@pytest.mark.parametrize(
    ("line", "found", "problem"),
    [
        ("old", {"new", "old"}, None),
        ("old # Call `old`", {"new"}, None),
        ("old", {"new"}, "give an upgrade step"),
        ("old # Call `older`", {"new"}, "has no upgrade step"),
        ("old # ", {"new"}, "has no upgrade step"),
        ("old # Call `old`", {"new", "old"}, "keep no code"),
    ],
)
def test_a_name_goes_only_with_an_upgrade_step_and_then_wholly(work, line, found, problem):
    changelog = work.write("| If you | Then |\n|---|---|\n| Call `old` | Call `new` |\n", name="CHANGELOG.md")
    with pytest.raises(AssertionError, match=problem) if problem else contextlib.nullcontext():
        surface.assert_kept(found, *surface.split(["new", line], changelog))
