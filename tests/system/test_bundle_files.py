"""A bundle as people keep it: moved, reformatted or damaged; and what it may not do to the machine that opens it."""

import ctypes
import json
import os
import random
import shutil
import socket
import stat
import struct
import subprocess
from pathlib import Path

import pytest

from harness import ROOT, TIMEOUT, UNPRIVILEGED, Workspace, assert_fields, files_of

SAMPLES = ROOT / "tests/samples"


@pytest.fixture(scope="module")
def original(module_work, faulty):
    module_work.run("record good.tcgd --full --steps 1:", program=faulty("plain")).expect("clean")
    return module_work / "good.tcgd"


@pytest.fixture
def bundle(work, original):
    return shutil.copytree(original, work / "good.tcgd")


def assert_as_new(work, faulty, path):
    """It can be looked into, compared, and used as a reference."""
    assert_fields(work.query("verify", path), observations=12, with_values=12, complete=True)
    assert work.query("stats", path, "b")["stats"][0]["max"] == 447
    assert work.query("compare", path, path)["result"] == "match"
    result = work.run(f'reference "{path}"', options=["--no-dump"], program=faulty("plain"), env={"DRIFT_STEP": 3})
    assert_fields(result.stop, probe="b:out", step=3, first_index=5)
    assert (result.report["errors"], result.not_covered["before-reference"]["count"]) == ([], 3)


@pytest.mark.parametrize(
    "path", ["good.tcgd/", "good.tcgd//", "good.tcgd/.", "renamed", "mes données/été 1.tcgd", "link"]
)
def test_wherever_it_is_put(work, faulty, bundle, path):
    if path == "link":
        (work / path).symlink_to(bundle)
    elif not path.startswith("good"):
        (work / path).parent.mkdir(exist_ok=True)
        bundle.rename(work / path)
    assert_as_new(work, faulty, path)


def test_it_is_written_to_such_paths_too(work, faulty):
    (work / "mes données").mkdir()
    work.run('record "mes données/été 1.tcgd/" --full --steps 1:', program=faulty("plain")).expect("clean")
    assert_as_new(work, faulty, "mes données/été 1.tcgd")


def test_read_only(work, faulty, bundle):
    user, before = Workspace(work.path, UNPRIVILEGED), files_of(bundle)
    work.execute("chmod", "-R", "a-w", bundle)
    assert_as_new(user, faulty, "good.tcgd")
    assert "Permission denied" in user.run("record good.tcgd --force", program=faulty("plain")).expect("error").stderr
    work.execute("chmod", "-R", "u+w", bundle)
    assert files_of(bundle) == before


@pytest.mark.parametrize(
    "member", [".", "manifest.json", "rank-0", "rank-0/manifest.json", "rank-0/log", "rank-0/blobs"]
)
def test_one_that_may_not_be_read_is_not_called_damaged(work, bundle, member):
    (bundle / member).chmod(0)
    message = Workspace(work.path, UNPRIVILEGED).tcgd("verify", "good.tcgd").expect("error").stderr
    (bundle if member == "." else bundle / member).chmod(0o700)
    assert "Permission denied" in message and "damaged" not in message


def rewrite_manifests(bundle, change):
    for path in bundle.rglob("manifest.json"):
        path.write_bytes(change(path.read_text()))


REFORMATTED = {
    "compact and sorted": lambda text: json.dumps(json.loads(text), separators=",:", sort_keys=True).encode(),
    "tabs": lambda text: json.dumps(json.loads(text), indent="\t").encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "escapes": lambda text: text.replace("r", "\\u0072").replace("t\\u0072ue", "true").encode(),
    "1.0 for 1": lambda text: json.dumps(json.loads(text, parse_int=float)).encode(),
}


@pytest.mark.parametrize("change", REFORMATTED)
def test_reformatted_manifests(work, faulty, bundle, change):
    rewrite_manifests(bundle, REFORMATTED[change])
    assert_as_new(work, faulty, "good.tcgd")


