/* Tensors' values, in files named after their contents. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "runtime/base/io.h"
#include "runtime/bundle/format.h"

#define CHUNK_BYTES (1 << 20)
#define TEMPORARY "tmp"

void tcgd_blob_name(const struct tcgd_blob_id *id, char name[TCGD_BLOB_NAME_SIZE])
{
	for (size_t i = 0; i < sizeof(id->bytes); i++)
		snprintf(name + 2 * i, 3, "%02x", id->bytes[i]);
}

bool tcgd_blob_parse(const char *name, struct tcgd_blob_id *id)
{
	if (strlen(name) != TCGD_BLOB_NAME_SIZE - 1 || strspn(name, "0123456789abcdef") != TCGD_BLOB_NAME_SIZE - 1)
		return false;
	for (size_t i = 0; i < sizeof(id->bytes); i++)
		id->bytes[i] = (unsigned char)strtoul((char[]){ name[2 * i], name[2 * i + 1], '\0' }, NULL, 16);
	return true;
}

static struct tcgd_blob_id id_of(XXH128_hash_t hash)
{
	XXH128_canonical_t canonical;
	struct tcgd_blob_id id;
	XXH128_canonicalFromHash(&canonical, hash);
	memcpy(id.bytes, canonical.digest, sizeof(id.bytes));
	return id;
}

static int open_blobs(int part)
{
	return openat(part, BLOB_FOLDER, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/** Pass the elements to `hash` if it is given, else to `fd`, a chunk at a time so that memory stays bounded. */
static bool hash_or_write(const struct tcgd_view *view, XXH3_state_t *hash, int fd)
{
	size_t item = tcgd_dtype_size(view->dtype);
	int64_t numel = tcgd_view_numel(view), stride = (int64_t)(CHUNK_BYTES / item);
	bool direct = tcgd_view_is_contiguous(view);
	TCGD_AUTO_FREE char *chunk = direct ? NULL : malloc(CHUNK_BYTES);
	if (!direct && !chunk)
		return false;
	for (int64_t start = 0; start < numel; start += stride) {
		int64_t count = numel - start < stride ? numel - start : stride;
		if (!direct)
			tcgd_view_gather(view, start, count, chunk);
		const char *bytes = direct ? (const char *)view->data + (size_t)start * item : chunk;
		if (hash)
			XXH3_128bits_update(hash, bytes, (size_t)count * item);
		else if (!tcgd_write_all(fd, bytes, (size_t)count * item))
			return false;
	}
	return true;
}

struct tcgd_error *tcgd_blob_write(int part, const struct tcgd_view *view, struct tcgd_blob_id *id)
{
	XXH3_state_t *hash = XXH3_createState();
	bool hashed = hash && XXH3_128bits_reset(hash) == XXH_OK && hash_or_write(view, hash, -1);
	if (hashed)
		*id = id_of(XXH3_128bits_digest(hash));
	XXH3_freeState(hash);
	if (!hashed)
		return tcgd_error_memory();

	char name[TCGD_BLOB_NAME_SIZE];
	tcgd_blob_name(id, name);
	TCGD_AUTO_CLOSE int folder = open_blobs(part);
	if (folder < 0)
		return tcgd_error_os("cannot open " BLOB_FOLDER);
	if (faccessat(folder, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
		return NULL;
	int fd = tcgd_bundle_open_file(folder, TEMPORARY, O_WRONLY | O_CREAT | O_TRUNC);
	bool written = fd >= 0 && hash_or_write(view, NULL, fd);
	if (fd >= 0 && close(fd) == 0 && written && renameat(folder, TEMPORARY, folder, name) == 0)
		return NULL;
	struct tcgd_error *error = tcgd_error_os("cannot write " BLOB_FOLDER "/%s", name);
	unlinkat(folder, TEMPORARY, 0);
	return error;
}

struct tcgd_error *tcgd_blob_open(int part, const struct tcgd_blob_id *id, size_t size, int *file)
{
	char name[TCGD_BLOB_NAME_SIZE];
	tcgd_blob_name(id, name);
	TCGD_AUTO_CLOSE int folder = open_blobs(part);
	if (folder < 0)
		return tcgd_bundle_open_error(part, BLOB_FOLDER, BLOB_FOLDER);
	char shown[sizeof(BLOB_FOLDER) + TCGD_BLOB_NAME_SIZE];
	snprintf(shown, sizeof(shown), BLOB_FOLDER "/%s", name);
	TCGD_AUTO_CLOSE int fd = tcgd_bundle_open_file(folder, name, O_RDONLY);
	struct stat status;
	if (fd < 0 || fstat(fd, &status))
		return tcgd_bundle_open_error(folder, name, shown);
	if ((uintmax_t)status.st_size != size)
		return tcgd_error_new(BLOB_FOLDER "/%s has %jd bytes, not %zu", name, (intmax_t)status.st_size, size);
	*file = tcgd_take_fd(&fd);
	return NULL;
}

struct tcgd_error *tcgd_blob_read(int part, const struct tcgd_blob_id *id, size_t size, void **data)
{
	TCGD_AUTO_CLOSE int fd = -1;
	struct tcgd_error *error = tcgd_blob_open(part, id, size, &fd);
	if (error)
		return error;
	char name[TCGD_BLOB_NAME_SIZE];
	tcgd_blob_name(id, name);
	void *bytes = malloc(size ? size : 1);
	if (!bytes)
		return tcgd_error_wrap(tcgd_error_memory(), "cannot load the %zu bytes of " BLOB_FOLDER "/%s", size,
				       name);
	ssize_t got = tcgd_read_full(fd, bytes, size);
	struct tcgd_blob_id found = id_of(XXH3_128bits(bytes, got < 0 ? 0 : (size_t)got));
	if (got < 0)
		error = tcgd_error_os("cannot read " BLOB_FOLDER "/%s", name);
	else if (memcmp(&found, id, sizeof(found)) != 0)
		error = tcgd_error_new(BLOB_FOLDER "/%s does not match its checksum", name);
	if (error)
		free(bytes);
	else
		*data = bytes;
	return error;
}
