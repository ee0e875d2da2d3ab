/* What save_pretrained() and Trainer write: the weights, in one file or in shards with an index, and settings in JSON.
 */
#include <fcntl.h>
#include <string.h>

#include "repl/formats/inputs.h"
#include "repl/formats/json_data.h"
#include "repl/formats/stray_file.h"
#include "repl/formats/tensor/folder.h"
#include "repl/formats/tensor/torch_pickle.h"
#include "repl/formats/text_file.h"
#include "runtime/base/text.h"

#define MAX_JSON (64 << 20)

// clang-format off
/* In the order in which the libraries prefer them. */
static const char *const weights_names[] = {
	"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json",
	"diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.safetensors.index.json",
	"diffusion_pytorch_model.bin", "diffusion_pytorch_model.bin.index.json",
	"adapter_model.safetensors", "adapter_model.bin", NULL };

/* Where, when and by what a file was written, and what the tensors themselves show. Two healthy runs differ in these. */
static const char *const bookkeeping[] = {
	"*_version", "*name_or_path", "dtype", "torch_dtype", "_from_model_config", "target_modules",
	"log_history", "best_model_checkpoint", "trial_name", "logging_steps", "eval_steps", "save_steps",
	"stateful_callbacks", NULL };
// clang-format on

const char *model_weights_name(const struct folder *folder)
{
	const char *const *name = weights_names;
	while (*name && !folder_holds(folder, *name))
		name++;
	return *name;
}

bool model_is_index(const char *name)
{
	static const char *const patterns[] = { "*.index.json", "*.index.*.json", NULL };
	return name_is_among(name, patterns);
}

bool model_passes_over(const char *name)
{
	static const char *const patterns[] = { "*model*-[0-9]*-of-[0-9]*", "checkpoint-[0-9]*", NULL };
	return name_is_among(name, weights_names) || name_is_among(name, patterns);
}

bool model_is_settings(const char *name)
{
	static const char *const names[] = { "config.json",           "generation_config.json", "adapter_config.json",
					     "scheduler_config.json", "trainer_state.json",     NULL };
	return name_is_among(name, names);
}

/** The caller frees `*text`. */
static struct tcgd_error *read_text(const char *path, char **text, size_t *size)
{
	inputs_add(path);
	TCGD_AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	struct tcgd_error *error = text_file_read(fd, MAX_JSON, text, size);
	const char *what = error ? NULL : *size ? stray_file_describe(*text, *size) : "empty";
	return what ? tcgd_error_new("it is %s", what) : error;
}

static struct tcgd_error *parse_settings(const char *path, struct tensor_list *list)
{
	TCGD_AUTO_FREE char *text = NULL;
	AUTO_DATA data = { 0 };
	size_t size;
	uint32_t root;
	struct tcgd_error *error = read_text(path, &text, &size);
	if (error || (error = json_data_parse(&(struct stream){ .buffer = text, .filled = size, .exhausted = true },
					      NULL, &data, &root)))
		return error;
	return plain_data_add(&data, root, bookkeeping, list);
}

struct tcgd_error *model_read_settings(const struct folder *folder, const char *name)
{
	TCGD_AUTO_FREE char *path = NULL;
	struct tcgd_error *error = folder_resolve(folder, name, &path);
	if (error)
		return error;
	folder->list->holds_plain = true;
	error = parse_settings(path, folder->list);
	return error ? tcgd_error_wrap(error, "%s", path) : NULL;
}

/** An object with a member for each shard, which is the set of its tensors' names. */
static struct tcgd_error *parse_index(const char *path, json_t *shards)
{
	TCGD_AUTO_FREE char *text = NULL;
	json_auto_t *index = NULL;
	size_t size;
	struct tcgd_error *error;
	if ((error = read_text(path, &text, &size)) || (error = text_file_json(text, size, &index)))
		return error;
	FOR_EACH_MEMBER(name, file, json_object_get(index, "weight_map")) {
		const char *shard = json_string_value(file);
		if (!shard)
			return tcgd_error_new("its weight_map gives no file for %s", name);
		if (!json_object_get(shards, shard))
			json_object_set_new(shards, shard, json_object());
		json_object_set_new(json_object_get(shards, shard), name, json_null());
	}
	return json_object_size(shards) ? NULL : tcgd_error_new("it has no weight_map that names a tensor");
}

static struct tcgd_error *read_shard(const struct folder *folder, const char *shard, json_t *expected)
{
	size_t first = folder->list->count;
	struct tcgd_error *error = folder_read_file(folder, shard);
	for (size_t i = first; i < folder->list->count; i++)
		json_object_del(expected, folder->list->items[i].name);
	if (error || !json_object_size(expected))
		return error;
	return tcgd_error_new("it says that %s is in %s, which lacks it",
			      json_object_iter_key(json_object_iter(expected)), shard);
}

static int compare_names(const void *a, const void *b)
{
	return strverscmp(*(const char *const *)a, *(const char *const *)b);
}

struct tcgd_error *model_read_index(const struct folder *folder, const char *name)
{
	TCGD_AUTO_FREE char *path = NULL;
	json_auto_t *shards = json_object();
	struct tcgd_error *error = folder_resolve(folder, name, &path);
	if (error)
		return error;
	error = parse_index(path, shards);
	TCGD_AUTO_FREE const char **order = new_array(json_object_size(shards), sizeof(*order));
	size_t count = 0;
	FOR_EACH_MEMBER(shard, expected, shards)
		order[count++] = shard;
	qsort(order, count, sizeof(*order), compare_names);
	for (size_t i = 0; !error && i < count; i++)
		error = read_shard(folder, order[i], json_object_get(shards, order[i]));
	return error ? tcgd_error_wrap(error, "%s", path) : NULL;
}
