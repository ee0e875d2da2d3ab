"""What a recording keeps of modules, callers and shards, and the layer table and map that follow from it."""

import itertools
import json
import re
import struct

import pytest
from ranks import JOB

from harness import PRELUDE, assert_fields

LLAMA = """
from transformers import LlamaConfig, LlamaForCausalLM

torch.manual_seed(0)
sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "vocab_size": 32}
model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=4, use_cache=False, **sizes))
tokens = torch.randint(32, (2, 8))
for rank, (shared, fault) in enumerate([(False, 0), (False, 1), (True, 0), (True, 1)]):
    if os.fork():
        os.wait()
        continue
    os.environ["RANK"] = str(rank)
    for layer in model.model.layers if shared else ():
        layer.mlp.act_fn = model.model.layers[0].mlp.act_fn
    model.model.layers[2].mlp.up_proj.weight.data[0, 0] += fault
    model(tokens, labels=tokens).loss.backward()
    sys.exit()
"""


@pytest.fixture(scope="module")
def llamas(module_work):
    """Each rank of one recording, as a bundle of its own."""
    module_work.write(PRELUDE, LLAMA)
    module_work.run("record all.tcgd").expect("clean")
    for rank, name in enumerate(["stock", "stock-bad", "shared", "shared-bad"]):
        (module_work / f"{name}.tcgd").mkdir()
        (module_work / f"{name}.tcgd/manifest.json").write_bytes((module_work / "all.tcgd/manifest.json").read_bytes())
        (module_work / f"all.tcgd/rank-{rank}").rename(module_work / f"{name}.tcgd/rank-{rank}")
    return module_work


def layers_in(names):
    """Their numbers, without repeats that follow each other."""
    return [int(number) for number, _ in itertools.groupby(re.findall(r"layers\.(\d)", " ".join(names)))]


@pytest.mark.parametrize("name", ["stock", "shared"])
def test_the_layers_of_a_llama_follow_execution(llamas, name):
    """Every layer calls the rotary function and, in the second model, one and the same activation module."""
    answer = llamas.query("compare", f"{name}.tcgd", f"{name}-bad.tcgd")
    llamas.tcgd("report", f"{name}-bad.tcgd", "--html", f"{name}.html").expect("clean")
    assert_fields(answer["first"], probe="model.layers.2.mlp.up_proj:out", culprit="model.layers.2.mlp.up_proj")
    rows = answer["layers"]
    cells = re.findall(r"<title>([^<]*) at 0:", (llamas / f"{name}.html").read_text())
    # The parameters' gradients come after these.
    for names in [f"{row['layer']} {row['through']}" for row in rows], cells:
        assert layers_in(names)[:7] == [0, 1, 2, 3, 2, 1, 0]
    assert next(row["layer"] for row in rows if row["result"] != "match") == "model.layers.2.mlp.up_proj"


def read_log(part):
    """Each probe's last caller and shard, as docs/formats.md specifies them."""
    log, offset = (part / "log").read_bytes(), 0
    names, modules, shards, found = [], [], [None], {}
    while offset < len(log):
        size, kind = struct.unpack_from("<2I", log, offset)
        payload = log[offset + 12 : offset + 12 + size]
        offset += 20 + size
        state = json.loads(payload) if kind == 5 else {}
        modules += [state["module"]] if "module" in state else []
        shards += [state["shard"]] if "shard" in state else []
        if kind == 1:
            names.append(payload[8:].decode())
        elif kind == 2:
            _, caller, shard = struct.unpack("<IiI", payload[-12:])
            found[names[struct.unpack_from("<I", payload, 24)[0]]] = caller, shards[shard]
    return modules, found


def test_a_recording_has_the_tree_the_callers_and_the_shards(work):
    source = """
        def run(rank):
            model = nn.Sequential(nn.Sequential(nn.Linear(4, 5)))
            train(fully_shard(model, mesh=init_device_mesh("cpu", (2,))), rank, steps=1)

        job(2, run)
    """
    work.write(JOB, source)
    work.run("record sharded.tcgd").expect("clean")
    for rank, start in enumerate([0, 3]):
        modules, found = read_log(work / f"sharded.tcgd/rank-{rank}")
        assert [(module["path"], module["parent"]) for module in modules] == [("", -1), ("0", 0), ("0.0", 1)]
        assert [found[name] for name in (":in", "0:in", "0.0:grad_out")] == [(-1, None), (0, None), (1, None)]
        assert found["0.0.weight:param"][1] == {"shape": [5, 4], "offset": [start, 0]}
        assert found["0.0.bias:grad"][1] == {"shape": [5], "offset": [start]}
