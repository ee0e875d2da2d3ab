/*
 * What torch.distributed.checkpoint writes: a pickle that gives each tensor's shape and where its shards are, and files
 * in which each shard, and each value that is no tensor, is an archive of torch.save's.
 */
#include <string.h>

#include "repl/formats/insist.h"
#include "repl/formats/stray_file.h"
#include "repl/formats/tensor/folder.h"
#include "repl/formats/tensor/torch_pickle.h"
#include "runtime/base/text.h"

#define MAX_NAME 4096
#define MAX_ATTRIBUTES 64

struct checkpoint {
	const struct folder *folder;
	struct data data;
	json_t *shards;  /* for each name, a list with the key and the value of each of its shards in storage_data */
	json_t *files;   /* by name, their indices among the list's */
	uint64_t unread; /* of those files' bytes */
};

/** An attribute of a pickled object, or the absent value. */
static uint32_t attribute(const struct data *data, uint32_t object, const char *name)
{
	uint32_t state = item_in(data, object, CALL_STATE);
	for (size_t i = 0; i < 2 * (size_t)MAX_ATTRIBUTES && item_in(data, state, i); i += 2)
		if (strcmp(text_in(data, item_in(data, state, i), DATUM_TEXT), name) == 0)
			return item_in(data, state, i + 1);
	return 0;
}

/** The list in a torch.Size. */
static uint32_t size_in(const struct data *data, uint32_t size)
{
	return item_in(data, item_in(data, size, CALL_ARGUMENTS), 0);
}

static struct tcgd_error *name_in(const struct data *data, uint32_t value, const char **name)
{
	*name = text_in(data, value, DATUM_TEXT);
	if (data->nodes[value].kind != DATUM_TEXT)
		return tcgd_error_new("one of its entries lacks a name");
	return data->nodes[value].count > MAX_NAME
		       ? tcgd_error_new("the name %.60s... is longer than %d bytes", *name, MAX_NAME)
		       : NULL;
}

static struct tcgd_error *find_file(struct checkpoint *checkpoint, const char *name, struct mapped_file *file)
{
	const struct tensor_list *list = checkpoint->folder->list;
	int64_t index = tcgd_json_get_int(checkpoint->files, name);
	if (index >= 0) {
		*file = list->files[index];
		return NULL;
	}
	json_object_set_new_nocheck(checkpoint->files, name, json_integer((json_int_t)list->file_count));
	struct tcgd_error *error = folder_map_file(checkpoint->folder, name, file);
	checkpoint->unread += error ? 0 : file->size;
	return error;
}

/** Add to the list what lies at a _StorageInfo. */
static struct tcgd_error *read_stored(struct checkpoint *checkpoint, uint32_t place)
{
	const struct data *data = &checkpoint->data;
	const char *name, *transform = text_in(data, item_in(data, attribute(data, place, "transform_descriptors"), 0),
					       DATUM_TEXT);
	int64_t offset = amount_in(data, attribute(data, place, "offset")),
		length = amount_in(data, attribute(data, place, "length"));
	struct mapped_file file = { 0 };
	struct tcgd_error *error;
	if (*transform)
		return tcgd_error_new("it went through the extension %.100s, which tcgd does not undo", transform);
	if ((error = name_in(data, attribute(data, place, "relative_path"), &name)) ||
	    (error = find_file(checkpoint, name, &file)))
		return error;
	if (offset < 0 || length <= 0)
		return tcgd_error_new("its place in %s makes no sense", name);
	if ((uint64_t)offset + (uint64_t)length > file.size)
		return tcgd_error_new("%s is cut short", file.path);
	if ((uint64_t)length > checkpoint->unread)
		return tcgd_error_new("it overlaps another entry in %s", file.path);
	checkpoint->unread -= (uint64_t)length;
	error = tensor_list_read(checkpoint->folder->list, (const unsigned char *)file.bytes + offset, (size_t)length);
	return error ? tcgd_error_wrap(error, "at byte %jd of %s", (intmax_t)offset, file.path) : NULL;
}

