/* PyTorch's allocator snapshots, as torch.cuda.memory._snapshot() gives them. */
#pragma once

#include "repl/formats/json_data.h"
#include "repl/formats/memory/memory.h"
#include "repl/formats/pickle.h"

/* snapshot_run.c */

/** What a file is instead, if no snapshot starts with these bytes; else NULL. */
const char *snapshot_describe_other(const char *bytes, size_t size);
/** An empty run, for snapshots to be added to. `path` names it in errors. */
struct memory_run *snapshot_run_start(struct memory_store *store, const char *path, const char *name);
/**
 * Add a point from a snapshot, pickled or as JSON. Its events are those of its trace that follow the last point's.
 * A label that the run has already gets a number. `*bytes` is freed, to make room, as soon as it has been parsed.
 */
struct tcgd_error *snapshot_run_add(struct memory_run *run, const char *label, char **bytes, size_t size);
/** The first half of that: it leaves the point without windows or a time. With no label, it has the one in its notes.
 */
struct tcgd_error *snapshot_read_point(struct memory_run *run, const char *label, char **bytes, size_t size,
				       struct memory_point **point);
/** Whether a point's trace shows that it comes from the same process as the point before it, and later. */
bool snapshot_continues(const struct memory_point *point);
/** Move the second of a run's two points into a run of its own. */
struct memory_run *snapshot_run_split(struct memory_run *run, const char *path);

/* snapshot_notes.c */

/** Give a point the devices' samples and the metadata that its notes have, if it has any. */
struct tcgd_error *snapshot_take_notes(struct memory_point *point);
/**
 * Add a point from a probed process, whose traces hold only the events since its last one.
 * @param repeat_as If not null, these are the last point's bytes again, for a point with this label and no events.
 */
struct tcgd_error *snapshot_run_add_noted(struct memory_run *run, const char *repeat_as, char **bytes, size_t size);
/** Drop such a run's points from the first that was taken for a stop or a query. */
void snapshot_run_keep_lasting(struct memory_run *run);

/* snapshot_read.c. Unknown keys are passed over, and a known one of the wrong type is an error. */

/** @param[out] traces The value of "device_traces", or 0. */
struct tcgd_error *snapshot_read_state(struct memory_store *store, struct data *data, uint32_t root,
				       struct memory_state **state, uint32_t *traces);
struct tcgd_error *snapshot_read_event(struct memory_store *store, struct data *data, uint32_t entry,
				       struct memory_event *event);

/* snapshot_write.c */

json_t *snapshot_segment_json(const struct memory_segment *segment);
json_t *snapshot_event_json(const struct memory_event *event);
/** Pickle a point's state, with the unbroken history that leads to it. */
struct tcgd_error *snapshot_write(struct memory_point *point, FILE *file);
