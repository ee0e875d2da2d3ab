/* Looking into the pickle of a torch.save file, in which any value may be of any kind. */
#ifndef TCGD_FORMATS_TORCH_PICKLE_H
#define TCGD_FORMATS_TORCH_PICKLE_H

#include "repl/formats/pickle.h"
#include "repl/formats/tensors.h"

/* The items of a call. */
enum {
	CALL_FUNCTION,
	CALL_ARGUMENTS,
	CALL_STATE
};

/** A container's item, or the absent value. */
static inline uint32_t item_in(const struct data *data, uint32_t container, size_t index)
{
	const struct datum *datum = &data->nodes[container];
	bool holds = datum->kind >= DATUM_LIST && datum->kind != DATUM_NAME;
	return holds && index < datum->count ? data_item(data, container, index) : 0;
}

/** The text of a value of that kind, or else "". */
static inline const char *text_in(const struct data *data, uint32_t value, enum datum_kind kind)
{
	return data->nodes[value].kind == kind ? data_text(data, value) : "";
}

/** An integer, or else -1. */
static inline int64_t amount_in(const struct data *data, uint32_t value)
{
	return data->nodes[value].kind == DATUM_INTEGER ? data->nodes[value].integer : -1;
}

/** Give a view the sizes in a list. @return The number of elements, or -1 if they make no sense. */
static inline int64_t shape_in(const struct data *data, uint32_t sizes, struct tcgd_view *view)
{
	if (data->nodes[sizes].kind != DATUM_LIST || data->nodes[sizes].count > TCGD_MAX_DIMS)
		return -1;
	view->ndim = (int32_t)data->nodes[sizes].count;
	for (int i = 0; i < view->ndim; i++)
		view->sizes[i] = amount_in(data, item_in(data, sizes, (size_t)i));
	return tcgd_shape_numel(view->sizes, view->ndim);
}

/* torch_array.c */

/** Whether a function is one by which NumPy pickles arrays. */
bool pickled_array_is(const char *function);
/**
 * Add the array that such a call stands for, unless it holds text.
 * @param[out] size How many bytes were gone through.
 */
struct tcgd_error *pickled_array_add(const struct data *data, uint32_t call, const char *name, struct tensor_list *list,
				     size_t *size);

#endif
