"""Comparing a run with a recording."""

import sys

import pytest

from harness import PRELUDE, TRAIN, assert_fields, columns

pytestmark = pytest.mark.fork_server


@pytest.fixture(scope="module")
def work(module_work):
    """train.py, with its recordings good.tcgd and full.tcgd."""
    module_work.write(TRAIN)
    module_work.run("record good.tcgd", "run", "record full.tcgd --full", "run").expect("clean")
    return module_work


def test_the_same_run_is_clean(work):
    result = work.run("reference good.tcgd", "run", "info rules --json").expect("clean")
    (rule,) = result.answers[0]["rules"]
    assert_fields(rule, rule="break divergence", hits=0, judged=result.report["coverage"]["observations"])
    assert_fields(result.report, stops=[], doubts=[], notes=[])


def test_digests_give_the_place_and_the_distance(work):
    result = work.run("reference good.tcgd", args=["drift"])
    expected = {"reason": "divergence", "probe": "gate:out", "culprit": "gate", "step": 2, "phase": "forward"}
    assert_fields(result.stop, call=0, first_index=None, **expected)
    distance = 8 * 0.001 / sum(value**2 for value in range(18)) ** 0.5
    assert 0.6 < result.stop["reference"]["rel_l2"] / distance < 1.6
    assert "Its inputs match the reference, so the cause is in gate (Gate.forward, train.py:" in result.stderr
    assert "seed" not in result.stderr


def test_values_give_the_element(work):
    commands = "reference full.tcgd", "run", "print [1, 2] --json", "print [1, 2] --reference --json", "dump both.tcgd"
    result = work.run(*commands, args=["drift"])
    assert_fields(result.stop, probe="gate:out", step=2, first_index=8, bad_count=1)
    assert "Stop 1, divergence: gate:out differs from the reference (step 2, forward, call 0)" in result.stderr
    assert "float32[3, 6], 1 element differs, first at [1, 2]: 24.024, was 24; relative L2 0.00019" in result.stderr
    assert [answer["values"] for answer in result.answers] == pytest.approx([24.024, 24])
    assert work.query("print", "both.tcgd", "[1, 2]", "--reference")["values"] == 24


# The drift is 1.9e-4 in relative L2, and 1e-3 of the one element, which is 24, 32 and 40 in steps 2, 3 and 4.
@pytest.mark.parametrize(
    ("reference", "verdict", "step"),
    [
        ("full.tcgd --rel-l2 2e-4", "clean", None),
        ("full.tcgd --rel-l2 1.8e-4", "stopped", 2),
        ("full.tcgd --rtol 1.1e-3", "clean", None),
        ("full.tcgd --rtol 5e-4 --atol 0.014", "stopped", 3),
        ("good.tcgd --rel-l2 1e-3", "clean", None),
        ("good.tcgd --rel-l2 2e-5", "stopped", 2),
        ("good.tcgd --rel-l2 2e-4", "inconclusive", None),
        ("good.tcgd --rtol 5e-4", "inconclusive", None),
    ],
)
def test_tolerances(work, reference, verdict, step):
    result = work.run(f"reference {reference}", "break divergence gate:out", args=["drift"]).expect(verdict)
    assert columns(result.stops, "step") == ([] if step is None else [(step,)])
    assert ("--full" in " ".join(result.report["doubts"])) == (verdict == "inconclusive")


@pytest.mark.parametrize("bundle", ["good.tcgd", "full.tcgd"])
def test_no_tolerance_covers_a_nan(work, bundle):
    result = work.run(f"reference {bundle} --rel-l2 1e9", args=["nan"])
    assert_fields(result.stop, reason="divergence", probe="gate:out", step=2)


def test_a_condition_on_the_reference(work):
    result = work.run("reference good.tcgd", "watch gate:out if max > 2 * ref.max", args=["huge", 3])
    assert_fields(result.stop, reason="watch", step=3)
    assert "in the reference: min 0, max 68" in result.stderr


def test_a_reference_given_at_a_stop(work):
    commands = "break head:out if step == 1", "run", "reference good.tcgd", "break divergence", "continue"
    result = work.run(*commands, args=["drift", 3]).expect("stopped")
    assert columns(result.stops, "reason", "probe", "step") == [("probe", "head:out", 1), ("divergence", "gate:out", 3)]


def test_a_pattern_sees_only_the_consequence_and_does_not_blame_it(work):
    result = work.run("reference good.tcgd", "break divergence head:out", args=["drift"])
    assert_fields(result.stop, probe="head:out", step=2, culprit_certain=False)
    assert "Its inputs match" not in result.stderr


