/* Folders of other tools' files, each read as one list of tensors. docs/files.md says how they are named. */
#pragma once

#include "repl/formats/tensor/tensors.h"

/* folder.c */

/** Whether a folder holds a file of tensors, at any depth. */
bool tensor_folder_is(const char *path);
/** Whether a path is such a folder, such a file, or an index of shards. */
bool tensor_path_is(const char *path);
/** Fill an empty list from any of those. */
struct tcgd_error *tensor_path_read(const char *path, struct tensor_list *list);

/* The rest is for the readers of each kind of folder. */

/** A folder that is being read. */
struct folder {
	const char *path;
	const char *root; /* the real path of the folder that the user named */
	struct tensor_list *list;
};

/* folder_files.c */

/** Whether a name matches one of the patterns, which end with NULL. */
bool name_is_among(const char *name, const char *const *patterns);
bool folder_holds(const struct folder *folder, const char *name);
/** The path of a regular file, or a folder, that has this name in it. The caller frees `*path`. */
struct tcgd_error *folder_resolve(const struct folder *folder, const char *name, char **path);
/** Add what one of its files holds. */
struct tcgd_error *folder_read_file(const struct folder *folder, const char *name);
struct tcgd_error *folder_map_file(const struct folder *folder, const char *name, struct mapped_file *file);

/* model_folder.c: what save_pretrained() and Trainer write. */

/** The name of the file or the index from which transformers would load weights, or NULL. */
const char *model_weights_name(const struct folder *folder);
bool model_is_index(const char *name);
/** Whether a file or folder beside those weights is a copy or a shard of them, or no part of the model's state. */
bool model_passes_over(const char *name);
/** Add the tensors of the shards that an index names. */
struct tcgd_error *model_read_index(const struct folder *folder, const char *name);
bool model_is_settings(const char *name);
/** Add the values in such a file, if the list wants plain ones. */
struct tcgd_error *model_read_settings(const struct folder *folder, const char *name);

/* dcp.c: what torch.distributed.checkpoint writes. */

#define DCP_METADATA ".metadata"

/** Each tensor is whole, however it was sharded. */
struct tcgd_error *dcp_read(const struct folder *folder);
