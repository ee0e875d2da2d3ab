/* NumPy's arrays in the pickle of a torch.save file. */
#include <fnmatch.h>

#include "repl/formats/tensor/torch_pickle.h"

/** Protocol 5 gives the parts as arguments of _frombuffer, and the others as the state after _reconstruct. */
struct parts {
	uint32_t shape, dtype, bytes;
	bool fortran, permuted, scalar;
};

bool pickled_array_is(const char *function)
{
	return fnmatch("numpy.*._reconstruct", function, 0) == 0 || fnmatch("numpy.*._frombuffer", function, 0) == 0;
}

static struct parts parts_of(const struct data *data, uint32_t call)
{
	uint32_t state = item_in(data, call, CALL_STATE), arguments = item_in(data, call, CALL_ARGUMENTS);
	if (pickled_scalar_is(text_in(data, item_in(data, call, CALL_FUNCTION), DATUM_NAME)))
		return (struct parts){ .dtype = item_in(data, arguments, 0),
				       .bytes = item_in(data, arguments, 1),
				       .scalar = true };
	if (state) {
		const struct datum *fortran = &data->nodes[item_in(data, state, 3)];
		return (struct parts){ .shape = item_in(data, state, 1),
				       .dtype = item_in(data, state, 2),
				       .bytes = item_in(data, state, 4),
				       .fortran = fortran->kind == DATUM_BOOL && fortran->integer };
	}
	const char *order = text_in(data, item_in(data, arguments, 3), DATUM_TEXT);
	return (struct parts){ .shape = item_in(data, arguments, 2),
			       .dtype = item_in(data, arguments, 1),
			       .bytes = item_in(data, arguments, 0),
			       .fortran = *order == 'F',
			       .permuted = *order == 'K' };
}

/** Before protocol 3, bytes are a call that encodes a text as Latin-1. */
static size_t encode(const unsigned char *text, size_t size, unsigned char *out)
{
	size_t count = 0;
	for (size_t i = 0; i < size; i++) {
		unsigned char byte = text[i];
		out[count++] = byte < 0x80 || i + 1 == size ? byte : (unsigned char)(byte << 6 | (text[++i] & 0x3f));
	}
	return count;
}

bool pickled_scalar_is(const char *function)
{
	return fnmatch("numpy.*.scalar", function, 0) == 0;
}

static void read_type(const struct data *data, uint32_t dtype, char type[NPY_TYPE_SIZE])
{
	snprintf(type, NPY_TYPE_SIZE, "%.1s%.8s",
		 text_in(data, item_in(data, item_in(data, dtype, CALL_STATE), 1), DATUM_TEXT),
		 text_in(data, item_in(data, item_in(data, dtype, CALL_ARGUMENTS), 0), DATUM_TEXT));
}

bool pickled_array_holds_text(const struct data *data, uint32_t call)
{
	char type[NPY_TYPE_SIZE];
	read_type(data, parts_of(data, call).dtype, type);
	return npy_type_is_text(type);
}

bool pickled_scalar_is_number(const struct data *data, uint32_t call)
{
	char type[NPY_TYPE_SIZE];
	read_type(data, parts_of(data, call).dtype, type);
	return *type && dtype_named(npy_format.dtype_names, type + 1) >= 0;
}

struct tcgd_error *pickled_array_add(const struct data *data, uint32_t call, const char *name, struct tensor_list *list,
				     size_t *size)
{
	struct parts parts = parts_of(data, call);
	char type[NPY_TYPE_SIZE];
	read_type(data, parts.dtype, type);
	*size = 0;
	if (parts.permuted)
		return tcgd_error_new("it is an array with permuted axes; save its copy()");
	struct tcgd_view view = { 0 };
	int64_t numel = parts.scalar ? 1 : shape_in(data, parts.shape, &view);
	struct tcgd_error *error =
		numel < 0 ? tcgd_error_new("its shape makes no sense") : npy_lay_out(type, parts.fortran, &view);
	if (error)
		return error;
	uint32_t text = item_in(data, item_in(data, parts.bytes, CALL_ARGUMENTS), 0), source = text ?: parts.bytes;
	*size = data->nodes[source].kind == (text ? DATUM_TEXT : DATUM_BYTES) ? data->nodes[source].count : 0;
	TCGD_AUTO_FREE unsigned char *encoded = text ? malloc(*size + 1) : NULL;
	if (text && !encoded)
		return tcgd_error_memory();
	view.data = *size ? data_text(data, source) : "";
	size_t count = text ? encode(view.data, *size, encoded) : *size;
	view.data = text ? encoded : view.data;
	if (count != (size_t)numel * tcgd_dtype_size(view.dtype))
		return tcgd_error_new("its dtype, shape and bytes do not agree");
	return npy_add_copy(list, name, type, &view);
}
