/* Files of tensors that other tools write: npy and safetensors. Reading one executes nothing. */
#ifndef TCGD_FORMATS_TENSORS_H
#define TCGD_FORMATS_TENSORS_H

#include <stdio.h>

#include "runtime/bundle/bundle.h"

struct named_tensor {
	char *name; /* "" in an npy file */
	struct tcgd_view view;
};

/** Start from all zeros. It owns the names and the values. */
struct tensor_list {
	struct named_tensor *items;
	size_t count;
};

/* tensors.c */

void tensor_list_clear(struct tensor_list *list);
/** Add a tensor, with a copy of the bytes that its view spans. */
struct tcgd_error *tensor_list_add(struct tensor_list *list, const char *name, const struct tcgd_view *view);
/** Read a file, whose format is told by its contents. */
struct tcgd_error *tensor_file_read(const char *path, struct tensor_list *list);
/** Fail if tensor_file_write() would, as far as can be told without writing. */
struct tcgd_error *tensor_file_check(const char *path, bool force);
/**
 * Write one tensor, in the format that the extension names.
 * @param[out] dtype The one in the file, which is wider if the format lacks the tensor's.
 */
struct tcgd_error *tensor_file_write(const char *path, bool force, const char *name, const struct tcgd_view *view,
				     int *dtype);

/** Each format. The elements, row-major and little-endian, follow what `write_header` writes. */
struct tensor_format {
	const char *extension;
	const char *const *dtype_names; /* by enum tcgd_dtype; null for those that it lacks */
	bool (*recognises)(const unsigned char *bytes, size_t size);
	struct tcgd_error *(*read)(const unsigned char *bytes, size_t size, struct tensor_list *list);
	bool (*write_header)(FILE *file, const char *name, const struct tcgd_view *view);
};

extern const struct tensor_format npy_format, safetensors_format;

/** The enum tcgd_dtype that has this name in the format, or -1. */
int tensor_format_dtype(const struct tensor_format *format, const char *name);

#endif
