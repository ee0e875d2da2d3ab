#include "repl/formats/text_file.h"

#include <errno.h>
#include <sys/stat.h>

#include "runtime/base/io.h"
#include "runtime/base/text.h"

struct tcgd_error *text_file_read(int fd, size_t limit, char **text, size_t *size)
{
	struct stat status;
	if (fd >= 0 && fstat(fd, &status) == 0 && (size_t)status.st_size > limit)
		errno = EFBIG;
	else if (fd >= 0 && tcgd_read_text(fd, limit, text, size))
		return tcgd_text_check(*text, *size);
	return errno == EFBIG ? tcgd_error_new("it is larger than the limit of %zu MiB", limit >> 20)
			      : tcgd_error_os("cannot read it");
}

struct tcgd_error *text_file_json(const char *text, size_t size, json_t **json)
{
	json_error_t problem;
	size_t mark = tcgd_text_mark_size(text, size);
	*json = json_loadb(text + mark, size - mark, JSON_REJECT_DUPLICATES, &problem);
	return *json ? NULL : tcgd_error_new("it is not JSON: line %d: %s", problem.line, problem.text);
}
