/* Reading a report, and the reports that a status file lists. */
#include "repl/analysis/history/reports.h"

#include <fcntl.h>
#include <libgen.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "repl/formats/sha256.h"
#include "runtime/base/text.h"

#define MAX_REPORT (64 << 20)

struct report {
	json_t *json;
	char sha256[SHA256_TEXT_SIZE];
	time_t written;
};

static void report_clear(struct report *report)
{
	json_decref(report->json);
}

static bool starts_path(const char *text, const char *at)
{
	if (strncmp(at, "file:/", 6) == 0)
		return true;
	const char *slash = at + (*at == '~');
	bool starts_word = at == text || strchr(" =:,;([{<'\"`", at[-1]);
	return starts_word && *slash == '/' && !strchr("/ ", slash[1]);
}

json_t *public_text(const char *text)
{
	TCGD_AUTO_FREE char *clean = tcgd_text_clean(text, true);
	TCGD_AUTO_FREE char *kept = new_array(3 * strlen(insist(clean)), 1);
	char *out = kept;
	for (const char *at = clean; *at;) {
		if (starts_path(clean, at)) {
			out = stpcpy(out, "[path]");
			at += 2 + strcspn(at + 2, " ,;)]}>'\"`");
		} else {
			*out++ = *at++;
		}
	}
	return json_stringn(kept, (size_t)(out - kept));
}

json_t *short_number(double value)
{
	char text[32];
	snprintf(text, sizeof(text), "%.6g", value);
	value = strtod(text, NULL);
	/* Other programs write 2.0 back as 2, which would change a record's checksum. */
	if (fabs(value) < 0x1p62 && value == trunc(value))
		return json_integer((json_int_t)value);
	return isnan(value) ? json_null() : tcgd_json_real(value);
}

/** A report need not say which run it is from, but what it says must be true. */
static struct tcgd_error *check_identity(const json_t *report, const struct run_identity *run)
{
	const json_t *run_id = json_object_get(report, "run_id"), *revision = json_object_get(report, "revision");
	if ((run_id && !json_is_string(run_id)) || (revision && !json_is_string(revision)))
		return tcgd_error_new("its run_id and revision must be strings");
	if (run_id && strcmp(json_string_value(run_id), run->run_id) != 0)
		return tcgd_error_new("it is from the run '%s', not '%s'", json_string_value(run_id), run->run_id);
	if (revision && strcasecmp(json_string_value(revision), run->revision) != 0)
		return tcgd_error_new("it is from the revision '%s', not '%s'", json_string_value(revision),
				      run->revision);
	return NULL;
}

/** `sha256` is what the file must have, or null. */
static struct tcgd_error *report_load(const char *path, const char *sha256, const struct run_identity *run,
				      struct report *report)
{
	TCGD_AUTO_FREE char *text = NULL;
	TCGD_AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	struct stat status;
	size_t size = 0;
	struct tcgd_error *error = text_file_read(fd, MAX_REPORT, &text, &size);
	if (error || fstat(fd, &status))
		return error ? error : tcgd_error_os("cannot read it");
	report->written = status.st_mtime;
	sha256_text(text, size, report->sha256);
	if (sha256 && strcasecmp(sha256, report->sha256) != 0)
		return tcgd_error_new("its SHA-256 is %s, but the status file says %s", report->sha256, sha256);
	if (!size)
		return tcgd_error_new("it is empty; archive a run that left no report by a status file, such as "
				      "{\"phase\": \"train\", \"exit_code\": 137}");
	return text_file_json(text, size, &report->json) ?: check_identity(report->json, run);
}

static bool is_status(const json_t *report)
{
	return json_object_get(report, "phase") || json_object_get(report, "exit_code");
}

static struct tcgd_error *add_result(json_t *results, const struct report *report)
{
	const json_t *json = report->json;
	struct tcgd_error *(*summarise)(const json_t *, json_t **) =
		tcgd_json_is(json, "kind", "benchmark")                              ? result_of_benchmark
		: json_object_get(json, "verdict")                                   ? result_of_verdict
		: json_object_get(json, "result") && json_object_get(json, "counts") ? result_of_comparison
										     : NULL;
	if (!summarise)
		return tcgd_error_new(is_status(json) ? "a status file cannot list another"
						      : "it is not the JSON of `tcgd run`, `tcgd compare` or a "
							"benchmark, nor a status file with a phase and an exit_code");
	if (tcgd_json_get_int(json, "format_version") != 1)
		return tcgd_error_new("its format_version is not 1, the one that this tcgd reads");
	json_auto_t *result = NULL;
	struct tcgd_error *error = summarise(json, &result);
	if (error)
		return error;
	json_object_set_new(result, "sha256", json_string(report->sha256));
	json_array_append(results, result);
	return NULL;
}

