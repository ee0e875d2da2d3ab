/* A bundle that several launchers write at once, perhaps from different machines. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#include "runtime/bundle/format.h"

#define LOCK_PATIENCE_SECONDS 10

struct lock_name {
	char text[PATH_MAX + 8];
};

static struct lock_name lock_name(const char *path)
{
	struct lock_name name;
	snprintf(name.text, sizeof(name.text), "%s.lock", path);
	return name;
}

/* Making a folder is atomic on every network file system, whereas locks are often off or local to a machine. */
void tcgd_bundle_lock(const char *path)
{
	double deadline = tcgd_now() + LOCK_PATIENCE_SECONDS;
	while (mkdir(lock_name(path).text, 0700) && errno == EEXIST && tcgd_now() < deadline)
		usleep(5000);
}

void tcgd_bundle_unlock(const char *path)
{
	rmdir(lock_name(path).text);
}

uint64_t tcgd_bundle_stamp(const char *path)
{
	struct stat status;
	TCGD_AUTO_CLOSE int folder = -1;
	tcgd_error_free(tcgd_bundle_open_folder(path, NULL, &folder));
	TCGD_AUTO_CLOSE int manifest = folder < 0 ? -1 : tcgd_bundle_open_file(folder, MANIFEST_FILE, O_RDONLY);
	if (manifest < 0 || fstat(manifest, &status))
		return 0;
	uint64_t time = (uint64_t)status.st_mtim.tv_sec * 1000000000 + (uint64_t)status.st_mtim.tv_nsec;
	return (time ^ status.st_ino << 32) * 2 + 1;
}

struct tcgd_error *tcgd_bundle_share(const char *path, bool force, uint64_t stamp)
{
	json_auto_t *manifest = NULL;
	tcgd_bundle_lock(path);
	if (tcgd_bundle_stamp(path) != stamp)
		tcgd_error_free(tcgd_bundle_inspect(path, &manifest));
	struct tcgd_error *error = tcgd_json_is(manifest, "kind", TCGD_BUNDLE_RECORDING)
					   ? NULL
					   : tcgd_bundle_create(path, TCGD_BUNDLE_RECORDING, force);
	tcgd_bundle_unlock(path);
	return error;
}

struct tcgd_error *tcgd_bundle_annotate(const char *path, const char *key, json_t *value)
{
	json_auto_t *manifest = NULL;
	TCGD_AUTO_CLOSE int folder = -1;
	struct tcgd_error *error = tcgd_bundle_open_folder(path, NULL, &folder);
	if (error || (error = tcgd_manifest_read(folder, &manifest)) || (error = tcgd_manifest_verify(manifest)))
		return error;
	return json_object_set(manifest, key, value) ? tcgd_error_memory() : tcgd_manifest_write(folder, manifest);
}
