"""`tcgd doctor`, on a healthy machine and on those that lack one thing or another."""

import re
import shutil
import sys

import pytest

from jobs import WITHOUT_PTRACE

TCGD = shutil.which("tcgd")
#: Importing PyTorch takes seconds.
NO_TORCH = "raise ModuleNotFoundError('No module named torch')"
REAL_TORCH = """
import sys

sys.path[:] = [folder for folder in sys.path if not folder.endswith("/packages")]
del sys.modules["torch"]
import torch
"""


def doctor(work, *options, before=(), torch=NO_TORCH, **env):
    """The findings by name, once the exit status has been checked against them. `torch` runs in place of its import."""
    env["PYTHONPATH"] = work.write(torch, name="packages/torch.py").parent
    result = work.execute(*before, TCGD, "doctor", "--json", *options, env=env)
    (answer,) = result.answers
    failed = [check["name"] for check in answer["checks"] if check["status"] == "failed"]
    assert (result.status, answer["ok"]) == ((2, False) if failed else (0, True)), repr(result)
    assert ", ".join(failed) in result.stderr
    return {check["name"]: check for check in answer["checks"]}


def assert_finding(check, status, detail, advice):
    assert check["status"] == status and detail in check["detail"] and advice in check["advice"], check


def install(work, name, script):
    work.write("#!/bin/sh", script, name=f"bin/{name}").chmod(0o755)


def test_the_kernels_pass_on_every_device(cuda):
    checks = doctor(cuda, "--python", sys.executable)
    devices = [name for name in checks if name.startswith("device")]
    assert devices and f"{len(devices)} device" in checks["driver"]["detail"]
    assert [checks[name]["status"] for name in ("driver", "nvrtc", *devices)] == ["ok"] * (2 + len(devices))


def test_a_machine_without_a_gpu_is_healthy(work):
    checks = doctor(work, CUDA_VISIBLE_DEVICES="", TCGD_NVRTC="none.so")
    assert list(checks) == ["driver", "nvrtc", "pytorch", "gdb", "cuda-gdb", "ptrace"]
    assert_finding(checks["driver"], "absent", "", "CPU tensors need none")
    assert_finding(checks["nvrtc"], "absent", "none.so", "Only GPUs need it")
    text = work.tcgd("doctor", env={"CUDA_VISIBLE_DEVICES": ""}).expect("clean").stdout
    assert re.search("ok +pytorch +.* has every private name that tcgd uses", text)
    assert text.startswith("absent   driver  ") and checks["driver"]["advice"] in text


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("env", "name", "finding"),
    [
        ({"TCGD_SIM_DEVICES": 0}, "driver", ("absent", "CUDA_ERROR_NO_DEVICE", "CUDA_VISIBLE_DEVICES")),
        ({"TCGD_SIM_DRIVER": 11080}, "driver", ("failed", "driver", "CUDA 12")),
        ({"TCGD_NVRTC": "none.so"}, "nvrtc", ("failed", "none.so", "--python")),
        ({"TCGD_SIM_FAIL": "cuMemAlloc:1:2"}, "device 1", ("failed", "CUDA_ERROR_OUT_OF_MEMORY", "is full")),
        ({"TCGD_SIM_FAIL": "cuModuleLoadData:1:222"}, "device 0", ("failed", "(222)", "TCGD_NVRTC")),
        ({"TCGD_SIM_FAIL": "cuLaunchKernel:1:701"}, "device 0", ("failed", "self-test failed", "not be probed")),
    ],
)
def test_trouble_with_cuda(cuda, env, name, finding):
    assert_finding(doctor(cuda, "--python", sys.executable, **env)[name], *finding)


@pytest.mark.simulator
def test_one_bad_device_does_not_hide_the_next(cuda):
    checks = doctor(cuda, "--python", sys.executable, TCGD_SIM_FAULT=1)
    assert (checks["device 0"]["status"], checks["device 1"]["status"]) == ("failed", "ok")