/** Read a shard, and move it from the list's end into the tensor before it. */
static struct tcgd_error *add_piece(struct checkpoint *checkpoint, uint32_t key, uint32_t place)
{
	const struct data *data = &checkpoint->data;
	struct tensor_list *list = checkpoint->folder->list;
	size_t count = list->count;
	struct tcgd_error *error = read_stored(checkpoint, place);
	if (error || list->count != count + 1 || list->items[count].plain)
		return error ?: tcgd_error_new("one of its shards is not a tensor");
	struct named_tensor *whole = &list->items[count - 1], *shard = &list->items[--list->count];
	whole->view.dtype = shard->view.dtype;
	free(shard->name);
	if (!tcgd_view_numel(&shard->view)) {
		free(shard->owned);
		return NULL;
	}
	struct tensor_piece *piece = APPEND(whole->pieces, whole->piece_count);
	*piece = (struct tensor_piece){ .view = shard->view, .owned = shard->owned };
	for (int i = 0; i < piece->view.ndim; i++)
		piece->corner[i] =
			amount_in(data, item_in(data, size_in(data, attribute(data, key, "offset")), (size_t)i));
	return NULL;
}

static uint32_t value_at(const json_t *shards, size_t index)
{
	return (uint32_t)json_integer_value(json_array_get(shards, index));
}

static struct tcgd_error *add_tensor(struct checkpoint *checkpoint, const char *name, uint32_t size,
				     const json_t *shards)
{
	struct tensor_list *list = checkpoint->folder->list;
	struct tcgd_view view = { .dtype = TCGD_FLOAT32 };
	int64_t numel = shape_in(&checkpoint->data, size_in(&checkpoint->data, size), &view);
	if (numel < 0)
		return tcgd_error_new("its shape makes no sense");
	tcgd_view_make_contiguous(&view);
	tensor_list_lend(list, name, &view);
	for (size_t i = 0; i < json_array_size(shards); i += 2) {
		struct tcgd_error *error = add_piece(checkpoint, value_at(shards, i), value_at(shards, i + 1));
		if (error)
			return error;
	}
	struct named_tensor *whole = &list->items[list->count - 1];
	if (!pieces_tile(whole))
		return tcgd_error_new("its shards do not make up its shape");
	if (whole->piece_count == 1) {
		whole->view = whole->pieces->view;
		whole->owned = whole->pieces->owned;
		whole->piece_count = 0;
	}
	return NULL;
}

static struct tcgd_error *add_entry(struct checkpoint *checkpoint, const char *name, uint32_t description)
{
	const json_t *shards = json_object_get(checkpoint->shards, name);
	uint32_t size = attribute(&checkpoint->data, description, "size");
	if (size)
		return add_tensor(checkpoint, name, size, shards);
	size_t first = checkpoint->folder->list->count;
	struct tcgd_error *error = read_stored(checkpoint, value_at(shards, 1));
	tensor_list_prefix(checkpoint->folder->list, first, name);
	return error;
}

static struct tcgd_error *read_entries(struct checkpoint *checkpoint, uint32_t root)
{
	const struct data *data = &checkpoint->data;
	uint32_t entries = attribute(data, root, "state_dict_metadata"), places = attribute(data, root, "storage_data");
	struct tcgd_error *error;
	const char *name;
	if (data->nodes[entries].kind != DATUM_DICT || data->nodes[places].kind != DATUM_DICT)
		return tcgd_error_new("it is not torch.distributed.checkpoint's");
	for (size_t i = 0; i < data->nodes[places].count; i += 2) {
		if ((error = name_in(data, attribute(data, data_item(data, places, i), "fqn"), &name)))
			return error;
		if (!json_object_get(checkpoint->shards, name))
			json_object_set_new_nocheck(checkpoint->shards, name, json_array());
		for (size_t j = i; j < i + 2; j++)
			json_array_append_new(json_object_get(checkpoint->shards, name),
					      json_integer(data_item(data, places, j)));
	}
	for (size_t i = 0; i < data->nodes[entries].count; i += 2) {
		if ((error = name_in(data, data_item(data, entries, i), &name)))
			return error;
		error = json_object_get(checkpoint->shards, name)
				? add_entry(checkpoint, name, data_item(data, entries, i + 1))
				: tcgd_error_new("no file holds it");
		if (error)
			return tcgd_error_wrap(error, "%s", name);
	}
	return NULL;
}

struct tcgd_error *dcp_read(const struct folder *folder)
{
	json_auto_t *shards = json_object(), *files = json_object();
	struct checkpoint checkpoint = { .folder = folder, .shards = shards, .files = files };
	struct mapped_file file = { 0 };
	uint32_t root;
	struct tcgd_error *error = folder_map_file(folder, DCP_METADATA, &file);
	if (error)
		return error;
	const char *what = stray_file_describe(file.bytes, file.size);
	error = what ? tcgd_error_new("it is %s", what)
		     : pickle_read(file.bytes, &file.size, torch_functions, &checkpoint.data, &root)
			       ?: read_entries(&checkpoint, root);
	data_clear(&checkpoint.data);
	return error ? tcgd_error_wrap(error, "%s", file.path) : NULL;
}
