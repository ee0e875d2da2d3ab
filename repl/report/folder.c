#include "repl/report/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "repl/formats/folders.h"
#include "repl/formats/inputs.h"
#include "repl/formats/memory/labels.h"
#include "runtime/base/text.h"

// clang-format off
/* Those of reports on tensors, and then on memory. */
static const char *const kinds[] = {
	"text", "json", "html", "observations", "rank_points", "rank_comparisons",
	"allocator_scopes", "pools", "devices", "device_decomposition", "rank_devices", "rank_device_decomposition",
	"allocation_stack_comparisons", "events", "cohorts", "cohort_points", "size_histograms", "size_outcomes",
	"birth_stacks", "free_request_stacks", "free_completion_stacks", "pool_decomposition",
	"allocator_scope_decomposition", "point_aggregates", "rank_decomposition", "rank_pool_decomposition",
	"phase_aggregates", "points", "holders" };
// clang-format on

static struct label name_of(const char *kind)
{
	if (strcmp(kind, "text") == 0)
		return label_of("report.txt");
	return label_of(strcmp(kind, "json") == 0 || strcmp(kind, "html") == 0 ? "report.%s" : "%s.csv", kind);
}

struct tcgd_error *report_folder_check(const char *path, bool replace, const char *option)
{
	DIR *folder = opendir(path);
	if (!folder)
		return errno == ENOENT ? NULL : tcgd_error_os("cannot write a report to %s", path);
	struct tcgd_error *error = NULL;
	for (const struct dirent *entry; !replace && !error && (entry = readdir(folder));)
		if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
			error = tcgd_error_new(option ? "%s is not empty; %s replaces the report in it"
						      : "%s is not empty",
					       path, option);
	for (size_t i = 0; !error && i < TCGD_LENGTH(kinds); i++) {
		struct label name = name_of(kinds[i]);
		struct stat status;
		if (fstatat(dirfd(folder), name.text, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode))
			error = tcgd_error_new("%s/%s is a folder, and the report needs that name", path, name.text);
		TCGD_AUTO_FREE char *file = tcgd_text_format("%s/%s", path, name.text);
		if (!error)
			error = inputs_check(file);
	}
	closedir(folder);
	return error;
}

struct tcgd_error *report_folder_prepare(const char *path, bool replace)
{
	struct tcgd_error *error = report_folder_check(path, replace, NULL);
	if (error)
		return error;
	TCGD_AUTO_FREE char *inside = tcgd_text_format("%s/", path);
	TCGD_AUTO_CLOSE int folder = folders_make(inside, 0777) ? open(path, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
	if (folder < 0)
		return tcgd_error_os("cannot make %s", path);
	for (size_t i = 0; i < TCGD_LENGTH(kinds); i++) {
		struct label name = name_of(kinds[i]);
		if (unlinkat(folder, name.text, 0) && errno != ENOENT)
			return tcgd_error_os("cannot replace %s/%s", path, name.text);
	}
	return NULL;
}

struct tcgd_error *report_folder_add(const struct output *output, const char *path, const char *kind,
				     void (*write)(FILE *file, const void *context), const void *context)
{
	TCGD_AUTO_FREE char *real = realpath(path, NULL);
	TCGD_AUTO_FREE char *name = real ? tcgd_text_format("%s/%s", real, name_of(kind).text) : NULL;
	FILE *file = name ? fopen(name, "wxe") : NULL;
	bool failed = !file;
	if (file) {
		write(file, context);
		failed = ferror(file);
		failed |= fclose(file) != 0;
	}
	if (failed)
		return tcgd_error_os("cannot write %s/%s", path, name_of(kind).text);
	if (output)
		say(output, "%s: %s", kind, name);
	return NULL;
}
