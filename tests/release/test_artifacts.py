"""What the source archive and the wheel hold."""

import email
import re
import tarfile
import zipfile
from pathlib import Path

import pytest

from harness import GDB_OPTIONS, ROOT
from installations import PROGRAMS, TOOLS, Machine

#: What only a repository needs.
LEFT_OUT = re.compile(r"\.ci/.*|\.github/.*|\.gitignore|\.gitattributes")
GENERATED = re.compile(r"configure|Makefile\.in|aclocal\.m4|build-aux/[\w.-]+|m4/[\w~-]+\.m4")


def members(path):
    with tarfile.open(path) as archive:
        assert all(member.isfile() or member.isdir() for member in archive)
        return {member.name.split("/", 1)[1]: member for member in archive if member.isfile()}


@pytest.mark.quick
def test_the_source_archive_has_every_file_and_no_other(sdist, tracked):
    found = members(sdist)
    assert {name for name in tracked - set(found) if not LEFT_OUT.fullmatch(name)} == set(), "add them to a files.am"
    assert {name for name in set(found) - tracked if not GENERATED.fullmatch(name)} == {"PKG-INFO"}
    assert found["configure"].mode & 0o100
    for name in tracked & set(found):
        assert found[name].mode & 0o100 == (ROOT / name).stat().st_mode & 0o100, name


def test_make_dist_has_the_same_files(archive, sdist):
    assert set(members(archive)) == set(members(sdist)) - {"PKG-INFO", ".gitignore"}


def test_make_in_the_source_archive_does_not_run_autotools(machine, sdist):
    script = 'tar xf "$1"; cd tcgd-*/; ./configure; make Makefile ACLOCAL=false AUTOMAKE=false AUTOCONF=false'
    assert "up to date" in machine.shell(script, sdist)


@pytest.mark.quick
def test_twine_accepts_both(machine, sdist, wheel):
    assert machine.do(TOOLS / "twine", "check", "--strict", sdist, wheel).count("PASSED") == 2


@pytest.mark.quick
def test_versions_agree(machine, sdist, wheel, version):
    assert re.fullmatch(rf"tcgd-{re.escape(version)}-py3-none-manylinux_2_\d+_\w+\.whl", wheel.name)
    with zipfile.ZipFile(wheel) as files:
        assert email.message_from_bytes(files.read(f"tcgd-{version}.dist-info/METADATA"))["Version"] == version
    assert f"\nVersion: {version}\n" in machine.do("tar", "xOf", sdist, f"tcgd-{version}/PKG-INFO")


def test_the_changelog_starts_with_this_version(version):
    assert re.search(r"^## +(\S+)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1] == version


@pytest.mark.quick
def test_the_wheel_needs_only_the_c_library_and_zlib(machine, from_wheel):
    prefix = from_wheel.prefix
    for file in *(f"bin/{program}" for program in PROGRAMS), "lib/libtcgd.so.0":
        paths = [Path(path).resolve() for path in re.findall(r"=> (.*) \(0x", machine.do("ldd", prefix / file))]
        outside = {re.split(r"[-.]", path.name)[0] for path in paths if prefix not in path.parents}
        assert "libc" in outside and outside <= {"libc", "libm", "libz"}, file
        assert any("readline" in path.name for path in paths) == (file == "bin/tcgd-repl")


@pytest.mark.quick
def test_each_bundled_library_comes_with_its_licence(from_wheel):
    (info,) = from_wheel.prefix.glob("lib/python*/site-packages/tcgd-*.dist-info")
    metadata = email.message_from_string((info / "METADATA").read_text())
    texts = {name: (info / "licenses" / name).read_text() for name in metadata.get_all("License-File")}
    libraries = [path.name.split("-")[0] for path in (from_wheel.prefix / "lib/tcgd.libs").iterdir()]
    assert "libreadline" in libraries and "GPL-3.0-or-later" in metadata["License-Expression"].split()
    for library in libraries:
        assert "copyright" in texts[f"bundled/{library}.copyright"].lower()
        assert re.search(rf"^{library} +\S+ +\S+=\d", texts["bundled/NOTICE"], re.MULTILINE)
    assert "Apache License" in texts["LICENSE"] and "LESSER" in texts["bundled/LGPL-3"] and texts["bundled/GPL-3"]


def test_the_plugin_follows_an_upgrade_and_uninstalling_leaves_no_file(machine, wheel):
    python = machine.environment("env")
    before = {path for path in (machine / "env").rglob("*") if path.is_file()}
    machine.pip(python, "install", wheel)
    machine.do("env/bin/tcgd", "gdb", "--install")
    with (machine / "env/lib/tcgd/plugin.gdb").open("a") as plugin:
        plugin.write("echo a newer plugin\\n\n")
    assert machine.do("gdb", *GDB_OPTIONS, "-ex", "tcgd break step 3") == "a newer plugin\nRule 1: break step 3\n"
    machine.pip(python, "uninstall", "--yes", "tcgd")
    assert {path for path in (machine / "env").rglob("*") if path.is_file()} == before


@pytest.mark.quick
@pytest.mark.parametrize("home", [None, "/dev/null"])
def test_the_plugin_says_what_to_set_where_there_is_no_home(tmp_path, from_wheel, home):
    machine = Machine(tmp_path, from_wheel.bin)
    assert "XDG_DATA_HOME" in machine.tcgd("gdb", "--script", env={"HOME": home}).expect("error").stderr
    path = machine.do("tcgd", "gdb", "--script", env={"HOME": home, "XDG_DATA_HOME": machine / "new/data"})
    assert Path(path.strip()).is_file()
