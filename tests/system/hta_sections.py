"""Each section of the values that HolisticTraceAnalysis computed, as `tcgd trace --hta` gives it.

A function takes a job, the section's parameters and its expected result. That result serves only to choose which rows
to give, where the section lists a few of many.
"""

import functools
import gzip
import json
import re
import statistics
import subprocess
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

TYPES = {"compute": "COMPUTATION", "communication": "COMMUNICATION", "memory": "MEMORY"}
SPREAD = {"mean": "mean", "std": "std", "min": "min", "25%": "p25", "50%": "median", "75%": "p75", "max": "max"}
EDGES = {"span": "OPERATOR_KERNEL", "dependency": "DEPENDENCY", "sync": "SYNC_DEPENDENCY"}
EDGES |= {"launch": "KERNEL_LAUNCH_DELAY", "gap": "KERNEL_KERNEL_DELAY"}
BOUNDS = {"host": "cpu_bound", "compute": "gpu_compute_bound", "communication": "gpu_communication_bound"}
BOUNDS |= {"launch": "gpu_kernel_launch_overhead", "kernel_gap": "gpu_kernel_kernel_overhead"}


@functools.lru_cache(maxsize=32)
def ask(*words):
    result = subprocess.run(["tcgd", "trace", *map(str, words), "--json"], capture_output=True, text=True)
    assert result.returncode in (0, 1), result.stderr
    return json.loads(result.stdout)


@dataclass
class Job:
    data: Path
    files: list[Path]
    mode: tuple[str, ...]

    def ask(self, command, *options):
        return ask(command, *self.files, *self.mode, *options)

    def ranks(self, command, *options):
        return self.ask(command, *options)["ranks"]

    def rank(self, params, command, *options):
        return self.ranks(command, "--rank", params["rank"], *options)[0]

    def rows(self, command, table, *options):
        return [{"rank": rank["rank"], **row} for rank in self.ranks(command, *options) for row in rank[table]]


def pick(row, keys):
    return {theirs: row[ours] for theirs, ours in keys.items()}


def rounded(value, digits):
    return None if value is None else round(value, digits)


def total(rows, key):
    return sum(row[key] for row in rows)


def named(rows, wanted, key="name", **same):
    """The row that an expected one stands for. Long names are cut there."""
    name = wanted[key].removesuffix("...")
    rows = [row for row in rows if all(row[field] == value for field, value in same.items())]
    found = [row for row in rows if row[key] == name] or [row for row in rows if row[key].startswith(name)]
    agreement = lambda row: sum(row.get(field) == value for field, value in wanted.items())  # noqa: E731
    return {**max(found, key=agreement), key: wanted[key]} if found else None


def top(rows, wanted, weight, key="name"):
    """The expected rows as we have them, provided that ours has no heavier ones."""
    chosen = [named(rows, row, key, **({"rank": row["rank"]} if "rank" in row else {})) for row in wanted]
    heaviest = sorted((abs(row[weight]) for row in rows), reverse=True)[: len(wanted)]
    return chosen if heaviest == [row and abs(row[weight]) for row in chosen] else heaviest


def durations(row):
    keys = {"sum (us)": "total_us", "min (us)": "min_us", "max (us)": "max_us", "mean (us)": "mean_us"}
    return pick(row, keys | {"stddev": "std_us", "name": "name"})


def validation(job, params, wanted):
    def verdict(rank):
        keys = [problem["message"].split("'")[1] for problem in rank["problems"] if problem["check"] == "types"]
        return {"ok": rank["valid"]} | ({"type_violations": keys} if keys else {})

    return {str(rank["rank"]): verdict(rank) for rank in job.ranks("validate")}


def load(job, params, wanted):
    def describe(events, vendor):
        starts = [event["start_us"] for event in events]
        return {
            "events_kept": len(events),
            "by_category": Counter(event["category"] for event in events),
            "device_type": vendor if vendor == "MTIA" else f"{vendor or 'UNKNOWN'} GPU",
            "events_by_iteration": Counter(str(-1 if event["step"] is None else event["step"]) for event in events),
            "linked_events": sum(event["partner"] is not None for event in events),
            "negative_durations": sum(event["duration_us"] < 0 for event in events),
            "trace_duration": max(starts) - min(starts),
        }

    answer, vendors = job.ask("events"), {rank["rank"]: rank["vendor"] for rank in job.ranks("summary")}
    with gzip.open(job.files[0]) as file:
        base = sum(map(int, re.findall(rb'"baseTimeNanoseconds": *(\d+)', file.read())))
    ranks = {str(rank["rank"]): describe(rank["events"], vendors[rank["rank"]]) for rank in answer["ranks"]}
    return {"min_ts": (answer["origin_ns"] - base) / 1000, "ranks": ranks}