def test_a_driver_that_crashes(work):
    work.write("int cuGetProcAddress_v2(void) { __builtin_trap(); }", name="driver.c")
    assert work.execute("cc", "-shared", "-fPIC", "driver.c", "-o", "libcuda.so.1").status == 0
    checks = doctor(work, LD_LIBRARY_PATH=work.path)
    assert_finding(checks["cuda"], "failed", "crashed", "nvidia-smi")
    assert "ptrace" in checks


def test_nvrtc_is_that_of_the_python(work):
    work.write("raise SystemExit('the current folder was imported')", name="glob.py")
    check = doctor(work, "--python", sys.executable, PATH="")["nvrtc"]
    assert check["status"] == "ok" and sys.prefix in check["detail"]
    for python, message in ("nowhere", "cannot run nowhere"), ("false", "false does not answer as Python would"):
        assert message in work.tcgd("doctor", "--python", python).expect("error").stderr


def test_debuggers_that_are_missing_old_or_broken(work):
    assert_finding(doctor(work, PATH=work / "bin")["gdb"], "absent", "cannot run gdb", "only for the plugin")
    install(work, "gdb", "echo 'GNU gdb (GDB) Red Hat Enterprise Linux 8.2-20.el8'")
    install(work, "cuda-gdb", "printf 'no libtinfo.so.5\\033[2J\\n' >&2; exit 127")
    checks = doctor(work, PATH=work / "bin")
    assert_finding(checks["gdb"], "limited", "8.2", "GDB 9 or later")
    assert_finding(checks["cuda-gdb"], "failed", "no libtinfo.so.5", "Install it again")
    assert "libtinfo.so.5\\x1b[2J" in work.execute(TCGD, "doctor", env={"PATH": work / "bin"}).stdout


def test_whether_the_plugin_is_installed(work, debugger):
    home = {"HOME": work.path, "XDG_CONFIG_HOME": None}
    assert_finding(doctor(work, **home)[debugger], "ok", "does not load the plugin", "tcgd gdb --install")
    work.tcgd("gdb", "--install", env=home).expect("clean")
    check = doctor(work, **home)[debugger]
    assert check["detail"].endswith("which loads the plugin") and check["advice"] is None


def test_ptrace(work):
    assert_finding(doctor(work, before=WITHOUT_PTRACE)["ptrace"], "limited", "Operation not permitted", "tcgd exec")
    assert "cannot start" not in doctor(work)["ptrace"]["detail"]


def test_what_pytorch_lacks_is_named_with_what_is_lost(work):
    remove = "del torch._C._autograd._profiler_enabled\ntorch.amp.GradScaler = torch.nn.Identity"
    check = doctor(work, torch=REAL_TORCH + remove)["pytorch"]
    lacking = "lacks torch.amp.GradScaler:_per_optimizer_states; torch._C._autograd._profiler_enabled"
    assert_finding(check, "limited", lacking, "So the updates that a loss scaler skips are not known; `profile` does")


def test_without_an_essential_name_no_process_is_probed(work):
    source = REAL_TORCH + "del torch._C._current_graph_task_id"
    check = doctor(work, torch=source)["pytorch"]
    assert_finding(check, "failed", "lacks torch._C._current_graph_task_id", "So no process is probed.")
    work.write(source.replace('del sys.modules["torch"]', ""), "import tcgd", "print(torch.nn.ReLU()(torch.ones(())))")
    result = work.python()
    assert "is not probed" in result.stderr and "lacks torch._C._current_graph_task_id" in result.stderr
    assert result.stdout == "tensor(1.)\n"


def test_a_pytorch_that_is_absent_or_broken(work):
    assert_finding(doctor(work)["pytorch"], "absent", "No module named torch", "--python")
    assert_finding(doctor(work, PATH="")["pytorch"], "absent", "cannot run python3", "--python")
    broken = doctor(work, torch="raise OSError('libtorch.so is cut short')")["pytorch"]
    assert_finding(broken, "failed", "libtorch.so is cut short", "import torch")
