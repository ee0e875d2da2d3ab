"""Print docs/commands.md, from the command table of the `tcgd` on the PATH."""

import json
import subprocess
import textwrap
from typing import Any

INTRODUCTION = """\
# Commands

<!-- Made by docs/make_commands.py from repl/commands/table.c. -->

They are the same in `tcgd run -ex`, in `tcgd-repl`, and in gdb after `tcgd`. Quotes work as in a shell, but
nothing is expanded except a leading `~/`. [Names](names.md) explains PATTERN, PROBE and SLICE.\
"""


def prose(text: str) -> str:
    """Outside code spans, `<` would start a tag."""
    parts = text.split("`")
    parts[::2] = [part.replace("<", "&lt;") for part in parts[::2]]
    return textwrap.fill("`".join(parts), 120, break_on_hyphens=False)


def link(command: dict[str, Any]) -> str:
    """A NUL stands for the blank in a name, so that no line ends there."""
    name = command["name"]
    return f"[{name}](#{name.replace(' ', '-')})".replace(" ", "\0")


def section(command: dict[str, Any], commands: list[dict[str, Any]]) -> list[str]:
    name = command["name"]
    blocks = [f"## {name}", f"`{name} {command['usage']}".rstrip() + "`", prose(command["summary"] + ".")]
    blocks += map(prose, (command["details"] or "").splitlines())
    first = next(other for other in commands if other["name"].split()[0] == name.split()[0])
    options, notes = command["options"], []
    if first is not command and len(first["options"]) > 8 and all(option in options for option in first["options"]):
        options = [option for option in options if option not in first["options"]]
        notes.append(f"It {'also ' * bool(options)}takes the options of `{first['name']}`.")
    if options:
        words = ((f"{option['name']} {option['value'] or ''}".rstrip(), option["help"]) for option in options)
        blocks.append("\n".join(["| Option | |", "|---|---|", *(f"| `{name}` | {text} |" for name, text in words)]))
    notes.append(f"Example: `{command['example']}`.")
    if command["alias"]:
        notes.append(f"Short form: `{command['alias']}`.")
    if command["on_files"]:
        notes.append(f"On a bundle or a core file: `tcgd {name} FILE ...`.")
    return [*blocks, " ".join(notes)]


if __name__ == "__main__":
    commands = json.loads(subprocess.check_output(["tcgd", "help", "--json"]))["commands"]
    index = textwrap.fill(", ".join(map(link, commands)) + ".", 120, break_on_hyphens=False).replace("\0", " ")
    print("\n\n".join([INTRODUCTION, index, *(block for command in commands for block in section(command, commands))]))