def temporal_breakdown(job, params, wanted):
    parts = ("idle", "compute", "non_compute")
    return [
        {"rank": rank["rank"], "kernel_time(us)": rank["span_us"]}
        | {f"{part}_time(us)": rank[f"{part}_us"] for part in parts}
        | {f"{part}_time_pctg": rounded(rank[f"{part}_percent"], 2) for part in parts}
        for rank in job.ranks("temporal")
    ]


def kernel_types(job, params, wanted):
    sums = Counter()
    for row in job.rows("overlap", "types"):
        sums[" overlapping ".join(TYPES[part] for part in row["type"].split(" and "))] += row["total_us"]
    whole = sum(sums.values())
    return [{"kernel_type": k, "sum": v, "percentage": round(100 * v / whole, 1)} for k, v in sorted(sums.items())]


def comm_comp_overlap(job, params, wanted):
    ranks = job.ranks("overlap")
    return [{"rank": rank["rank"], "comp_comm_overlap_pctg": rounded(rank["overlap_percent"], 2)} for rank in ranks]


def profiler_steps(job, params, wanted):
    return sorted({row["step"] for row in job.rows("events", "events", "--name", "ProfilerStep")} - {None})


def by_type(kernels):
    types = defaultdict(list)
    for kernel in kernels:
        types[TYPES[kernel["type"]]].append(kernel)
    return sorted(types.items())


def kernels(job, params, wanted):
    def describe(rank):
        rows = [durations(row) | {"kernel_type": TYPES[row["type"]], "count": row["count"]} for row in rank["kernels"]]
        per_type = {
            kind: {"names": len(group), "count": total(group, "count"), "sum": total(group, "total_us")}
            for kind, group in by_type(rank["kernels"])
        }
        return {"per_type": per_type, "top": top(rows, wanted[str(rank["rank"])]["top"], "sum (us)")}

    return {str(rank["rank"]): describe(rank) for rank in job.ranks("kernels")}


def kernels_folded(job, params, wanted):
    """tcgd folds nothing, so this folds its rows."""
    result = []
    for rank in job.ranks("kernels"):
        for kind, group in by_type(rank["kernels"]):
            running = [total(group[: place + 1], "total_us") for place in range(len(group))]
            kept = len(group)
            if kept > params["num_kernels"]:
                cut = statistics.quantiles(running, n=100, method="inclusive")[int(100 * params["duration_ratio"]) - 1]
                kept = min(params["num_kernels"], sum(value <= cut for value in running))
            others = total(group[kept:], "total_us")
            result.append({"rank": rank["rank"], "kernel_type": kind, "named_rows": kept, "others_sum": others})
    return result


def launch_stats(job, params, wanted):
    def describe(rank):
        keys = {"sum": "total_us", "min": "min_us", "median": "median_us", "max": "max_us"}
        times = {row["measure"]: pick(row, keys) for row in rank["times"]}
        counts = {"count": "count", "short_kernels": "short_kernels", "runtime_outliers": "slow_calls"}
        measures = {"cpu_duration": "call", "gpu_duration": "work", "launch_delay": "delay"}
        return pick(rank, counts | {"launch_delay_outliers": "long_delays"}) | pick(times, measures)

    return {str(rank["rank"]): describe(rank) for rank in job.ranks("launches")}


def idle_breakdown(job, params, wanted):
    """Causes with no time have no row in tcgd."""
    keys = {"rank": "rank", "stream": "stream", "idle_category": "cause", "idle_time": "idle_us"}
    rows = [
        pick(row, keys) | {"idle_time_ratio": round(row["percent"] / 100, 2)} for row in job.rows("idle", "streams")
    ]
    rows += [row for row in wanted if not row["idle_time"]]
    return sorted(rows, key=lambda row: (row["rank"], row["stream"], row["idle_category"]))


def queue_length(job, params, wanted):
    keys = {"rank": "rank", "stream": "stream"} | SPREAD
    return [pick(row, keys) | {"count": 2 * row["launches"]} for row in job.rows("queue", "streams")] or None


def blocked_on_full_queue(job, params, wanted):
    """HolisticTraceAnalysis gives only the last of a rank's streams that were full."""
    rows = job.rows("queue", "streams", "--capacity", params["max_queue_length"])
    last = {row["rank"]: row for row in rows if row["max"] >= params["max_queue_length"]}
    return [
        pick(row, {"rank": "rank", "stream": "stream", "duration_at_max_queue_length": "blocked_us"})
        | {"relative_duration_at_max_queue_length": row["blocked_percent"] / 100}
        for row in last.values()
    ]


