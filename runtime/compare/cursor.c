#include "runtime/compare/cursor.h"

#include <string.h>

#include "runtime/base/renaming.h"

/** @return False if out of memory. */
static bool rename_entries(struct tcgd_cursor *cursor)
{
	cursor->renamed = cursor->renamed ?: json_object();
	for (size_t i = 0; i < cursor->outline.count; i++) {
		struct tcgd_outline_entry *entry = &cursor->outline.entries[i];
		TCGD_AUTO_FREE char *name = NULL;
		if (!json_object_get(cursor->renamed, entry->label) &&
		    (!(name = tcgd_renaming_apply(cursor->names, entry->label)) ||
		     json_object_set_new_nocheck(cursor->renamed, entry->label, json_string_nocheck(name))))
			return false;
		const char *renamed = json_string_value(json_object_get(cursor->renamed, entry->label));
		entry->name = strcmp(renamed, entry->label) == 0 ? entry->label : renamed;
	}
	return true;
}

static struct tcgd_error *load_recorded(struct tcgd_cursor *cursor)
{
	struct tcgd_part_log *log = cursor->log;
	struct tcgd_record record;
	struct tcgd_error *error;
	tcgd_part_log_seek(log, cursor->step);
	while (!(error = tcgd_part_log_next_in(log, cursor->step, &record)) && record.kind != TCGD_RECORD_NONE)
		if (!tcgd_outline_add(&cursor->outline, tcgd_reader_probe_name(log->reader, record.probe),
				      &record.observation, record.offset))
			return tcgd_error_memory();
	cursor->whole = log->whole_through >= cursor->step;
	return error || !cursor->names || rename_entries(cursor) ? error : tcgd_error_memory();
}

/* An observation takes 15 times the memory of its entry, so it is read again when it is needed. */
static struct tcgd_error *fetch_recorded(struct tcgd_cursor *cursor, uint64_t location,
					 struct tcgd_observation *observation)
{
	struct tcgd_record record;
	tcgd_reader_seek(cursor->log->reader, location);
	struct tcgd_error *error = tcgd_reader_next(cursor->log->reader, &record);
	if (error || record.kind != TCGD_RECORD_OBSERVATION)
		return error ? error : tcgd_error_new("the recording has changed while it was read");
	*observation = record.observation;
	return NULL;
}

struct tcgd_error *tcgd_cursor_open(const char *bundle, const char *part, struct tcgd_cursor *cursor)
{
	json_auto_t *manifest = NULL;
	struct tcgd_error *error = tcgd_bundle_inspect(bundle, &manifest);
	*cursor = (struct tcgd_cursor){ 0 };
	FOR_EACH_ITEM(i, name, json_object_get(manifest, "parts"))
		if (strcmp(json_string_value(name), part) == 0)
			error = tcgd_part_log_open(bundle, part, &cursor->log);
	/* A saved model is every rank's. */
	if (!error && !cursor->log && json_array_size(json_object_get(manifest, "parts")) == 1) {
		const char *only = json_string_value(json_array_get(json_object_get(manifest, "parts"), 0));
		tcgd_error_free(tcgd_part_log_open(bundle, only, &cursor->log));
		if (cursor->log && !tcgd_json_get_bool(cursor->log->manifest, "start")) {
			tcgd_part_log_close(cursor->log);
			cursor->log = NULL;
		}
	}
	if (cursor->log) {
		cursor->load = load_recorded;
		cursor->fetch = fetch_recorded;
		cursor->partial = tcgd_json_get_bool(cursor->log->manifest, "partial");
		cursor->is_start = tcgd_json_get_bool(cursor->log->manifest, "start");
	}
	return error;
}

void tcgd_cursor_close(struct tcgd_cursor *cursor)
{
	tcgd_outline_clear(&cursor->outline);
	tcgd_part_log_close(cursor->log);
	json_decref(cursor->renamed);
}

