"""Runs Python programs in forks of a process that has imported PyTorch already, which saves seconds on each.

`python -I -S fork_server.py ADDRESS SCRIPT ARGUMENT...` stands in for `python SCRIPT ARGUMENT...`. It sends its folder,
environment and standard streams to the server, and ends as the fork does. The fork is not its child, and has the
server's command line, hash seed and addresses, and one more frame below the script's. So tests of how a program starts
or ends must not use it.
"""

import contextlib
import gc
import marshal
import os
import select
import signal
import socket
import sys

#: Variables that may be read before the fork. A program whose values differ from the server's is started afresh.
EARLY = (
    "PYTHON",
    "LD_",
    "LC_",
    "LANG",
    "TCGD_",
    "TORCH",
    "PYTORCH",
    "TRITON",
    "CU",
    "OMP_",
    "MKL_",
    "KINETO",
    "HOME",
    "TMP",
)
LARGEST_REQUEST = 1 << 20


def early_part(environment):
    """The debugger's address is read at each use, so only its presence counts."""
    return {name: name == "TCGD_DEBUGGER" or value for name, value in environment.items() if name.startswith(EARLY)}


def serve(address):
    """Run one program at a time, until standard input ends. It returns only in a fork, with the program's code."""
    initial = dict(os.environ)
    import torch._dynamo  # noqa: F401 - the first optimizer imports it

    added = {name: value for name, value in os.environ.items() if initial.get(name) != value}
    gc.freeze()  # A collection would copy every page of the fork.
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address)
        listener.listen()
        print("ready", flush=True)
        while 0 not in select.select([0, listener], [], [])[0]:
            with listener.accept()[0] as client:
                request, streams, *_ = socket.recv_fds(client, LARGEST_REQUEST, 3)
                folder, environment, argv = marshal.loads(request)
                status = None
                if early_part(environment) == early_part(initial) and not argv[0].startswith("-"):
                    if not (child := os.fork()):
                        return become(folder, environment | added, argv, streams)
                    status = wait(child, client)
                for stream in streams:
                    os.close(stream)
                with contextlib.suppress(BrokenPipeError):
                    client.send(marshal.dumps(status))
    os._exit(0)


def wait(child, client):
    """If the client is killed, so is the program."""
    ended = os.pidfd_open(child)
    if ended not in select.select([ended, client], [], [])[0]:
        os.killpg(child, signal.SIGKILL)
    os.close(ended)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def become(folder, environment, argv, streams):
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.modules["torch"].default_generator.seed()
    if generators := sys.modules.get("numpy.random"):
        generators.seed()
    path = os.path.abspath(argv[0])
    sys.argv, sys.path[0], sys.modules["__main__"].__file__ = argv, os.path.dirname(path), path
    with open(path, "rb") as file:
        return compile(file.read(), path, "exec")


def ask(address, *argv):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.connect(address)
        socket.send_fds(server, [marshal.dumps((os.getcwd(), dict(os.environ), list(argv)))], [0, 1, 2])
        # tcgd takes this process for a launcher, and terminates it while the program is still on its way out.
        signal.signal(signal.SIGTERM, lambda *_: None)
        status = marshal.loads(server.recv(64))
    if status is None:
        os.execv(sys.executable, [sys.executable, *argv])
    if status < 0:
        os.execv("/bin/sh", ["sh", "-c", f"kill -{-status} $$"])
    os._exit(status)


if __name__ == "__main__":
    ask(*sys.argv[1:])