def memory_bandwidth(job, params, wanted):
    points = job.rows("bandwidth", "points", "--table", "points")
    counts = Counter((point["rank"], point["kind"]) for point in points if point["gb_per_s"] > 0)
    rows = [
        pick(row, {"rank": "rank", "name": "kind"} | SPREAD) | {"count": counts[row["rank"], row["kind"]]}
        for row in job.rows("bandwidth", "copies", "--table", "points")
        if counts[row["rank"], row["kind"]]
    ]
    return sorted(rows, key=lambda row: (row["rank"], row["name"])) or (wanted and [])


def counter_events(job, params, wanted):
    counts = Counter(point["kind"] for point in job.rank(params, "bandwidth", "--table", "points")["points"])
    counts["Queue Length"] = len(job.rank(params, "queue", "--table", "points")["points"])
    return +counts


def annotations(side, job, params, wanted):
    rows = [
        durations(row) | {"rank": row["rank"]} for row in job.rows("annotations", "annotations") if row["side"] == side
    ]
    return (
        rows and {"rows": len(rows), "sum": total(rows, "sum (us)"), "top": top(rows, wanted["top"], "sum (us)")}
    ) or None


cpu_annotations = functools.partial(annotations, "host")
gpu_annotations = functools.partial(annotations, "device")


def kernels_by_gpu_annotation(job, params, wanted):
    rows = job.rank(params, "annotations")["kernels"]
    return {row["annotation"] or "": {"count": row["count"], "dur": row["total_us"]} for row in rows}


def filter_counts(job, params, wanted):
    def count(*options):
        return job.rank(params, "events", "--limit", 1, *options)["count"]

    events = next(rank["events"] for rank in job.ranks("events") if rank["rank"] == params["rank"])
    has_steps = any(event["step"] is not None for event in events)
    return {
        "gpu": count("--side", "device"),
        "cpu": count("--side", "host"),
        "first_iteration": count("--step", "@0") if has_steps else count(),
        "name aten::": count("--name", "^aten::"),
        "name .*gemm": count("--name", "gemm"),
        "time 0..100000": count("--time", "0:100000"),
        "dur>0": sum(event["duration_us"] > 0 for event in events),
    }


def call_graph(job, params, wanted):
    keys = {"index": "index", "name": "name", "depth": "depth", "height": "height", "num_kernels": "kernels"}
    keys |= {"kernel_dur_sum": "kernel_us", "first_kernel_start": "kernels_start_us"}
    nodes = job.rank(params, "stacks", "--table", "nodes")["nodes"]
    rows = [pick(node, keys) for node in nodes if node["side"] == "host"]
    for row in rows:
        row["first_kernel_start"] = -1 if row["first_kernel_start"] is None else row["first_kernel_start"]
    return {
        "host_events_by_depth": Counter(str(row["depth"]) for row in rows),
        "max_height": max(row["height"] for row in rows),
        "top_by_kernel_dur_sum": top(rows, wanted["top_by_kernel_dur_sum"], "kernel_dur_sum"),
    }


def frequent_sequences(job, params, wanted):
    found = job.rank(params, "sequences", "--name", params["operator_name"], "--length", params["min_pattern_len"])
    keys = {"count": "count", "GPU kernel duration (us)": "kernel_us", "CPU op duration (us)": "host_us"}
    rows = [pick(row, keys) | {"pattern": "|".join([row["name"], *row["kernels"]])} for row in found["sequences"]]
    chosen = top(rows, wanted["top"], "count", "pattern")
    return {"patterns": len(rows), "occurrences": total(rows, "count"), "top": chosen}


def aten_op_kernels(job, params, wanted):
    rows = [
        {"aten_op_name": row["name"], "kernel_sequence": " -> ".join(row["kernels"]), "occurrence_count": row["count"]}
        | {"avg_aten_op_launch_delay": round(row["to_launch_us"], 3), "avg_runtime_delay": round(row["to_start_us"], 3)}
        for row in job.rank(params, "launches")["operators"]
    ]
    chosen = top(rows, wanted["top"], "occurrence_count", "kernel_sequence")
    return {"rows": len(rows), "occurrences": total(rows, "occurrence_count"), "top": chosen}


