/* Digests, shapes and elements as JSON. */
#include <inttypes.h>

#include "runtime/bundle/bundle.h"

json_t *tcgd_shape_json(const int64_t *shape, int ndim)
{
	json_t *json = json_array();
	for (int i = 0; i < ndim; i++)
		json_array_append_new(json, json_integer(shape[i]));
	return json;
}

bool tcgd_view_from_json(const json_t *json, struct tcgd_view *view)
{
	const json_t *shape = json_object_get(json, "shape");
	*view = (struct tcgd_view){ .dtype = tcgd_dtype_from_name(tcgd_json_get_text(json, "dtype")) };
	if (view->dtype < 0 || !json_is_array(shape) || json_array_size(shape) > TCGD_MAX_DIMS)
		return false;
	for (; (size_t)view->ndim < json_array_size(shape); view->ndim++) {
		const json_t *size = json_array_get(shape, (size_t)view->ndim);
		view->sizes[view->ndim] = json_is_integer(size) ? json_integer_value(size) : -1;
	}
	if (tcgd_shape_numel(view->sizes, view->ndim) < 0)
		return false;
	tcgd_view_make_contiguous(view);
	return true;
}

static json_t *integer_json(int64_t bits, int dtype)
{
	return dtype == TCGD_UINT64 && bits < 0 ? tcgd_json_format("%" PRIu64, (uint64_t)bits) : json_integer(bits);
}

json_t *tcgd_value_json(struct tcgd_value value, int dtype)
{
	if (dtype == TCGD_BOOL)
		return json_boolean(value.integer);
	if (tcgd_dtype_is_exact(dtype))
		return integer_json(value.integer, dtype);
	if (tcgd_dtype_is_complex(dtype))
		return json_pack("[oo]", tcgd_json_real(value.real), tcgd_json_real(value.imag));
	return tcgd_json_real(value.real);
}

json_t *tcgd_summary_json(const struct tcgd_summary *summary, int dtype)
{
	json_t *json = json_pack("{sI}", "numel", (json_int_t)summary->numel);
	if (summary->parts & TCGD_PART_NONFINITE) {
		json_object_set_new(json, "nan", json_integer(summary->nan));
		json_object_set_new(json, "pos_inf", json_integer(summary->pos_inf));
		json_object_set_new(json, "neg_inf", json_integer(summary->neg_inf));
	}
	if (summary->parts & TCGD_PART_STATS) {
		bool exact = tcgd_dtype_is_exact(dtype) && summary->numel > 0;
		json_object_set_new(json, "zeros", json_integer(summary->zeros));
		json_object_set_new(json, "min",
				    exact ? integer_json(summary->int_min, dtype) : tcgd_json_real(summary->min));
		json_object_set_new(json, "max",
				    exact ? integer_json(summary->int_max, dtype) : tcgd_json_real(summary->max));
		json_object_set_new(json, "absmax", tcgd_json_real(summary->absmax));
		json_object_set_new(json, "mean", tcgd_json_real(summary->mean));
		json_object_set_new(json, "std", tcgd_json_real(summary->std));
		json_object_set_new(json, "l2", tcgd_json_real(summary->l2));
	}
	if (summary->parts & TCGD_PART_FINGERPRINT)
		json_object_set_new(json, "fingerprint", tcgd_json_format("%016" PRIx64, summary->fingerprint));
	return json;
}
