"""tcgd_graph_update(), on graphs that are built by hand. One program tries every case."""

import json
import re
import shutil
from pathlib import Path

import pytest

from harness import assert_fields

PROGRAM = """
import ctypes
import json
import sys

from built_graphs import HOST, Graph, launch

library = ctypes.CDLL(sys.argv[1])
library.tcgd_last_error.restype = ctypes.c_char_p


class Failure(ctypes.Structure):
    _fields_ = [("size", ctypes.c_size_t), ("result", ctypes.c_int), ("reason", ctypes.c_char_p)]
    _fields_ += [("node", ctypes.c_void_p), ("from_node", ctypes.c_void_p)]


def attempt(name, old, new, known=True, nodes=()):
    failure, executable = Failure(ctypes.sizeof(Failure)), old.instantiate()
    original = old.handle if known else None
    status = library.tcgd_graph_update(executable, new and new.handle, original, ctypes.byref(failure))
    index = {node.value: number for number, node in enumerate(nodes)}.get
    answer = {"name": name, "status": status, "result": failure.result, "fills": launch(executable)}
    answer |= {"reason": failure.reason and failure.reason.decode(), "node": index(failure.node)}
    print(json.dumps(answer | {"text": library.tcgd_last_error().decode()}), flush=True)


def pair(graph=None, value=1, **copy):
    graph = graph or Graph()
    first = graph.fill(value=value)
    graph.nodes = first, graph.copy(first, **copy)
    return graph


def nested(inner):
    graph = Graph()
    graph.child(inner, graph.fill())
    return graph


def branching(**options):
    graph = Graph()
    pair(graph.conditional(graph.fill(value=9)), **options)
    return graph


def longer(graph=None):
    graph = pair(graph)
    graph.copy(graph.nodes[1])
    return graph


attempt("allowed", pair(), pair(value=7))
attempt("longer", pair(), longer())
attempt("unknown", pair(), longer(), known=False)
new = Graph()
first = new.fill(value=7)
attempt("type", pair(), new, nodes=[first, new.fill(first, value=7)])
new = pair(value=7, source=HOST)
attempt("host", pair(), new, nodes=new.nodes)
new = pair()
attempt("edge", longer(), new, nodes=[*new.nodes, new.copy(*new.nodes)])
attempt("child allowed", nested(pair()), nested(pair(value=7)))
attempt("child", nested(pair()), nested(pair(source=HOST)))
attempt("child longer", nested(pair()), nested(longer()))
attempt("body allowed", branching(), branching(value=7))
attempt("body", branching(), branching(source=HOST))
attempt("null", pair(), None)
"""
ARGUMENTS = [Path(shutil.which("tcgd") or "").parents[1] / "lib/libtcgd.so.0"]
PATH = {"PYTHONPATH": Path(__file__).parent}
PREFIX = "CU_GRAPH_EXEC_UPDATE_ERROR_"


def by_name(result):
    answers = [json.loads(line) for line in result.stdout.splitlines()]
    return {answer["name"]: answer for answer in answers}


@pytest.fixture(scope="module")
def cases(module_cuda):
    module_cuda.write(PROGRAM)
    return by_name(module_cuda.python(*ARGUMENTS, env=PATH))


def assert_refused(case, reason, *fragments):
    assert_fields(case, status=-1, result=910, reason=PREFIX + reason, fills=1)
    assert [fragment for fragment in (PREFIX + reason, *fragments) if fragment not in case["text"]] == [], case["text"]


@pytest.mark.parametrize("name", ["allowed", "child allowed", "body allowed"])
def test_an_allowed_change_takes_effect(cases, name):
    assert_fields(cases[name], status=0, result=0, reason=None, fills=7)


def test_an_added_node(cases):
    fragments = "It has 3 nodes, and had 2.", "node 2 is new: memcpy of 32 bytes from device 0 to device 0"
    assert_refused(cases["longer"], "TOPOLOGY_CHANGED", "other nodes or other dependencies", *fragments)
    assert_refused(cases["unknown"], "TOPOLOGY_CHANGED", "was instantiated is not known")


def test_another_type(cases):
    assert_refused(cases["type"], "NODE_TYPE_CHANGED", "names node 1.", "node 1 was memcpy of 32 bytes")
    assert cases["type"]["node"] == 1


def test_another_kind_of_memory_and_not_the_allowed_change_before_it(cases):
    assert_refused(cases["host"], "PARAMETERS_CHANGED", "names node 1.", "`from` was device 0, and is host")
    assert cases["host"]["node"] == 1 and "`value`" not in cases["host"]["text"]


def test_another_dependency(cases):
    assert_refused(cases["edge"], "TOPOLOGY_CHANGED", "it followed node 1, and follows nodes 0, 1")


def test_inside_a_child_graph(cases):
    assert_refused(cases["child"], "PARAMETERS_CHANGED", "The difference: node 1.1 (memcpy", "and is host")
    assert_refused(cases["child longer"], "TOPOLOGY_CHANGED", "node 1.2 is new")


def test_inside_a_conditional_node(cases):
    assert_refused(cases["body"], "PARAMETERS_CHANGED", "The difference may be in a conditional node's body")
    assert re.search(r"names (a node in the body of a conditional node \(memcpy|node 1 \(cond)", cases["body"]["text"])


def test_a_capture_that_gave_no_graph(cases):
    assert_fields(cases["null"], status=-1, result=0, reason=None)
    assert "its capture has not ended" in cases["null"]["text"]


def test_a_refusal_fires_break_graph(module_cuda, cases):
    result = module_cuda.run("break graph", args=ARGUMENTS, env=PATH)
    assert result.stop["reason"] == "graph" and list(by_name(result)) == ["allowed"]
    assert_fields(result.stop["hazard"], kind="update-failed", text=cases["longer"]["text"], change_count=1)
    assert "node 2 is new: memcpy" in result.stderr
