/*
 * Following bad values through operations, to the one that first made them.
 *
 * Healthy code makes NaN and then masks it, so the first operation with a bad result need not be to blame. Instead a
 * bad result inherits the origin of its bad inputs, and the stop's tensor is asked for its own.
 */
#include "runtime/base/text.h"
#include "runtime/probe/hit.h"

#define MAX_INPUTS_LISTED 8

enum badness {
	GOOD,
	BAD_NEG_INF,
	BAD_POS_INF,
	BAD_WORST /* NaN, or what the stop's condition objects to */
};

struct maker {
	UT_hash_handle hh;
	int key;
	enum badness badness;
	uint64_t order;  /* of the origin */
	bool deliberate; /* its infinities are a mask's, or came from outside */
	bool old;        /* it is from the step before */
	json_t *origin;
};

/** The operation that this thread is in. */
static _Thread_local struct {
	char op[4096];
	bool deliberate;
	json_t *inputs;
	bool has_input[BAD_WORST + 1];
	bool has_foreign_inf;        /* an input has +Inf that no operation here made */
	int earliest[BAD_WORST + 1]; /* the key of the input with the earliest origin, or 0 */
} current;

static void maker_free(struct maker *maker)
{
	json_decref(maker->origin);
	free(maker);
}

void tcgd_makers_clear(struct maker **makers)
{
	TCGD_HASH_RELEASE(*makers, maker_free);
}

static void forget(struct maker **makers, struct maker *maker)
{
	HASH_DEL(*makers, maker);
	maker_free(maker);
}

void tcgd_makers_end_step(struct maker **makers)
{
	for (struct maker *maker = *makers, *next; maker; maker = next) {
		next = maker->hh.next;
		if (maker->old)
			forget(makers, maker);
		else
			maker->old = true;
	}
}

static struct maker *find(struct maker *makers, int key)
{
	struct maker *maker;
	HASH_FIND_INT(makers, &key, maker);
	return maker;
}

static bool judges_by_condition(const struct hit *hit)
{
	return hit && hit->rule.cond.count && !hit->rule.slice.count &&
	       (hit->kind == TCGD_RULE_WATCH || hit->kind == TCGD_RULE_CHECK);
}

static enum badness weigh(const struct tcgd_view *view, const struct tcgd_digest *digest)
{
	const struct hit *hit = tcgd_inquiry_hit();
	const struct tcgd_summary *summary = &digest->summary;
	if (!judges_by_condition(hit))
		return summary->nan       ? BAD_WORST
		       : summary->pos_inf ? BAD_POS_INF
		       : summary->neg_inf ? BAD_NEG_INF
					  : GOOD;
	const struct tcgd_situation situation = { .facts = { { summary, hit->step, hit->call, 0,
							       tcgd_json_get_int(hit->stop, "rank") } } };
	bool comparable = tcgd_dtype_is_exact(view->dtype) == tcgd_dtype_is_exact(hit->observation.dtype);
	return comparable && tcgd_rule_judge(&hit->rule, &situation) == TCGD_HIT ? BAD_WORST : GOOD;
}

