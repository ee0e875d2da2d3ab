/* safetensors: the length of a JSON header, that header, and the tensors' bytes at the offsets that it gives. */
#include <string.h>

#include "repl/formats/tensor/tensors.h"
#include "runtime/base/text.h"

#define MAX_HEADER (100 << 20)

static const char *const dtype_names[TCGD_DTYPE_COUNT] = {
	[TCGD_BOOL] = "BOOL",          [TCGD_UINT8] = "U8",      [TCGD_INT8] = "I8",
	[TCGD_UINT16] = "U16",         [TCGD_INT16] = "I16",     [TCGD_UINT32] = "U32",
	[TCGD_INT32] = "I32",          [TCGD_UINT64] = "U64",    [TCGD_INT64] = "I64",
	[TCGD_FLOAT16] = "F16",        [TCGD_BFLOAT16] = "BF16", [TCGD_FLOAT32] = "F32",
	[TCGD_FLOAT64] = "F64",        [TCGD_COMPLEX64] = "C64", [TCGD_FLOAT8_E4M3FN] = "F8_E4M3",
	[TCGD_FLOAT8_E5M2] = "F8_E5M2"
};

static uint64_t header_length(const unsigned char *bytes)
{
	uint64_t length;
	memcpy(&length, bytes, sizeof(length));
	return length;
}

static bool recognises(const unsigned char *bytes, size_t size)
{
	return size > sizeof(uint64_t) && header_length(bytes) <= MAX_HEADER && bytes[sizeof(uint64_t)] == '{';
}

static struct tcgd_error *read_tensor(const char *name, json_t *entry, const unsigned char *data, size_t size,
				      struct tensor_list *list)
{
	const json_t *offsets = json_object_get(entry, "data_offsets");
	int dtype = dtype_named(dtype_names, tcgd_json_get_text(entry, "dtype"));
	if (dtype < 0)
		return tcgd_error_new("%s has the dtype '%s', which tcgd does not read", name,
				      tcgd_json_get_text(entry, "dtype"));
	json_object_set_new(entry, "dtype", json_string(tcgd_dtype_name(dtype)));
	uint64_t start = (uint64_t)json_integer_value(json_array_get(offsets, 0));
	uint64_t end = (uint64_t)json_integer_value(json_array_get(offsets, 1));
	struct tcgd_view view;
	if (!tcgd_view_from_json(entry, &view) || end < start ||
	    end - start != (uint64_t)tcgd_view_numel(&view) * tcgd_dtype_size(dtype))
		return tcgd_error_new("the shape and offsets of %s do not agree", name);
	if (end > size)
		return tcgd_error_new("it is cut short, inside %s", name);
	view.data = data + start;
	tensor_list_lend(list, name, &view);
	return NULL;
}

static struct tcgd_error *read_metadata(json_t *metadata, struct tensor_list *list)
{
	FOR_EACH_MEMBER(key, value, metadata) {
		/* It names the library that wrote the file, and says nothing of what was saved. */
		if (strcmp(key, "format") == 0)
			continue;
		TCGD_AUTO_FREE char *name = tcgd_text_format("__metadata__.%s", key);
		struct tcgd_error *error = tensor_list_add_text(list, name, PLAIN_NOTE, json_string_value(value),
								json_string_length(value));
		if (error)
			return error;
	}
	return NULL;
}

static struct tcgd_error *read_safetensors(const unsigned char *bytes, size_t size, struct tensor_list *list)
{
	size_t length = header_length(bytes), start = sizeof(uint64_t) + length;
	if (start > size)
		return tcgd_error_new("it is cut short, inside its header");
	json_error_t problem;
	json_auto_t *header = json_loadb((const char *)bytes + sizeof(uint64_t), length,
					 JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &problem);
	if (!header)
		return tcgd_error_new("its header is damaged: %s", problem.text);
	json_auto_t *metadata = json_incref(json_object_get(header, "__metadata__"));
	json_object_del(header, "__metadata__");
	FOR_EACH_MEMBER(name, entry, header) {
		struct tcgd_error *error = read_tensor(name, entry, bytes + start, size - start, list);
		if (error)
			return error;
	}
	return read_metadata(metadata, list);
}

static bool write_header(FILE *file, const char *name, const struct tcgd_view *view)
{
	json_int_t size = tcgd_view_numel(view) * (json_int_t)tcgd_dtype_size(view->dtype);
	json_auto_t *header = json_pack("{s{ss so s[iI]}}", name, "dtype", dtype_names[view->dtype], "shape",
					tcgd_shape_json(view->sizes, view->ndim), "data_offsets", 0, size);
	TCGD_AUTO_FREE char *text = json_dumps(header, JSON_COMPACT);
	uint64_t length = text ? (strlen(text) + 7) / 8 * 8 : 0;
	return text && fwrite(&length, sizeof(length), 1, file) == 1 && fprintf(file, "%-*s", (int)length, text) > 0;
}

const struct tensor_format safetensors_format = { ".safetensors", dtype_names, recognises, read_safetensors,
						  write_header };
