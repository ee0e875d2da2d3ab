/* Making and managing rules. */
#include <string.h>

#include "repl/analysis/tensor/verdict.h"
#include "repl/commands/memory/memory.h"
#include "repl/commands/ranks/ranks.h"
#include "runtime/base/text.h"

/** The line with its command's full name, and without blanks at the ends. */
static bool write_text(const struct call *call, char *text)
{
	const char *cursor = call->line;
	const struct command *command;
	tcgd_error_free(command_find(call->line, &cursor, &command));
	cursor += strspn(cursor, " \t");
	int length = (int)strlen(cursor);
	while (length && strchr(" \t\r\n", cursor[length - 1]))
		length--;
	return snprintf(text, TCGD_RULE_TEXT_SIZE, "%s%s%.*s", call->command->name, length ? " " : "", length, cursor) <
	       TCGD_RULE_TEXT_SIZE;
}

static void warn_if_unmatched(struct session *session, const char *pattern)
{
	/* Probes of attributes and operations come into being only once they are asked for. */
	size_t path_length;
	enum tcgd_role role = tcgd_name_role(pattern, &path_length);
	if (session->run.state != RUN_ACTIVE || (role >= TCGD_ROLE_ATTR && role < TCGD_ROLE_COUNT))
		return;
	run_refresh(&session->run);
	const struct target *target = run_focus(&session->run);
	json_auto_t *problem =
		target && target->snapshot.observations ? coverage_unmatched(&session->run, pattern) : NULL;
	if (problem)
		say(&session->err, "tcgd: so far %s", json_string_value(problem));
}

static struct tcgd_error *add_rule(struct session *session, const struct call *call, struct tcgd_rule rule,
				   const char *pattern)
{
	struct tcgd_config *config = &session->config;
	if (config->rule_count == TCGD_MAX_RULES)
		return tcgd_error_new("there are %d rules already: delete one", TCGD_MAX_RULES);
	struct tcgd_board_rule *entry = &config->rules[config->rule_count];
	*entry = (struct tcgd_board_rule){ .rule = rule };
	entry->rule.id = session->last_rule_id + 1;
	entry->rule.enabled = true;
	entry->rule.strict = call_option(call, "--strict") != NULL;
	entry->rule.padding = call_option(call, "--padding") != NULL;
	entry->rule.on_device = call_option(call, "--on-device") != NULL;
	if (entry->rule.on_device && session->front != FRONT_GDB)
		return tcgd_error_new("--on-device needs cuda-gdb");
	bool takes_slice = tcgd_rule_traits[rule.kind].takes_slice;
	struct tcgd_error *error = parse_pattern(pattern, entry->pattern, takes_slice ? &entry->rule.slice : NULL);
	if (error || (call->condition && (error = (rule.kind == TCGD_RULE_MEMORY ? cond_compile_memory : cond_compile)(
						  call->condition, call->condition_column, &entry->rule.cond))))
		return error;
	if (entry->rule.slice.count && tcgd_cond_uses(&entry->rule.cond, TCGD_SOURCE_REF))
		return tcgd_error_new("a reference has digests of whole tensors, so `ref.` does not go with a slice");
	if (entry->rule.padding && (entry->rule.strict || entry->rule.slice.count))
		return tcgd_error_new("--padding does not go with %s", entry->rule.strict ? "--strict" : "a slice");
	if (!write_text(call, entry->text))
		return tcgd_error_new("the rule is longer than %d bytes", TCGD_RULE_TEXT_SIZE - 1);
	if (call_option(call, "--expect") && (error = expect_prepare(session, call, entry)))
		return error;
	config->rule_count++;
	/* Before the run, the reference may still be to come. */
	if (session->run.state == RUN_ACTIVE && (error = session_check_rules(session))) {
		config->rule_count--;
		return error;
	}
	session->last_rule_id++;
	session->has_chosen |= !tcgd_rule_traits[rule.kind].only_selects && rule.kind != TCGD_RULE_EXCEPTION;
	session_apply(session);
	confirm(session, "Rule %u: %s", entry->rule.id, entry->text);
	warn_if_unmatched(session, entry->pattern);
	return NULL;
}

