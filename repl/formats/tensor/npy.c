/*
 * NumPy's .npy: a magic string, a version, the length of a header, that header as a Python dict, and the elements.
 * An .npz is a zip archive of those.
 */
#include <string.h>

#include "repl/formats/tensor/tensors.h"

#define MAGIC "\x93NUMPY"
#define MAGIC_SIZE 6
#define ALIGNMENT 64

static const char *const dtype_names[TCGD_DTYPE_COUNT] = {
	[TCGD_BOOL] = "b1",      [TCGD_UINT8] = "u1",      [TCGD_INT8] = "i1",    [TCGD_UINT16] = "u2",
	[TCGD_INT16] = "i2",     [TCGD_UINT32] = "u4",     [TCGD_INT32] = "i4",   [TCGD_UINT64] = "u8",
	[TCGD_INT64] = "i8",     [TCGD_FLOAT16] = "f2",    [TCGD_FLOAT32] = "f4", [TCGD_FLOAT64] = "f8",
	[TCGD_COMPLEX64] = "c8", [TCGD_COMPLEX128] = "c16"
};

static bool recognises(const unsigned char *bytes, size_t size)
{
	return size >= MAGIC_SIZE && memcmp(bytes, MAGIC, MAGIC_SIZE) == 0;
}

/** What follows a key and its colon, or "" if the header has no such key. */
static const char *value_of(const char *header, const char *key)
{
	const char *at = strstr(header, key);
	return at ? at + strlen(key) + strspn(at + strlen(key), "'\": \t") : "";
}

static bool parse_shape(const char *at, struct tcgd_view *view)
{
	if (*at++ != '(')
		return false;
	for (char *end; *(at += strspn(at, ", L")) != ')'; at = end) {
		if (view->ndim == TCGD_MAX_DIMS)
			return false;
		view->sizes[view->ndim++] = strtoll(at, &end, 10);
		if (end == at)
			return false;
	}
	return tcgd_shape_numel(view->sizes, view->ndim) >= 0;
}

static const char *type_code(const char *type)
{
	return type + (*type && strchr("<>|=", *type));
}

bool npy_type_is_text(const char *type)
{
	return *type_code(type) == 'U' || *type_code(type) == 'S';
}

struct tcgd_error *npy_lay_out(const char *type, bool fortran, struct tcgd_view *view)
{
	const char *code = type_code(type);
	if (*code == 'V')
		return tcgd_error_new(
			"its dtype, %s, is raw bytes, as NumPy saves bfloat16 and float8; use safetensors "
			"or torch.save for those",
			code);
	if ((view->dtype = dtype_named(dtype_names, code)) < 0)
		return tcgd_error_new("its dtype, %s, is not a plain number or bool", *code == '['   ? "a record"
										      : *code == 'O' ? "Python objects"
												     : code);
	tcgd_view_make_contiguous(view);
	for (int i = 0; fortran && i < view->ndim; i++)
		view->strides[i] = i ? view->strides[i - 1] * view->sizes[i - 1] : 1;
	return NULL;
}

static struct tcgd_error *parse_header(const char *header, char type[NPY_TYPE_SIZE], struct tcgd_view *view)
{
	const char *description = value_of(header, "descr"), *order = value_of(header, "fortran_order");
	snprintf(type, NPY_TYPE_SIZE, "%.*s", (int)strcspn(description, "'\""), description);
	bool fortran = strncmp(order, "True", 4) == 0;
	/* A record's fields may have the names of the header's keys. */
	if (*type == '[')
		return npy_lay_out(type, false, view);
	if (!*type || (!fortran && strncmp(order, "False", 5) != 0))
		return tcgd_error_new("its header is damaged");
	if (!parse_shape(value_of(header, "shape"), view))
		return tcgd_error_new("its shape is damaged, or has more than %d dimensions or 2^59 elements",
				      TCGD_MAX_DIMS);
	return npy_lay_out(type, fortran, view);
}

static void swap_bytes(const struct tcgd_view *view)
{
	size_t item = tcgd_dtype_size(view->dtype), width = tcgd_dtype_is_complex(view->dtype) ? item / 2 : item;
	unsigned char *bytes = (unsigned char *)view->data;
	for (size_t at = 0; at < (size_t)tcgd_view_numel(view) * item; at += width) {
		for (size_t low = at, high = at + width - 1; low < high; low++, high--) {
			unsigned char byte = bytes[low];
			bytes[low] = bytes[high];
			bytes[high] = byte;
		}
	}
}