def test_ignored_probes_are_not_missing(work):
    work.run("reference good.tcgd", "ignore gate", "ignore *:state").expect("clean")


def test_a_recording_of_some_probes(work):
    work.run("record head.tcgd head*").expect("clean")
    probes = [row["probe"] for row in work.query("stats", "head.tcgd")["stats"]]
    assert {"head:out", "head.bias:param"} <= set(probes)
    assert all(probe.startswith("head") for probe in probes)
    result = work.run("reference head.tcgd", args=["drift"])
    assert_fields(result.stop, probe="head:in", step=2, culprit_certain=False)
    assert "gate:out" in result.not_covered["not-recorded"]["names"]


def test_a_recording_of_some_steps_ends_early(work):
    work.run("record middle.tcgd --steps 1:3").expect("clean")
    assert work.query("info", "coverage", "middle.tcgd")["steps"] == 2
    assert work.query("stats", "middle.tcgd", "gate:out")["stats"][0]["step"] == 2
    late = work.run("reference middle.tcgd", args=["drift", 3]).expect("inconclusive")
    assert "ended early" in late.stderr
    assert_fields(work.run("reference middle.tcgd", args=["drift", 0]).stop, step=1)


@pytest.fixture(scope="module")
def resume(work):
    """Run steps 3 to 5 of a job that whole.tcgd holds from step 0, with a fault in step 4."""
    source = """
        model = nn.Sequential(nn.Linear(4, 4))
        for step in range(int(sys.argv[1]), 6):
            model(torch.full((4,), step + 0.5 * (str(step) in sys.argv[2:])))
    """
    program = *work.interpreter(), work.write(PRELUDE, source, name="resume.py")
    work.run("record whole.tcgd", program=program, args=[0]).expect("clean")
    return lambda *commands: work.run(*commands, program=program, args=[3, 4])


def test_a_resumed_job_with_from_step(resume):
    result = resume("reference whole.tcgd --from-step 3")
    assert_fields(result.stop, probe=":in", culprit="<script>", step=1)
    assert "reference step 4" in result.stderr


def test_a_resumed_job_with_set_step(resume):
    assert_fields(resume("reference whole.tcgd", "set step 3").stop, probe=":in", step=4)


def test_from_a_step_beyond_the_end(resume):
    resume("reference whole.tcgd --from-step 6").expect("inconclusive")


def test_seed_makes_a_program_repeatable_and_is_suggested(work):
    source = """
        import random

        import numpy
        import torch

        noise = random.random() + numpy.random.rand() + hash("word") % 7
        torch.nn.Linear(4, 4)(torch.randn(4) + noise)
        print("deterministic:", torch.are_deterministic_algorithms_enabled())
    """
    program = sys.executable, work.write(source, name="unseeded.py")
    commands = "record seed.tcgd", "run", "reference seed.tcgd", "break divergence", "run", "verdict --json"
    options = ["--seed", 7, "--deterministic"]
    result = work.run(*commands, "set seed off", "run", program=program, options=options)
    assert_fields(result.answers[0], verdict="clean")
    assert result.stdout.startswith("deterministic: True\n")
    assert_fields(result.stop, probe=":in", step=0)
    assert "The setting `seed` is " in result.stderr
    assert "--seed" in result.stderr


def test_changed_tf32_settings_are_named(work):
    program = (
        sys.executable,
        work.write("import torch", "torch.set_float32_matmul_precision('high')", TRAIN, name="tf.py"),
    )
    result = work.run("reference good.tcgd", program=program, args=["drift", 0])
    assert_fields(result.stop, step=0)
    assert "`matmul_tf32` is True, and was False" in result.stderr
    assert "--noise" in result.stderr


def test_a_recording_begun_at_a_stop_starts_with_the_next_step(work):
    work.run("break head:out if step == 1", "run", "record late.tcgd", "continue").expect("stopped")
    assert work.query("info", "coverage", "late.tcgd")["steps"] == 3
    assert_fields(work.run("reference late.tcgd", args=["drift", 0]).stop, step=2)


def test_a_rank_that_only_one_of_the_runs_has_is_reported(work):
    work.write(PRELUDE, "nn.Linear(4, 4)(torch.ones(4))", name="rank.py")
    program = "sh", "-c", 'for rank; do RANK=$rank "$0" rank.py; done', sys.executable
    work.run("record ranks.tcgd", program=program, args=[0, 1]).expect("clean")
    work.run("reference ranks.tcgd", program=program, args=[2]).expect("inconclusive")
    fewer = work.run("reference ranks.tcgd", program=program, args=[0])
    assert fewer.report["doubts"] or fewer.report["notes"], "rank 1 of the reference goes unmentioned"
