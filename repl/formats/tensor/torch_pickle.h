/* Looking into the pickle of a torch.save file, in which any value may be of any kind. */
#pragma once

#include "repl/formats/pickle.h"
#include "repl/formats/tensor/tensors.h"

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

/* torch_file.c */

/** The functions that PyTorch's files may call, for pickle_read(). */
extern const char *const torch_functions[];

/**
 * Add what parsed JSON holds, as if torch.save had written it.
 * @param passed_over Patterns for the keys that are left out at any depth, ending with NULL.
 */
struct tcgd_error *plain_data_add(const struct data *data, uint32_t root, const char *const *passed_over,
				  struct tensor_list *list);

/* torch_array.c */

/** Whether a function is one by which NumPy pickles arrays. */
bool pickled_array_is(const char *function);
bool pickled_scalar_is(const char *function);
bool pickled_array_holds_text(const struct data *data, uint32_t call);
bool pickled_scalar_is_number(const struct data *data, uint32_t call);
/**
 * Add the array or the scalar that such a call stands for.
 * @param[out] size How many bytes were gone through.
 */
struct tcgd_error *pickled_array_add(const struct data *data, uint32_t call, const char *name, struct tensor_list *list,
				     size_t *size);

/* torch_plain.c */

/** Whether a list or a dict holds no container or call, and is either a list or empty. */
bool pickled_is_flat(const struct data *data, uint32_t value);
/** Add a value that holds no tensor, if the list wants those. It takes from `parts`, and stops once they run out. */
struct tcgd_error *pickled_plain_add(const struct data *data, uint32_t value, const char *name,
				     struct tensor_list *list, int64_t *parts);
