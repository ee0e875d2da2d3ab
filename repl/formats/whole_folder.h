/* Writing a folder that appears whole or not at all. */
#ifndef TCGD_FORMATS_WHOLE_FOLDER_H
#define TCGD_FORMATS_WHOLE_FOLDER_H

#include "runtime/base/error.h"

typedef struct tcgd_error *folder_filler(const char *folder, const void *argument);

/** Fill a new folder beside `path`, and only then put it in the place of whatever is there. It is private. */
struct tcgd_error *whole_folder_write(const char *path, folder_filler *fill, const void *argument);

#endif
