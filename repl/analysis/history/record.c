/* A record: making one, and telling a sound one from one that has been changed. */
#include <ctype.h>
#include <regex.h>
#include <string.h>

#include "repl/analysis/history/reports.h"
#include "runtime/base/text.h"
#include "runtime/bundle/format.h"

#define MAX_RUN_ID 100
/** GitHub renames an asset that has other characters, or stray full stops. */
#define RUN_ID_FORM "[A-Za-z0-9][A-Za-z0-9_-]*(\\.[A-Za-z0-9_-]+)*"
#define TIME_FORM "[0-9]{4}-(0[1-9]|1[0-2])-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}Z"
#define URL_FORM "https?://[]A-Za-z0-9.:_[-]+([/?#][!-~]*)?"

bool text_has_form(const char *text, const char *expression)
{
	TCGD_AUTO_FREE char *whole = tcgd_text_format("^(%s)$", expression);
	regex_t compiled;
	if (regcomp(&compiled, whole, REG_EXTENDED | REG_NOSUB))
		return false;
	bool matches = regexec(&compiled, text, 0, NULL, 0) == 0;
	regfree(&compiled);
	return matches;
}

/** `run_url` may be null. */
static struct tcgd_error *check_names(const char *run_id, const char *run_url)
{
	if (strlen(run_id) > MAX_RUN_ID || !text_has_form(run_id, RUN_ID_FORM))
		return tcgd_error_new("a run ID is up to %d letters, digits, '-', '_' and inner '.', and starts with a "
				      "letter or digit; '%s' is not one",
				      MAX_RUN_ID, run_id);
	if (run_url && !text_has_form(run_url, URL_FORM))
		return tcgd_error_new(
			"the run's URL must start with https:// or http://, and hold no blank, user or password");
	return NULL;
}

/** The worst of its parts. */
static const char *outcome_of(const json_t *record)
{
	const char *outcome = "passed";
	if (json_integer_value(json_object_get(json_object_get(record, "status"), "exit_code")))
		return "failed";
	FOR_EACH_ITEM(i, result, json_object_get(record, "results")) {
		if (tcgd_json_is(result, "outcome", "failed"))
			return "failed";
		if (tcgd_json_is(result, "outcome", "inconclusive"))
			outcome = "inconclusive";
	}
	return outcome;
}

/** A run gives a trend one point at most. */
static struct tcgd_error *check_figures_differ(const json_t *results)
{
	json_auto_t *seen = json_object();
	FOR_EACH_ITEM(i, result, results) {
		FOR_EACH_ITEM(j, figure, json_object_get(result, "figures")) {
			const char *name = tcgd_json_get_text(figure, "name");
			const char *baseline = tcgd_json_get_text(figure, "baseline");
			TCGD_AUTO_FREE char *key =
				tcgd_text_format("%s\n%s\n%s", tcgd_json_get_text(result, "device"), name, baseline);
			if (json_object_get(seen, key))
				return tcgd_error_new("the figure '%s' against '%s' is given twice", name, baseline);
			json_object_set_new(seen, key, json_null());
		}
	}
	return NULL;
}

static json_t *identity_json(const struct run_identity *run)
{
	char revision[65];
	tcgd_text_copy(revision, sizeof(revision), run->revision);
	for (char *at = revision; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	return json_pack("{si ss ss so so ss? sb}", "format_version", HISTORY_VERSION, "run_id", run->run_id,
			 "revision", revision, "profile", public_text(run->profile), "note",
			 run->note ? public_text(run->note) : json_null(), "run_url", run->run_url, "performance_valid",
			 run->performance_valid);
}

struct tcgd_error *record_make(const char *report, const struct run_identity *run, json_t **record)
{
	struct tcgd_error *error = check_names(run->run_id, run->run_url);
	if (error)
		return error;
	if (!text_has_form(run->revision, "[0-9a-fA-F]{7,64}"))
		return tcgd_error_new("a revision is a commit's hash, of 7 to 64 hexadecimal digits; '%s' is not one",
				      run->revision);
	json_auto_t *made = identity_json(run);
	if ((error = reports_read(report, run, made)) ||
	    (error = check_figures_differ(json_object_get(made, "results"))))
		return tcgd_error_wrap(error, "%s", report);
	json_object_set_new(made, "outcome", json_string(outcome_of(made)));
	json_object_set_new(made, CHECKSUM_KEY, insist(tcgd_manifest_checksum(made)));
	TCGD_AUTO_FREE char *text = record_text(made);
	if (strlen(text) > MAX_RECORD)
		return tcgd_error_new("%s: its record would be larger than %d bytes", report, MAX_RECORD);
	*record = json_incref(made);
	return NULL;
}

struct tcgd_error *record_parse(const char *text, size_t size, const char *name, json_t **record)
{
	json_auto_t *json = NULL;
	struct tcgd_error *error = text_file_json(text, size, &json);
	if (error)
		return error;
	if (!json_object_get(json, CHECKSUM_KEY) || !json_is_array(json_object_get(json, "results")))
		return tcgd_error_new("it is not a record of `history archive`");
	if (tcgd_json_get_int(json, "format_version") != HISTORY_VERSION)
		return tcgd_error_new("its format_version is not %d, the one that this tcgd reads", HISTORY_VERSION);
	json_auto_t *checksum = tcgd_manifest_checksum(json);
	if (!json_equal(checksum, json_object_get(json, CHECKSUM_KEY)))
		return tcgd_error_new("its checksum is wrong: it has been changed or damaged");
	const char *run_id = tcgd_json_get_text(json, "run_id");
	if ((error = check_names(run_id, json_string_value(json_object_get(json, "run_url")))))
		return error;
	char expected[NAME_MAX + 1];
	if (strcmp(name, record_name(json, expected)) != 0)
		return tcgd_error_new("it is the record of the run %s, under another name", run_id);
	if (!text_has_form(tcgd_json_get_text(json, "time"), TIME_FORM) ||
	    !tcgd_json_is(json, "outcome", outcome_of(json)))
		return tcgd_error_new("its time or its outcome is wrong");
	*record = json_incref(json);
	return NULL;
}

char *record_text(const json_t *record)
{
	/* Its numbers have six digits, so that fifteen write them exactly, and short. */
	TCGD_AUTO_FREE char *text = json_dumps(record, JSON_COMPACT | JSON_REAL_PRECISION(15));
	return tcgd_text_format("%s\n", text);
}

const char *record_name(const json_t *record, char name[NAME_MAX + 1])
{
	snprintf(name, NAME_MAX + 1, "%s.json", tcgd_json_get_text(record, "run_id"));
	return name;
}

struct tcgd_error *record_check_same(const json_t *kept, const json_t *offered, const char *where)
{
	static const char *const keys[] = { "revision",          "profile", "note",   "run_url",
					    "performance_valid", "status",  "results" };
	for (size_t i = 0; i < TCGD_LENGTH(keys); i++)
		if (!json_equal(json_object_get(kept, keys[i]), json_object_get(offered, keys[i])))
			return tcgd_error_new(
				"the run %s is in %s already, and differs in its %s; a record never changes, "
				"so give each attempt an ID of its own",
				tcgd_json_get_text(kept, "run_id"), where, keys[i]);
	return NULL;
}
