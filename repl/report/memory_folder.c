/* A report as a folder of files. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "repl/report/csv.h"
#include "repl/report/html.h"
#include "repl/report/memory_page.h"

static const struct document {
	const char *kind, *name;
} documents[] = { { "text", "report.txt" }, { "json", "report.json" }, { "html", "report.html" } };

/** The names that a report may have, in turn. @return False after the last. */
static bool own_name(size_t index, struct label *name)
{
	if (index >= TCGD_LENGTH(documents) && !memory_table_names[index - TCGD_LENGTH(documents)])
		return false;
	*name = index < TCGD_LENGTH(documents) ? label_of("%s", documents[index].name)
					       : label_of("%s.csv", memory_table_names[index - TCGD_LENGTH(documents)]);
	return true;
}

struct tcgd_error *report_folder_check(const char *path, bool replace)
{
	DIR *folder = opendir(path);
	if (!folder)
		return errno == ENOENT ? NULL : tcgd_error_os("cannot write a report to %s", path);
	struct tcgd_error *error = NULL;
	for (const struct dirent *entry; !replace && !error && (entry = readdir(folder));)
		if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
			error = tcgd_error_new("%s is not empty; --overwrite replaces the report in it", path);
	struct label name;
	struct stat status;
	for (size_t i = 0; !error && own_name(i, &name); i++)
		if (fstatat(dirfd(folder), name.text, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode))
			error = tcgd_error_new("%s/%s is a folder, and the report needs that name", path, name.text);
	closedir(folder);
	return error;
}

static void make_folders(const char *path)
{
	TCGD_AUTO_FREE char *copy = strdup(path);
	for (char *slash = copy; slash && *slash && (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = '\0';
		mkdir(copy, 0777);
	}
	mkdir(path, 0777);
}

/** The header is every key of the rows, in the order of their first use. */
static void write_table(FILE *file, const json_t *rows)
{
	json_auto_t *keys = json_array_size(rows) ? json_object() : json_pack("{sn}", "row_type");
	for (size_t i = 0; i < json_array_size(rows); i++)
		json_object_update_missing(keys, json_array_get(rows, i));
	struct csv csv = { .file = file, .python = true };
	const char *key;
	json_t *value;
	for (size_t i = 0; i <= json_array_size(rows); i++) {
		json_object_foreach(keys, key, value)
			if (i)
				csv_value(&csv, json_object_get(json_array_get(rows, i - 1), key));
			else
				csv_text(&csv, key);
		csv_end_row(&csv);
	}
}

static void write_document(FILE *file, const char *kind, const struct page *page, const json_t *report)
{
	struct output output = { .file = file, .prefix = "" };
	struct page copy = { &output, strcmp(kind, "html") == 0 ? file : NULL, page->view };
	if (strcmp(kind, "json") == 0) {
		json_dumpf(report, file, JSON_INDENT(2) | JSON_ENSURE_ASCII);
		fputc('\n', file);
		return;
	}
	if (copy.html)
		html_begin(file, label_of("GPU memory: %s", tcgd_json_get_text(report, "kind")).text);
	report_memory(&copy, report);
	if (copy.html)
		html_end(file);
}

struct tcgd_error *report_folder_write(const struct page *page, const json_t *report, const char *path, bool replace)
{
	struct tcgd_error *error = report_folder_check(path, replace);
	if (error)
		return error;
	make_folders(path);
	TCGD_AUTO_CLOSE int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	TCGD_AUTO_FREE char *real = realpath(path, NULL);
	if (folder < 0 || !real)
		return tcgd_error_os("cannot make %s", path);
	json_auto_t *tables = memory_tables(report, page->view.only_changed);
	struct label name;
	for (size_t i = 0; own_name(i, &name); i++) {
		bool is_table = i >= TCGD_LENGTH(documents);
		const char *kind = is_table ? memory_table_names[i - TCGD_LENGTH(documents)] : documents[i].kind;
		if (unlinkat(folder, name.text, 0) && errno != ENOENT)
			return tcgd_error_os("cannot replace %s/%s", path, name.text);
		if (is_table && !json_object_get(tables, kind))
			continue;
		TCGD_AUTO_CLOSE int fd = openat(folder, name.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
		FILE *file = fd < 0 ? NULL : fdopen(fd, "w");
		if (!file)
			return tcgd_error_os("cannot write %s/%s", path, name.text);
		tcgd_take_fd(&fd);
		if (is_table)
			write_table(file, json_object_get(tables, kind));
		else
			write_document(file, kind, page, report);
		if (ferror(file) | fclose(file))
			return tcgd_error_os("cannot write %s/%s", path, name.text);
		if (page->output)
			say(page->output, "%s: %s/%s", kind, real, name.text);
	}
	return NULL;
}
