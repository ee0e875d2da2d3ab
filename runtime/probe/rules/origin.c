#include "runtime/probe/rules/origin.h"

#include "runtime/base/text.h"
#include "runtime/probe/device/fetch.h"
#include "runtime/probe/rules/padding.h"
#include "runtime/probe/stop/carry.h"

#define MAX_INPUTS_LISTED 8

enum badness {
	GOOD,
	BAD_NEG_INF,
	BAD_POS_INF,
	BAD_WORST /* NaN, or what the stop's condition objects to */
};

struct producer {
	UT_hash_handle hh;
	int key;
	enum badness badness;
	uint64_t order;  /* of the origin */
	bool deliberate; /* its infinities are a mask's, or came from outside */
	bool old;        /* it is from the step before */
	json_t *origin;
};

/* By key. A rerun has a table of its own, so that it leaves nothing behind for `probe --ops`. */
static struct producer *probed;
static _Thread_local struct producer *rerun_producers;
static _Thread_local const struct hit *rerun_hit;

/** The operation that this thread is in. */
static _Thread_local struct {
	char op[4096];
	bool deliberate;
	json_t *inputs;
	bool has_input[BAD_WORST + 1];
	bool has_foreign_inf;        /* an input has +Inf that no operation here made */
	int earliest[BAD_WORST + 1]; /* the key of the input with the earliest origin, or 0 */
} current;

static void producer_free(struct producer *producer)
{
	json_decref(producer->origin);
	free(producer);
}

static struct producer **table(void)
{
	return rerun_hit ? &rerun_producers : &probed;
}

static void forget(struct producer *producer)
{
	HASH_DEL(*table(), producer);
	producer_free(producer);
}

/** An origin outlives its step by one, since a step's input is often made before that step begins. */
static bool end_step(struct runtime *runtime, uint64_t turn)
{
	(void)runtime, (void)turn;
	for (struct producer *producer = probed, *next; producer; producer = next) {
		next = producer->hh.next;
		if (producer->old)
			forget(producer);
		else
			producer->old = true;
	}
	return false;
}

static void reset(struct runtime *runtime)
{
	(void)runtime;
	TCGD_HASH_RELEASE(probed, producer_free);
}

const struct feature tcgd_origin_feature = { .end_step = end_step, .reset = reset };

void tcgd_origin_follow(const struct hit *hit)
{
	TCGD_HASH_RELEASE(rerun_producers, producer_free);
	json_decref(current.inputs);
	current.inputs = NULL;
	rerun_hit = hit;
}

static struct producer *find(int key)
{
	struct producer *producer;
	HASH_FIND_INT(*table(), &key, producer);
	return producer;
}

static bool judges_by_condition(const struct hit *hit)
{
	return hit && hit->rule.cond.count && (hit->kind == TCGD_RULE_WATCH || hit->kind == TCGD_RULE_CHECK);
}

static enum badness weigh(const struct tcgd_view *view, const struct tcgd_digest *digest)
{
	const struct hit *hit = rerun_hit;
	const struct tcgd_summary *summary = &digest->summary;
	if (tcgd_padding_holds(hit, view, summary))
		return GOOD;
	if (!judges_by_condition(hit))
		return summary->nan       ? BAD_WORST
		       : summary->pos_inf ? BAD_POS_INF
		       : summary->neg_inf ? BAD_NEG_INF
					  : GOOD;
	const struct tcgd_situation situation = { .facts = { { summary, hit->step, hit->observation.call, 0,
							       hit->rank } } };
	bool comparable = tcgd_dtype_is_exact(view->dtype) == tcgd_dtype_is_exact(hit->observation.dtype);
	return comparable && tcgd_rule_judge(&hit->rule, &situation) == TCGD_HIT ? BAD_WORST : GOOD;
}

/** An input or a result. In a rerun, only what answers to the rule's slice counts. */
struct operand {
	struct fetched whole;
	enum badness badness;
	bool is_sliced;
	int64_t first_in_slice; /* its first NaN or Inf there, as an index in the whole; or -1 */
};

static void operand_clear(struct operand *operand)
{
	tcgd_fetched_clear(&operand->whole);
}

static bool examine(struct runtime *runtime, const struct tcgd_hook_tensor *tensor, struct operand *operand)
{
	TCGD_CLEANUP(tcgd_fetched_clear) struct fetched part = { .job = NULL };
	struct tcgd_window window;
	if (!tcgd_tensor_fetch(runtime, tensor, TCGD_PART_STATS, 0, &operand->whole))
		return false;
	operand->is_sliced = tcgd_slice_carry(runtime, rerun_hit, tensor, &window, &part);
	const struct fetched *judged = operand->is_sliced ? &part : &operand->whole;
	operand->badness = weigh(&judged->view, &judged->digest);
	if (operand->is_sliced && tcgd_count_bad(&part.digest.summary, TCGD_ALLOW_NOTHING, &operand->first_in_slice))
		operand->first_in_slice =
			tcgd_window_locate(&window, operand->whole.view.sizes, operand->first_in_slice);
	return true;
}

static json_t *describe(const struct operand *operand)
{
	const struct tcgd_view *view = &operand->whole.view;
	return json_pack("{ss so so}", "dtype", tcgd_dtype_name(view->dtype), "shape",
			 tcgd_shape_json(view->sizes, view->ndim), "stats",
			 tcgd_summary_json(&operand->whole.digest.summary, view->dtype));
}