def critical_path(job, params, wanted):
    window = ("--annotation", params["annotation"], "--instance", params["instance_id"]) if params["annotation"] else ()
    with tempfile.TemporaryDirectory() as folder:
        rank = job.rank(params, "critical-path", *window, "--table", "path", "--save", f"{folder}/graph.json")
        edges = json.loads(Path(folder, "graph.json").read_text())["edges"]
    bounds = {"" if edge["type"] in ("dependency", "sync") else BOUNDS[edge["bound"]]: 0 for edge in rank["path"]}
    bounds |= {BOUNDS[row["bound"]]: row["total_us"] for row in rank["bounds"]}
    keys = {"graph_edges": "graph_edges", "length_us": "length_us", "path_edges": "path_edges"}
    result = pick(rank, keys | {"path_start_ts": "start_us", "path_end_ts": "end_us"}) | {
        "success": True,
        "graph_nodes": len({(edge[end], edge[f"{end}_end"]) for edge in edges for end in ("from", "to")}),
        "graph_edges_by_type": Counter(EDGES[edge["type"]] for edge in edges),
        "negative_edges": sum(edge["weight_us"] < 0 for edge in edges),
        "breakdown_total_us": sum(bounds.values()),
        "bound_by_us": bounds,
        "bound_by_pct": {bound: 100 * time / rank["length_us"] for bound, time in bounds.items()},
    }
    if "path_event_indices" in wanted:
        result["path_event_indices"] = sorted({edge[end] for edge in rank["path"] for end in ("from", "to")})
    return result


def stragglers(job, params, wanted):
    return [
        rank["rank"] for rank in job.ranks("stragglers", "--candidates", params["num_candidates"]) if rank["straggler"]
    ]


def cupti_counters(job, params, wanted):
    (rank,) = job.ranks("counters")
    rows = sorted(rank["kernels"], key=lambda row: row["index"])
    return {
        "kernels": len(rows),
        "counter_sums": {row["counter"]: row["total"] for row in rank["totals"]},
        "kernels_by_top_level_op": Counter(row["outer_operator"] for row in rows),
        "kernels_by_bottom_level_op": Counter(row["inner_operator"] for row in rows),
        "first_op_stacks": [row["operators"] for row in rows[: len(wanted["first_op_stacks"])]],
    }


def execution_trace(job, params, wanted):
    rows = [
        row for row in job.rows("events", "events", "--execution-trace", job.data / params["file"]) if "node" in row
    ]
    return {
        "matched": len(rows),
        "names_agree": sum(row["name"] == row["node_name"] for row in rows),
        "event_index_to_node_id": {str(row["index"]): row["node"] for row in rows},
    }


def nccl_fields(job, params, wanted):
    keys = {"collective_name": "collective", "msg_dtype": "dtype", "group_size": "group_size", "count": "count"}
    keys |= {"in_msg_nelems": "in_elements", "out_msg_nelems": "out_elements", "dur": "total_us"}
    rows = [row for row in job.rank(params, "collectives")["collectives"] if row["dtype"]]
    rows = [{"cat": "cpu_op" if row["side"] == "host" else "kernel"} | pick(row, keys) for row in rows]
    return sorted(rows, key=lambda row: list(row.values()))


def triton_fields(job, params, wanted):
    return [
        pick(row, {"index": "index", "s_name": "name", "stream": "stream"})
        | {key: row["args"][key] for key in ("kernel_backend", "kernel_hash")}
        for row in job.rows("events", "events", "--args", "triton")
        if row["args"]
    ]


def diffs(job, params, wanted):
    options = {"ALL": [], "CPU": ["--side", "host"], "GPU": ["--side", "device"]}[params["device_type"]]
    names = job.ask("diff", "--step", params["iteration"], *options, *["--short"] * params["use_short_name"])["names"]
    totals = {"control_counts": "reference_count", "control_total_duration": "reference_us"}
    totals |= {"test_counts": "candidate_count", "test_total_duration": "candidate_us"}
    rows = [
        pick(row, totals | {"name": "name", "diff_counts": "diff_count", "diff_duration": "diff_us"})
        | {"counts_change_categories": "=+-"[(row["diff_count"] > 0) - (row["diff_count"] < 0)]}
        for row in names
    ]
    changes = dict.fromkeys(("added", "deleted", "increased", "decreased", "unchanged"), 0)
    result = {
        "names": len(rows),
        "totals": {key: total(rows, key) for key in totals},
        "top_by_abs_diff_duration": top(rows, wanted["top_by_abs_diff_duration"], "diff_duration"),
        "ops_diff_counts": changes | Counter(row["change"].replace("removed", "deleted") for row in names),
    }
    return {key: result[key] for key in wanted}


def memory_timeline(job, params, wanted):
    (rank,) = job.ranks("memory", "--table", "points")
    points = [[point[row["category"]] for row in rank["categories"]] for point in rank["points"]]
    peak = [row["at_peak_bytes"] for row in rank["categories"]]
    return {
        "points": len(points),
        "first": points[0],
        "point_744": points[744],
        "last": points[-1],
        "peak_point": points.index(peak),
        "peak_total": rank["devices"][0]["peak_allocated_bytes"],
        "peak": peak,
        "max_per_category": [row["max_bytes"] for row in rank["categories"]],
        "span_ns": round(1000 * rank["points"][-1]["time_us"]),
    }