static json_t *describe(const struct tcgd_view *view, const struct tcgd_digest *digest)
{
	return json_pack("{ss so so}", "dtype", tcgd_dtype_name(view->dtype), "shape",
			 tcgd_shape_json(view->sizes, view->ndim), "stats",
			 tcgd_summary_json(&digest->summary, view->dtype));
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

static bool comes_before(const struct maker *a, const struct maker *b)
{
	return a->deliberate != b->deliberate ? b->deliberate : a->order < b->order;
}

void tcgd_hook_op_input(int key, const struct tcgd_hook_tensor *tensor)
{
	LOCK_RUNTIME(runtime);
	TCGD_CLEANUP(tcgd_fetched_clear) struct fetched fetched = { .job = NULL };
	if (!tcgd_tensor_fetch(runtime, tensor, TCGD_PART_STATS, 0, &fetched))
		return;
	struct maker *makers = runtime->makers;
	enum badness badness = weigh(&fetched.view, &fetched.digest);
	const struct maker *maker = badness ? find(makers, key) : NULL;
	current.has_input[badness] = true;
	current.has_foreign_inf |= badness == BAD_POS_INF && (!maker || tcgd_json_get_bool(maker->origin, "inherited"));
	if (maker && maker->badness >= badness) {
		const struct maker *earliest = find(makers, current.earliest[badness]);
		if (!earliest || comes_before(maker, earliest))
			current.earliest[badness] = key;
	}
	if (json_array_size(current.inputs) >= MAX_INPUTS_LISTED)
		return;
	json_t *input = describe(&fetched.view, &fetched.digest);
	if (maker && maker->badness >= badness)
		json_object_set(input, "from", json_object_get(maker->origin, "op"));
	json_array_append_new(current.inputs, input);
}

/** An accidental infinity is to blame for the NaN, or the other infinity, that it turns into. A mask is not. */
static const struct maker *find_accident(struct maker *makers)
{
	const struct maker *positive = find(makers, current.earliest[BAD_POS_INF]);
	const struct maker *negative = find(makers, current.earliest[BAD_NEG_INF]);
	const struct maker *first = !positive || (negative && comes_before(negative, positive)) ? negative : positive;
	return first && !first->deliberate ? first : NULL;
}

/** Fill in the origin of a result of the current operation. */
static void trace(struct maker *makers, struct maker *made, const struct tcgd_view *view, struct tcgd_digest *digest)
{
	static uint64_t order;
	enum badness badness = made->badness;
	bool worsened = badness == BAD_WORST && !current.has_input[BAD_WORST];
	const struct maker *source = !badness                     ? NULL
				     : current.has_input[badness] ? find(makers, current.earliest[badness])
								  : find_accident(makers);
	made->deliberate = badness != BAD_WORST &&
			   (source ? source->deliberate : current.deliberate || current.has_input[badness]);
	json_t *op = source && !worsened ? NULL : tcgd_json_load(current.op);
	made->order = source ? source->order : ++order;
	if (!source) {
		made->origin = json_pack("{so? so sO? sb sb}", "op", op, "result", describe(view, digest), "inputs",
					 current.inputs, "bad", badness != GOOD, "inherited",
					 badness && (current.has_input[badness] || current.has_foreign_inf));
	} else if (worsened) {
		made->origin = json_copy(source->origin);
		json_object_set_new(made->origin, "then", op);
	} else {
		made->origin = json_incref(source->origin);
	}
}

void tcgd_hook_op_result(int key, const struct tcgd_hook_tensor *tensor)
{
	LOCK_RUNTIME(runtime);
	TCGD_CLEANUP(tcgd_fetched_clear) struct fetched fetched = { .job = NULL };
	if (!tcgd_tensor_fetch(runtime, tensor, TCGD_PART_STATS, 0, &fetched))
		return;
	struct maker **makers = &runtime->makers;
	struct maker made = { .badness = weigh(&fetched.view, &fetched.digest) }, *maker = find(*makers, key);
	if (maker && maker->old && maker->badness > made.badness) {
		forget(makers, maker);
		maker = NULL;
	}
	/* A better result may have been written to only a part of the storage. */
	if ((!made.badness && !tcgd_inquiry_hit()) || (maker && maker->badness > made.badness))
		return;
	trace(*makers, &made, &fetched.view, &fetched.digest);
	if (!maker && (maker = calloc(1, sizeof(*maker)))) {
		maker->key = key;
		HASH_ADD_INT(*makers, key, maker);
	}
	if (!maker || !maker->hh.tbl) {
		free(maker);
		json_decref(made.origin);
		tcgd_runtime_fail(runtime, tcgd_error_memory());
		return;
	}
	json_decref(maker->origin);
	maker->origin = made.origin;
	maker->badness = made.badness;
	maker->order = made.order;
	maker->deliberate = made.deliberate;
	maker->old = false;
}

json_t *tcgd_origin_describe(struct maker *makers, int key, bool only_bad)
{
	const struct maker *maker = find(makers, key);
	return maker && (maker->badness || !only_bad) ? json_incref(maker->origin) : NULL;
}

void tcgd_hook_op_blame(int key)
{
	LOCK_RUNTIME(runtime);
	struct hit *hit = tcgd_hit_current();
	if (hit && hit->kind == TCGD_RULE_NONFINITE && !json_object_get(hit->stop, "origin"))
		json_object_set_new(hit->stop, "origin", tcgd_origin_describe(runtime->makers, key, true));
}
