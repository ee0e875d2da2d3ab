#include "runtime/cuda/changes.h"

#include <string.h>
#include <xxhash.h>

#include "runtime/cuda/pairing.h"
#include "runtime/cuda/wording.h"

/* Of two long names that differ late, so many bytes are shown before the first difference, and in all. */
#define NAME_LEAD 24
#define NAME_WINDOW 72

/** One of two graphs, or of two child graphs. */
struct side {
	const json_t *nodes;
	uint64_t *keys;
	struct tcgd_sequence sequence;
};

static void side_clear(struct side *side)
{
	free(side->keys);
	free(side->sequence.partners);
}

static bool side_init(struct side *side, const json_t *nodes)
{
	static const char *const identity[] = { "type", "kernel", "probe" };
	size_t count = json_array_size(nodes);
	side->nodes = nodes;
	side->keys = calloc(count + 1, sizeof(*side->keys));
	side->sequence = (struct tcgd_sequence){ side->keys, count, calloc(count + 1, sizeof(size_t)) };
	if (!side->keys || !side->sequence.partners)
		return false;
	for (size_t i = 0; i < count; i++) {
		side->sequence.partners[i] = i;
		for (size_t j = 0; j < TCGD_LENGTH(identity); j++) {
			const char *text = tcgd_json_get_text(json_array_get(nodes, i), identity[j]);
			side->keys[i] = XXH3_64bits_withSeed(text, strlen(text), side->keys[i]);
		}
	}
	return true;
}

static size_t tail_of(const json_t *edges, size_t index)
{
	return (size_t)json_integer_value(json_array_get(json_array_get(edges, index), 0));
}

static json_t *kind_of(const json_t *edges, size_t index)
{
	return json_array_get(json_array_get(edges, index), 1);
}

static bool follows_unpaired(const struct side *side, const json_t *edges)
{
	for (size_t i = 0; i < json_array_size(edges); i++)
		if (side->sequence.partners[tail_of(edges, i)] == TCGD_UNPAIRED)
			return true;
	return false;
}

/** An edge that has moved because a node was added or removed is not reported as a change. */
static bool has_other_edges(const struct side sides[2], const json_t *was, const json_t *now)
{
	const json_t *old = json_object_get(was, "after"), *new = json_object_get(now, "after");
	if (follows_unpaired(&sides[0], old) || follows_unpaired(&sides[1], new))
		return false;
	/* Pairing keeps the order, so both lists are sorted alike. */
	for (size_t i = 0; i < json_array_size(old); i++)
		if (!json_equal(kind_of(old, i), kind_of(new, i)) ||
		    sides[0].sequence.partners[tail_of(old, i)] != tail_of(new, i))
			return true;
	return json_array_size(old) != json_array_size(new);
}

static void print_edges(FILE *file, const json_t *node)
{
	const json_t *edges = json_object_get(node, "after");
	fputs(json_array_size(edges) > 1 ? "nodes " : json_array_size(edges) ? "node " : "nothing", file);
	for (size_t i = 0; i < json_array_size(edges); i++) {
		json_auto_t *id = tcgd_node_sibling(node, (json_int_t)tail_of(edges, i));
		fputs(i ? ", " : "", file);
		tcgd_node_print_value(file, id);
		if (json_is_string(kind_of(edges, i)))
			fprintf(file, " (%s)", json_string_value(kind_of(edges, i)));
	}
}

static void print_names(FILE *file, const char *was, const char *now)
{
	size_t start = 0;
	while (was[start] && was[start] == now[start])
		start++;
	start = start > NAME_LEAD ? start - NAME_LEAD : 0;
	const char *names[] = { was + start, now + start };
	for (int i = 0; i < 2; i++)
		fprintf(file, "%s%s%.*s%s", i ? ", and is " : "", start ? "..." : "", NAME_WINDOW, names[i],
			strlen(names[i]) > NAME_WINDOW ? "..." : "");
}

static void print_field(FILE *file, const char *name, const json_t *was, const json_t *now)
{
	if (strcmp(name, "after") == 0) {
		fputs("it followed ", file);
		print_edges(file, was);
		fputs(", and follows ", file);
		print_edges(file, now);
		return;
	}
	const json_t *old = json_object_get(was, name), *new = json_object_get(now, name);
	fprintf(file, "`%s` was ", name);
	if (json_is_string(old) && json_is_string(new)) {
		print_names(file, json_string_value(old), json_string_value(new));
		return;
	}
	tcgd_node_print_value(file, old);
	fputs(", and is ", file);
	tcgd_node_print_value(file, new);
}

static bool is_other_kind(const json_t *was, const json_t *now)
{
	json_auto_t *old = tcgd_kernel_short_name(tcgd_json_get_text(was, "kernel"));
	json_auto_t *new = tcgd_kernel_short_name(tcgd_json_get_text(now, "kernel"));
	return !tcgd_json_is(was, "type", tcgd_json_get_text(now, "type")) || !json_equal(old, new);
}