struct tcgd_error *tcgd_cursor_go_to(struct tcgd_cursor *cursor, int64_t step)
{
	if (cursor->loaded && cursor->step == step)
		return NULL;
	tcgd_outline_clear(&cursor->outline);
	cursor->step = step;
	cursor->loaded = true;
	cursor->whole = false;
	return cursor->load(cursor);
}

struct tcgd_error *tcgd_cursor_seek(struct tcgd_cursor *cursor, int64_t step, uint64_t sequence)
{
	struct tcgd_error *error = tcgd_cursor_go_to(cursor, step);
	struct tcgd_outline *outline = &cursor->outline;
	tcgd_outline_seek(outline, 0, TCGD_LOWER_BOUND(outline->entries, outline->count, sequence));
	return error;
}

struct tcgd_error *tcgd_cursor_fetch(struct tcgd_cursor *cursor, size_t index, struct tcgd_observation *observation)
{
	return cursor->fetch(cursor, cursor->outline.entries[index].location, observation);
}

/** Whether it is a parameter's gradient, and the step has a backward pass that gave none of those. */
static bool lacks_only_gradients(const struct tcgd_cursor *cursor, const char *name)
{
	size_t length;
	for (size_t i = tcgd_name_role(name, &length) == TCGD_ROLE_GRAD ? cursor->outline.count : 0; i--;) {
		enum tcgd_role role = tcgd_name_role(cursor->outline.entries[i].name, &length);
		if (role == TCGD_ROLE_GRAD || role == TCGD_ROLE_GRAD_IN || role == TCGD_ROLE_GRAD_OUT)
			return role != TCGD_ROLE_GRAD;
	}
	return false;
}

enum tcgd_lookup tcgd_cursor_explain(const struct tcgd_cursor *cursor, const char *name)
{
	const struct tcgd_part_log *log = cursor->log;
	/* In a recording's last step, only what it went on to observe shows that this one was not just cut off. */
	bool went_on = log && tcgd_reader_is_complete(log->reader) &&
		       (cursor->outline.next < cursor->outline.count || lacks_only_gradients(cursor, name));
	if (cursor->is_start)
		return TCGD_LOOKUP_EXCLUDED;
	if (log && cursor->step < tcgd_json_get_int(log->manifest, "first_step"))
		return TCGD_LOOKUP_BEFORE;
	if (log && (!tcgd_part_log_would_hold(log, name) || (cursor->partial && !json_object_get(log->probes, name))))
		return TCGD_LOOKUP_EXCLUDED;
	if (!cursor->whole && !went_on)
		return TCGD_LOOKUP_AFTER;
	return cursor->partial ? TCGD_LOOKUP_EXCLUDED : TCGD_LOOKUP_ABSENT;
}

struct tcgd_error *tcgd_cursor_take(struct tcgd_cursor *cursor, const char *name, int32_t call,
				    enum tcgd_lookup *lookup, size_t *index)
{
	bool searched = tcgd_outline_take(&cursor->outline, name, call, index);
	*lookup = *index == TCGD_NO_INDEX ? tcgd_cursor_explain(cursor, name) : TCGD_LOOKUP_FOUND;
	return searched ? NULL : tcgd_error_memory();
}

struct tcgd_error *tcgd_cursor_has_more(struct tcgd_cursor *cursor, bool *more)
{
	struct tcgd_record record = { .kind = TCGD_RECORD_PROBE };
	struct tcgd_error *error = NULL;
	*more = false;
	for (size_t i = cursor->outline.next; i < cursor->outline.count; i++)
		*more |= cursor->outline.entries[i].state == TCGD_UNTAKEN;
	tcgd_part_log_seek(cursor->log, cursor->step + cursor->loaded);
	while (!*more && record.kind != TCGD_RECORD_NONE && !(error = tcgd_part_log_next(cursor->log, &record)))
		*more = record.kind == TCGD_RECORD_OBSERVATION;
	*more &= !cursor->partial;
	return error;
}
