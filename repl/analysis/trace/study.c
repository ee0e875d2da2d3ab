#include "repl/analysis/trace/study.h"

#include <math.h>
#include <stdarg.h>

#include "runtime/base/text.h"

#define BATCH_ROWS 256

void study_open(struct study *study, const struct question *question, char *const *paths, size_t count)
{
	*study = (struct study){ .question = question, .answer = json_object() };
	TCGD_AUTO_FREE char *args = tcgd_text_format("%s,%s", question->args ? question->args : "",
						     question->execution_trace ? "Record function id" : "");
	study_fail(study, trace_set_read(&study->set, paths, count, &(struct trace_reading){ args, question->hta }));
	if (study->error)
		return;
	json_int_t origin = study_prepare(study);
	row_extend(study, study->answer, "{sI sO}", "origin_ns", origin, "warnings", study->set.warnings);
	study_filter(study);
}

void study_clear(struct study *study)
{
	trace_set_clear(&study->set);
	trace_overlay_clear(&study->overlay);
	json_decref(study->answer);
	tcgd_error_free(study->error);
	*study = (struct study){ 0 };
}

static void drain(struct study *study)
{
	size_t limit = study->question->limit;
	json_auto_t *answer = json_pack("{s[O]}", "ranks", study->flowing_rank);
	if (!study->error && study->flowed < limit)
		study->outlet.take(study->outlet.context, answer, limit - study->flowed);
	study->flowed += json_array_size(study->flowing);
	json_array_clear(study->flowing);
}

void study_each_rank(struct study *study, rank_analysis *analysis)
{
	json_t *ranks = table_add(study, study->answer, "ranks");
	FOR_EACH_TRACE(trace, &study->set) {
		json_t *rank = row_add(study, ranks, "{sI}", "rank", (json_int_t)trace->rank);
		if (!study->error)
			analysis(study, trace, rank);
		if (study->flowing)
			drain(study);
		study->flowing = NULL;
		study->flowed = 0;
	}
}

void study_fail(struct study *study, struct tcgd_error *error)
{
	if (study->error)
		tcgd_error_free(error);
	else
		study->error = error;
}

/** Fail unless `done`, which is passed on. json_pack() gives NULL for a row that JSON cannot hold. */
static bool study_check(struct study *study, bool done)
{
	if (!done)
		study_fail(study, tcgd_error_memory());
	return done;
}

void study_warn(struct study *study, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	json_auto_t *warning = tcgd_json_vformat(format, arguments);
	va_end(arguments);
	FOR_EACH_ITEM(i, given, study->set.warnings)
		if (json_equal(given, warning))
			return;
	json_array_append(study->set.warnings, warning);
}

bool study_expects_work(struct study *study, const struct trace *trace)
{
	bool has_work = false, has_counters = false;
	FOR_EACH_EVENT(event, trace) {
		if (event->is_work && event->selected)
			return true;
		has_work |= event->is_work;
		has_counters |= event->category == CATEGORY_COUNTERS;
	}
	study_warn(study, "%s has no GPU events%s", trace->path,
		   has_work       ? " that pass the filters"
		   : has_counters ? ", only their counters: see `trace counters`"
				  : "");
	return false;
}

bool study_wants(const struct study *study, const char *table)
{
	return study->question->table && strcmp(study->question->table, table) == 0;
}

json_t *table_add(struct study *study, json_t *owner, const char *key)
{
	json_object_set_new(owner, key, json_array());
	if (study->outlet.table && strcmp(study->outlet.table, key) == 0) {
		study->flowing = json_object_get(owner, key);
		study->flowing_rank = owner;
	}
	return json_object_get(owner, key);
}

json_t *row_add(struct study *study, json_t *table, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	json_t *row = json_vpack_ex(NULL, 0, format, arguments);
	va_end(arguments);
	if (table == study->flowing && json_array_size(table) >= BATCH_ROWS)
		drain(study);
	return study_check(study, json_array_append_new(table, row) == 0) ? row : NULL;
}

void row_extend(struct study *study, json_t *row, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	study_check(study, json_object_update_new(row, json_vpack_ex(NULL, 0, format, arguments)) == 0);
	va_end(arguments);
}

struct ranked_row {
	double weight;
	size_t place;
	json_t *row;
};

static int by_falling_weight(const void *a, const void *b)
{
	const struct ranked_row *first = a, *second = b;
	if (first->weight != second->weight)
		return first->weight > second->weight ? -1 : 1;
	return first->place < second->place ? -1 : 1;
}

void table_sort(json_t *table, const char *key)
{
	size_t count = json_array_size(table);
	TCGD_AUTO_FREE struct ranked_row *rows = new_array(count, sizeof(*rows));
	for (size_t i = 0; i < count; i++) {
		json_t *row = json_incref(json_array_get(table, i));
		rows[i] = (struct ranked_row){ fabs(json_number_value(json_object_get(row, key))), i, row };
	}
	qsort(rows, count, sizeof(*rows), by_falling_weight);
	for (size_t i = 0; i < count; i++)
		json_array_set_new(table, i, rows[i].row);
}

json_t *micros(int64_t nanoseconds)
{
	return nanoseconds % MICROSECOND ? json_real((double)nanoseconds / MICROSECOND)
					 : json_integer(nanoseconds / MICROSECOND);
}

json_t *amount_json(double value)
{
	return fabs(value) < 0x1p53 && value == trunc(value) ? json_integer((json_int_t)value) : tcgd_json_real(value);
}

json_t *percent(int64_t part, int64_t whole)
{
	return whole > 0 ? json_real(100 * (double)part / (double)whole) : json_null();
}

json_t *name_json(const struct trace *trace, const struct trace_event *event)
{
	return tcgd_json_text(event_name(trace, event));
}

json_t *id_json(const struct trace *trace, uint32_t string)
{
	int64_t number;
	return trace_id_number(trace, string, &number) ? json_integer(number)
						       : tcgd_json_text(trace_text(trace, string));
}
