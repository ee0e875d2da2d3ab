#include "runtime/bundle/part_log.h"

#include <string.h>

struct tcgd_error *tcgd_part_log_open(const char *bundle, const char *part, struct tcgd_part_log **log)
{
	struct tcgd_part_log *opened = calloc(1, sizeof(*opened));
	bool made = opened && (opened->probes = json_object()) && (opened->modules = json_array()) &&
		    (opened->models = json_object()) && (opened->hidden = json_object()) &&
		    (opened->with_ops = json_object()) && (opened->libraries = json_object()) &&
		    (opened->shards = json_array());
	struct tcgd_error *error = made ? tcgd_reader_open(bundle, part, &opened->reader) : tcgd_error_memory();
	if (error) {
		tcgd_part_log_close(opened);
		return error;
	}
	opened->manifest = tcgd_reader_manifest(opened->reader);
	opened->whole_through = -1;
	*log = opened;
	return NULL;
}

void tcgd_part_log_close(struct tcgd_part_log *log)
{
	if (!log)
		return;
	json_t *owned[] = { log->probes,   log->modules,   log->models, log->hidden,
			    log->with_ops, log->libraries, log->shards };
	for (size_t i = 0; i < TCGD_LENGTH(owned); i++)
		json_decref(owned[i]);
	tcgd_reader_close(log->reader);
	free(log->steps);
	free(log);
}

/* Each of these returns false if out of memory. */

static bool note_probe(struct tcgd_part_log *log, const struct tcgd_record *record)
{
	const char *name = tcgd_reader_probe_name(log->reader, record->probe);
	size_t length;
	enum tcgd_role role = tcgd_name_role(name, &length);
	log->leaves_out |= record->excluded;
	log->trains |= role == TCGD_ROLE_GRAD;
	return !json_object_set_new_nocheck(log->probes, name, json_boolean(record->excluded)) &&
	       (role != TCGD_ROLE_OP || !json_object_setn_new_nocheck(log->with_ops, name, length, json_null()));
}

static bool note_state(struct tcgd_part_log *log, const json_t *state)
{
	json_t *module = json_object_get(state, "module");
	if (json_object_get(state, "shard"))
		return !json_array_append(log->shards, json_object_get(state, "shard"));
	if (json_object_get(state, "hidden"))
		return !json_object_set_new(log->hidden, tcgd_json_get_text(state, "hidden"), json_null());
	if (json_is_object(json_object_get(state, "libraries")))
		return !json_object_update(log->libraries, json_object_get(state, "libraries"));
	bool is_model = json_integer_value(json_object_get(module, "flags")) & TCGD_SITE_MODEL;
	if (is_model && json_object_set_new(log->models, tcgd_json_get_text(module, "path"), json_null()))
		return false;
	return !module || !json_array_append(log->modules, module);
}

static bool note_step(struct tcgd_part_log *log, const struct tcgd_record *record)
{
	int64_t ended = record->step - (record->kind != TCGD_RECORD_STEP_END);
	log->whole_through = ended > log->whole_through ? ended : log->whole_through;
	if (!log->step_count || log->steps[log->step_count - 1].number < (uint64_t)record->step) {
		if (!tcgd_array_extend(&log->steps, log->step_count, sizeof(*log->steps)))
			return false;
		log->steps[log->step_count++] =
			(struct tcgd_part_log_step){ (uint64_t)record->step, log->next_step_offset };
	}
	log->next_step_offset = log->furthest_offset;
	return true;
}

struct tcgd_error *tcgd_part_log_next(struct tcgd_part_log *log, struct tcgd_record *record)
{
	struct tcgd_error *error = tcgd_reader_next(log->reader, record);
	if (error || record->kind == TCGD_RECORD_NONE)
		return error;
	bool is_new = record->offset >= log->furthest_offset, noted = true;
	if (is_new)
		log->furthest_offset = tcgd_reader_offset(log->reader);
	if (record->kind == TCGD_RECORD_PROBE)
		noted = note_probe(log, record);
	else if (is_new && record->kind == TCGD_RECORD_STATE)
		noted = note_state(log, record->json);
	else if (is_new && (record->kind == TCGD_RECORD_OBSERVATION || record->kind == TCGD_RECORD_STEP_END))
		noted = note_step(log, record);
	return noted ? NULL : tcgd_error_memory();
}

void tcgd_part_log_seek(struct tcgd_part_log *log, int64_t step)
{
	size_t index = TCGD_LOWER_BOUND(log->steps, log->step_count, step < 0 ? 0 : (uint64_t)step);
	tcgd_reader_seek(log->reader, index < log->step_count ? log->steps[index].offset : log->next_step_offset);
}

struct tcgd_error *tcgd_part_log_next_in(struct tcgd_part_log *log, int64_t step, struct tcgd_record *record)
{
	struct tcgd_error *error;
	while (!(error = tcgd_part_log_next(log, record)) && record->kind != TCGD_RECORD_NONE) {
		if (record->kind == TCGD_RECORD_OBSERVATION && record->step == step)
			return NULL;
		if ((record->kind == TCGD_RECORD_OBSERVATION || record->kind == TCGD_RECORD_STEP_END) &&
		    record->step >= step)
			break;
	}
	record->kind = TCGD_RECORD_NONE;
	return error;
}

bool tcgd_part_log_matches(const struct tcgd_part_log *log, const char *pattern, const char *name)
{
	size_t model = strcspn(name, ".:");
	return tcgd_pattern_matches(pattern, name) ||
	       (log && model && name[model] && json_object_getn(log->models, name, model) &&
		tcgd_pattern_matches(pattern, name + model + (name[model] == '.')));
}

bool tcgd_part_log_would_hold(const struct tcgd_part_log *log, const char *name)
{
	size_t length;
	enum tcgd_role role = tcgd_name_role(name, &length);
	const json_t *left_out = json_object_get(log->probes, name);
	if (left_out ? json_is_true(left_out)
		     : !tcgd_part_log_matches(log, tcgd_json_get_text(log->manifest, "pattern"), name))
		return false;
	if (role == TCGD_ROLE_OP || role == TCGD_ROLE_GRAD_OP)
		return json_object_getn(log->with_ops, name, length);
	return role != TCGD_ROLE_ATTR && !json_object_getn(log->hidden, name, length);
}
