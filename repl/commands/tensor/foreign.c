/* Another tool's tensors as the reference. The runtime reads only recordings, so they are made into one. */
#include <ctype.h>
#include <string.h>

#include "repl/commands/tensor/compare.h"
#include "repl/formats/inputs.h"
#include "repl/formats/tensor/renaming.h"
#include "repl/formats/tensor/tensor_set.h"
#include "runtime/base/text.h"

struct conversion {
	struct tcgd_writer *writer;
	json_t *names;   /* the rules */
	json_t *offered; /* by each name after the rules, the result that it may be part of, or null */
	json_t *extras;  /* the set of a checkpoint's files whose tensors no probe is named for */
	uint64_t sequence;
	int64_t summaries;
};

/** Gradients come in the reverse of their calls' order. */
static int32_t call_of(const struct tensor_point *point, const struct tensor_entry *entry, const char *name)
{
	size_t length;
	enum tcgd_role role = tcgd_name_role(name, &length);
	int32_t later = 0;
	if (role != TCGD_ROLE_GRAD_IN && role != TCGD_ROLE_GRAD_OUT)
		return entry->observation.call;
	for (const struct tensor_entry *other = entry + 1; other < point->entries + point->count; other++)
		later += strcmp(other->name, entry->name) == 0;
	return later;
}

static struct tcgd_error *write_entry(struct conversion *conversion, const struct tensor_point *point,
				      const struct tensor_entry *entry)
{
	TCGD_AUTO_FREE char *name = insist(tcgd_renaming_apply(conversion->names, entry->name));
	TCGD_AUTO_FREE void *owned = NULL;
	struct tcgd_view view;
	TCGD_AUTO_FREE char *result = tensor_as_result(entry->stored, name);
	/* A tuple's first item must not pass for the output of the module's first child. */
	if (result && entry->stored && isdigit((unsigned char)name[strlen(name) - entry->stored->inner_length + 1])) {
		free(name);
		name = result;
		result = NULL;
	}
	json_object_set_new_nocheck(conversion->offered, name, result ? tcgd_json_text(result) : json_null());
	if (!*name)
		return tcgd_error_new("its tensor has no name: say which probe it is, as in --names =head:out");
	struct tcgd_error *error = tensor_values_load(entry, &view, &owned);
	if (error)
		return error;
	struct tcgd_observation observation = tcgd_observation_of(&view, TCGD_PART_ALL);
	observation.step = point->head->step;
	observation.call = call_of(point, entry, name);
	for (size_t i = 0; !error && implied_roles[i] && !(i && name_has_role(name)); i++) {
		TCGD_AUTO_FREE char *probe =
			tcgd_text_format("%s%s", name, name_has_role(name) ? "" : implied_roles[i]);
		observation.sequence = ++conversion->sequence;
		error = tcgd_writer_add(conversion->writer, probe, &observation, i ? NULL : &view);
	}
	observation.sequence = result ? ++conversion->sequence : 0;
	return error || !result ? error : tcgd_writer_add(conversion->writer, result, &observation, NULL);
}

static struct tcgd_error *write_part(struct conversion *conversion, struct tensor_run *run, const char *bundle)
{
	json_auto_t *manifest = json_pack("{sI sI ss sb sb}", "rank", (json_int_t)run->rank, "first_step",
					  (json_int_t)(run->head_count ? run->heads[0].step : 0), "pattern", "",
					  "partial", true, "start", run->file.holds_model);
	AUTO_TENSOR_POINT point = { 0 };
	conversion->writer = NULL;
	for (size_t i = 0; i < run->file.file_count; i++)
		inputs_keep(run->file.files[i].path);
	struct tcgd_error *error = tcgd_writer_create(bundle, run->part, manifest, &conversion->writer);
	for (size_t i = 0; !error && i < run->head_count; i++) {
		error = tensor_run_load(run, i, &point);
		for (size_t j = 0; !error && j < point.count; j++) {
			const struct tensor_entry *entry = &point.entries[j];
			const char *extra = entry->stored ? entry->stored->extra : NULL;
			conversion->summaries += !entry->has_values;
			if (extra)
				json_object_set_new_nocheck(conversion->extras, extra, json_null());
			else if (entry->has_values)
				error = write_entry(conversion, &point, entry);
		}
		error = error ? error : tcgd_writer_step_end(conversion->writer, point.head->step);
	}
	if (!error && run->complete)
		error = tcgd_writer_end(conversion->writer);
	tcgd_writer_close(conversion->writer);
	return error;
}

