#include "runtime/cuda/cache.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "runtime/base/io.h"
#include "runtime/base/text.h"

#define MAX_SIZE (64 << 20)

static char *path_of(const char *key)
{
	const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
	if (cache && *cache == '/')
		return tcgd_text_format("%s/tcgd/%s", cache, key);
	return home && *home == '/' ? tcgd_text_format("%s/.cache/tcgd/%s", home, key) : NULL;
}

void *tcgd_cache_get(const char *key)
{
	TCGD_AUTO_FREE char *path = path_of(key);
	TCGD_AUTO_CLOSE int fd = path ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
	struct stat status;
	char *data = NULL;
	size_t size = 0;
	uint64_t check;
	if (fd < 0 || fstat(fd, &status) || status.st_uid != geteuid() || !tcgd_read_text(fd, MAX_SIZE, &data, &size))
		return NULL;
	if (size > sizeof(check)) {
		memcpy(&check, data + size - sizeof(check), sizeof(check));
		if (check == XXH3_64bits(data, size - sizeof(check)))
			return data;
	}
	free(data);
	return NULL;
}

void tcgd_cache_put(const char *key, const void *data, size_t size)
{
	TCGD_AUTO_FREE char *path = path_of(key);
	TCGD_AUTO_FREE char *temporary = path ? tcgd_text_format("%s.XXXXXX", path) : NULL;
	if (!temporary)
		return;
	for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = '\0';
		mkdir(path, 0700);
	}
	TCGD_AUTO_CLOSE int fd = mkostemp(temporary, O_CLOEXEC);
	uint64_t check = XXH3_64bits(data, size);
	if (fd >= 0 &&
	    (!tcgd_write_all(fd, data, size) || !tcgd_write_all(fd, &check, sizeof(check)) || rename(temporary, path)))
		unlink(temporary);
}
