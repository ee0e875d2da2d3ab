#include "repl/formats/tensors.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "runtime/base/text.h"

#define CHUNK 4096
#define PICKLE_MARK 0x80

static const struct tensor_format *const formats[] = { &npy_format, &safetensors_format };

void tensor_list_clear(struct tensor_list *list)
{
	for (size_t i = 0; i < list->count; i++) {
		free(list->items[i].name);
		free(list->items[i].owned);
	}
	free(list->items);
	if (list->file)
		munmap(list->file, list->file_size);
	*list = (struct tensor_list){ 0 };
}

struct tcgd_error *tensor_list_lend(struct tensor_list *list, const char *name, const struct tcgd_view *view)
{
	struct named_tensor *item = tcgd_array_extend(&list->items, list->count, sizeof(*item));
	if (!item || !(item->name = strdup(name)))
		return tcgd_error_memory();
	item->view = *view;
	list->count++;
	return NULL;
}

struct tcgd_error *tensor_list_add(struct tensor_list *list, const char *name, const struct tcgd_view *view)
{
	size_t size = (size_t)tcgd_view_numel(view) * tcgd_dtype_size(view->dtype);
	struct tcgd_error *error = tensor_list_lend(list, name, view);
	if (error)
		return error;
	struct named_tensor *item = &list->items[list->count - 1];
	if (!(item->view.data = item->owned = malloc(size + 1)))
		return tcgd_error_memory();
	if (size)
		memcpy(item->owned, view->data, size);
	return NULL;
}

int tensor_format_dtype(const struct tensor_format *format, const char *name)
{
	for (int dtype = 0; dtype < TCGD_DTYPE_COUNT; dtype++)
		if (format->dtype_names[dtype] && strcmp(format->dtype_names[dtype], name) == 0)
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

static struct tcgd_error *read_bytes(const unsigned char *bytes, size_t size, struct tensor_list *list)
{
	for (size_t i = 0; i < TCGD_LENGTH(formats); i++)
		if (formats[i]->recognises(bytes, size))
			return formats[i]->read(bytes, size, list);
	if (bytes[0] == PICKLE_MARK)
		return tcgd_error_new(
			"it is a bare pickle, as torch.save wrote before PyTorch 1.6; load it, and save it "
			"again");
	if (!is_archive(bytes, size))
		return tcgd_error_new("it is not a tcgd bundle, and not an npy, npz, safetensors or torch.save file");
	TCGD_CLEANUP(zip_clear) struct zip zip = { 0 };
	struct tcgd_error *error = zip_open(bytes, size, &zip);
	return error ? error : torch_file_recognises(&zip) ? torch_file_read(&zip, list) : npz_read(&zip, list);
}

struct tcgd_error *tensor_file_read(const char *path, struct tensor_list *list)
{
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
	list->file = bytes;
	list->file_size = size;
	struct tcgd_error *error = read_bytes(bytes, size, list);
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
	struct stat status;
	TCGD_AUTO_FREE char *copy = strdup(path);
	if (!copy)
		return tcgd_error_memory();
	if (!format_of(path))
		return tcgd_error_new("%s must end in .npy or .safetensors", path);
	if (!force && lstat(path, &status) == 0)
		return tcgd_error_new("%s exists; add --force to replace it", path);
	return access(dirname(copy), W_OK | X_OK) ? tcgd_error_os("cannot create %s", path) : NULL;
}

/** `dtype` is the view's own, or else float32 or complex64. */
static bool write_elements(FILE *file, const struct tcgd_view *view, int dtype)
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
			return false;
	}
	return true;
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

	/* It is renamed when it is whole, so that a full disk costs no earlier file. */
	TCGD_AUTO_FREE char *temporary = tcgd_text_format("%s.XXXXXX", path);
	int fd = temporary ? mkostemp(temporary, O_CLOEXEC) : -1;
	if (fd < 0)
		return tcgd_error_os("cannot create %s", path);
	FILE *file = fdopen(fd, "wb");
	bool written = file && format->write_header(file, name, &stored) && write_elements(file, view, stored.dtype);
	written &= file ? fclose(file) == 0 : close(fd) == 0;
	if (written && rename(temporary, path) == 0)
		return NULL;
	error = tcgd_error_os("cannot write %s", path);
	unlink(temporary);
	return error;
}