struct tcgd_error *foreign_convert(struct session *session, char *path, json_t *names, json_t *offered)
{
	if (tensor_source_of(path) == SOURCE_RECORDING)
		return NULL;
	inputs_keep(path);
	AUTO_TENSOR_SET set = { 0 };
	json_auto_t *extras = json_object();
	struct conversion conversion = { .names = names, .offered = offered, .extras = extras };
	struct tcgd_error *error;
	if ((error = tensor_set_open(path, DUMP_EVIDENCE, &set)) || (error = session_make_scratch(session)))
		return error;
	TCGD_AUTO_FREE char *bundle = tcgd_text_format("%s/reference-XXXXXX", session->config.expected);
	if (!mkdtemp(bundle))
		return tcgd_error_os("cannot write in %s", session->config.expected);
	error = tcgd_bundle_create(bundle, TCGD_BUNDLE_RECORDING, false);
	for (size_t i = 0; !error && i < set.count; i++)
		error = write_part(&conversion, set.runs[i], bundle);
	if (!error && !conversion.sequence)
		error = tcgd_error_new(conversion.summaries ? "it holds summaries alone, and a reference needs values"
							    : "it holds no tensor");
	if (error) {
		tcgd_remove_tree(bundle);
		return tcgd_error_wrap(error, "%s", set.runs[0]->path);
	}
	if (conversion.summaries)
		say(&session->err, "tcgd: %jd of the reference's tensors are summaries, which are not compared",
		    (intmax_t)conversion.summaries);
	AUTO_LINE others = { 0 };
	FOR_EACH_MEMBER(name, value, extras)
		line_add(&others, "%s%s", others.length ? ", " : "", name);
	if (others.length)
		say(&session->err, "tcgd: only the reference's weights are compared, and not its %s",
		    line_text(&others));
	return tcgd_text_copy(path, PATH_MAX, bundle) ? NULL : tcgd_error_new("the path of %s is too long", bundle);
}

static bool is_probed(const json_t *probes, const char *name)
{
	bool found = json_object_get(probes, name);
	for (size_t i = 0; !found && implied_roles[i]; i++) {
		TCGD_AUTO_FREE char *probe = tcgd_text_format("%s%s", name, implied_roles[i]);
		found = json_object_get(probes, probe);
	}
	return found;
}

/** Whether a name, or a probe that it stands for, is among those that a rule compares. */
static bool is_wanted(const struct tcgd_config *config, const char *name)
{
	for (uint32_t i = 0; i < config->rule_count; i++) {
		const struct tcgd_board_rule *entry = &config->rules[i];
		if (entry->rule.enabled && entry->rule.kind == TCGD_RULE_DIVERGENCE &&
		    tcgd_pattern_matches(entry->pattern, name))
			return true;
	}
	return false;
}

json_t *foreign_doubts(const struct session *session)
{
	const struct run *run = &session->run;
	json_auto_t *probes = json_object();
	if (!json_object_size(session->offered) || run->state != RUN_ENDED || run->stops_seen)
		return NULL;
	for (size_t i = 0; i < run->target_count; i++)
		for (size_t j = 0; j < run->targets[i]->snapshot.probe_count; j++)
			if (run->targets[i]->snapshot.probes[j].counters.observations)
				json_object_set_new_nocheck(probes, run->targets[i]->snapshot.probes[j].name,
							    json_null());
	const char *first = NULL;
	size_t count = 0;
	FOR_EACH_MEMBER(name, value, session->offered)
		if (is_wanted(&session->config, name) && !is_probed(probes, name) &&
		    !json_object_get(probes, json_string_value(value) ?: "") && !count++)
			first = name;
	return count ? json_pack("[o]", tcgd_json_format("no probe took %zu of the reference's tensors, such as %s; "
							 "--names gives them other "
							 "names, and `break divergence PATTERN` leaves some out",
							 count, first))
		     : NULL;
}
