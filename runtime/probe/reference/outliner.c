#include "runtime/probe/reference/outliner.h"

void tcgd_outliner_clear(struct outliner *outliner)
{
	tcgd_outline_clear(&outliner->outline);
	tcgd_reader_close(outliner->reader);
	json_decref(outliner->left_out);
}

/** @return False if out of memory. */
static bool take(struct outliner *outliner, const struct tcgd_record *record)
{
	if (record->kind != TCGD_RECORD_PROBE && record->kind != TCGD_RECORD_OBSERVATION)
		return true;
	const char *name = tcgd_reader_probe_name(outliner->reader, record->probe);
	if (record->kind == TCGD_RECORD_PROBE)
		return !record->excluded || !json_object_set_new_nocheck(outliner->left_out, name, json_null());
	outliner->end.sequence = record->observation.sequence + 1;
	return record->step < outliner->end.step ||
	       tcgd_outline_add(&outliner->outline, name, &record->observation, outliner->end.offset);
}

struct tcgd_error *tcgd_outliner_read(struct outliner *outliner, const char *bundle, const char *part, int64_t step)
{
	tcgd_outline_clear(&outliner->outline);
	if (!outliner->left_out && !(outliner->left_out = json_object()))
		return tcgd_error_memory();
	struct tcgd_error *error = outliner->reader ? NULL : tcgd_reader_open(bundle, part, &outliner->reader);
	outliner->end.step = step;
	while (!error && !outliner->ended) {
		struct tcgd_record record;
		outliner->end.offset = tcgd_reader_offset(outliner->reader);
		if ((error = tcgd_reader_next(outliner->reader, &record)))
			break;
		bool has_step = record.kind == TCGD_RECORD_OBSERVATION || record.kind == TCGD_RECORD_STEP_END;
		if (has_step && record.step > step)
			tcgd_reader_go_back(outliner->reader, outliner->end.offset);
		if (has_step && (record.step > step || (record.step == step && record.kind == TCGD_RECORD_STEP_END)))
			break;
		outliner->ended = record.kind == TCGD_RECORD_NONE;
		error = take(outliner, &record) ? NULL : tcgd_error_memory();
	}
	if (error)
		return error;
	const char *pattern = tcgd_json_get_text(tcgd_reader_manifest(outliner->reader), "pattern");
	return tcgd_outline_finish(&outliner->outline, pattern, outliner->left_out) ? NULL : tcgd_error_memory();
}

bool tcgd_outliner_is_whole(const struct outliner *outliner)
{
	return !outliner->ended || tcgd_reader_is_complete(outliner->reader);
}

size_t tcgd_outliner_after(const struct outliner *outliner, uint64_t sequence)
{
	size_t low = 0;
	for (size_t high = outliner->outline.count; low < high;) {
		size_t middle = low + (high - low) / 2;
		if (outliner->outline.entries[middle].sequence <= sequence)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

struct tcgd_position tcgd_outliner_position(const struct outliner *outliner, size_t index)
{
	if (index >= outliner->outline.count)
		return outliner->end;
	const struct tcgd_outline_entry *entry = &outliner->outline.entries[index];
	return (struct tcgd_position){ entry->offset, entry->sequence, outliner->end.step };
}
