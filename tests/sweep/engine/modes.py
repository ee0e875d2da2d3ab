"""The ways in which vLLM is run, and what it is asked."""

from typing import NamedTuple

#: Each with the number of tokens to add. Only the last reaches position 9, and is then alone in its batch.
PROMPTS = {(5, 9, 2, 77): 3, (100, 3): 5, (42, 42, 7, 1, 19): 6}


class Mode(NamedTuple):
    options: dict
    culprit: str = "model.layers.0.self_attn.rotary_emb"
    rules: tuple = ()
    is_on_device: bool = False


def with_graphs(**compilation):
    """The simulator does not run Triton's kernels, so nothing is left to Inductor."""
    compilation |= {"backend": "eager", "cudagraph_capture_sizes": [1, 4, 16]}
    return {"kv_cache_memory_bytes": 80 << 20, "gpu_memory_utilization": 0.5, "compilation_config": compilation}


MODES = {
    "eager": Mode({"enforce_eager": True}),
    "parallel": Mode({"enforce_eager": True, "tensor_parallel_size": 2}),
    "compiled": Mode({}, culprit="model"),
    "graphs": Mode(with_graphs(mode=0, cudagraph_mode="FULL_DECODE_ONLY"), is_on_device=True),
    "pieces": Mode(
        with_graphs(mode=3, cudagraph_mode="FULL_AND_PIECEWISE"),
        culprit="model",
        rules=("break nonfinite --padding", "break graph"),
        is_on_device=True,
    ),
}


def platform():
    """The plugin's entry point."""
    return "plain_platform.Platform"
