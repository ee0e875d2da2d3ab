#include "repl/formats/tensor/tensors.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "repl/formats/growth.h"
#include "repl/formats/inputs.h"
#include "repl/formats/insist.h"
#include "repl/formats/stray_file.h"
#include "repl/formats/whole_file.h"
#include "runtime/base/text.h"

#define CHUNK 4096
#define PICKLE_MARK 0x80

static const struct tensor_format *const formats[] = { &npy_format, &safetensors_format };

void tensor_list_clear(struct tensor_list *list)
{
	for (size_t i = 0; i < list->count; i++) {
		free(list->items[i].name);
		free(list->items[i].owned);
		for (size_t j = 0; j < list->items[i].piece_count; j++)
			free(list->items[i].pieces[j].owned);
		free(list->items[i].pieces);
	}
	free(list->items);
	for (size_t i = 0; i < list->file_count; i++) {
		munmap(list->files[i].bytes, list->files[i].size);
		free(list->files[i].path);
	}
	free(list->files);
	json_decref(list->extras);
	*list = (struct tensor_list){ 0 };
}

struct named_tensor *tensor_list_lend(struct tensor_list *list, const char *name, const struct tcgd_view *view)
{
	struct named_tensor *item = APPEND(list->items, list->count);
	*item = (struct named_tensor){ .name = strdup(name), .view = *view };
	return item;
}

struct tcgd_error *tensor_list_add(struct tensor_list *list, const char *name, enum plain_kind kind,
				   const struct tcgd_view *view)
{
	size_t size = (size_t)tcgd_view_numel(view) * tcgd_dtype_size(view->dtype);
	struct named_tensor *item = tensor_list_lend(list, name, view);
	item->plain = kind;
	if (!(item->view.data = item->owned = malloc(size + 1)))
		return tcgd_error_memory();
	if (size)
		memcpy(item->owned, view->data, size);
	return NULL;
}

struct tcgd_error *tensor_list_add_text(struct tensor_list *list, const char *name, enum plain_kind kind,
					const void *text, size_t size)
{
	struct tcgd_view view = {
		.data = text, .dtype = TCGD_UINT8, .ndim = 1, .sizes = { (int64_t)size }, .strides = { 1 }
	};
	return list->wants_plain ? tensor_list_add(list, name, kind, &view) : NULL;
}

int dtype_named(const char *const names[TCGD_DTYPE_COUNT], const char *name)
{
	for (int dtype = 0; dtype < TCGD_DTYPE_COUNT; dtype++)
		if (names[dtype] && strcmp(names[dtype], name) == 0)
			return dtype;
	return -1;
}

static bool is_archive(const unsigned char *bytes, size_t size)
{
	return size >= 2 && memcmp(bytes, "PK", 2) == 0;
}

bool tensor_file_is(const char *path)
{
	unsigned char bytes[16];
	TCGD_AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	ssize_t size = fd < 0 ? -1 : pread(fd, bytes, sizeof(bytes), 0);
	for (size_t i = 0; size > 0 && i < TCGD_LENGTH(formats); i++)
		if (formats[i]->recognises(bytes, (size_t)size))
			return true;
	return size > 0 && is_archive(bytes, (size_t)size);
}

static struct tcgd_error *refuse(const unsigned char *bytes, size_t size)
{
	const char *what = stray_file_describe(bytes, size);
	if (!what && size && bytes[0] == PICKLE_MARK)
		what = "a bare pickle (if it is an allocator snapshot, `tcgd pools` and `tcgd memory` read it)";
	return tcgd_error_new("it is %s%snot a tcgd bundle, and not an npy, npz, safetensors or torch.save file",
			      what ? what : "", what ? ", " : "");
}

struct tcgd_error *tensor_list_check_size(const struct tensor_list *list)
{
	uint64_t stored = 0, total = 0;
	struct tcgd_error *error = NULL;
	for (size_t i = 0; i < list->file_count; i++)
		stored += list->files[i].size;
	for (size_t i = 0; !error && i < list->count; i++) {
		total += (uint64_t)tcgd_view_numel(&list->items[i].view) * tcgd_dtype_size(list->items[i].view.dtype);
		error = growth_check(stored, total, GROWTH_REPEATED, "its tensors expand");
	}
	return error;
}

struct tcgd_error *tensor_list_read(struct tensor_list *list, const unsigned char *bytes, size_t size)
{
	for (size_t i = 0; i < TCGD_LENGTH(formats); i++)
		if (formats[i]->recognises(bytes, size))
			return formats[i]->read(bytes, size, list);
	if (!is_archive(bytes, size))
		return refuse(bytes, size);
	TCGD_CLEANUP(zip_clear) struct zip zip = { 0 };
	struct tcgd_error *error = zip_open(bytes, size, &zip);
	return error ? error : torch_file_recognises(&zip) ? torch_file_read(&zip, list) : npz_read(&zip, list);
}

