/* Reading an entry's values, and checking them against the hash that names their blob. */
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "repl/formats/cudagraph_debug/tensor_bundle.h"
#include "repl/formats/sha256.h"
#include "runtime/base/io.h"
#include "runtime/base/text.h"
#include "runtime/bundle/format.h"

struct values {
	const struct tensor_entry *entry;
	char *path; /* of the blob */
	int fd;
	struct sha256_ctx sha256;
	XXH3_state_t *xxh3;
	void *chunk;
};

static void values_close(struct values *values)
{
	tcgd_drop_fd(&values->fd);
	XXH3_freeState(values->xxh3);
	free(values->path);
	free(values->chunk);
}

#define AUTO_VALUES TCGD_CLEANUP(values_close) struct values

static struct tcgd_error *open_legacy_blob(struct values *values, const struct tensor_entry *entry)
{
	const char *bundle = entry->run->path, *name = tcgd_json_get_text(entry->legacy, "blob_file");
	struct stat status;
	sha256_init(&values->sha256);
	if (!(values->path = tcgd_text_format("%s/%s", bundle, name)))
		return tcgd_error_memory();
	struct tcgd_error *error = legacy_file_open(bundle, name, &values->fd);
	if (error)
		return error;
	if (fstat(values->fd, &status))
		return tcgd_error_os("cannot open %s, the values of %s", values->path, entry->name);
	if ((uintmax_t)status.st_size != tensor_entry_size(entry))
		return tcgd_error_new("%s is damaged: it has %jd bytes, and %s needs %zu", values->path,
				      (intmax_t)status.st_size, entry->name, tensor_entry_size(entry));
	return NULL;
}

static struct tcgd_error *open_blob(struct values *values, const struct tensor_entry *entry)
{
	const struct tensor_run *run = entry->run;
	char name[TCGD_BLOB_NAME_SIZE];
	tcgd_blob_name(&entry->observation.blob, name);
	if (!(values->path = tcgd_text_format("%s/%s/" BLOB_FOLDER "/%s", run->path, run->part, name)) ||
	    !(values->xxh3 = XXH3_createState()) || XXH3_128bits_reset(values->xxh3) != XXH_OK)
		return tcgd_error_memory();
	TCGD_AUTO_CLOSE int part = -1;
	struct tcgd_error *error = tcgd_bundle_open_folder(run->path, run->part, &part);
	if (error || !(error = tcgd_blob_open(part, &entry->observation.blob, tensor_entry_size(entry), &values->fd)))
		return error;
	return tcgd_bundle_blame(tcgd_error_wrap(error, "%s, the values of %s", run->part, entry->name), run->path);
}

static struct tcgd_error *values_open(struct values *values, const struct tensor_entry *entry)
{
	values->entry = entry;
	return entry->view ? NULL : entry->legacy ? open_legacy_blob(values, entry) : open_blob(values, entry);
}

static size_t bytes_of(const struct values *values, int64_t count)
{
	return (size_t)count * tcgd_dtype_size(values->entry->observation.dtype);
}

/** The next elements, into `chunk`. */
static struct tcgd_error *values_read(struct values *values, int64_t start, int64_t count)
{
	size_t size = bytes_of(values, count);
	if (!values->chunk && !(values->chunk = malloc(size + 1)))
		return tcgd_error_memory();
	if (values->entry->view) {
		tcgd_view_gather(values->entry->view, start, count, values->chunk);
		return NULL;
	}
	ssize_t got = tcgd_read_full(values->fd, values->chunk, size);
	if (got < 0)
		return tcgd_error_os("cannot read %s", values->path);
	return (size_t)got == size ? NULL : tcgd_error_new("%s shrank while it was read", values->path);
}

static void values_hash(struct values *values, int64_t count)
{
	if (values->xxh3)
		XXH3_128bits_update(values->xxh3, values->chunk, bytes_of(values, count));
	else if (values->path)
		sha256_update(&values->sha256, bytes_of(values, count), values->chunk);
}

