#include "repl/target/snapshot.h"

#include <string.h>

#include "runtime/base/names.h"

void snapshot_clear(struct snapshot *snapshot)
{
	for (size_t i = 0; i < snapshot->site_count; i++)
		free(snapshot->sites[i].path);
	for (size_t i = 0; i < snapshot->probe_count; i++)
		free(snapshot->probes[i].name);
	for (size_t i = 0; i < snapshot->graph_count; i++)
		free(snapshot->graphs[i].text);
	for (size_t i = 0; i < snapshot->pair_count; i++) {
		free(snapshot->pairs[i].probe);
		free(snapshot->pairs[i].partner);
	}
	free(snapshot->pairs);
	free(snapshot->graphs);
	free(snapshot->sites);
	free(snapshot->probes);
	free(snapshot->recent);
	*snapshot = (struct snapshot){ 0 };
}

struct site_state *snapshot_add_site(struct snapshot *snapshot, const char *path)
{
	struct site_state *site = tcgd_array_extend(&snapshot->sites, snapshot->site_count, sizeof(*site));
	if (!site || !(site->path = strdup(path)))
		return NULL;
	snapshot->site_count++;
	return site;
}

struct probe_state *snapshot_add_probe(struct snapshot *snapshot, const char *name)
{
	struct probe_state *probe = tcgd_array_extend(&snapshot->probes, snapshot->probe_count, sizeof(*probe));
	if (!probe || !(probe->name = strdup(name)))
		return NULL;
	snapshot->probe_count++;
	return probe;
}

struct graph_state *snapshot_find_graph(const struct snapshot *snapshot, uint32_t number)
{
	if (number && number <= snapshot->graph_count && snapshot->graphs[number - 1].number == number)
		return &snapshot->graphs[number - 1];
	for (size_t i = 0; i < snapshot->graph_count; i++)
		if (snapshot->graphs[i].number == number)
			return &snapshot->graphs[i];
	return NULL;
}

struct graph_state *snapshot_add_graph(struct snapshot *snapshot, uint32_t number)
{
	struct graph_state *graph = snapshot_find_graph(snapshot, number);
	if (!graph && (graph = tcgd_array_extend(&snapshot->graphs, snapshot->graph_count, sizeof(*graph)))) {
		graph->number = number;
		snapshot->graph_count++;
	}
	return graph;
}

bool snapshot_matches(const struct snapshot *snapshot, const char *pattern, const char *name)
{
	if (tcgd_pattern_matches(pattern, name))
		return true;
	const char *rest = name + strcspn(name, ".:");
	if (!*rest || !tcgd_pattern_matches(pattern, rest + (*rest == '.')))
		return false;
	for (size_t i = 0; i < snapshot->site_count; i++)
		if ((snapshot->sites[i].flags & TCGD_SITE_MODEL) && tcgd_name_within(name, snapshot->sites[i].path))
			return true;
	return false;
}

bool snapshot_has_match(const struct snapshot *snapshot, const char *pattern)
{
	for (size_t i = 0; i < snapshot->probe_count; i++)
		if (snapshot_matches(snapshot, pattern, snapshot->probes[i].name))
			return true;
	return false;
}

const struct probe_state *snapshot_find_probe(const struct snapshot *snapshot, const char *name)
{
	for (size_t i = 0; i < snapshot->probe_count; i++)
		if (strcmp(snapshot->probes[i].name, name) == 0)
			return &snapshot->probes[i];
	return NULL;
}

const struct probe_state *snapshot_last_probe(const struct snapshot *snapshot)
{
	const struct probe_state *last = NULL;
	for (size_t i = 0; i < snapshot->probe_count; i++)
		if (snapshot->probes[i].last.sequence > (last ? last->last.sequence : 0))
			last = &snapshot->probes[i];
	return last;
}

/** An entry's text never changes, so it is copied once. A later entry for the same graph takes its place. */
static bool read_graph(struct snapshot *snapshot, const struct tcgd_graph_entry *entry, uint64_t end)
{
	struct graph_state *graph = snapshot_add_graph(snapshot, entry->number);
	if (graph && end > graph->offset) {
		char *text = strdup(entry->text);
		if (!text)
			return false;
		free(graph->text);
		graph->text = text;
		graph->offset = end;
	}
	if (graph && end == graph->offset) {
		graph->flags = entry->flags;
		graph->replays = entry->replays;
	}
	return graph;
}

static void read_against(struct snapshot *snapshot, const struct tcgd_against_entry *entry)
{
	uint64_t number = (uint64_t)entry->site;
	if (number >= snapshot->site_count)
		return;
	struct site_state *site = &snapshot->sites[number];
	site->own_error = entry->error;
	memcpy(site->obstacle, entry->obstacle, sizeof(site->obstacle) - 1);
}

