"""The manual against the product, and what is written twice against its twin."""

import ctypes
import json
import re
import struct
import sys

import pytest

from harness import ROOT, TRAIN
from tcgd import _native

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def test_the_command_reference_is_up_to_date(work):
    made = work.execute(sys.executable, ROOT / "docs/make_commands.py").stdout
    assert made == (ROOT / "docs/commands.md").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / file).read_text(), re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


@pytest.mark.parametrize("example", blocks("docs/api.md", "python"), ids=["probes", "recorder"])
def test_the_python_examples_run(work, example):
    work.write(example)
    work.python()


def test_every_gap_is_explained():
    codes = re.findall(r'\[TCGD_GAP_\w+\] = \{ "([\w-]+)"', (ROOT / "repl/target/gaps.c").read_text())
    assert (
        len(codes) > 10 and [code for code in codes if f"`{code}`" not in (ROOT / "docs/limits.md").read_text()] == []
    )


def test_a_reader_written_from_the_specification(work):
    library = ctypes.CDLL("libxxhash.so.0").XXH3_64bits_withSeed
    library.restype, library.argtypes = ctypes.c_uint64, [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64]

    def x(data, seed=0):
        return library(data, len(data), seed)

    def h(value):
        if isinstance(value, dict):
            return sum(x(key.encode(), h(member)) for key, member in value.items()) % 2**64
        if value is None or isinstance(value, bool):
            return {None: 0, True: 1, False: 2}[value]
        return x(value.encode() if isinstance(value, str) else struct.pack("<d", value))

    work.write(TRAIN)
    work.run("record run.tcgd gate:out --full").expect("clean")
    part = work / "run.tcgd/rank-0"
    manifest, log = json.loads((part / "manifest.json").read_text()), (part / "log").read_bytes()
    assert manifest.pop("checksum") == f"{h(manifest):016x}"
    offset, names, seen = 0, {}, []
    while offset < len(log):
        size, kind, check = struct.unpack_from("<3I", log, offset)
        payload = log[offset + 12 : offset + 12 + size]
        assert check == x(log[offset : offset + 8], offset) % 2**32
        assert struct.unpack_from("<Q", log, offset + 12 + size)[0] == x(payload, offset)
        offset += 20 + size
        if kind == 1:
            names[struct.unpack_from("<I", payload)[0]] = payload[8:].decode()
        if kind == 2:
            fields = struct.unpack("<QqqIi4BiQ8q6d2qQ2q64f16s", payload)
            values = struct.unpack("<18f", (part / "blobs" / fields[-1].hex()).read_bytes())
            seen.append((names[fields[3]], fields[1], fields[6], fields[28:30], fields[20], values[17]))
    assert kind == 6
    assert seen == [("gate:out", step, 13, (3, 6), 17 * (step + 1), 17 * (step + 1)) for step in range(5)]


def test_the_hooks_constants_are_those_of_the_c_headers(work):
    prefixes = dict.fromkeys(("SITE_", "WANT_", "EVIDENCE_", "GAP_", "HIT_", "WAIT_", "PLACE_", "REPLAY_"), "TCGD_")
    prefixes |= dict.fromkeys(("PROFILER_", "HISTORY_", "STORE_", "DRIFT_"), "TCGD_")
    prefixes |= dict.fromkeys(("FORWARD", "BACKWARD", "OPTIMIZER"), "TCGD_PHASE_") | {"": "TCGD_HOOK_"}
    constants = {
        next(prefix for start, prefix in prefixes.items() if name.startswith(start)) + name: value
        for name, value in vars(_native).items()
        if name.isupper() and isinstance(value, int)
    }
    constants |= {f"TCGD_ROLE_{role.upper()}": number for number, role in enumerate(_native.ROLES)}
    assertions = [f'_Static_assert({name} == {value}, "{name}");' for name, value in constants.items()]
    work.write('#include "runtime/board/layout.h"', '#include "runtime/probe/hooks.h"', *assertions, name="same.c")
    result = work.execute("cc", "-D_GNU_SOURCE", "-I", ROOT, "-fsyntax-only", "same.c")
    assert len(constants) > 40 and result.status == 0, result.stderr
