"""generate.py MODE: vLLM decodes three prompts with the Llama in ./model. With FAULT=1, position 9 gets a NaN."""

import os
import sys

from modes import MODES, PROMPTS
from vllm import LLM, SamplingParams
from vllm.model_executor.layers.rotary_embedding import RotaryEmbedding

rotate = RotaryEmbedding.forward_native


def rotate_badly(module, positions, query, key):
    query, key = rotate(module, positions, query, key)
    distance = positions[:, None] - 9
    return query * distance / distance, key


# Each worker imports this file too.
if "FAULT" in os.environ:
    RotaryEmbedding.forward_native = rotate_badly

if __name__ == "__main__":
    sizes = {"max_model_len": 32, "max_num_seqs": 4, "max_num_batched_tokens": 32, "block_size": 32}
    engine = LLM("model", dtype="float32", skip_tokenizer_init=True, **sizes, **MODES[sys.argv[1]].options)
    prompts = [{"prompt_token_ids": list(prompt)} for prompt in PROMPTS]
    sampling = [SamplingParams(temperature=0, max_tokens=count, ignore_eos=True) for count in PROMPTS.values()]
    results = engine.generate(prompts, sampling, use_tqdm=False)
    with open("tokens", "w") as file:
        print([list(result.outputs[0].token_ids) for result in results], file=file)