static json_t *change_text(const json_t *change, const json_t *was, const json_t *now)
{
	struct tcgd_phrase phrase;
	if (!tcgd_phrase_begin(&phrase))
		return NULL;
	const char *old = tcgd_json_get_text(json_object_get(change, "was"), "text");
	const char *new = tcgd_json_get_text(json_object_get(change, "now"), "text");
	fprintf(phrase.file, "node %s", tcgd_json_get_text(now ? now : was, "id"));
	if (!was || !now) {
		fprintf(phrase.file, " is %s: %s", now ? "new" : "gone", now ? new : old);
		return tcgd_phrase_end(&phrase);
	}
	if (!tcgd_json_is(was, "id", tcgd_json_get_text(now, "id")))
		fprintf(phrase.file, ", once %s,", tcgd_json_get_text(was, "id"));
	/* Between nodes of different kinds, only the dependencies are worth naming one by one. */
	bool replaced = is_other_kind(was, now);
	if (replaced)
		fprintf(phrase.file, " was %s; it is %s", old, new);
	else
		fprintf(phrase.file, " (%s)", new);
	FOR_EACH_ITEM(i, field, json_object_get(change, "fields")) {
		const char *name = json_string_value(field);
		if (replaced && strcmp(name, "after") != 0)
			continue;
		fputs(i || replaced ? "; " : ": ", phrase.file);
		print_field(phrase.file, name, was, now);
	}
	return tcgd_phrase_end(&phrase);
}

/** `was` or `now` is null for a node without a partner. */
static struct tcgd_error *add_change(json_t *changes, const json_t *was, const json_t *now, json_t *fields)
{
	json_t *change = json_pack("{ss so so sO*}", "change",
				   !was   ? "added"
				   : !now ? "removed"
					  : "changed",
				   "was", was ? tcgd_node_export(was) : json_null(), "now",
				   now ? tcgd_node_export(now) : json_null(), "fields", fields);
	if (json_array_append_new(changes, change) ||
	    json_object_set_new(change, "text", change_text(change, was, now)))
		return tcgd_error_memory();
	return NULL;
}

/** Add the keys of `node` that have another value in `other`, or with `only_missing` those that have none. */
static bool add_fields(json_t *fields, const json_t *node, const json_t *other, bool only_missing)
{
	FOR_EACH_MEMBER(key, value, node) {
		const json_t *counterpart = json_object_get(other, key);
		if (strcmp(key, "id") == 0 || strcmp(key, "after") == 0 || strcmp(key, "nodes") == 0 ||
		    (counterpart && (only_missing || json_equal(value, counterpart))))
			continue;
		if (json_array_append_new(fields, json_string(key)))
			return false;
	}
	return true;
}

static struct tcgd_error *compare_level(const json_t *was, const json_t *now, enum tcgd_node_pairing pairing,
					json_t *changes);

static struct tcgd_error *compare_pair(const struct side sides[2], const json_t *was, const json_t *now,
				       enum tcgd_node_pairing pairing, json_t *changes)
{
	json_auto_t *fields = json_array();
	if (!fields || !add_fields(fields, now, was, false) || !add_fields(fields, was, now, true) ||
	    (has_other_edges(sides, was, now) && json_array_append_new(fields, json_string("after"))))
		return tcgd_error_memory();
	struct tcgd_error *error = json_array_size(fields) ? add_change(changes, was, now, fields) : NULL;
	const json_t *old = json_object_get(was, "nodes"), *new = json_object_get(now, "nodes");
	return error || !old || !new ? error : compare_level(old, new, pairing, changes);
}

static struct tcgd_error *compare_sides(const struct side sides[2], enum tcgd_node_pairing pairing, json_t *changes)
{
	struct tcgd_error *error = NULL;
	for (size_t i = 0, j = 0; !error && (i < sides[0].sequence.count || j < sides[1].sequence.count);) {
		const json_t *was = json_array_get(sides[0].nodes, i), *now = json_array_get(sides[1].nodes, j);
		if (was && sides[0].sequence.partners[i] == TCGD_UNPAIRED)
			now = NULL;
		else if (sides[1].sequence.partners[j] == TCGD_UNPAIRED)
			was = NULL;
		error = was && now ? compare_pair(sides, was, now, pairing, changes)
				   : add_change(changes, was, now, NULL);
		i += was != NULL;
		j += now != NULL;
	}
	return error;
}

static struct tcgd_error *compare_level(const json_t *was, const json_t *now, enum tcgd_node_pairing pairing,
					json_t *changes)
{
	struct side sides[2] = { 0 };
	bool in_order = pairing == TCGD_PAIR_IN_ORDER && json_array_size(was) == json_array_size(now);
	bool paired = side_init(&sides[0], was) && side_init(&sides[1], now) &&
		      (in_order || tcgd_pair_sequences(&sides[0].sequence, &sides[1].sequence));
	struct tcgd_error *error = paired ? compare_sides(sides, pairing, changes) : tcgd_error_memory();
	side_clear(&sides[0]);
	side_clear(&sides[1]);
	return error;
}

struct tcgd_error *tcgd_graph_changes(const json_t *was, const json_t *now, enum tcgd_node_pairing pairing,
				      json_t **changes)
{
	json_auto_t *found = json_array();
	struct tcgd_error *error = found ? compare_level(was, now, pairing, found) : tcgd_error_memory();
	if (!error)
		*changes = json_incref(found);
	return error;
}