/** A status file may come from another machine, so it can name nothing outside its own folder. */
static struct tcgd_error *add_listed(json_t *results, const char *folder, const json_t *entry,
				     const struct run_identity *run)
{
	const char *name = tcgd_json_get_text(entry, "path");
	TCGD_AUTO_FREE char *path = *name == '/' ? strdup(name) : tcgd_text_format("%s/%s", folder, name);
	TCGD_AUTO_FREE char *real = realpath(path, NULL);
	if (!real)
		return tcgd_error_os("cannot read it");
	size_t length = folder[1] ? strlen(folder) : 0;
	if (strncmp(real, folder, length) != 0 || real[length] != '/')
		return tcgd_error_new("it is outside the status file's folder");
	struct stat status;
	if (stat(real, &status) == 0 && !S_ISREG(status.st_mode))
		return tcgd_error_new("it is not a regular file");
	TCGD_CLEANUP(report_clear) struct report report = { 0 };
	return report_load(real, tcgd_json_get_text(entry, "sha256"), run, &report) ?: add_result(results, &report);
}

static struct tcgd_error *add_all_listed(json_t *results, const char *path, const json_t *listed,
					 const struct run_identity *run)
{
	TCGD_AUTO_FREE char *copy = strdup(path);
	TCGD_AUTO_FREE char *folder = realpath(dirname(copy), NULL);
	if (!folder)
		return tcgd_error_os("cannot find its folder");
	if (!json_is_array(listed))
		return tcgd_error_new("its reports must be a list");
	if (json_array_size(listed) > MAX_ITEMS)
		return tcgd_error_new("it lists more than %d reports", MAX_ITEMS);
	FOR_EACH_ITEM(i, entry, listed) {
		if (!*tcgd_json_get_text(entry, "path") ||
		    !text_has_form(tcgd_json_get_text(entry, "sha256"), "[0-9a-fA-F]{64}"))
			return tcgd_error_new(
				"each of its reports needs a path, and a sha256 of 64 hexadecimal digits");
		struct tcgd_error *error = add_listed(results, folder, entry, run);
		if (error)
			return tcgd_error_wrap(error, "%s", tcgd_json_get_text(entry, "path"));
	}
	return NULL;
}

static struct tcgd_error *add_status(json_t *record, const char *path, const json_t *status,
				     const struct run_identity *run)
{
	json_t *phase = json_object_get(status, "phase"), *code = json_object_get(status, "exit_code");
	const json_t *listed = json_object_get(status, "reports");
	/* So short a label has no room for a path or a traceback. */
	if (!text_has_form(tcgd_json_get_text(status, "phase"), "[A-Za-z0-9][A-Za-z0-9 ._-]{0,39}"))
		return tcgd_error_new("its phase must be a label such as \"build\": up to 40 letters, digits, blanks, "
				      "'.', '_' and '-'");
	if (!json_is_integer(code) || json_integer_value(code) < -255 || json_integer_value(code) > 255)
		return tcgd_error_new("its exit_code must be a whole number from -255 to 255");
	json_object_set_new(record, "status", json_pack("{sO sO}", "phase", phase, "exit_code", code));
	return listed ? add_all_listed(json_object_get(record, "results"), path, listed, run) : NULL;
}

struct tcgd_error *reports_read(const char *path, const struct run_identity *run, json_t *record)
{
	TCGD_CLEANUP(report_clear) struct report report = { 0 };
	struct tcgd_error *error = report_load(path, NULL, run, &report);
	if (error)
		return error;
	struct tm parts;
	char written[sizeof("2026-01-31T23:59:59Z")];
	if (!gmtime_r(&report.written, &parts) ||
	    strftime(written, sizeof(written), "%FT%TZ", &parts) != sizeof(written) - 1)
		return tcgd_error_new("the time of its last change is out of range");
	json_object_update_new(record, json_pack("{ss sn s[]}", "time", written, "status", "results"));
	return is_status(report.json) ? add_status(record, path, report.json, run)
				      : add_result(json_object_get(record, "results"), &report);
}
