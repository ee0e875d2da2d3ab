/* Files of tensors that other tools write: npy, npz, safetensors and torch.save's. Reading one executes nothing. */
#pragma once

#include <stdio.h>

#include "repl/formats/zip.h"
#include "runtime/bundle/bundle.h"

/** What a file holds beside its tensors is compared as tensors too. */
enum plain_kind {
	PLAIN_NOT,
	PLAIN_NUMBER, /* a number or a flat list of them */
	PLAIN_TEXT,   /* anything else, spelt out, as uint8 */
	PLAIN_NOTE    /* the same, of metadata that the other file need not have */
};

struct named_tensor {
	char *name; /* "" in an npy file */
	struct tcgd_view view;
	void *owned; /* the memory that the view lies in, unless that is the list's file */
	enum plain_kind plain;
};

/** Start from all zeros. It owns the names and the values. */
struct tensor_list {
	struct named_tensor *items;
	size_t count;
	void *file; /* mapped, so that values are read only when they are needed */
	size_t file_size;
	bool wants_plain; /* set it before reading, to get the values that are not tensors too */
	bool holds_plain; /* its format can hold any such value */
};

/* tensors.c */

void tensor_list_clear(struct tensor_list *list);
/** Add a tensor, with a copy of the bytes that its view spans. */
struct tcgd_error *tensor_list_add(struct tensor_list *list, const char *name, enum plain_kind kind,
				   const struct tcgd_view *view);
/** Add a tensor whose values stay where they are. */
struct named_tensor *tensor_list_lend(struct tensor_list *list, const char *name, const struct tcgd_view *view);
/** Add a copy of a text of `size` bytes, if the list wants plain values. */
struct tcgd_error *tensor_list_add_text(struct tensor_list *list, const char *name, enum plain_kind kind,
					const void *text, size_t size);
/** Whether a file starts as one of the formats does. */
bool tensor_file_is(const char *path);
/** Fill an empty list from a file, whose format is told by its contents. */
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

/** The enum tcgd_dtype that has this name in a format's table, or -1. */
int dtype_named(const char *const names[TCGD_DTYPE_COUNT], const char *name);

/* npy.c */

/** Room for a type as NumPy spells it, such as "<f4". */
#define NPY_TYPE_SIZE 16

bool npy_type_is_text(const char *type);
/** Give a view that has its sizes a dtype and strides. */
struct tcgd_error *npy_lay_out(const char *type, bool fortran, struct tcgd_view *view);
/** As tensor_list_add(), from the type's byte order. */
struct tcgd_error *npy_add_copy(struct tensor_list *list, const char *name, const char *type,
				const struct tcgd_view *view);
struct tcgd_error *npz_read(const struct zip *zip, struct tensor_list *list);

/* torch_file.c */

bool torch_file_recognises(const struct zip *zip);
/** Tensors and arrays inside dicts, lists and tuples are named by their path, such as "model.layers.0". */
struct tcgd_error *torch_file_read(const struct zip *zip, struct tensor_list *list);