static struct tcgd_error *add_simple(struct session *session, const struct call *call, enum tcgd_rule_kind kind)
{
	return add_rule(session, call, (struct tcgd_rule){ .kind = kind }, call_word(call, 0));
}

struct tcgd_error *do_rule(struct session *session, const struct call *call)
{
	return add_simple(session, call, call->command->rule);
}

struct tcgd_error *do_break_divergence(struct session *session, const struct call *call)
{
	const char *against = call_option(call, "--against");
	bool has_period = against && call->count > 1 && strcmp(call->words[call->count - 2], "every") == 0;
	int patterns = call->count - (has_period ? 2 : 0);
	if (patterns > 1 ||
	    (against && (call_option(call, "--on-device") || (patterns && strcmp(call->words[0], "every") == 0))))
		return tcgd_error_new("usage: break divergence %s", call->command->usage);
	if (!against)
		return add_simple(session, call, TCGD_RULE_DIVERGENCE);
	struct tcgd_rule rule = { .kind = TCGD_RULE_AGAINST_EAGER, .number = 1 };
	while (rule.kind <= TCGD_RULE_AGAINST_RERUN && strcmp(tcgd_rule_traits[rule.kind].against, against) != 0)
		rule.kind++;
	if (rule.kind > TCGD_RULE_AGAINST_RERUN)
		return tcgd_error_new("--against takes eager, float64 or rerun, not '%s'", against);
	struct tcgd_error *error =
		has_period ? parse_integer(call->words[call->count - 1], "N", 1, MAX_STEP, &rule.number) : NULL;
	return error ? error : add_rule(session, call, rule, patterns ? call->words[0] : "");
}

struct tcgd_error *do_break_rank_drift(struct session *session, const struct call *call)
{
	size_t length;
	enum tcgd_role role = tcgd_name_role(call_word(call, 0), &length);
	if (role != TCGD_ROLE_PARAM && role != TCGD_ROLE_COUNT)
		return tcgd_error_new("only parameters are compared between ranks, not the role %s",
				      tcgd_role_names[role]);
	return add_simple(session, call, TCGD_RULE_RANK_DRIFT);
}

struct tcgd_error *do_break_step(struct session *session, const struct call *call)
{
	struct tcgd_rule rule = { .kind = TCGD_RULE_BREAK_STEP };
	struct tcgd_error *error = parse_integer(call->words[0], "the step", 0, MAX_STEP, &rule.number);
	return error ? error : add_rule(session, call, rule, "");
}

struct tcgd_error *do_break_graph(struct session *session, const struct call *call)
{
	struct tcgd_rule rule = { .kind = TCGD_RULE_GRAPH };
	const char *stale = call_option(call, "--stale");
	if (call->count && !stale)
		return tcgd_error_new("a pattern goes with --stale");
	struct tcgd_error *error = stale ? parse_integer(stale, "--stale", 2, MAX_STEP, &rule.number) : NULL;
	return error ? error : add_rule(session, call, rule, call_word(call, 0));
}

struct tcgd_error *do_break_memory(struct session *session, const struct call *call)
{
	if (!call->condition)
		return tcgd_error_new("it needs a condition, as in `%s` (for a module named memory, write memory:*)",
				      call->command->example);
	return add_simple(session, call, TCGD_RULE_MEMORY);
}

/** A mistyped keyword would otherwise be a pattern that quietly matches nothing. */
static struct tcgd_error *refuse_keyword(const char *word)
{
	struct tcgd_near near = { .word = strcmp(word, "nan") == 0 || strcmp(word, "inf") == 0 ? "nonfinite" : word };
	for (const struct command *command = commands; command->name; command++)
		if (strncmp(command->name, "break ", 6) == 0 && strncmp(command->usage, "[PATTERN]", 9) == 0)
			tcgd_near_offer(&near, command->name + 6);
	if (!near.count || strpbrk(word, ".:*?["))
		return NULL;
	return tcgd_error_new("unknown kind '%s'%s (for a module of that name, write %s:*)", word,
			      tcgd_near_hint(&near), word);
}

