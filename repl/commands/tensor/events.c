/* `export --tensorboard`. */
#include <math.h>

#include "repl/analysis/tensor/survey.h"
#include "repl/commands/tensor/compare.h"
#include "repl/formats/folders.h"
#include "repl/formats/whole_file.h"
#include "repl/report/tensor/tensorboard.h"
#include "runtime/base/text.h"

#define EVENT_FILE "events.out.tfevents.tcgd"

struct events {
	struct tensor_run *run;
	struct progress *progress;
};

static struct tcgd_error *add_histogram(FILE *file, int64_t step, const char *name, const struct tensor_entry *entry,
					const struct tcgd_summary *summary)
{
	double counts[VALUE_BINS],
		finite = (double)(summary->numel - summary->nan - summary->pos_inf - summary->neg_inf);
	struct tcgd_error *error = entry_histogram(entry, summary, counts);
	struct tensorboard_histogram histogram = { summary->min,
						   summary->max,
						   finite,
						   summary->mean * finite,
						   summary->l2 * summary->l2,
						   counts,
						   summary->min < summary->max ? VALUE_BINS : 1 };
	if (!error)
		tensorboard_histogram(file, step, name, "values", &histogram);
	return error;
}

static struct tcgd_error *add_events(void *context, const struct point_head *head, const struct tensor_entry *entry,
				     const struct tcgd_observation *observation)
{
	static const char *const fields[] = { "min", "max", "absmax", "mean", "std", "l2" };
	const struct tcgd_summary *summary = &observation->digest.summary;
	const double values[] = {
		summary->min, summary->max, summary->absmax, summary->mean, summary->std, summary->l2
	};
	FILE *file = context;
	AUTO_LINE name = { 0 };
	line_add(&name, observation->call ? "%s/call_%d" : "%s", *entry->name ? entry->name : "tensor",
		 observation->call);
	if (summary->parts & TCGD_PART_NONFINITE)
		tensorboard_scalar(file, head->step, line_text(&name), "nonfinite",
				   (double)(summary->nan + summary->pos_inf + summary->neg_inf));
	if (!(summary->parts & TCGD_PART_STATS) || isnan(summary->min))
		return NULL;
	for (size_t i = 0; i < TCGD_LENGTH(fields); i++)
		tensorboard_scalar(file, head->step, line_text(&name), fields[i], values[i]);
	return entry->has_values ? add_histogram(file, head->step, line_text(&name), entry, summary) : NULL;
}

static struct tcgd_error *fill_events(FILE *file, const void *argument)
{
	const struct events *events = argument;
	tensorboard_begin(file);
	return run_visit(events->run, events->progress, add_events, file);
}

struct tcgd_error *export_events(const struct tensor_set *set, const char *path, bool force, struct progress *progress)
{
	struct tcgd_error *error = NULL;
	set_expect(set, progress);
	if (!(progress->total > 0))
		return tcgd_error_new("there is no tensor to export");
	for (size_t i = 0; !error && i < set->count; i++) {
		TCGD_AUTO_FREE char *file = set->count > 1
						    ? tcgd_text_format("%s/%s/" EVENT_FILE, path, set->runs[i]->part)
						    : tcgd_text_format("%s/" EVENT_FILE, path);
		folders_make(file, 0777);
		if (!(error = whole_file_check(file, force)))
			error = whole_file_write(file, fill_events, &(struct events){ set->runs[i], progress });
	}
	return error;
}