static struct tcgd_error *values_check(struct values *values)
{
	bool sound = true;
	if (values->xxh3) {
		XXH128_canonical_t found;
		XXH128_canonicalFromHash(&found, XXH3_128bits_digest(values->xxh3));
		sound = memcmp(&found, &values->entry->observation.blob, sizeof(found)) == 0;
	} else if (values->path) {
		char found[SHA256_TEXT_SIZE];
		sha256_finish(&values->sha256, found);
		sound = tcgd_json_is(values->entry->legacy, "sha256", found);
	}
	return sound ? NULL
		     : tcgd_error_new("%s is damaged: these values of %s do not match their checksum", values->path,
				      values->entry->name);
}

struct tcgd_error *tensor_values_walk(const struct tensor_entry *first, const struct tensor_entry *second,
				      chunk_visitor *visit, void *context)
{
	AUTO_VALUES a = { .fd = -1 };
	AUTO_VALUES b = { .fd = -1 };
	struct tcgd_error *error;
	if ((error = values_open(&a, first)) || (second && (error = values_open(&b, second))))
		return error;
	bool together = second && first->legacy && second->legacy && bytes_of(&a, 1) == bytes_of(&b, 1);
	bool equal = together; /* so far, so that one hash serves both */
	int64_t numel = first->observation.digest.summary.numel;
	for (int64_t start = 0; start < numel; start += TENSOR_CHUNK) {
		int64_t count = numel - start < TENSOR_CHUNK ? numel - start : TENSOR_CHUNK;
		if ((error = values_read(&a, start, count)) || (second && (error = values_read(&b, start, count))))
			return error;
		equal = equal && memcmp(a.chunk, b.chunk, bytes_of(&a, count)) == 0;
		if (equal) {
			values_hash(&a, count);
			b.sha256 = a.sha256;
		} else if (together) {
			sha256_update_two(&a.sha256, a.chunk, &b.sha256, b.chunk, bytes_of(&a, count));
		} else {
			values_hash(&a, count);
			values_hash(&b, count);
		}
		if (visit)
			visit(context, a.chunk, b.chunk, start, count);
	}
	return (error = values_check(&a)) ? error : values_check(&b);
}

struct tcgd_error *tensor_values_load(const struct tensor_entry *entry, struct tcgd_view *view, void **owned)
{
	if (entry->view) {
		*view = *entry->view;
		return NULL;
	}
	AUTO_VALUES values = { .fd = -1 };
	int64_t numel = entry->observation.digest.summary.numel;
	struct tcgd_error *error;
	if ((error = values_open(&values, entry)) || (error = values_read(&values, 0, numel)))
		return error;
	values_hash(&values, numel);
	if ((error = values_check(&values)))
		return error;
	*view = tcgd_observation_view(&entry->observation, *owned = values.chunk);
	values.chunk = NULL;
	return NULL;
}

struct hashing {
	struct sha256_ctx hash;
	size_t item;
	FILE *copy;
};

static void hash_chunk(void *context, const void *values, const void *none, int64_t start, int64_t count)
{
	struct hashing *hashing = context;
	(void)none;
	(void)start;
	sha256_update(&hashing->hash, (size_t)count * hashing->item, values);
	if (hashing->copy)
		fwrite(values, hashing->item, (size_t)count, hashing->copy);
}

struct tcgd_error *tensor_values_sha256(const struct tensor_entry *entry, FILE *copy, char *text)
{
	struct hashing hashing = { .item = tcgd_dtype_size(entry->observation.dtype), .copy = copy };
	sha256_init(&hashing.hash);
	struct tcgd_error *error = tensor_values_walk(entry, NULL, hash_chunk, &hashing);
	sha256_finish(&hashing.hash, text);
	return error;
}

struct tcgd_error *tensor_values_digest(const struct tensor_entry *entry, struct tcgd_observation *observation)
{
	struct tcgd_view view;
	TCGD_AUTO_FREE void *owned = NULL;
	struct tcgd_error *error = tensor_values_load(entry, &view, &owned);
	*observation = entry->observation;
	if (!error)
		tcgd_digest_compute(&view, TCGD_PART_ALL, &observation->digest);
	return error;
}
