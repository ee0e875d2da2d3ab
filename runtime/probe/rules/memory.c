#include "runtime/probe/rules/memory.h"

#include <math.h>

#include "kernels/variables.h"
#include "runtime/base/allocator.h"
#include "runtime/probe/reference/recording.h"
#include "runtime/probe/state/rules.h"
#include "runtime/probe/stop/hit.h"

/** Once the slots are all taken, or hold this many bytes, points at steps make way, down to STEP_SLOTS of them. */
#define ROOM (64 << 20)
#define STEP_SLOTS 16
/** Devices beyond these are recorded, but no rule sees them. */
#define JUDGED_DEVICES 64

static struct {
	uint64_t serial;
	int64_t step; /* of the last point at a step */
	struct memory_slot {
		uint64_t serial, offset, room;
		int kind;
	} slots[TCGD_MEMORY_SLOTS];
	uint64_t known;                               /* a bit for each device that has: */
	struct memory_facts previous[JUDGED_DEVICES]; /* its facts at that point */
} watch;

static void reset(struct runtime *runtime)
{
	if (runtime->board.header)
		runtime->board.header->marks_taken = runtime->board.header->memory_answered = 0;
	else
		memset(&watch, 0, sizeof(watch));
	watch.known = 0;
	watch.step = runtime->steps.step;
}

const struct feature tcgd_memory_feature = { .reset = reset };

static bool follows_steps(const struct runtime *runtime)
{
	const struct tcgd_config *config = &runtime->config;
	return runtime->awake &&
	       (config->memory.history > TCGD_HISTORY_OFF || (config->record.memory && tcgd_recording_is_wanted()) ||
		tcgd_rules_of_kind(runtime, TCGD_RULE_MEMORY));
}

static bool has_mark_due(const struct runtime *runtime)
{
	return runtime->awake && runtime->board.header->marks_taken < runtime->config.memory.marks;
}

static bool has_query_due(const struct runtime *runtime)
{
	return runtime->awake && runtime->board.header->memory_answered != runtime->config.memory.queries;
}

bool tcgd_memory_is_wanted(const struct runtime *runtime)
{
	return follows_steps(runtime) || has_mark_due(runtime) || has_query_due(runtime) ||
	       tcgd_rules_of_kind(runtime, TCGD_RULE_OOM);
}

int tcgd_hook_memory_history(void)
{
	LOCK_RUNTIME(runtime);
	return runtime->awake ? (int)tcgd_config_history(&runtime->config) : TCGD_HISTORY_OFF;
}

bool tcgd_hook_memory_is_followed(void)
{
	LOCK_RUNTIME(runtime);
	return follows_steps(runtime);
}

int tcgd_hook_memory_due(char *label)
{
	LOCK_RUNTIME(runtime);
	const struct tcgd_memory_request *request = &runtime->config.memory;
	struct tcgd_board_header *header = runtime->board.header;
	if (has_mark_due(runtime)) {
		if (request->marks - header->marks_taken > TCGD_MARK_QUEUE)
			header->marks_taken = request->marks - TCGD_MARK_QUEUE;
		snprintf(label, TCGD_LABEL_SIZE, "%.*s", TCGD_LABEL_SIZE - 1,
			 request->labels[header->marks_taken++ % TCGD_MARK_QUEUE]);
		return TCGD_HOOK_POINT_MARK;
	}
	bool has_stepped = watch.step != runtime->steps.step;
	watch.step = runtime->steps.step;
	if (has_stepped && follows_steps(runtime)) {
		snprintf(label, TCGD_LABEL_SIZE, "step %jd", (intmax_t)runtime->steps.step);
		return TCGD_HOOK_POINT_STEP;
	}
	snprintf(label, TCGD_LABEL_SIZE, "now");
	return has_query_due(runtime) ? TCGD_HOOK_POINT_QUERY : -1;
}

static bool is_transient(int kind)
{
	return kind == TCGD_HOOK_POINT_STOP || kind == TCGD_HOOK_POINT_QUERY;
}

static size_t choose_slot(int kind)
{
	size_t oldest = 1, oldest_step = 0, steps = 0, room = 0;
	for (size_t i = 1; i < TCGD_MEMORY_SLOTS; i++) {
		const struct memory_slot *slot = &watch.slots[i];
		room += slot->room;
		oldest = slot->serial < watch.slots[oldest].serial ? i : oldest;
		if (slot->serial && slot->kind == TCGD_HOOK_POINT_STEP &&
		    (!steps++ || slot->serial < watch.slots[oldest_step].serial))
			oldest_step = i;
	}
	bool is_full = watch.slots[oldest].serial || room > ROOM;
	return is_transient(kind) ? 0 : is_full && steps >= STEP_SLOTS ? oldest_step : oldest;
}

static struct tcgd_error *publish(struct runtime *runtime, int kind, const void *bytes, size_t size)
{
	size_t index = choose_slot(kind);
	struct memory_slot *slot = &watch.slots[index];
	if (size > slot->room) {
		uint64_t offset, room = size + size / 2;
		struct tcgd_error *error = tcgd_board_append(&runtime->board, TCGD_ENTRY_EVIDENCE,
							     sizeof(struct tcgd_entry) + room, &offset);
		if (error)
			return tcgd_error_wrap(error, "cannot keep a point of the allocator's state");
		tcgd_board_publish(&runtime->board);
		*slot = (struct memory_slot){ .offset = offset + sizeof(struct tcgd_entry), .room = room };
	}
	struct tcgd_memory_slot *shared = &runtime->board.header->memory[index];
	atomic_store(&shared->serial, 0);
	atomic_thread_fence(memory_order_release);
	memcpy(tcgd_board_at(&runtime->board, slot->offset), bytes, size);
	shared->offset = slot->offset;
	shared->size = size;
	slot->kind = kind;
	atomic_store(&shared->serial, slot->serial = ++watch.serial);
	return NULL;
}

