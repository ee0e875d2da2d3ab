/* Making and listing folders. */
#pragma once

#include <dirent.h>

#include "runtime/base/json.h"

/** Whether a path ends in an extension, and then perhaps in slashes. */
bool folder_is_named(const char *path, const char *extension);
/** Whether a folder has a manifest.json, be it only a link to nowhere. */
bool folder_has_manifest(const char *folder);
/** The paths of the entries that `filter` accepts, in order; or NULL with errno set. */
json_t *folder_list(const char *folder, int (*filter)(const struct dirent *));
/** The same for the entries that have a manifest. */
json_t *folder_list_bundles(const char *folder);
/** Make each folder in a path that a slash follows, so that it survives a crash. @return False with errno set. */
bool folders_make(const char *path, mode_t mode);

typedef struct tcgd_error *folder_filler(const char *folder, const void *argument);

/** Fill a new folder beside `path`, and only then put it in the place of whatever is there. It is private. */
struct tcgd_error *whole_folder_write(const char *path, folder_filler *fill, const void *argument);