static bool read_pair(struct snapshot *snapshot, const struct tcgd_board_header *header,
		      const struct tcgd_pair_entry *entry)
{
	if (entry->session != header->session || entry->serial != header->control.config.reference.serial)
		return true;
	struct pair_state *pair = tcgd_array_extend(&snapshot->pairs, snapshot->pair_count, sizeof(*pair));
	if (!pair)
		return false;
	size_t length = strnlen(entry->names, entry->probe_length);
	*pair = (struct pair_state){ strndup(entry->names, length), strdup(entry->names + length), entry->basis,
				     entry->form, entry->count };
	snapshot->pair_count++;
	pair->count = pair->probe && pair->partner ? pair->count : 0;
	return pair->probe && pair->partner;
}

static struct tcgd_error *read_arena(struct snapshot *snapshot, const struct tcgd_board *board)
{
	for (uint64_t offset = 0;;) {
		const struct tcgd_entry *entry;
		const char *name;
		struct tcgd_error *error = tcgd_board_next_entry(board, &offset, &entry, &name);
		if (error || !entry)
			return error;
		if (name && entry->kind == TCGD_ENTRY_SITE) {
			const struct tcgd_site_entry *stored = (const void *)entry;
			struct site_state *site = snapshot_add_site(snapshot, name);
			if (!site)
				return tcgd_error_memory();
			*site = (struct site_state){ .path = site->path,
						     .parent = stored->parent,
						     .flags = stored->flags,
						     .calls = stored->calls };
		} else if (name && entry->kind == TCGD_ENTRY_PROBE) {
			struct probe_state *probe = snapshot_add_probe(snapshot, name);
			if (!probe)
				return tcgd_error_memory();
			tcgd_board_read_probe((const void *)entry, &probe->counters, &probe->last);
			probe->last.probe = (uint32_t)snapshot->probe_count - 1;
			for (int gap = TCGD_GAP_COUNTERS; gap < TCGD_GAP_COUNT; gap++)
				snapshot->gaps[gap] += probe->counters.gaps >> gap & 1;
		} else if (entry->kind == TCGD_ENTRY_NOTE && entry->size >= sizeof(struct tcgd_note_entry)) {
			const struct tcgd_note_entry *note = (const void *)entry;
			if (note->session == board->header->session)
				memcpy(snapshot->note, note->text, sizeof(snapshot->note) - 1);
		} else if (entry->kind == TCGD_ENTRY_AGAINST) {
			read_against(snapshot, (const void *)entry);
		} else if ((entry->kind == TCGD_ENTRY_GRAPH && !read_graph(snapshot, (const void *)entry, offset)) ||
			   (entry->kind == TCGD_ENTRY_PAIR &&
			    !read_pair(snapshot, board->header, (const void *)entry))) {
			return tcgd_error_memory();
		}
	}
}

static struct tcgd_error *read_ring(struct snapshot *snapshot, const struct tcgd_board *board)
{
	uint64_t end = atomic_load(&board->header->ring_written);
	uint64_t count = end < TCGD_RING_SIZE ? end : TCGD_RING_SIZE;
	if (!(snapshot->recent = calloc(count + 1, sizeof(*snapshot->recent))))
		return tcgd_error_memory();
	for (uint64_t index = end - count; index != end; index++) {
		struct tcgd_sample *sample = &snapshot->recent[snapshot->recent_count];
		snapshot->recent_count +=
			tcgd_board_read_ring(board, index, sample) && sample->probe < snapshot->probe_count;
	}
	return NULL;
}

struct tcgd_error *snapshot_read_board(struct snapshot *snapshot, const struct tcgd_board *board)
{
	const struct tcgd_board_header *header = board->header;
	struct graph_state *graphs = snapshot->graphs;
	size_t graph_count = snapshot->graph_count;
	snapshot->graphs = NULL;
	snapshot->graph_count = 0;
	snapshot_clear(snapshot);
	*snapshot = (struct snapshot){ .graphs = graphs,
				       .graph_count = graph_count,
				       .pid = header->pid,
				       .rank = header->rank,
				       .world = header->world,
				       .replicas = header->replicas,
				       .awake = header->awake,
				       .late = header->late,
				       .clock = header->clock,
				       .steps = header->steps,
				       .observations = header->observations,
				       .skipped_updates = header->skipped_updates,
				       .finished = header->finished,
				       .reference_left = header->reference_left };
	memcpy(snapshot->gaps, header->gaps, sizeof(header->gaps));
	snapshot->unjudged = header->unjudged;
	if (header->realigned)
		memcpy(snapshot->pairings, header->pairings, sizeof(snapshot->pairings));
	/* Until the process takes up a new debugger's rules, these count another's. */
	if (header->session == header->control.config.session)
		memcpy(snapshot->rules, header->rules, sizeof(snapshot->rules));
	if (header->failures)
		memcpy(snapshot->failure, header->failure, sizeof(snapshot->failure) - 1);
	if (header->failures && !snapshot->failure[0])
		strcpy(snapshot->failure, "the shared memory is damaged");
	struct tcgd_error *error = read_arena(snapshot, board) ?: read_ring(snapshot, board);
	/* Read last, so that no sample is from a later step. */
	snapshot->step = header->step;
	return error;
}
