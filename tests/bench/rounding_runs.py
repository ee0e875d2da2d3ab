"""The programs that rounding.py measures. Each argument is one run, in a forked child with a RANK of its own.

Usage: rounding_runs.py SETTING MODEL:SEED[:FAULT:SIZE]...
SETTING is `reference`, a dtype, or `autocast`. In float32 the run takes other kernels than the reference does.
"""

import atexit
import os
import sys

import torch
import torch._dynamo  # the first optimizer would import it, in every child
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import LlamaConfig, LlamaForCausalLM

SETTING = sys.argv[1]
DTYPE = getattr(torch, SETTING) if "float" in SETTING else torch.float32
FAULTY_LAYER = 2


def precision():
    return torch.autocast("cpu", torch.bfloat16, enabled=SETTING == "autocast")


def make_llama():
    sizes = {"hidden_size": 64, "intermediate_size": 160, "num_hidden_layers": 4, "num_attention_heads": 4}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=256, initializer_range=0.1, eos_token_id=None, **sizes))
    for parameter in model.parameters():
        parameter.data = parameter.data.to(DTYPE)
    return model.eval()


def llama(fault="", size=0.0):
    model = make_llama()
    layer = model.model.layers[FAULTY_LAYER]
    if fault == "attention":
        layer.self_attn.scaling *= 1 + size
    if fault == "scale":
        layer.mlp.act_fn.forward = lambda x: nn.functional.silu(x) * (1 + size)
    with torch.no_grad(), precision():
        model(torch.randint(256, (1, 16)), use_cache=False)


def generation():
    with precision():
        make_llama().generate(torch.randint(256, (2, 8)), max_new_tokens=8, do_sample=False, pad_token_id=0)


def train(model, optimizer, batches):
    for inputs, labels in batches:
        optimizer.zero_grad()
        with precision():
            loss = nn.functional.cross_entropy(model(inputs.to(DTYPE)).float(), labels)
        loss.backward()
        optimizer.step()


def convolution():
    blocks = [(nn.Conv2d(width, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)) for width in (3, 8)]
    model = nn.Sequential(*blocks[0], *blocks[1], nn.Flatten(), nn.Linear(32, 10)).to(DTYPE)
    if SETTING == "float32":
        model.to(memory_format=torch.channels_last)
    batches = [(torch.randn(8, 3, 16, 16), torch.randint(10, (8,))) for _ in range(4)]
    train(model, torch.optim.SGD(model.parameters(), 0.01, momentum=0.9), batches)


def encoder():
    layers = [nn.TransformerEncoderLayer(32, 4, 64, dropout=0, batch_first=True) for _ in range(2)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(256, 10)).to(DTYPE)
    batches = [(torch.randn(8, 8, 32), torch.randint(10, (8,))) for _ in range(4)]
    train(model, getattr(torch.optim, os.environ["OPTIMIZER"])(model.parameters(), 1e-3), batches)


def main():
    torch.set_num_threads(1)
    for rank, run in enumerate(sys.argv[2:]):
        if child := os.fork():
            if os.waitpid(child, 0)[1]:
                sys.exit(f"{run} failed")
            continue
        os.environ["RANK"] = str(rank)
        model, seed, *fault = run.split(":")
        torch.manual_seed(int(seed))
        with sdpa_kernel(SDPBackend.MATH if SETTING == "float32" else [SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
            globals()[model](*([fault[0], float(fault[1])] if fault else []))
        atexit._run_exitfuncs()
        os._exit(0)


if __name__ == "__main__":
    main()
