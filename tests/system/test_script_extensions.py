"""Outside modules, NaN from code that no mode sees into: C++ extensions, custom operators and tensor subclasses."""

import subprocess
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import pytest

from harness import PRELUDE, TIMEOUT, assert_fields
from scenarios import TOOLS, Scenarios

#: It takes only PyTorch's lightest headers, since torch/extension.h would take a minute to compile.
EXTENSION = """
#include <Python.h>
#include <ATen/core/TensorBase.h>
#include <ATen/EmptyTensor.h>

PyObject *THPVariable_Wrap(const at::TensorBase &);
struct Variable { PyObject_HEAD at::TensorBase tensor; };

static void divide(const at::TensorBase &out) {
    volatile float zero = 0;
    for (int64_t i = 0; i < out.numel(); i++)
        out.mutable_data_ptr<float>()[i] = (i + 1 < out.numel() ? 0 : zero / zero);
}

static PyObject *make(PyObject *, PyObject *) {
    at::TensorBase out = at::detail::empty_cpu({ 5, 3 }, at::kFloat);
    divide(out);
    return THPVariable_Wrap(out);
}

static PyObject *fill(PyObject *, PyObject *out) {
    divide(reinterpret_cast<Variable *>(out)->tensor);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = { { "make", make, METH_NOARGS }, { "fill", fill, METH_O }, {} };
static PyModuleDef module = { PyModuleDef_HEAD_INIT, "extension", nullptr, -1, methods };
PyMODINIT_FUNC PyInit_extension() { return PyModule_Create(&module); }
"""

scenarios = Scenarios("""
import numpy as np
from torch.utils._pytree import tree_map
from torch.utils.data import DataLoader

import extension

model, x = chain(fc=nn.Linear(3, 3)), torch.zeros(5, 3)
masking = Block(lambda m, x: x.nan_to_num())
gaps = np.array([[1, np.nan, 2]], dtype=np.float32)


class Tagged(torch.Tensor):
    pass


class Wrapper(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        self = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
        self.inner = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        args, kwargs = tree_map(lambda each: getattr(each, "inner", each), (args, kwargs or {}))
        result = function(*args, **kwargs)
        return cls(result) if isinstance(result, torch.Tensor) and result.is_floating_point() else result


@torch.library.custom_op("tests::make", mutates_args=())
def make_operator(x: torch.Tensor) -> torch.Tensor:
    return extension.make()
""")


@pytest.fixture(scope="module")
def extension(module_work):
    torch = Path(find_spec("torch").origin).parent
    (module_work / "extension.cc").write_text(EXTENSION)
    flags = f"-I{sysconfig.get_path('include')}", f"-I{torch}/include", f"-L{torch}/lib"
    build = "c++", "-std=c++20", "-shared", "-fPIC", "extension.cc", "-o", "extension.so", *flags
    subprocess.run(
        [*build, "-lc10", "-ltorch_cpu", "-ltorch_python"], cwd=module_work.path, check=True, timeout=TIMEOUT
    )
    return module_work / "extension.so"


@pytest.fixture(scope="module")
def scenario_run(module_work, extension):
    return scenarios.run(module_work, "break nonfinite", "log *:out")


def unknown_origin(result):
    entries = result.report["coverage"]["not_covered"]
    return [name for entry in entries if entry["reason"] == "unknown-origin" for name in entry["names"]]


def stops(name, source, probe, op):
    def test(outcome):
        assert_fields(outcome.stop, reason="nonfinite", culprit="<script>", probe=probe)
        assert (outcome.stop.get("op") or {}).get("name") == op

    test.__name__ = f"test_a_stop_for_{name}"
    globals()[test.__name__] = scenarios.add(source)(test)


stops("a_custom_operator", "make_operator(x).tolist()", "<script>:out.tolist", "make")
stops("a_subclass", "(x.as_subclass(Tagged) / 0).max().item()", "<script>:out.item", "div")
stops("a_subclass_that_goes_to_numpy", "x.as_subclass(Tagged).sub(1).log().numpy()", "<script>:out.numpy", "log")
stops("a_subclass_in_place", "x.as_subclass(Tagged).div_(0).argmax()", "<script>:out.argmax", "div_")
stops("an_extension_that_spoils_a_sum", "extension.make().sum().item()", "<script>:out.item", "sum")
stops("an_extension_that_spoils_a_model", "model(extension.make())", ":in", None)


def run_alone(work, extension, source):
    (work / extension.name).symlink_to(extension)
    work.write(PRELUDE, TOOLS, scenarios.common, source)
    return work.run()


def test_a_nan_that_may_be_computed_is_no_stop_and_not_clean(work, extension):
    source = """
        print(extension.make() * 2)
        extension.make().argmax()
        masking(extension.make())
        extension.fill(overwritten := torch.ones(3))
        overwritten.tolist()
        extension.fill(new := torch.empty(8, 1024))
        new.numpy()
        float((Wrapper(x) / 0).sum())
        (Wrapper(x) / 0).argmin()
        torch.save(Wrapper(x) / 0, "wrapper.pt")
    """
    result = run_alone(work, extension, source).expect("inconclusive")
    ways = "repr", "argmax", "call", "tolist", "numpy", "float", "argmin", "save"
    assert sorted(unknown_origin(result)) == sorted(f"<script>:out.{way}" for way in ways)
    assert "8 probes were reached by a NaN that may be data" in result.stderr


def test_data_and_what_is_masked_are_clean(work, extension):
    source = """
        class Rows(torch.utils.data.Dataset):
            def __len__(self):
                return 2

            def __getitem__(self, index):
                return torch.FloatTensor([index, NAN])

        torch.save(torch.tensor([NAN]), "gaps.pt")
        batches = *DataLoader(Rows(), 2), *DataLoader(Rows(), 2, num_workers=1)
        for data in torch.from_numpy(gaps), torch.tensor(gaps), torch.tensor([NAN]), torch.load("gaps.pt"), *batches:
            print(data * 2, masking(data), copy.deepcopy(data), (data.as_subclass(Tagged) + 1).numpy())
        print(extension.make().nan_to_num(), (Wrapper(x) / 0).nan_to_num().sum().item())
    """
    run_alone(work, extension, source).expect("clean")