struct tcgd_error *tensor_list_map(struct tensor_list *list, const char *path, struct mapped_file *file)
{
	inputs_add(path);
	struct stat status;
	TCGD_AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	if (fd < 0 || fstat(fd, &status))
		return tcgd_error_os("cannot read %s", path);
	size_t size = (size_t)status.st_size;
	if (!S_ISREG(status.st_mode) || !size)
		return tcgd_error_new("%s is %s", path, S_ISREG(status.st_mode) ? "empty" : "not a regular file");
	void *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
	if (bytes == MAP_FAILED)
		return tcgd_error_os("cannot read %s", path);
	*file = *APPEND(list->files, list->file_count) = (struct mapped_file){ strdup(path), bytes, size };
	return NULL;
}

void tensor_list_prefix(struct tensor_list *list, size_t first, const char *prefix)
{
	for (size_t i = first; *prefix && i < list->count; i++) {
		TCGD_AUTO_FREE char *name = list->items[i].name;
		list->items[i].name = tcgd_text_format("%s%s%s", prefix, *name ? "." : "", name);
	}
}

char *tensor_as_result(const struct named_tensor *tensor, const char *name)
{
	size_t inner = tensor ? tensor->inner_length : 0, length = strlen(name);
	if (!inner || inner > length || strchr(name, ':') ||
	    strcmp(name + length - inner, tensor->name + strlen(tensor->name) - inner) != 0)
		return NULL;
	return tcgd_text_format("%.*s:out%s", (int)(length - inner), name, name + length - inner);
}

struct tcgd_error *tensor_file_read(const char *path, struct tensor_list *list)
{
	struct mapped_file file = { 0 };
	struct tcgd_error *error = tensor_list_map(list, path, &file);
	if (error)
		return error;
	error = tensor_list_read(list, file.bytes, file.size);
	return error ? tcgd_error_wrap(error, "%s", path) : NULL;
}

static const struct tensor_format *format_of(const char *path)
{
	const char *extension = strrchr(path, '.');
	for (size_t i = 0; extension && i < TCGD_LENGTH(formats); i++)
		if (strcmp(extension, formats[i]->extension) == 0)
			return formats[i];
	return NULL;
}

struct tcgd_error *tensor_file_check(const char *path, bool force)
{
	return format_of(path) ? whole_file_check(path, force)
			       : tcgd_error_new("%s must end in .npy or .safetensors", path);
}

/** `dtype` is the view's own, or else float32 or complex64. */
static void write_elements(FILE *file, const struct tcgd_view *view, int dtype)
{
	int64_t numel = tcgd_view_numel(view);
	size_t item = tcgd_dtype_size(dtype), halves = item / sizeof(float);
	for (int64_t start = 0; start < numel; start += CHUNK) {
		_Alignas(16) float chunk[CHUNK * 4];
		int64_t count = numel - start < CHUNK ? numel - start : CHUNK;
		if (dtype == view->dtype)
			tcgd_view_gather(view, start, count, chunk);
		for (size_t i = 0; dtype != view->dtype && i < (size_t)count * halves; i++) {
			struct tcgd_value value = tcgd_view_get(view, start + (int64_t)(i / halves));
			chunk[i] = (float)(i % halves ? value.imag : value.real);
		}
		if (fwrite(chunk, item, (size_t)count, file) != (size_t)count)
			break;
	}
}

struct saving {
	const struct tensor_format *format;
	const char *name;
	const struct tcgd_view *view, *stored;
};

static struct tcgd_error *fill_file(FILE *file, const void *argument)
{
	const struct saving *saving = argument;
	if (!saving->format->write_header(file, saving->name, saving->stored) && !ferror(file))
		return tcgd_error_memory();
	write_elements(file, saving->view, saving->stored->dtype);
	return NULL;
}

struct tcgd_error *tensor_file_write(const char *path, bool force, const char *name, const struct tcgd_view *view,
				     int *dtype)
{
	const struct tensor_format *format = format_of(path);
	struct tcgd_error *error = tensor_file_check(path, force);
	if (error || !format)
		return error;
	struct tcgd_view stored = *view;
	if (!format->dtype_names[view->dtype] && view->dtype == TCGD_COMPLEX128)
		return tcgd_error_new("a %s file cannot hold complex128; use .npy", format->extension);
	if (!format->dtype_names[view->dtype])
		stored.dtype = tcgd_dtype_is_complex(view->dtype) ? TCGD_COMPLEX64 : TCGD_FLOAT32;
	*dtype = stored.dtype;
	return whole_file_write_private(path, fill_file, &(struct saving){ format, name, view, &stored });
}
