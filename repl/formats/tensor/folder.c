/* Going through a folder. A tensor is named by its file's path and then by its own name, but weights by that alone. */
#include "repl/formats/tensor/folder.h"

#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

#include "repl/formats/folders.h"
#include "repl/formats/inputs.h"
#include "repl/formats/insist.h"
#include "runtime/base/text.h"

#define MAX_DEPTH 16
#define MAX_ENTRIES 200000

enum entry_kind {
	ENTRY_OTHER,
	ENTRY_TENSORS,
	ENTRY_SETTINGS,
	ENTRY_SHARD, /* of torch.distributed.checkpoint's */
	ENTRY_FOLDER
};

/** Hidden entries are the likes of .git, and training_args.bin has paths and tokens but no state. */
static int is_listed(const struct dirent *entry)
{
	return *entry->d_name != '.' && strcmp(entry->d_name, "training_args.bin") != 0;
}

/** Other tools name their own formats .bin and .ckpt too, so those count only if they start as one of ours. */
static enum entry_kind kind_of(const char *path, const char *name)
{
	static const char *const sure[] = { "*.pt", "*.pth", "*.safetensors", "*.npy", "*.npz", NULL };
	static const char *const likely[] = { "*.bin", "*.ckpt", "*.tar", NULL };
	static const char *const bundles[] = { "*.tcgd", "*.tcgd-*", NULL };
	struct stat status;
	bool exists = stat(path, &status) == 0;
	if (exists && S_ISDIR(status.st_mode))
		return name_is_among(name, bundles) ? ENTRY_OTHER : ENTRY_FOLDER;
	if (name_is_among(name, sure) ||
	    (name_is_among(name, likely) && exists && S_ISREG(status.st_mode) && tensor_file_is(path)))
		return ENTRY_TENSORS;
	return folder_is_named(name, ".distcp") ? ENTRY_SHARD : model_is_settings(name) ? ENTRY_SETTINGS : ENTRY_OTHER;
}

static bool holds_tensors(const char *path, int depth, size_t *entries)
{
	json_auto_t *paths = depth < MAX_DEPTH ? folder_list(path, is_listed) : NULL;
	if (model_weights_name(&(struct folder){ .path = path }))
		return true;
	FOR_EACH_ITEM(i, item, paths) {
		const char *inner = json_string_value(item);
		enum entry_kind kind = ++*entries > MAX_ENTRIES ? ENTRY_OTHER : kind_of(inner, strrchr(inner, '/') + 1);
		if (kind == ENTRY_TENSORS || kind == ENTRY_SHARD ||
		    (kind == ENTRY_FOLDER && holds_tensors(inner, depth + 1, entries)))
			return true;
	}
	return false;
}

bool tensor_folder_is(const char *path)
{
	return *path && holds_tensors(path, 0, &(size_t){ 0 });
}

bool tensor_path_is(const char *path)
{
	return tensor_file_is(path) || model_is_index(path) || tensor_folder_is(path);
}

/** Say that the tensors from `first` on are from one of the folder's extras. */
static void mark_extra(struct tensor_list *list, size_t first, const char *name)
{
	list->extras = list->extras ?: json_object();
	json_object_set_new_nocheck(list->extras, name, json_null());
	for (size_t i = first; i < list->count; i++)
		list->items[i].extra = json_object_iter_key(json_object_iter_at(list->extras, name));
}

static struct tcgd_error *read_folder(const struct folder *folder, int depth, size_t *entries);

static struct tcgd_error *read_entry(const struct folder *folder, const char *name, enum entry_kind kind, int depth,
				     size_t *entries)
{
	if (kind == ENTRY_TENSORS)
		return folder_read_file(folder, name);
	if (kind == ENTRY_SETTINGS)
		return model_read_settings(folder, name);
	if (kind == ENTRY_SHARD)
		return tcgd_error_new("%s has %s but no " DCP_METADATA
				      ": the save was not finished, or a copy left out "
				      "that hidden file",
				      folder->path, name);
	TCGD_AUTO_FREE char *path = NULL;
	return folder_resolve(folder, name, &path)
		       ?: read_folder(&(struct folder){ path, folder->root, folder->list }, depth + 1, entries);
}

static struct tcgd_error *read_weights(const struct folder *folder, const char *name)
{
	return model_is_index(name) ? model_read_index(folder, name) : folder_read_file(folder, name);
}

static struct tcgd_error *read_folder(const struct folder *folder, int depth, size_t *entries)
{
	struct tensor_list *list = folder->list;
	json_auto_t *paths = folder_list(folder->path, is_listed);
	if (!paths)
		return tcgd_error_os("cannot read %s", folder->path);
	if (depth > MAX_DEPTH || (*entries += json_array_size(paths)) > MAX_ENTRIES)
		return tcgd_error_new("%s is past the limit of %d entries, nested %d deep, in a folder", folder->path,
				      MAX_ENTRIES, MAX_DEPTH);
	bool is_dcp = folder_holds(folder, DCP_METADATA);
	const char *weights = is_dcp ? NULL : model_weights_name(folder);
	list->holds_model |= !depth && (is_dcp || weights);
	struct tcgd_error *error = is_dcp ? dcp_read(folder) : weights ? read_weights(folder, weights) : NULL;
	for (size_t i = 0; !error && i < json_array_size(paths); i++) {
		const char *path = json_string_value(json_array_get(paths, i)), *name = strrchr(path, '/') + 1;
		enum entry_kind kind = kind_of(path, name);
		if (kind == ENTRY_OTHER || (kind == ENTRY_SHARD && is_dcp) || (weights && model_passes_over(name)) ||
		    (kind == ENTRY_SETTINGS && !list->wants_plain))
			continue;
		size_t first = list->count;
		TCGD_AUTO_FREE char *stem =
			strndup(name, kind == ENTRY_FOLDER ? strlen(name) : (size_t)(strrchr(name, '.') - name));
		error = read_entry(folder, name, kind, depth, entries);
		for (size_t j = first; kind == ENTRY_TENSORS && j < list->count; j++)
			list->items[j].inner_length = *list->items[j].name ? 1 + strlen(list->items[j].name) : 0;
		tensor_list_prefix(list, first, stem);
		if (kind == ENTRY_SETTINGS || (!depth && (weights || is_dcp)))
			mark_extra(list, first, stem);
	}
	return error;
}

struct tcgd_error *tensor_path_read(const char *path, struct tensor_list *list)
{
	struct stat status;
	bool is_folder = stat(path, &status) == 0 && S_ISDIR(status.st_mode);
	struct tcgd_error *error;
	if (is_folder || model_is_index(path)) {
		TCGD_AUTO_FREE char *copy = strdup(path);
		for (size_t length = strlen(copy); length > 1 && copy[length - 1] == '/';)
			copy[--length] = '\0';
		const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
		struct folder folder = { .path = is_folder ? copy : dirname(copy), .list = list };
		TCGD_AUTO_FREE char *root = realpath(folder.path, NULL);
		if (!(folder.root = root))
			return tcgd_error_os("cannot read %s", path);
		inputs_add(path);
		list->holds_model = !is_folder;
		error = is_folder ? read_folder(&folder, 0, &(size_t){ 0 }) : model_read_index(&folder, name);
	} else {
		error = tensor_file_read(path, list);
	}
	if (error)
		return error;
	error = tensor_list_check_size(list);
	return error ? tcgd_error_wrap(error, "%s", path) : NULL;
}
