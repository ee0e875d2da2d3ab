/* Reading an entry's values, and checking them against the hash that names their blob. */
#include <string.h>
#include <xxhash.h>

#include "repl/formats/insist.h"
#include "repl/formats/sha256.h"
#include "repl/formats/tensor/tensor_set.h"
#include "runtime/base/io.h"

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

static struct tcgd_error *values_open(struct values *values, const struct tensor_entry *entry)
{
	values->entry = entry;
	if (entry->stored)
		return NULL;
	if (entry->sha256)
		sha256_init(&values->sha256);
	else
		XXH3_128bits_reset(values->xxh3 = insist(XXH3_createState()));
	return entry->run->open_values(entry, &values->path, &values->fd);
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
	if (values->entry->stored) {
		tensor_gather(values->entry->stored, start, count, values->chunk);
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
		sound = strcmp(values->entry->sha256, found) == 0;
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
	/* While the values are equal, one SHA-256 serves both. */
	bool equal = second && first->sha256 && second->sha256 && bytes_of(&a, 1) == bytes_of(&b, 1);
	int64_t numel = first->observation.digest.summary.numel;
	for (int64_t start = 0; start < numel; start += TENSOR_CHUNK) {
		int64_t count = numel - start < TENSOR_CHUNK ? numel - start : TENSOR_CHUNK;
		if ((error = values_read(&a, start, count)) || (second && (error = values_read(&b, start, count))))
			return error;
		equal = equal && memcmp(a.chunk, b.chunk, bytes_of(&a, count)) == 0;
		values_hash(&a, count);
		if (equal)
			b.sha256 = a.sha256;
		else
			values_hash(&b, count);
		if (visit)
			visit(context, a.chunk, b.chunk, start, count);
	}
	return (error = values_check(&a)) ? error : values_check(&b);
}

struct tcgd_error *tensor_values_load(const struct tensor_entry *entry, struct tcgd_view *view, void **owned)
{
	if (entry->stored && !entry->stored->piece_count) {
		*view = entry->stored->view;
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
