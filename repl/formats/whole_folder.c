#include "repl/formats/whole_folder.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "repl/formats/inputs.h"
#include "runtime/base/text.h"
#include "runtime/bundle/bundle.h"

/** The old folder is removed last, so that a failure leaves it whole. */
static struct tcgd_error *put_in_place(const char *made, const char *path)
{
	TCGD_AUTO_FREE char *old = tcgd_text_format("%s.old", made);
	bool replaces = old && rename(path, old) == 0;
	if ((replaces || errno == ENOENT) && rename(made, path) == 0)
		return !replaces || tcgd_remove_tree(old)
			       ? NULL
			       : tcgd_error_os("%s is written, but what it replaces is left in %s", path, old);
	struct tcgd_error *error = tcgd_error_os("cannot put %s in place", path);
	if (replaces)
		rename(old, path);
	return error;
}

struct tcgd_error *whole_folder_write(const char *path, folder_filler *fill, const void *argument)
{
	size_t length = strlen(path);
	while (length > 1 && path[length - 1] == '/')
		length--;
	TCGD_AUTO_FREE char *scratch = tcgd_text_format("%.*s.XXXXXX", (int)length, path);
	if (!scratch || !mkdtemp(scratch))
		return tcgd_error_os("cannot create %s", path);
	struct tcgd_error *error = inputs_check(path) ?: fill(scratch, argument) ?: put_in_place(scratch, path);
	if (error)
		tcgd_remove_tree(scratch);
	return error;
}
