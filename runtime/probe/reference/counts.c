#include "runtime/probe/reference/counts.h"

#include "runtime/base/text.h"

void tcgd_counts_clear(struct pair_counts *counts)
{
	json_decref(counts->offsets);
	free(counts->tentative);
}

/** @return Its offset, or 0 if there is no room, which has been reported. */
static uint64_t add_entry(struct runtime *runtime, const struct count_row *row)
{
	size_t length = strlen(row->probe), size = length + strlen(row->partner) + 1;
	uint64_t offset;
	if (tcgd_runtime_fail(runtime, tcgd_board_append(&runtime->board, TCGD_ENTRY_PAIR,
							 sizeof(struct tcgd_pair_entry) + size, &offset)))
		return 0;
	struct tcgd_pair_entry *entry = tcgd_board_at(&runtime->board, offset);
	entry->session = runtime->board.header->session;
	entry->serial = runtime->config.reference.serial;
	entry->basis = (uint16_t)row->link.basis;
	entry->form = (uint16_t)row->link.form;
	entry->probe_length = (uint32_t)length;
	snprintf(entry->names, size, "%s%s", row->probe, row->partner);
	tcgd_board_publish(&runtime->board);
	return offset;
}

static uint64_t find_entry(struct runtime *runtime, struct pair_counts *counts, const struct count_row *row)
{
	if (tcgd_link_is_plain(row->link) && strcmp(row->probe, row->partner) == 0)
		return counts->plain_offset =
			       counts->plain_offset ?: add_entry(runtime, &(struct count_row){ "", "", row->link, 0 });
	TCGD_AUTO_FREE char *key =
		tcgd_text_format("%d %d %s\n%s", row->link.basis, row->link.form, row->probe, row->partner);
	uint64_t offset = key ? (uint64_t)json_integer_value(json_object_get(counts->offsets, key)) : 0;
	if (offset || (key && !(offset = add_entry(runtime, row))))
		return offset;
	counts->offsets = counts->offsets ?: json_object();
	if (!key || json_object_set_new_nocheck(counts->offsets, key, json_integer((json_int_t)offset)))
		tcgd_runtime_fail(runtime, tcgd_error_memory());
	return offset;
}

static void count(struct runtime *runtime, struct pair_counts *counts, const struct count_row *row)
{
	uint64_t offset = find_entry(runtime, counts, row);
	if (offset)
		((struct tcgd_pair_entry *)tcgd_board_at(&runtime->board, offset))->count++;
	bool is_compared = row->link.basis != TCGD_ONLY_IN_RUN && row->link.basis != TCGD_BY_STATISTICS;
	if (!is_compared && !(runtime->config.reference.flags & TCGD_REFERENCE_STRICT) &&
	    !tcgd_needs_partner(row->probe))
		tcgd_unchecked_note(runtime, runtime->step);
	if (row->link.basis == TCGD_ONLY_IN_RUN)
		counts->alone[counts->alone_count++ % LONE_SUSPECTS] = *row;
}

void tcgd_counts_add(struct runtime *runtime, struct pair_counts *counts, struct count_row row, bool is_tentative)
{
	row.order = ++counts->order;
	if (!is_tentative)
		count(runtime, counts, &row);
	else if (tcgd_array_extend(&counts->tentative, counts->tentative_count, sizeof(row)))
		counts->tentative[counts->tentative_count++] = row;
	else
		tcgd_runtime_fail(runtime, tcgd_error_memory());
}

void tcgd_counts_settle(struct runtime *runtime, struct pair_counts *counts, const struct tcgd_news *news)
{
	for (size_t i = 0; !news->excused && i < counts->tentative_count; i++) {
		const struct count_row *row = &counts->tentative[i];
		count(runtime, counts,
		      news->dismissed ? &(struct count_row){ row->probe, "", { .basis = TCGD_ONLY_IN_RUN }, row->order }
				      : row);
	}
	free(counts->tentative);
	counts->tentative = NULL;
	counts->tentative_count = 0;
}