void tcgd_hook_op_begin(const char *op, int deliberate)
{
	LOCK_RUNTIME(runtime);
	json_decref(current.inputs);
	memset(current.has_input, 0, sizeof(current.has_input));
	memset(current.earliest, 0, sizeof(current.earliest));
	current.inputs = json_array();
	current.deliberate = deliberate;
	current.has_foreign_inf = false;
	tcgd_runtime_fail(runtime, tcgd_text_copy(current.op, sizeof(current.op), op)
					   ? NULL
					   : tcgd_error_new("an operation's description is too long"));
}

static bool comes_before(const struct producer *a, const struct producer *b)
{
	return a->deliberate != b->deliberate ? b->deliberate : a->order < b->order;
}

bool tcgd_hook_op_input(int key, const struct tcgd_hook_tensor *tensor)
{
	LOCK_RUNTIME(runtime);
	TCGD_CLEANUP(operand_clear) struct operand operand = { .badness = GOOD };
	if (!examine(runtime, tensor, &operand))
		return false;
	enum badness badness = operand.badness;
	const struct producer *producer = badness ? find(key) : NULL;
	current.has_input[badness] = true;
	current.has_foreign_inf |=
		badness == BAD_POS_INF && (!producer || tcgd_json_get_bool(producer->origin, "inherited"));
	bool has_origin = producer && producer->badness >= badness;
	if (has_origin) {
		const struct producer *earliest = find(current.earliest[badness]);
		if (!earliest || comes_before(producer, earliest))
			current.earliest[badness] = key;
	}
	if (json_array_size(current.inputs) < MAX_INPUTS_LISTED) {
		json_t *input = describe(&operand);
		if (has_origin)
			json_object_set(input, "from", json_object_get(producer->origin, "op"));
		json_array_append_new(current.inputs, input);
	}
	return badness && !has_origin;
}

/** An accidental infinity is to blame for the NaN, or the other infinity, that it turns into. A mask is not. */
static const struct producer *find_accident(void)
{
	const struct producer *positive = find(current.earliest[BAD_POS_INF]);
	const struct producer *negative = find(current.earliest[BAD_NEG_INF]);
	const struct producer *first =
		!positive || (negative && comes_before(negative, positive)) ? negative : positive;
	return first && !first->deliberate ? first : NULL;
}

/** Fill in the origin of a result of the current operation. @return Whether that operation is the origin. */
static bool trace(struct producer *made, const struct operand *result)
{
	static uint64_t order;
	enum badness badness = made->badness;
	bool worsened = badness == BAD_WORST && !current.has_input[BAD_WORST];
	const struct producer *source = !badness                     ? NULL
					: current.has_input[badness] ? find(current.earliest[badness])
								     : find_accident();
	made->deliberate = badness != BAD_WORST &&
			   (source ? source->deliberate : current.deliberate || current.has_input[badness]);
	json_t *op = source && !worsened ? NULL : tcgd_json_load(current.op);
	made->order = source ? source->order : ++order;
	if (!source) {
		made->origin = json_pack("{so? so sO? sb sb}", "op", op, "result", describe(result), "inputs",
					 current.inputs, "bad", badness != GOOD, "inherited",
					 badness && (current.has_input[badness] || current.has_foreign_inf));
		if (result->is_sliced)
			json_object_set_new(made->origin, "first_in_slice", json_integer(result->first_in_slice));
	} else if (worsened) {
		made->origin = json_copy(source->origin);
		json_object_set_new(made->origin, "then", op);
	} else {
		made->origin = json_incref(source->origin);
	}
	return !source;
}

bool tcgd_hook_op_result(int key, const struct tcgd_hook_tensor *tensor)
{
	LOCK_RUNTIME(runtime);
	TCGD_CLEANUP(operand_clear) struct operand operand = { .badness = GOOD };
	if (!examine(runtime, tensor, &operand))
		return false;
	struct producer made = { .badness = operand.badness }, *producer = find(key);
	if (producer && producer->old && producer->badness > made.badness) {
		forget(producer);
		producer = NULL;
	}
	/* A better result may have been written to only a part of the storage. */
	if ((!made.badness && !rerun_hit) || (producer && producer->badness > made.badness))
		return false;
	bool is_origin = trace(&made, &operand);
	if (!producer && (producer = calloc(1, sizeof(*producer)))) {
		producer->key = key;
		HASH_ADD_INT(*table(), key, producer);
	}
	if (!producer || !producer->hh.tbl) {
		free(producer);
		json_decref(made.origin);
		tcgd_runtime_fail(runtime, tcgd_error_memory());
		return false;
	}
	json_decref(producer->origin);
	producer->origin = made.origin;
	producer->badness = made.badness;
	producer->order = made.order;
	producer->deliberate = made.deliberate;
	producer->old = false;
	return is_origin && made.badness;
}

json_t *tcgd_origin_describe(int key, bool only_bad)
{
	const struct producer *producer = find(key);
	return producer && (producer->badness || !only_bad) ? json_incref(producer->origin) : NULL;
}

void tcgd_hook_op_blame(int key)
{
	LOCK_RUNTIME(runtime);
	struct hit *hit = tcgd_hit_current();
	/* These origins were traced before there was a hit, and so without its slice. */
	if (hit && hit->kind == TCGD_RULE_NONFINITE && !hit->rule.slice.count && !hit->origin)
		hit->origin = tcgd_origin_describe(key, true);
}
