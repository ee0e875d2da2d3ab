/* The manifests of a bundle and of its parts. Their checksum is of values, so that no reformatting changes it. */
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <xxhash.h>

#include "runtime/base/io.h"
#include "runtime/base/text.h"
#include "runtime/bundle/format.h"

struct checksum {
	char digits[17];
};

/** Tools that reformat JSON differ on whether 1.0 is a real, so numbers count by their values. */
static uint64_t hash_json(const json_t *json, const char *left_out)
{
	uint64_t sum = 0;
	FOR_EACH_MEMBER(key, member, json)
		if (!left_out || strcmp(key, left_out) != 0)
			sum += XXH3_64bits_withSeed(key, strlen(key), hash_json(member, NULL));
	FOR_EACH_ITEM(index, member, json)
		sum += XXH3_64bits_withSeed(&(uint64_t){ index }, sizeof(uint64_t), hash_json(member, NULL));
	if (json_is_string(json))
		return XXH3_64bits(json_string_value(json), json_string_length(json));
	if (json_is_number(json))
		return XXH3_64bits(&(double){ json_number_value(json) }, sizeof(double));
	return json_is_true(json) ? 1 : json_is_false(json) ? 2 : sum;
}

static struct checksum checksum_of(const json_t *manifest)
{
	struct checksum checksum;
	snprintf(checksum.digits, sizeof(checksum.digits), "%016jx", (uintmax_t)hash_json(manifest, CHECKSUM_KEY));
	return checksum;
}

json_t *tcgd_manifest_checksum(const json_t *manifest)
{
	return json_string(checksum_of(manifest).digits);
}

struct tcgd_error *tcgd_manifest_verify(json_t *manifest)
{
	if (!tcgd_json_is(manifest, CHECKSUM_KEY, checksum_of(manifest).digits))
		return tcgd_error_new(MANIFEST_FILE " does not match its checksum");
	json_object_del(manifest, CHECKSUM_KEY);
	return NULL;
}

struct tcgd_error *tcgd_manifest_write(int folder, const json_t *manifest)
{
	json_auto_t *sealed = json_object(), *again = NULL;
	if (json_object_update(sealed, (json_t *)manifest) ||
	    json_object_set_new(sealed, CHECKSUM_KEY, tcgd_manifest_checksum(manifest)))
		return tcgd_error_memory();
	TCGD_AUTO_FREE char *text = tcgd_json_dump(sealed, JSON_INDENT(1));
	if (!text)
		return tcgd_error_memory();
	/* A recorder's metadata can be anything, and what could not be read back must not be written. */
	size_t size = strlen(text);
	struct tcgd_error *error = size >= MAX_MANIFEST ? tcgd_error_new("it is over %d MiB", MAX_MANIFEST >> 20)
							: tcgd_json_parse(text, size, &again);
	if (error)
		return tcgd_error_wrap(error, "cannot write " MANIFEST_FILE);
	text[size] = '\n';
	TCGD_AUTO_CLOSE int fd = tcgd_bundle_open_file(folder, MANIFEST_DRAFT, O_WRONLY | O_CREAT | O_TRUNC);
	if (fd >= 0 && tcgd_write_all(fd, text, size + 1) && !renameat(folder, MANIFEST_DRAFT, folder, MANIFEST_FILE))
		return NULL;
	error = tcgd_error_os("cannot write " MANIFEST_FILE);
	unlinkat(folder, MANIFEST_DRAFT, 0);
	return error;
}

/** The checksum takes 1.0 for 1, so the reader must too. @return False if out of memory. */
static bool restore_integers(json_t *manifest)
{
	FOR_EACH_MEMBER(key, member, manifest) {
		double value = json_real_value(member);
		if (json_is_real(member) && fabs(value) < 0x1p63 && value == floor(value) &&
		    json_object_set_new(manifest, key, json_integer((json_int_t)value)))
			return false;
	}
	return true;
}

struct tcgd_error *tcgd_manifest_read(int folder, json_t **manifest)
{
	TCGD_AUTO_CLOSE int fd = tcgd_bundle_open_file(folder, MANIFEST_FILE, O_RDONLY);
	TCGD_AUTO_FREE char *text = NULL;
	size_t size;
	if (fd < 0)
		return tcgd_bundle_open_error(folder, MANIFEST_FILE, MANIFEST_FILE);
	if (!tcgd_read_text(fd, MAX_MANIFEST, &text, &size))
		return errno == EFBIG ? tcgd_error_new(MANIFEST_FILE " is over %d MiB", MAX_MANIFEST >> 20)
				      : tcgd_error_os("cannot read " MANIFEST_FILE);
	size_t mark = tcgd_text_mark_size(text, size);
	struct tcgd_error *error = tcgd_text_check(text, size) ?: tcgd_json_parse(text + mark, size - mark, manifest);
	if (error)
		return tcgd_error_wrap(error, MANIFEST_FILE);
	return restore_integers(*manifest) ? NULL : tcgd_error_memory();
}
