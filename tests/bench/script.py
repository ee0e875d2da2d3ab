"""What following the code outside modules adds, under `break nonfinite`. One process does each step both ways."""

import functools

import torch
from transformers import AutoModelForCausalLM

import figures
import training
from tcgd._hooks import _script

TOKENS = 16


def timed(work, follows):
    _script._is_installed = follows
    _script.begin() if follows else _script.leave()
    assert torch._C._len_torch_function_stack() == follows
    return figures.seconds(work)


def measure(name, work, rounds, target):
    times = figures.in_turn({follows: functools.partial(timed, work, follows) for follows in (False, True)}, rounds)
    figures.report(
        f"{name}, with the script followed", "without", figures.ratios(times[True], times[False]), target=target
    )


def main():
    torch.set_num_threads(2)
    model, compute_loss = training.build("small-transformer")
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def steps():
        for _ in range(training.CYCLE):
            loss = compute_loss()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            loss.item()

    measure("small-transformer", steps, 100, 1.03)
    model = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32")
    options = {"do_sample": True, "top_p": 0.9, "min_new_tokens": TOKENS, "max_new_tokens": TOKENS}
    measure("SmolLM2-135M, generate()", lambda: model.generate(torch.arange(8)[None] + 100, **options), 12, 1.10)


if __name__ == "__main__":
    main()