void tcgd_hook_memory_point(int kind, const void *bytes, int64_t size)
{
	LOCK_RUNTIME(runtime);
	struct hit *hit = tcgd_hit_current();
	if (!runtime->board.header)
		return;
	tcgd_runtime_fail(runtime, publish(runtime, kind, bytes, (size_t)size));
	if (kind == TCGD_HOOK_POINT_STOP && hit)
		hit->has_address = hit->data && !hit->later && hit->device >= 0;
	if (!is_transient(kind) && runtime->awake && runtime->config.record.memory)
		tcgd_recording_add_memory(runtime, bytes, (size_t)size);
	runtime->board.header->memory_answered = runtime->config.memory.queries;
}

static bool open_stop(struct runtime *runtime, uint64_t fired, int device)
{
	struct hit *hit = fired ? tcgd_hit_open(runtime, NULL, NULL, fired) : NULL;
	if (!hit)
		return false;
	hit->step = runtime->steps.step;
	hit->device = device;
	return true;
}

bool tcgd_hook_memory_oom(int device)
{
	LOCK_RUNTIME(runtime);
	uint64_t rules = tcgd_rules_of_kind(runtime, TCGD_RULE_OOM);
	tcgd_rules_count_judged(runtime, rules);
	return open_stop(runtime, tcgd_rules_count_hits(runtime, rules), device);
}

/** Measure one device's part of the table that memory.h describes, and move past it. */
static struct memory_facts measure(const int64_t **at)
{
	const int64_t *device = *at, *row = device + 4;
	struct memory_metrics metrics = { 0 };
	int64_t private = 0;
	for (int64_t i = 0; i < device[3]; i++) {
		const int64_t *segment = row;
		metrics_add_segment(&metrics, segment[0], segment[1], segment[2], segment[3]);
		private += segment[4] ? segment[0] : 0;
		for (row += 6; row < segment + 6 + 3 * segment[5]; row += 3)
			metrics_add_block(&metrics, row[0], row[1], (enum block_state)row[2]);
	}
	*at = row;
	tcgd_error_free(metrics_complete(&metrics));
	struct memory_facts facts = memory_facts_make(&metrics);
	facts.of[MEMORY_FACT_PRIVATE] = (double)private;
	facts.of[MEMORY_FACT_DEVICE] = (double)device[0];
	facts.of[MEMORY_FACT_FREE] = device[1] < 0 ? NAN : (double)device[1];
	facts.of[MEMORY_FACT_USED] = device[1] < 0 ? NAN : (double)(device[2] - device[1]);
	return facts;
}

/** The facts that a condition asks about. */
static json_t *facts_json(const struct tcgd_cond *cond, const struct memory_facts *facts)
{
	json_t *json = json_object();
	for (const struct tcgd_op *op = cond->ops; op < cond->ops + cond->count; op++)
		if (op->code == TCGD_OP_FIELD && op->number >= 0 && op->number < MEMORY_FACT_COUNT &&
		    !isnan(facts->of[(int)op->number]))
			json_object_set_new(json, memory_metric_names[(int)op->number],
					    json_integer((json_int_t)facts->of[(int)op->number]));
	return json;
}

static uint64_t judge(struct runtime *runtime, const struct memory_facts *now, const struct memory_facts *before)
{
	uint64_t fired = 0;
	FOR_EACH_RULE(i, tcgd_rules_of_kind(runtime, TCGD_RULE_MEMORY)) {
		enum tcgd_truth truth = tcgd_cond_evaluate_variables(&runtime->config.rules[i].rule.cond, now->of,
								     before->of, MEMORY_FACT_COUNT);
		tcgd_rules_count_judged(runtime, truth == TCGD_UNKNOWN ? 0 : RULE_BIT(i));
		fired |= truth == TCGD_TRUE ? RULE_BIT(i) : 0;
	}
	return tcgd_rules_count_hits(runtime, fired);
}

bool tcgd_hook_memory_judge(int kind, const char *label, const int64_t *table, int devices)
{
	LOCK_RUNTIME(runtime);
	bool at_step = kind == TCGD_HOOK_POINT_STEP, opened = false;
	uint64_t known = at_step ? watch.known : 0;
	watch.known = at_step ? 0 : watch.known;
	for (int i = 0; runtime->awake && i < devices; i++) {
		int64_t device = *table;
		struct memory_facts now = measure(&table);
		if (device < 0 || device >= JUDGED_DEVICES)
			continue;
		now.of[MEMORY_FACT_STEP] = (double)runtime->steps.step;
		struct memory_facts before = known >> device & 1 ? watch.previous[device] : memory_facts_make(NULL);
		if (at_step) {
			watch.previous[device] = now;
			watch.known |= (uint64_t)1 << device;
		}
		uint64_t fired = judge(runtime, &now, &before);
		if (opened || !(opened = open_stop(runtime, fired, (int)device)))
			continue;
		struct hit *hit = tcgd_hit_current();
		tcgd_hit_detail(hit, "memory",
				json_pack("{so so so}", "point", tcgd_json_text(label), "values",
					  facts_json(&hit->rule.cond, &now), "previous",
					  facts_json(&hit->rule.cond, &before)));
	}
	return opened;
}