struct tcgd_error *npy_add_copy(struct tensor_list *list, const char *name, const char *type,
				const struct tcgd_view *view)
{
	struct tcgd_error *error = tensor_list_add(list, name, PLAIN_NOT, view);
	if (!error && *type == '>')
		swap_bytes(&list->items[list->count - 1].view);
	return error;
}

static struct tcgd_error *read_array(const char *name, const unsigned char *bytes, size_t size,
				     struct tensor_list *list, char type[NPY_TYPE_SIZE])
{
	if (size < MAGIC_SIZE + 6)
		return tcgd_error_new("it is cut short");
	int version = bytes[MAGIC_SIZE];
	if (version < 1 || version > 3)
		return tcgd_error_new("it has npy version %d, and tcgd reads 1 to 3", version);
	uint32_t length = 0;
	size_t start = MAGIC_SIZE + 2 + (version == 1 ? 2 : 4);
	memcpy(&length, bytes + MAGIC_SIZE + 2, start - MAGIC_SIZE - 2);
	if (length > size - start)
		return tcgd_error_new("it is cut short");
	TCGD_AUTO_FREE char *header = strndup((const char *)bytes + start, length);
	struct tcgd_view view = { .data = bytes + start + length };
	struct tcgd_error *error = parse_header(header, type, &view);
	if (error)
		return error;
	size_t needed = (size_t)tcgd_view_numel(&view) * tcgd_dtype_size(view.dtype);
	if (needed > size - start - length)
		return tcgd_error_new("it is cut short: it has %zu of %zu bytes of values", size - start - length,
				      needed);
	if (recognises(bytes + start + length + needed, size - start - length - needed))
		return tcgd_error_new("it holds several arrays, one after another; save them with numpy.savez");
	if (*type == '>')
		return npy_add_copy(list, name, type, &view);
	tensor_list_lend(list, name, &view);
	return NULL;
}

static struct tcgd_error *read_npy(const unsigned char *bytes, size_t size, struct tensor_list *list)
{
	char type[NPY_TYPE_SIZE];
	return read_array("", bytes, size, list, type);
}

/** An array of text, such as the names of the others, is passed over. */
static struct tcgd_error *read_member(const struct zip_member *member, struct tensor_list *list)
{
	const unsigned char *bytes;
	TCGD_AUTO_FREE void *inflated = NULL;
	struct tcgd_error *error = zip_extract(member, &bytes, &inflated);
	if (error)
		return error;
	if (!recognises(bytes, member->size))
		return tcgd_error_new("it is no npy file, so the archive is neither an npz nor torch.save's");
	const char *dot = strrchr(member->name, '.');
	size_t suffix = dot && strcmp(dot, npy_format.extension) == 0 ? strlen(dot) : 0;
	TCGD_AUTO_FREE char *name = strndup(member->name, strlen(member->name) - suffix);
	char type[NPY_TYPE_SIZE] = "";
	error = read_array(name, bytes, member->size, list, type);
	if (npy_type_is_text(type)) {
		tcgd_error_free(error);
		/* Its header tells its type and shape, and the version before that does not matter. */
		const unsigned char *header = memchr(bytes, '{', member->size) ?: bytes;
		return tensor_list_add_text(list, name, PLAIN_NOTE, header, member->size - (size_t)(header - bytes));
	}
	if (!error && !list->items[list->count - 1].owned) {
		list->items[list->count - 1].owned = inflated;
		inflated = NULL;
	}
	return error;
}

struct tcgd_error *npz_read(const struct zip *zip, struct tensor_list *list)
{
	for (size_t i = 0; i < zip->count; i++) {
		struct tcgd_error *error = read_member(&zip->members[i], list);
		if (error)
			return tcgd_error_wrap(error, "%s", zip->members[i].name);
	}
	return NULL;
}

static bool write_header(FILE *file, const char *name, const struct tcgd_view *view)
{
	(void)name;
	char header[1024];
	int length = sprintf(header, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
			     tcgd_dtype_size(view->dtype) == 1 ? '|' : '<', dtype_names[view->dtype]);
	for (int i = 0; i < view->ndim; i++)
		length += sprintf(header + length, "%jd,", (intmax_t)view->sizes[i]);
	length += sprintf(header + length, ")}");
	int fixed = MAGIC_SIZE + 4, padded = (fixed + length + ALIGNMENT) / ALIGNMENT * ALIGNMENT - fixed;
	return fprintf(file, MAGIC "%c%c%c%c%-*s\n", 1, 0, padded & 255, padded >> 8, padded - 1, header) > 0;
}

const struct tensor_format npy_format = { ".npy", dtype_names, recognises, read_npy, write_header };
