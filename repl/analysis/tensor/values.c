#include "repl/analysis/tensor/values.h"

#include <math.h>
#include <sys/param.h>

#define SHOWN_WHOLE 256
#define PATCH 8

struct tcgd_error *selection_make(const struct stop *stop, const struct evidence *evidence,
				  const struct tcgd_slice *slice, struct selection *selection)
{
	const struct tcgd_view *view = &evidence->view;
	*selection = (struct selection){ .stop = stop, .evidence = *evidence, .count = 1 };
	if (!tcgd_slice_resolve(slice, view->sizes, view->ndim, &selection->window)) {
		TCGD_AUTO_FREE char *shape = json_dumps(json_object_get(evidence->json, "shape"), 0);
		return tcgd_error_new("the slice does not fit %s, whose shape is %s", evidence->name,
				      shape ? shape : "?");
	}
	for (int i = 0; i < view->ndim; i++)
		selection->count *= selection->window.ranges[i].count;
	return NULL;
}

void selection_clear(struct selection *selection)
{
	stop_free(selection->owned);
}

int64_t selection_locate(const struct selection *selection, int64_t index)
{
	return tcgd_window_locate(&selection->window, selection->evidence.view.sizes, index);
}

struct tcgd_error *selection_view(const struct selection *selection, struct tcgd_view *view)
{
	const struct evidence *evidence = &selection->evidence;
	int64_t low = 0, high = 0, first = 0;
	*view = evidence->view;
	for (int i = 0; i < view->ndim; i++) {
		const struct tcgd_range *range = &selection->window.ranges[i];
		int64_t reach = (range->count - 1) * range->step * view->strides[i];
		first += range->start * view->strides[i];
		*(reach < 0 ? &low : &high) += reach;
		view->sizes[i] = range->count;
		view->strides[i] *= range->step;
	}
	if (!selection->count)
		return NULL;
	if (first + low < evidence->start || first + high >= evidence->start + evidence->count)
		return tcgd_error_new("only %jd of the %jd elements of %s were kept, from number %jd on; "
				      "give a smaller slice, or raise `set evidence`",
				      (intmax_t)evidence->count, (intmax_t)evidence->numel, evidence->name,
				      (intmax_t)evidence->start);
	view->data = (const char *)view->data + (first - evidence->start) * (int64_t)tcgd_dtype_size(view->dtype);
	return NULL;
}

struct tcgd_error *selection_sliced(const struct selection *selection, struct tcgd_view *view)
{
	struct tcgd_view whole;
	struct tcgd_error *error = selection_view(selection, &whole);
	*view = (struct tcgd_view){ .data = whole.data, .dtype = whole.dtype };
	for (int i = 0; i < whole.ndim; i++) {
		view->sizes[view->ndim] = whole.sizes[i];
		view->strides[view->ndim] = whole.strides[i];
		view->ndim += !selection->window.ranges[i].dropped;
	}
	return error;
}

bool selection_next(const struct selection *selection, int64_t *place, int64_t *index, struct tcgd_value *value)
{
	const struct evidence *evidence = &selection->evidence;
	bool in_order = selection->count == evidence->numel;
	for (int i = 0; i < selection->window.ndim; i++)
		in_order &= selection->window.ranges[i].step > 0;
	if (in_order) {
		*index = *place = *place < evidence->start ? evidence->start : *place + 1;
		return evidence_get(evidence, *index, value);
	}
	while (++*place < selection->count)
		if (evidence_get(evidence, *index = selection_locate(selection, *place), value))
			return true;
	return false;
}

json_t *selection_describe(const struct selection *selection)
{
	const struct evidence *evidence = &selection->evidence;
	return json_pack("{ss ss ss so sO* sO* sO*}", "probe", evidence->name, "kind", evidence->kind, "dtype",
			 tcgd_dtype_name(evidence->view.dtype), "shape",
			 tcgd_shape_json(evidence->view.sizes, evidence->view.ndim), "overwritten",
			 json_object_get(evidence->json, "overwritten"), "later",
			 json_object_get(evidence->json, "later"), "place", json_object_get(evidence->json, "place"));
}

static json_t *element(const struct selection *selection, int64_t index)
{
	struct tcgd_value value;
	if (!evidence_get(&selection->evidence, selection_locate(selection, index), &value))
		return json_null();
	return tcgd_value_json(value, selection->evidence.view.dtype);
}

/** The place in the selection of the element that the evidence is centred on, or 0 if that is outside it. */
static int64_t find_focus(const struct selection *selection)
{
	const struct tcgd_view *view = &selection->evidence.view;
	int64_t focus = tcgd_json_get_int(selection->evidence.json, "focus"), place = 0;
	for (int i = 0; i < view->ndim; i++) {
		const struct tcgd_range *range = &selection->window.ranges[i];
		int64_t steps = (focus / view->strides[i] % view->sizes[i] - range->start) / range->step;
		place = place * range->count + (focus >= 0 && steps >= 0 && steps < range->count ? steps : 0);
	}
	return place;
}

