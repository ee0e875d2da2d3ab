/* Which recording or file the commands that look at a tensor mean, and `diff` of two. */
#include <string.h>

#include "repl/analysis/tensor/lookup.h"
#include "repl/analysis/tensor/pictures.h"
#include "repl/commands/tensor/compare.h"
#include "repl/report/format.h"
#include "repl/report/report.h"
#include "runtime/base/text.h"

static struct tcgd_error *parse_place(const struct call *call, struct lookup *lookup)
{
	const char *number = call_option(call, "--call"), *rank = call_option(call, "--rank");
	lookup->step = call_option(call, "--step");
	lookup->call = lookup->rank = -1;
	struct tcgd_error *error = number ? parse_integer(number, "--call", 0, INT32_MAX, &lookup->call) : NULL;
	return error || !rank ? error : parse_integer(rank, "--rank", 0, INT32_MAX, &lookup->rank);
}

bool stored_is_placed(const struct call *call)
{
	return call_option(call, "--step") || call_option(call, "--call") || call_option(call, "--rank");
}

static bool is_recording(const char *path)
{
	json_auto_t *manifest = NULL;
	tcgd_error_free(tcgd_bundle_inspect(path, &manifest));
	return tcgd_json_is(manifest, "kind", TCGD_BUNDLE_RECORDING);
}

struct tcgd_error *stored_parse(const struct session *session, const struct call *call, struct lookup *lookup)
{
	const struct run *run = &session->run;
	bool placed = stored_is_placed(call);
	struct tcgd_error *error = parse_place(call, lookup);
	lookup->path = NULL;
	if (error)
		return error;
	if (run->state == RUN_NOT_STARTED && *session->tensor_file)
		lookup->path = session->tensor_file;
	else if (run->state == RUN_STORED && run->path && tensor_source_of(run->path) == SOURCE_RECORDING &&
		 (placed || (!run->current && is_recording(run->path))))
		lookup->path = run->path;
	lookup->name = lookup->path ? short_path(lookup->path) : NULL;
	if (placed && !lookup->path && !session->dry)
		return tcgd_error_new("--step, --call and --rank choose a tensor of a recording: `open` one first");
	if (lookup->step && lookup->path && tensor_source_of(lookup->path) == SOURCE_FILE)
		return tcgd_error_new("%s has no steps", lookup->name);
	if (lookup->rank < 0 && run->chosen)
		lookup->rank = run->chosen->snapshot.rank;
	return NULL;
}

/** Dimensions of size 1 make no difference. */
static bool have_same_shape(const struct tcgd_view *a, const struct tcgd_view *b)
{
	for (int i = 0, j = 0;; i++, j++) {
		while (i < a->ndim && a->sizes[i] == 1)
			i++;
		while (j < b->ndim && b->sizes[j] == 1)
			j++;
		if (i == a->ndim || j == b->ndim || a->sizes[i] != b->sizes[j])
			return i == a->ndim && j == b->ndim;
	}
}

static struct tcgd_error *refuse_shapes(const struct selection *reference, const struct selection *candidate)
{
	AUTO_LINE was = { 0 };
	AUTO_LINE now = { 0 };
	add_tensor_type(&was, reference->evidence.json);
	add_tensor_type(&now, candidate->evidence.json);
	return tcgd_error_new(
		"the candidate is %s and the reference %s; give each side a probe with a slice of its own",
		line_text(&now), line_text(&was));
}

struct tcgd_error *stored_diff(struct session *session, const struct call *call)
{
	char paths[2][PATH_MAX], patterns[2][TCGD_PATTERN_SIZE];
	struct tcgd_slice slices[2];
	struct lookup lookups[2];
	struct tcgd_error *error = NULL;
	bool has_two = call->count == 4;
	for (int i = 0; !error && i < 2; i++) {
		lookups[i] = (struct lookup){ .path = typed_path(call->words[i], paths[i]),
					      .name = call->words[i],
					      .pattern = patterns[i] };
		error = parse_place(call, &lookups[i])
				?: parse_stored_name(call_word(call, 2 + (has_two && i)), patterns[i], &slices[i]);
	}
	if (error || session->dry)
		return error;
	TCGD_AUTO_FREE char *steps = lookups->step ? strdup(lookups->step) : NULL;
	char *second = steps;
	lookups[0].step = strsep(&second, "=");
	lookups[1].step = second ?: steps;
	AUTO_SELECTION reference = { 0 };
	AUTO_SELECTION candidate = { 0 };
	if ((error = lookup_select(&lookups[1], &slices[1], has_two, &candidate)))
		return error;
	const json_t *place = json_object_get(candidate.evidence.json, "place");
	TCGD_AUTO_FREE char *found = tcgd_text_format("%jd", (intmax_t)tcgd_json_get_int(place, "step"));
	if (!steps && tcgd_json_get_int(place, "step") >= 0)
		lookups[0].step = json_string_value(json_object_get(place, "point")) ?: found;
	if ((error = lookup_select(&lookups[0], has_two ? &slices[0] : &(struct tcgd_slice){ 0 }, true, &reference)))
		return error;
	if (!have_same_shape(&reference.evidence.view, &candidate.evidence.view))
		return refuse_shapes(&reference, &candidate);
	json_auto_t *json = call_option(call, "--heatmap")
				    ? heatmap_make(&candidate, &reference.evidence, MAP_ROWS, MAP_COLUMNS)
				    : diff_make(&candidate, &reference.evidence);
	json_object_set(json, "reference_place", json_object_get(reference.evidence.json, "place"));
	return show(session, call, json, call_option(call, "--heatmap") ? report_heatmap : report_diff);
}
