"""Print docs/commands.md, from the command table of the `tcgd` on the PATH."""

import json
import subprocess
import textwrap
from collections.abc import Iterable
from itertools import groupby
from typing import Any

INTRODUCTION = """\
# Commands

<!-- Made by docs/make_commands.py from repl/commands/table.c. -->

They are the same in `tcgd run -ex`, in `tcgd-repl`, and in gdb after `tcgd`. Quotes work as in a shell, but
nothing is expanded except a leading `~/`. [Names](names.md) explains PATTERN, PROBE and SLICE. Those that need
no program also work from the shell, as `tcgd COMMAND`.\
"""


def prose(text: str) -> str:
    """Outside code spans, `<` would start a tag."""
    parts = text.split("`")
    parts[::2] = [part.replace("<", "&lt;") for part in parts[::2]]
    return textwrap.fill("`".join(parts), 120, break_on_hyphens=False)


def table(heading: str, rows: Iterable[tuple[str, str]]) -> str:
    lines = ("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows)
    return "\n".join([f"| {heading} | |", "|---|---|", *lines])


def link(command: dict[str, Any]) -> str:
    name = command["name"]
    return f"[{name}](#{name.replace(' ', '-')})"


def section(command: dict[str, Any], commands: list[dict[str, Any]]) -> list[str]:
    name = command["name"]
    blocks = [f"### {name}", f"`{name} {command['usage']}".rstrip() + "`", prose(command["summary"] + ".")]
    blocks += map(prose, (command["details"] or "").splitlines())
    first = next(other for other in commands if other["name"].split()[0] == name.split()[0])
    options, notes = command["options"], []
    if first is not command and len(first["options"]) > 8 and all(option in options for option in first["options"]):
        options = [option for option in options if option not in first["options"]]
        notes.append(f"It {'also ' * bool(options)}takes the options of `{first['name']}`.")
    if any(option["name"] != "--json" for option in options):
        words = ((f"{option['name']} {option['value'] or ''}".rstrip(), option["help"]) for option in options)
        blocks.append(table("Option", ((f"`{name}`", text) for name, text in words)))
    notes.append(f"Example: `{command['example']}`.")
    if command["alias"]:
        notes.append(f"Short form: `{command['alias']}`.")
    if command["on_files"]:
        notes.append(f"On a bundle or a core file: `tcgd {name} FILE ...`.")
    return [*blocks, " ".join(notes)]


if __name__ == "__main__":
    commands = json.loads(subprocess.check_output(["tcgd", "help", "--json"]))["commands"]
    topics = {topic: list(group) for topic, group in groupby(commands, lambda command: command["topic"])}
    page = [INTRODUCTION, table("Topic", ((topic, ", ".join(map(link, group))) for topic, group in topics.items()))]
    for topic, group in topics.items():
        page += [f"## {topic}", *(block for command in group for block in section(command, commands))]
    print("\n\n".join(page))
