"""bundle.py WHEEL FOLDER: write a wheel that brings its libraries, and their licences, into the folder.

It runs on Debian, whose packages give the licences and the sources. Its tools are in tests/release/requirements.txt.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

#: The licence under which each library is passed on, and its Debian package with the licence's text.
LIBRARIES = {
    "libelf": ("LGPL-3.0-or-later", "libelf1"),
    "libjansson": ("MIT", "libjansson4"),
    "libnettle": ("LGPL-3.0-or-later", "libnettle8"),
    "libreadline": ("GPL-3.0-or-later", "libreadline8"),
    "libsmartcols": ("LGPL-2.1-or-later", "libsmartcols1"),
    "libtinfo": ("X11", "libtinfo6"),
    "libxxhash": ("BSD-2-Clause", "libxxhash0"),
    "uthash": ("BSD-1-Clause", "uthash-dev"),
}
NOTICE = """\
tcgd is under Apache-2.0. This wheel also holds Debian's builds of the libraries below, in lib/tcgd.libs, with only
their names and search paths changed. uthash is compiled into tcgd. Each one's copyright file, and the licences that
those refer to, are in this folder. tcgd-repl links readline, so that program, as a binary, is under the GPL,
version 3 or later. Nothing else links it. The sources are published beside this wheel, and
`apt-get source NAME=VERSION` gives them too.

"""


def output(*argv: str | Path) -> str:
    result = subprocess.run(argv, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode:
        sys.exit(result.returncode)
    return result.stdout


def add_licences(tree: Path) -> None:
    (info,) = tree.glob("*.dist-info")
    names = sorted({re.split(r"[-.]", path.name)[0] for path in tree.glob("*.data/data/lib/tcgd.libs/*")} | {"uthash"})
    if unknown := [name for name in names if name not in LIBRARIES]:
        sys.exit(f"bundle.py does not know the licence of {', '.join(unknown)}")
    folder, notice = info / "licenses/bundled", NOTICE
    folder.mkdir()
    for name in names:
        licence, package = LIBRARIES[name]
        text = Path("/usr/share/doc", package, "copyright").read_text()
        (folder / f"{name}.copyright").write_text(text)
        for common in re.findall(r"/usr/share/common-licenses/[\w.-]*\w", text):
            shutil.copy(common, folder)
        source = output("dpkg-query", "-W", "-f", "${source:Package}=${source:Version}\n", package).split()[0]
        notice += f"{name:14}{licence:19}{source}\n"
    (folder / "NOTICE").write_text(notice)

    licences = " AND ".join(["Apache-2.0", *sorted({LIBRARIES[name][0] for name in names})])
    files = "".join(f"License-File: bundled/{path.name}\n" for path in sorted(folder.iterdir()))
    metadata = info / "METADATA"
    fields = f"License-Expression: {licences}\n{files}"
    metadata.write_text(re.sub(r"License-Expression: .*\n", fields, metadata.read_text(), count=1))


def bundle(wheel: Path, destination: Path) -> None:
    version = wheel.name.split("-")[1]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        # auditwheel appends this to the project's name. The libraries must be installed with the programs.
        folder = f"-{version}.data/data/lib/tcgd.libs"
        output(sys.executable, "-m", "auditwheel", "repair", f"--lib-sdir={folder}", "-w", scratch, wheel)
        output(sys.executable, "-m", "wheel", "unpack", "-d", scratch, *scratch.glob("*.whl"))
        add_licences(scratch / f"tcgd-{version}")
        destination.mkdir(parents=True, exist_ok=True)
        print(output(sys.executable, "-m", "wheel", "pack", "-d", destination, scratch / f"tcgd-{version}"), end="")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    bundle(Path(sys.argv[1]), Path(sys.argv[2]))
