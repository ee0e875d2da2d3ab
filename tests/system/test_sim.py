"""The simulated CUDA itself. The checks are in tests/sim/checks, since they must run over it."""

import json
import re
import sys

import pytest

from harness import GDB_OPTIONS, ROOT, TRAIN

RUN = ROOT / "tests/sim/run"
CHECKS = ROOT / "tests/sim/checks"
DRIVER_MODULES = ["captures", "streams", "kernels", "graphs"]
PYTORCH_MODULES = ["pytorch", "arithmetic"]
PROGRAM = """
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

int main(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    int (*find)(const char *, void *, int, long, int *) = dlsym(driver, "cuGetProcAddress_v2");
    int (*init)(unsigned), (*name_of)(char *, int, int);
    char name[64];
    if (find("cuInit", &init, 12000, 0, NULL) || find("cuDeviceGetName", &name_of, 12000, 0, NULL) || init(0) ||
        name_of(name, sizeof(name), 1))
        return 1;
    printf("%s, TCGD_SIM=%s\\n", name, getenv("TCGD_SIM"));
    return 7;
}
"""
GREETING = "tcgd simulated GPU, TCGD_SIM=1\n"


def names(*modules):
    sources = ((CHECKS / f"{module}.py").read_text() for module in modules)
    return [name for source in sources for name in re.findall(r"^def check_(\w+)", source, re.MULTILINE)]


def run_checks(work, *modules):
    result = work.execute(RUN, sys.executable, CHECKS / "runner.py", *modules)
    assert result.status == 0, repr(result)
    return json.loads(result.stdout)


def assert_passed(outcomes, name):
    outcome = outcomes[f"check_{name}"]
    assert outcome["status"] == 0, outcome["output"]


@pytest.fixture(scope="module")
def driver_outcomes(module_work):
    return run_checks(module_work, *DRIVER_MODULES)


@pytest.fixture(scope="module")
def pytorch_outcomes(module_work):
    return run_checks(module_work, *PYTORCH_MODULES)


@pytest.fixture(scope="module")
def program(module_work):
    module_work.write(PROGRAM, name="program.c")
    result = module_work.execute("cc", "program.c", "-o", "program", "-ldl")
    assert result.status == 0, repr(result)
    return module_work / "program"


@pytest.mark.parametrize("name", names(*DRIVER_MODULES))
def test_driver(driver_outcomes, name):
    assert_passed(driver_outcomes, name)


@pytest.mark.parametrize("name", names(*PYTORCH_MODULES))
def test_pytorch(pytorch_outcomes, name):
    assert_passed(pytorch_outcomes, name)


def test_a_cpu_script_runs_on_the_device_with_the_same_numbers(work):
    rest = """
        import ctypes

        print(nn.Dropout()(torch.rand(4, generator=torch.Generator().manual_seed(1))).tolist())
        print(loss.device, file=sys.stderr)
        if loss.is_cuda:
            count = ctypes.CDLL("libcuda.so.1").tcgd_sim_count
            assert count(b"tcgd kernels") >= count(b"tcgd_probe_kernel") > 0
    """
    work.write(TRAIN, rest)
    result = work.execute(RUN, "tcgd", "run", "--", sys.executable, ROOT / "tests/sim/on_device.py", "train.py")
    assert result.expect("clean").stdout == work.python().stdout and "cuda:0" in result.stderr


def test_a_refusal_names_the_call_and_the_reason(work, program):
    result = work.execute(RUN, program, env={"TCGD_SIM_DEVICES": 1})
    assert (result.status, result.stdout) == (1, "")
    assert result.stderr == "tcgd-sim: cuDeviceGetName: there is no device 1 (CUDA_ERROR_INVALID_DEVICE)\n"


def test_a_c_program_finds_it_and_its_calls_are_counted(work, program):
    result = work.execute(RUN, program, env={"TCGD_SIM_REPORT": "counts"})
    assert (result.status, result.stdout, result.stderr) == (7, GREETING, "")
    assert sorted((work / "counts").read_text().splitlines()) == ["cuDeviceGetName 1", "cuGetProcAddress 2", "cuInit 1"]


def test_it_works_under_tcgd(work, program):
    assert work.execute(RUN, "tcgd", "exec", "--", program).stdout == GREETING


def test_it_works_under_a_debugger(work, program, debugger):
    result = work.execute(RUN, debugger, "-nx", *GDB_OPTIONS, "-ex", "run", program)
    assert GREETING in result.stdout and "exited with code 07" in result.stdout, repr(result)
