"""tcgd.Recorder, tcgd.load and tcgd.compare, which need no debugger."""

import concurrent.futures
import gc
import math

import numpy as np
import pytest
import torch

import tcgd
from harness import DTYPES, PRELUDE, TRAIN, assert_fields

pytestmark = pytest.mark.fork_server


def snapshot(payload="full", **tensors):
    with tcgd.Recorder(payload=payload) as recorder, recorder.point("point") as point:
        for name, tensor in tensors.items():
            recorder.observe(name, tensor)
    return point


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("dtype", [*DTYPES, "complex32"])
def test_every_dtype_and_layout_comes_back(tmp_path, dtype):
    whole = torch.arange(24).view(2, 3, 4).to(getattr(torch, dtype))
    tensors = [whole.permute(2, 0, 1)[1:], whole[0, 0, 1], whole[:0], whole[0, 0].expand(2, 4), whole.conj()]
    with tcgd.Recorder(tmp_path / "run.tcgd") as recorder, recorder.point("all") as in_memory:
        assert all(recorder.observe("x", tensor) is tensor for tensor in tensors)
    for point in in_memory, tcgd.load(tmp_path / "run.tcgd")["all"]:
        for call, (observation, tensor) in enumerate(zip(point, tensors, strict=True)):
            assert (observation.name, observation.call, observation.dtype) == ("x:out", call, dtype)
            wide = tensor.to(torch.complex128).resolve_conj()
            assert observation.tensor().dtype == tensor.dtype and observation.tensor().to(torch.complex128).equal(wide)
            np.testing.assert_array_equal(observation.numpy().astype("complex128"), wide.numpy(), strict=True)


def test_points_payloads_and_metadata(tmp_path):
    x = torch.tensor([1.0, -3, float("nan"), 0], requires_grad=True)
    with tcgd.Recorder(tmp_path / "run.tcgd", payload="summary", metadata={"lr": 1.0, "é": [None]}) as recorder:
        recorder.observe("outside", x)
        handle = recorder.watch_grad("x", x, payload="full")
        with recorder.point("before"):
            recorder.observe("x", x)
            recorder.observe("x", x * 2, payload="full")
            (x * 5).sum().backward()
        handle.remove()
        with pytest.raises(KeyError), recorder.point("interrupted") as dropped:
            recorder.observe("x", x)
            raise KeyError
        with recorder.point("empty"):
            x.sum().backward()
    bundle = tcgd.load(tmp_path / "run.tcgd")
    assert [(point.label, point.step, len(point)) for point in bundle] == [("before", 0, 3), ("empty", 1, 0)]
    assert bundle.complete and bundle.metadata == {"lr": 1.0, "é": [None]}
    point = bundle[0]
    assert_fields(vars(point["x"]), has_values=False, shape=(4,), nan=1, zeros=1, min=-3, absmax=3, l2=math.sqrt(10))
    assert point["x", 1].tensor()[1] == -6 and point["x:grad_out"].numpy().tolist() == [5] * 4
    with pytest.raises(tcgd.Error, match="only a summary"):
        point["x"].tensor()
    with pytest.raises(tcgd.Error, match="dropped"):
        len(dropped)
    with pytest.raises(KeyError):
        point["outside"]


def test_misuse_is_an_error(tmp_path):
    with tcgd.Recorder(tmp_path / "run.tcgd", strict=True) as recorder:
        with pytest.raises(tcgd.Error, match="no point is open"):
            recorder.observe("x", torch.ones(1))
        with recorder.point("outer") as point:
            with pytest.raises(tcgd.Error, match="'outer' is still open"), recorder.point("inner"):
                pass
            freed = torch.ones(4)
            freed.untyped_storage().resize_(0)
            for tensor in freed, torch.ones(2).to_sparse(), torch.ones(2, device="meta"):
                with pytest.raises(tcgd.Error, match="cannot be read"):
                    recorder.observe("x", tensor)
            with pytest.raises(ValueError, match="payload"):
                recorder.observe("x", torch.ones(1), payload="most")
            recorder.observe("x", torch.ones(1))
    assert len(point) == 1
    with pytest.raises(tcgd.Error, match="closed"), recorder.point("late"):
        pass
    with pytest.raises(tcgd.Error, match="exists"):
        tcgd.Recorder(tmp_path / "run.tcgd")
    with pytest.raises(tcgd.Error, match="not a tcgd bundle"):
        tcgd.load(tmp_path)
    with pytest.raises(tcgd.Error, match="rank-3"):
        tcgd.load(tmp_path / "run.tcgd", rank=3)
    with pytest.raises(tcgd.Error, match="tolerance"):
        tcgd.compare(point, point, rtol=-1)


