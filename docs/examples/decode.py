"""Decode greedily with a small, untrained Llama and a static cache. Each token is one replay of a CUDA graph.

--eager   do without the graph
--fault   before the fifth token, a NaN gets into a weight of the second layer
"""

import argparse

import torch
from transformers import LlamaConfig, LlamaForCausalLM, StaticCache

PROMPT, NEW_TOKENS = b"A tensor is", 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--eager", action="store_true")
    parser.add_argument("--fault", action="store_true")
    options = parser.parse_args()

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    config = LlamaConfig(
        vocab_size=256,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.2,
    )
    model = LlamaForCausalLM(config).eval().to("cuda", torch.bfloat16)
    cache = StaticCache(config, max_cache_len=32)

    def choose(tokens: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = model(tokens, cache=cache).logits
        return logits[:, -1:].argmax(-1)

    token = choose(torch.tensor([list(PROMPT)], device="cuda"))
    graph = torch.cuda.CUDAGraph()
    for number in range(1, NEW_TOKENS + 1):
        if options.fault and number == 5:
            model.model.layers[1].mlp.up_proj.weight[70, 3] = float("nan")
        if options.eager or number == 1:  # the first token is the graph's warm-up
            token.copy_(choose(token))
        else:
            if number == 2:
                with torch.cuda.graph(graph):
                    token.copy_(choose(token))
            graph.replay()
        print(f"token {number}: {token.item()}", flush=True)


if __name__ == "__main__":
    main()