@pytest.mark.parametrize(
    ("change", "text"),
    [
        (lambda text: text.encode("utf-16"), "it is not UTF-8 text"),
        (lambda text: text.replace("recording", "dump").encode(), "does not match its checksum"),
        (lambda text: text.encode() + b" " * (1 << 20), "over 1 MiB"),
        (lambda text: b"[" * 100000, "depth"),
    ],
)
def test_a_manifest_that_cannot_be_used_is_named(work, bundle, change, text):
    rewrite_manifests(bundle, change)
    message = work.tcgd("verify", "good.tcgd").expect("error").stderr
    assert "manifest.json" in message and text in message


def test_what_other_programs_leave_in_it_is_passed_over(work, faulty, bundle):
    for name in ".DS_Store", "._rank-0", "rank-0/._log", "rank-0/blobs/Thumbs.db", "rank-0 (copy)/log", "notes.txt":
        work.write("x", name=f"good.tcgd/{name}")
    assert_as_new(work, faulty, "good.tcgd")


@pytest.mark.parametrize("name", sorted(path.name for path in SAMPLES.glob("*.tcgd")))
def test_a_flipped_bit_in_any_file_is_caught(work, name):
    """tests/unit/test_bundle.c tries every bit of one bundle. Here it is `verify`, on each file of each kind."""
    chance = random.Random(name)
    for path in sorted(shutil.copytree(SAMPLES / name, work / name).rglob("*")):
        whole = path.read_bytes() if path.is_file() else b""
        for offset in {0, len(whole) - 1, *chance.choices(range(len(whole)), k=6 + len(whole) // 400)} if whole else ():
            path.write_bytes(whole[:offset] + bytes([whole[offset] ^ 1 << chance.randrange(8)]) + whole[offset + 1 :])
            result = work.tcgd("verify", name)
            assert result.status == 2 and name in result.stderr, (path, offset, result)
        if whole:
            path.write_bytes(whole)
    work.tcgd("verify", name).expect("clean")


def bind_socket(path):
    with socket.socket(socket.AF_UNIX) as server:
        folder = os.open(path.parent, os.O_PATH)
        server.bind(f"/proc/self/fd/{folder}/{path.name}")
        os.close(folder)


def make_device(path):
    """The numbers are those of /dev/zero. Where only root may make one, a link to it must do."""
    try:
        os.mknod(path, stat.S_IFCHR | 0o600, os.makedev(1, 5))
    except PermissionError:
        path.symlink_to("/dev/zero")


@pytest.mark.parametrize(
    "member", ["manifest.json", "rank-0", "rank-0/manifest.json", "rank-0/log", "rank-0/blobs", "rank-0/blobs/*"]
)
def test_nothing_but_files_and_folders_is_opened(work, bundle, member):
    path = next(bundle.glob(member))
    outside = path.rename(work / "outside")
    for make in lambda path: path.symlink_to(outside), os.mkfifo, bind_socket, make_device:
        make(path)
        text = "symbolic link" if path.is_symlink() else "Not a directory" if outside.is_dir() else "not a regular file"
        for command in ("verify", "good.tcgd"), ("export", "good.tcgd", "new.tcgd-tensor"):
            assert text in work.tcgd(*command).expect("error").stderr, (make, command)
        path.unlink()


def test_force_removes_links_and_not_what_they_lead_to(work, faulty, bundle):
    precious = work.write("mine", name="outside/notes.txt")
    (bundle / "rank-1").symlink_to(precious.parent)
    (bundle / "rank-0/blobs/more").symlink_to(precious.parent)
    work.run("record good.tcgd --force", program=faulty("plain")).expect("clean")
    assert precious.read_text() == "mine" and sorted(os.listdir(bundle)) == ["manifest.json", "rank-0"]


def append_record(work, part, kind, payload):
    """With good checksums, as a hostile writer would."""
    xxhash = ctypes.CDLL("libxxhash.so.0").XXH3_64bits_withSeed
    xxhash.argtypes, xxhash.restype = (ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64), ctypes.c_uint64
    with open(work / part / "log", "ab") as log:
        at, head = log.tell(), struct.pack("<II", len(payload), kind)
        log.write(head + struct.pack("<I", xxhash(head, 8, at) & 0xFFFFFFFF))
        log.write(payload + struct.pack("<Q", xxhash(payload, len(payload), at)))


TENSOR = {"name": "x:out", "kind": "value", "dtype": "uint8", "shape": [4], "start": 0, "count": 4}
STOP, STATE = 4, 5


@pytest.mark.parametrize(
    ("kind", "record", "text"),
    [
        (STATE, {"memory": {"blob": "../../../secret", "bytes": 4}}, "names no blob"),
        (STATE, {"graph": {"number": 1, "blob": "../../../secret", "bytes": 4}}, "names no blob"),
        (STOP, {"current": True, "tensors": [TENSOR | {"blob": "../../../secret"}]}, "names no blob"),
        (STOP, {"tensors": [TENSOR] * 1025}, "over 1024 tensors"),
        (STOP, {"tensors": [TENSOR | {"blob": "0" * 32, "count": 1 << 50}]}, "has 4 bytes"),
        (STATE, {"label": "x" * (16 << 20)}, "over 16 MiB"),
    ],
)
def test_a_hostile_record_is_refused_under_a_memory_cap(work, bundle, kind, record, text):
    for name in "secret", "good.tcgd/rank-0/blobs/" + "0" * 32:
        work.write("1234", name=name)
    append_record(work, "good.tcgd/rank-0", kind, json.dumps(record).encode())
    capped = Workspace(work.path, ("prlimit", f"--as={256 << 20}"))
    assert text in capped.tcgd("print", "good.tcgd").expect("error").stderr


def test_too_many_stops(work, bundle):
    for _ in range(4097):
        append_record(work, "good.tcgd/rank-0", STOP, b"{}")
    assert "over 4096 stops" in work.tcgd("print", "good.tcgd").expect("error").stderr


def test_metadata_that_could_not_be_read_back_is_not_written(work):
    import tcgd

    with pytest.raises(tcgd.Error, match="over 1 MiB"):
        tcgd.Recorder(work / "new.tcgd", metadata={"text": "x" * (1 << 20)})


def test_boards_bundles_and_dumps_are_private_whatever_the_umask(work, faulty):
    careless = Workspace(work.path, ("sh", "-c", 'umask 0; exec "$@"', "sh"))
    env = {"NAN_STEP": 3, "WAIT_STEP": 2, "TMPDIR": work.path}
    commands = "-ex", "record new.tcgd --full", "-ex", "break nonfinite"
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with careless.start("tcgd", "run", *commands, "--", *faulty("plain"), env=env, text=True, **pipes) as debugger:
        descriptors = Path(f"/proc/{debugger.stdout.readline().split()[1]}/fd")
        modes = [path.stat().st_mode for path in descriptors.iterdir() if "memfd:tcgd" in os.readlink(path)]
        debugger.communicate("\n", timeout=TIMEOUT)
    assert modes == [stat.S_IFREG | 0o600]
    made = {str(path.relative_to(work.path)): path.stat().st_mode for path in work.path.rglob("*")}
    assert {"new.tcgd/rank-0/log", "tcgd-stop-1.tcgd/rank-0/log"} <= set(made)
    assert set(made.values()) == {stat.S_IFREG | 0o600, stat.S_IFDIR | 0o700}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_the_debuggers_socket_serves_only_its_own_user(work):
    client = """
        import os, socket, struct
        for user in 0, 65534:
            os.seteuid(user)
            link = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            link.connect("\\0" + os.environ["TCGD_DEBUGGER"])
            try:
                link.send(struct.pack("ii", 3, 0) + b"word from user %d" % user)
                print(user, bool(link.recv(100)))
            except ConnectionError:
                print(user, False)
    """
    work.write(client)
    result = work.run()
    assert (result.stdout, result.report["errors"]) == (
        "0 True\n65534 False\n",
        ["a process is not probed: word from user 0"],
    )