struct tcgd_error *do_break(struct session *session, const struct call *call)
{
	return refuse_keyword(call->words[0]) ?: add_simple(session, call, TCGD_RULE_BREAK_PROBE);
}

struct tcgd_error *do_check(struct session *session, const struct call *call)
{
	bool expects = call_option(call, "--expect");
	for (int i = 0; i < MAX_OPTIONS && !expects; i++)
		if (call->options[i])
			return tcgd_error_new("%s goes with --expect", call->command->options[i].name);
	if (!call->condition == !expects)
		return tcgd_error_new("usage: check %s", call->command->usage);
	return add_simple(session, call, TCGD_RULE_CHECK);
}

struct tcgd_error *do_log(struct session *session, const struct call *call)
{
	struct tcgd_rule rule = { .kind = TCGD_RULE_LOG, .number = 1 };
	if (call->count > 1 && (call->count != 3 || strcmp(call->words[1], "every") != 0))
		return tcgd_error_new("usage: log %s", call->command->usage);
	struct tcgd_error *error =
		call->count > 1 ? parse_integer(call->words[2], "N", 1, MAX_STEP, &rule.number) : NULL;
	return error ? error : add_rule(session, call, rule, call->words[0]);
}

struct tcgd_error *do_probe(struct session *session, const struct call *call)
{
	bool ops = call_option(call, "--ops"), outside = call_option(call, "--outside-compiled");
	if (outside ? ops || call->count : !call->count)
		return tcgd_error_new("usage: probe %s", call->command->usage);
	if (ops && strchr(call->words[0], ':'))
		return tcgd_error_new("--ops takes a pattern of modules, without a role");
	return add_simple(session, call, ops ? TCGD_RULE_OPS : outside ? TCGD_RULE_OUTSIDE_COMPILED : TCGD_RULE_PROBE);
}

/** Mark the rules that the arguments name, or all of them if there is none. */
static struct tcgd_error *choose(const struct session *session, const struct call *call, bool *chosen)
{
	for (uint32_t i = 0; i < session->config.rule_count; i++)
		chosen[i] = call->count == 0;
	for (int word = 0; word < call->count; word++) {
		int64_t id;
		struct tcgd_error *error = parse_integer(call->words[word], "a rule's number", 1, UINT32_MAX, &id);
		if (error)
			return error;
		uint32_t i = 0;
		while (i < session->config.rule_count && session->config.rules[i].rule.id != id)
			i++;
		if (i < session->config.rule_count)
			chosen[i] = true;
		else if (!session->dry) /* while a script is checked, the default rule is not there yet */
			return tcgd_error_new("there is no rule %jd; `info rules` lists them", (intmax_t)id);
	}
	return NULL;
}

struct tcgd_error *do_delete(struct session *session, const struct call *call)
{
	struct tcgd_config *config = &session->config;
	bool chosen[TCGD_MAX_RULES] = { 0 };
	struct tcgd_error *error = choose(session, call, chosen);
	if (error)
		return error;
	uint32_t kept = 0;
	for (uint32_t i = 0; i < config->rule_count; i++)
		if (!chosen[i])
			config->rules[kept++] = config->rules[i];
	config->rule_count = kept;
	session_apply(session);
	return NULL;
}

static struct tcgd_error *switch_rules(struct session *session, const struct call *call, bool enabled)
{
	bool chosen[TCGD_MAX_RULES] = { 0 };
	struct tcgd_error *error = choose(session, call, chosen);
	for (uint32_t i = 0; !error && i < session->config.rule_count; i++)
		if (chosen[i])
			session->config.rules[i].rule.enabled = enabled;
	session_apply(session);
	return error;
}

struct tcgd_error *do_enable(struct session *session, const struct call *call)
{
	return switch_rules(session, call, true);
}

struct tcgd_error *do_disable(struct session *session, const struct call *call)
{
	return switch_rules(session, call, false);
}
