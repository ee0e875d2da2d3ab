"""What the tape, which is kept for `why`, adds to a training step of distilgpt2.

That is far less than two steps differ by chance. So this takes the thread's CPU time inside the tape's functions, and
the size of the tensors that it holds, as parts of the step's CPU time and of the process's peak memory.
"""

import functools
import resource
import time

import torch

import figures
import training
from tcgd._hooks import _script
from tcgd._tracking import _tape

STEPS, TARGET = 4, 2
ENTRY_POINTS = """before_operation after_operation before_call before_backward note_output note_results note_bad_result
    note_update""".split()  # noqa: SIM905


class Clock:
    def __init__(self):
        self.seconds, self.depth = 0.0, 0

    def run(self, function, *arguments):
        start = time.thread_time()
        self.depth += 1
        try:
            return function(*arguments)
        finally:
            self.depth -= 1
            self.seconds += 0 if self.depth else time.thread_time() - start


def bytes_held():
    return sum(entry.size + sum(state.nbytes for _, state in entry.generators) for entry in _tape.entries)


def main():
    clock = Clock()
    for name in ENTRY_POINTS:
        setattr(_tape, name, functools.partial(clock.run, getattr(_tape, name)))
    # The mode has taken two of them already.
    _script.leave()
    _script._mode = _script._Mode()
    _script.begin()
    # With one thread, the step's CPU time is its time on an idle machine.
    torch.set_num_threads(1)
    model, compute_loss = training.build("distilgpt2")
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def step():
        clock.seconds, start = 0.0, time.process_time()
        loss = compute_loss()
        optimizer.zero_grad()
        (loss / 2).backward()
        optimizer.step()
        assert {entry.kind for entry in _tape.entries} == set(_tape.Kind)
        return clock.seconds, time.process_time() - start, bytes_held()

    inside, whole, held = zip(*figures.in_turn({"step": step}, STEPS)["step"], strict=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
    print(f"{max(inside) * 1000:.2f} ms of {min(whole):.1f} s and {max(held)} bytes of {peak >> 20} MiB, at most")
    for name, parts in ("time", figures.ratios(inside, whole)), ("memory", [size / peak for size in held]):
        figures.report(
            f"distilgpt2, the tape's {name}", f"1% of the step's {name}", [100 * x for x in parts], target=TARGET
        )


if __name__ == "__main__":
    main()
