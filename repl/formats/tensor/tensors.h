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

/** A block of a tensor that was saved in shards. */
struct tensor_piece {
	int64_t corner[TCGD_MAX_DIMS]; /* the index of its first element in the whole */
	struct tcgd_view view;
	void *owned;
};

struct named_tensor {
	char *name;            /* "" in an npy file */
	struct tcgd_view view; /* it has no data if the tensor is in pieces */
	void *owned;           /* the memory that the view lies in, unless that is one of the list's files */
	struct tensor_piece *pieces;
	size_t piece_count;
	size_t inner_length; /* of the end of its name that follows its file's, in a folder; or 0 */
	enum plain_kind plain;
	const char *extra; /* one of the list's extras, if it is from that */
};

/** It is mapped, so that values are read only when they are needed. */
struct mapped_file {
	char *path;
	void *bytes;
	size_t size;
};

/** Start from all zeros. It owns the names and the values. */
struct tensor_list {
	struct named_tensor *items;
	size_t count;
	struct mapped_file *files;
	size_t file_count;
	json_t *extras;   /* the set of a model folder's files beside its weights, by names such as "optimizer" */
	bool wants_plain; /* set it before reading, to get the values that are not tensors too */
	bool holds_model; /* it is a model's folder, its index or a checkpoint, and so what a run may start from */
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
/** Map a file for as long as the list lives. */
struct tcgd_error *tensor_list_map(struct tensor_list *list, const char *path, struct mapped_file *file);
/** Add what the bytes of a file hold. They tell its format, and must outlive the list. */
struct tcgd_error *tensor_list_read(struct tensor_list *list, const unsigned char *bytes, size_t size);
/** Put a name and a dot before those of the tensors from `first` on. */
void tensor_list_prefix(struct tensor_list *list, size_t first, const char *prefix);
/**
 * The probe that a tensor is if its file holds a module's result: "attn:out.0" for the first of attn.pt's. It is NULL
 * if the file holds the tensor alone. The caller frees it.
 * @param name The tensor's, perhaps after a renaming.
 */
char *tensor_as_result(const struct named_tensor *tensor, const char *name);
/** Fail if the tensors stand for far more than the files' size, as a stride of 0 or many names for one storage can. */
struct tcgd_error *tensor_list_check_size(const struct tensor_list *list);
/** Whether a file starts as one of the formats does. */
bool tensor_file_is(const char *path);
/** Add what a file holds. Its format is told by its contents. */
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

/* pieces.c */

/** Whether the pieces lie within their tensor, and hold each of its elements once. */
bool pieces_tile(const struct named_tensor *tensor);
/** As tcgd_view_gather(), also for a tensor in pieces. */
void tensor_gather(const struct named_tensor *tensor, int64_t start, int64_t count, void *out);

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
/** Tensors and arrays inside containers and objects are named by their path, such as "model.layers.0". */
struct tcgd_error *torch_file_read(const struct zip *zip, struct tensor_list *list);