/** The start of a run of PATCH places that holds `place`. */
static int64_t patch_start(int64_t place, int64_t count)
{
	return MAX(0, MIN(place - 2, count - PATCH));
}

json_t *values_listing(const struct selection *selection, bool all)
{
	const struct tcgd_window *window = &selection->window;
	int64_t width = window->ndim && selection->count ? window->ranges[window->ndim - 1].count : 1;
	int64_t row = 0, end_row = selection->count / width, column = 0, end_column = width;
	if (!all && selection->count > SHOWN_WHOLE) {
		int64_t focus = find_focus(selection);
		row = patch_start(focus / width, end_row);
		column = patch_start(focus % width, width);
		end_column = MIN(width, column + (end_row == 1 ? PATCH * PATCH : PATCH));
		end_row = MIN(end_row, row + PATCH);
	}
	json_t *rows = json_array(), *listing = selection_describe(selection);
	json_object_set_new(listing, "shown", json_integer((end_row - row) * (end_column - column)));
	for (; row < end_row; row++) {
		for (int64_t start = column; start < end_column; start += PATCH) {
			json_t *values = json_array();
			for (int64_t i = start; i < MIN(start + PATCH, end_column); i++)
				json_array_append_new(values, element(selection, row * width + i));
			json_array_append_new(rows,
					      json_pack("{sI so}", "index",
							(json_int_t)selection_locate(selection, row * width + start),
							"values", values));
		}
	}
	const struct evidence *evidence = &selection->evidence;
	double epsilon = tcgd_dtype_epsilon(evidence->view.dtype);
	json_object_update_new(
		listing, json_pack("{so sI si sb sI}", "rows", rows, "selected", (json_int_t)selection->count, "digits",
				   epsilon > 1e-5         ? 5
				   : selection->count > 1 ? 6
				   : epsilon > 1e-9       ? 9
							  : 17,
				   "partial", evidence->count < evidence->numel, "kept", (json_int_t)evidence->count));
	return listing;
}

static json_t *nest(const struct selection *selection, int dim, int64_t *next)
{
	if (dim == selection->window.ndim)
		return element(selection, (*next)++);
	if (selection->window.ranges[dim].dropped)
		return nest(selection, dim + 1, next);
	json_t *items = json_array();
	for (int64_t i = 0; selection->count && i < selection->window.ranges[dim].count; i++)
		json_array_append_new(items, nest(selection, dim + 1, next));
	return items;
}

json_t *values_nested(const struct selection *selection)
{
	int64_t next = 0;
	json_t *json = selection_describe(selection);
	json_object_set_new(json, "partial", json_boolean(selection->evidence.count < selection->evidence.numel));
	json_object_set_new(json, "values", nest(selection, 0, &next));
	return json;
}

struct tcgd_error *values_stats(const struct selection *selection, json_t **stats)
{
	json_auto_t *numbers = NULL;
	if (selection->count == selection->evidence.numel) {
		numbers = json_incref(json_object_get(selection->evidence.json, "stats"));
	} else {
		struct tcgd_view view;
		struct tcgd_digest digest;
		struct tcgd_error *error = selection_view(selection, &view);
		if (error)
			return error;
		tcgd_digest_compute(&view, TCGD_PART_STATS | TCGD_PART_FINGERPRINT, &digest);
		numbers = tcgd_summary_json(&digest.summary, view.dtype);
	}
	*stats = selection_describe(selection);
	json_object_set(*stats, "step", json_object_get(selection->stop->json, "step"));
	json_object_update(*stats, numbers);
	return NULL;
}

double value_as_real(struct tcgd_value value, int dtype)
{
	if (!tcgd_dtype_is_complex(dtype))
		return value.real;
	return isnan(value.real) || isnan(value.imag) ? NAN : hypot(value.real, value.imag);
}

json_t *sample_json(const struct tcgd_sample *sample, const char *probe)
{
	json_t *json = json_pack("{so}", "probe", tcgd_json_text(probe));
	if (!sample->sequence)
		return json;
	json_object_update_new(json, json_pack("{sI ss si ss so}", "step", (json_int_t)sample->step, "phase",
					       tcgd_phase_names[sample->phase], "call", sample->call, "dtype",
					       tcgd_dtype_name(sample->dtype), "shape",
					       tcgd_shape_json(sample->shape, sample->ndim)));
	json_object_update_new(json, tcgd_summary_json(&sample->summary, sample->dtype));
	return json;
}
