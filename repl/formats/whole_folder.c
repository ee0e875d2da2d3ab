#include "repl/formats/whole_folder.h"

#include <stdio.h>
#include <string.h>

#include "runtime/base/text.h"
#include "runtime/bundle/bundle.h"

struct tcgd_error *whole_folder_write(const char *path, folder_filler *fill, const void *argument)
{
	size_t length = strlen(path);
	while (length > 1 && path[length - 1] == '/')
		length--;
	TCGD_AUTO_FREE char *scratch = tcgd_text_format("%.*s.XXXXXX", (int)length, path);
	if (!scratch || !mkdtemp(scratch))
		return tcgd_error_os("cannot create %s", path);
	struct tcgd_error *error = fill(scratch, argument);
	if (!error && ((access(path, F_OK) == 0 && !tcgd_remove_tree(path)) || rename(scratch, path)))
		error = tcgd_error_os("cannot put %s in place", path);
	if (error)
		tcgd_remove_tree(scratch);
	return error;
}