def test_an_exception_leaves_the_recording_incomplete(tmp_path):
    with pytest.raises(KeyError), tcgd.Recorder(tmp_path / "run.tcgd") as recorder:
        with recorder.point("whole"):
            recorder.observe("x", torch.ones(1))
        raise KeyError
    bundle = tcgd.load(tmp_path / "run.tcgd")
    assert not bundle.complete and [point.label for point in bundle] == ["whole"]


def test_ranks_share_a_bundle(tmp_path):
    def record(rank, force=False):
        with tcgd.Recorder(tmp_path / "run.tcgd", rank=rank, force=force) as recorder, recorder.point("p"):
            recorder.observe("x", torch.tensor(rank + 100 * force))

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(record, range(8)))
    with pytest.raises(tcgd.Error, match="exists"):
        record(1)
    record(1, force=True)
    assert [tcgd.load(tmp_path / "run.tcgd", rank)["p"]["x"].max for rank in range(8)] == [0, 101, *range(2, 8)]


def test_values_are_loaded_late_and_verified(tmp_path):
    with tcgd.Recorder(tmp_path / "run.tcgd") as recorder, recorder.point("p"):
        recorder.observe("x", torch.ones(100))
    observation = tcgd.load(tmp_path / "run.tcgd")["p"]["x"]
    gc.collect()
    assert observation.tensor().sum() == 100
    next((tmp_path / "run.tcgd").glob("*/blobs/*")).write_bytes(bytes(400))
    with pytest.raises(tcgd.Error, match="damaged"):
        observation.tensor()


def test_a_snapshot_keeps_the_values_of_its_moment():
    x = torch.arange(1000.0)
    before, summary = snapshot(x=x), snapshot("summary", x=x)
    x[7] += 0.5
    after = snapshot(x=x)
    result = tcgd.compare(before, after)
    assert not result and result.status == "mismatch"
    assert_fields(vars(result.first), name="x:out", difference="values", first_index=7, bad_count=1, max_abs_error=0.5)
    assert (
        tcgd.compare(summary, before)
        and tcgd.compare(before, after, atol=0.5)
        and tcgd.compare(before, after, rtol=0.1)
    )
    assert not tcgd.compare(before, after, rtol=0.01)
    assert_fields(vars(tcgd.compare(summary, after).first), status="mismatch", estimated=True, first_index=None)
    assert tcgd.compare(summary, after, rel_l2=1e-3) and tcgd.compare(summary, after, rtol=0.1).status == "inconclusive"


def test_what_differs_besides_values():
    one = torch.ones(2)
    result = tcgd.compare(snapshot(a=one, b=one, c=one, d=one), snapshot(extra=one, b=one.double(), a=one[:1], c=one))
    kinds = [(row.name, row.difference) for row in result.rows]
    assert kinds == [
        ("a:out", "shape"),
        ("b:out", "dtype"),
        ("c:out", "none"),
        ("d:out", "missing"),
        ("extra:out", "extra"),
    ]
    assert tcgd.compare(snapshot(), snapshot()).status == "inconclusive"


def test_a_debuggers_recording_is_read_step_by_step(work):
    work.write(TRAIN)
    work.run("record run.tcgd --full").expect("clean")
    bundle = tcgd.load(work / "run.tcgd")
    assert [point.label for point in bundle] == [f"step {step}" for step in range(5)]
    assert bundle[3]["gate"].tensor().equal(torch.arange(18.0).view(3, 6) * 4)
    assert tcgd.compare(bundle[0], bundle[1]).first.name == ":in"


def test_a_recorders_bundle_is_a_reference(work):
    with tcgd.Recorder(work / "good.tcgd") as recorder:
        for step in range(3):
            with recorder.point(f"iteration {step}"):
                recorder.observe("x", torch.full((3,), step))
    work.write(
        PRELUDE,
        """
        import tcgd

        for step in range(3):
            tcgd.probe("x", torch.tensor([step, min(step, 1), step]))
            tcgd.step()
        """,
    )
    assert_fields(work.run("reference good.tcgd").stop, probe="x:out", step=2, first_index=1)
