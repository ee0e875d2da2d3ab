"""Fine-tune distilgpt2 on a few sentences.

--fault drift   from step 3 on, the activation of one layer is off by 0.1% in a few channels
--fault nan     in step 2, that activation takes the square root of negative numbers
"""

import argparse
import sys

import torch
from torch import nn
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config, GPT2LMHeadModel

TEXT = (
    "A tensor is a block of numbers with a shape. A model turns one tensor into another, layer by layer. "
    "Training nudges each weight against its gradient. When one number overflows, the rest soon follow. "
) * 20


class Activation(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fault = ""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = nn.functional.gelu(x, approximate="tanh")
        if self.fault == "drift":
            y = torch.cat([y[..., :100], y[..., 100:104] * 1.001, y[..., 104:]], dim=-1)
        if self.fault == "nan":
            y = y * (x + 3).sqrt()
        return y


def load() -> tuple[GPT2LMHeadModel, torch.Tensor]:
    try:
        tokens = AutoTokenizer.from_pretrained("distilbert/distilgpt2")(TEXT).input_ids
        return AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"), torch.tensor(tokens)
    except OSError:
        print("distilgpt2 cannot be downloaded: using a small, untrained model of the same kind", file=sys.stderr)
        config = GPT2Config(vocab_size=256, n_embd=64, n_head=4, n_layer=6, initializer_range=0.5)
        return GPT2LMHeadModel(config), torch.tensor(list(TEXT.encode()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--fault", choices=["drift", "nan"])
    fault = parser.parse_args().fault

    torch.manual_seed(0)
    model, tokens = load()
    activation = model.transformer.h[4].mlp.act = Activation()
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=5e-5)
    for step, batch in enumerate(tokens[: 5 * 2 * 48].view(5, 2, 48)):
        if (fault, step) in (("drift", 3), ("nan", 2)):
            activation.fault = fault
        loss = model(batch, labels=batch).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step}: loss {loss.item():.6f}")


if __name__ == "__main__":
    main()
