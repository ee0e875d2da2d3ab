"""`./dev sweep vllm [MODE]...`: vLLM under `tcgd run`, with a small random Llama.

Healthy, it must be clean and give the tokens that transformers gives. With a planted NaN, it must stop at that.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from modes import MODES, PROMPTS

HERE = Path(__file__).resolve().parent
#: vLLM reports its usage and looks for the machine's address, unless it is told otherwise.
LOCAL = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1", "GLOO_SOCKET_IFNAME": "lo"}
LOCAL |= dict.fromkeys(("VLLM_HOST_IP", "VLLM_LOOPBACK_IP"), "127.0.0.1")
ONE_THREAD = {"OMP_NUM_THREADS": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}


def prepare(folder):
    """Write the model and the platform's plugin. It returns the tokens to expect."""
    plugin = folder / "plain-0.dist-info"
    plugin.mkdir()
    (plugin / "METADATA").write_text("Metadata-Version: 2.1\nName: plain\nVersion: 0\n")
    (plugin / "entry_points.txt").write_text("[vllm.platform_plugins]\nplain = modes:platform\n")
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "vocab_size": 128}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 64}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(initializer_range=0.2, **sizes, **heads))
    model.save_pretrained(folder / "model")
    return [
        model.generate(torch.tensor([prompt]), max_new_tokens=count, eos_token_id=None)[0, len(prompt) :].tolist()
        for prompt, count in PROMPTS.items()
    ]


def run(name, folder, is_faulty):
    """It returns the report, and all that was printed."""
    mode, own = MODES[name], "faulty" if is_faulty else "healthy"
    env = os.environ | LOCAL | ONE_THREAD | {"VLLM_CACHE_ROOT": folder / own, "VLLM_CONFIG_ROOT": folder}
    env |= {"PYTHONPATH": f"{folder}:{HERE}:{os.environ['PYTHONPATH']}"} | ({"FAULT": "1"} if is_faulty else {})
    for stale in "tokens", "report.json":
        (folder / stale).unlink(missing_ok=True)
    argv = [HERE.parents[1] / "sim" / "run"] if mode.is_on_device else []
    argv += [
        "tcgd",
        "run",
        "--no-dump",
        "--json",
        "report.json",
        *(word for rule in mode.rules for word in ("-ex", rule)),
    ]
    argv += ["--", sys.executable, HERE / "generate.py", name]
    text = subprocess.run(argv, cwd=folder, env=env, text=True, stdout=-1, stderr=-2, check=False).stdout
    return json.loads((folder / "report.json").read_text()), text


def sweep(name, folder, expected):
    report, text = run(name, folder, is_faulty=False)
    if report["verdict"] != "clean" or json.loads((folder / "tokens").read_text()) != expected:
        return f"it is not clean, or its tokens are not {expected}:\n{text}"
    print(f"vllm {name}: the tokens are right; {text[text.rindex('tcgd: clean') :]}", end="")
    report, text = run(name, folder, is_faulty=True)
    if not report["stops"] or report["stops"][0]["culprit"] != MODES[name].culprit:
        return f"the NaN is not blamed on {MODES[name].culprit}:\n{text}"
    if name in ("eager", "compiled") and "query * distance / distance" not in text:
        return f"the line that makes the NaN is not given:\n{text}"
    start = text.index("Stop 1")
    print("".join(line for line in text[start:].splitlines(True) if line.startswith(("Stop", "  "))), end="")
    return None


def main(names):
    if unknown := [name for name in names if name not in MODES]:
        sys.exit(f"there is no mode '{unknown[0]}'; choose from {', '.join(MODES)}")
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        expected = prepare(Path(folder))
        for name in names or MODES:
            if problem := sweep(name, Path(folder), expected):
                failed = True
                print(f"vllm {name}: FAILED: {problem}")
            sys.stdout.flush()
    sys.exit(failed)


if __name__ == "__main__":
    main(sys.argv[1:])
