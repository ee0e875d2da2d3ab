#include "repl/analysis/trace/tally.h"

#include <math.h>
#include <stdio.h>

static struct tally *tally_of(struct tallies *tallies, const void *key, size_t size, const struct trace_event *event)
{
	uint32_t place = strings_add(&tallies->keys, key, size);
	if (place == tallies->count)
		APPEND(tallies->items, tallies->count)->event = event;
	return &tallies->items[place];
}

struct tally *tally_of_text(struct tallies *tallies, const char *key, const struct trace_event *event)
{
	return tally_of(tallies, key, strlen(key), event);
}

struct tally *tally_of_pair(struct tallies *tallies, int64_t first, int64_t second, const struct trace_event *event)
{
	const int64_t key[] = { first, second };
	return tally_of(tallies, key, sizeof(key), event);
}

void tally_add(struct tally *tally, int64_t duration)
{
	if (!tally->count || duration < tally->least)
		tally->least = duration;
	if (!tally->count || duration > tally->most)
		tally->most = duration;
	tally->total += duration;
	double distance = (double)duration - tally->mean;
	tally->mean += distance / (double)++tally->count;
	tally->squares += distance * ((double)duration - tally->mean);
}

json_t *tally_json(const struct tally *tally)
{
	double deviation = tally->count > 1 ? sqrt(tally->squares / (double)(tally->count - 1)) : 0;
	double mean = tally->count ? (double)tally->total / (double)tally->count : 0;
	return json_pack("{sI so sf sf so so}", "count", (json_int_t)tally->count, "total_us", micros(tally->total),
			 "mean_us", mean / MICROSECOND, "std_us", deviation / MICROSECOND, "min_us",
			 micros(tally->least), "max_us", micros(tally->most));
}

void tallies_clear(struct tallies *tallies)
{
	strings_clear(&tallies->keys);
	free(tallies->items);
	*tallies = (struct tallies){ 0 };
}

struct tally *tally_of_sequence(struct tallies *tallies, const struct trace_event *owner, const struct entry *kernels,
				size_t count)
{
	TCGD_AUTO_FREE uint32_t *names = new_array(count + 1, sizeof(*names));
	names[0] = owner->name;
	for (size_t i = 0; i < count; i++)
		names[i + 1] = kernels[i].event->name;
	return tally_of(tallies, names, (count + 1) * sizeof(*names), owner);
}

json_t *sequence_names(const struct trace *trace, const struct tallies *tallies, size_t place)
{
	const struct string *key = &tallies->keys.items[place];
	json_t *texts = json_array();
	uint32_t part;
	for (size_t at = sizeof(part); at < key->length; at += sizeof(part)) {
		memcpy(&part, key->text + at, sizeof(part));
		json_array_append_new(texts, tcgd_json_text(trace_text(trace, part)));
	}
	return texts;
}

void samples_add(struct samples *samples, double value, double weight)
{
	if (weight > 0)
		*APPEND(samples->items, samples->count) = (struct sample){ value, weight };
}

static int by_value(const void *a, const void *b)
{
	const struct sample *first = a, *second = b;
	return (first->value > second->value) - (first->value < second->value);
}

static double interpolated_quantile(const struct samples *samples, double share)
{
	double place = share * (double)(samples->count - 1), low = samples->items[(size_t)place].value;
	return low + (place - floor(place)) * (samples->items[(size_t)ceil(place)].value - low);
}

static double weighted_quantile(const struct samples *samples, double weight)
{
	size_t i = 0;
	while (i + 1 < samples->count && (weight -= samples->items[i].weight) > 0)
		i++;
	return samples->items[i].value;
}

void samples_describe(struct samples *samples, bool weighted, const char *unit, json_t *row)
{
	static const char *const names[] = { "mean", "std", "min", "p25", "median", "p75", "max" };
	double values[TCGD_LENGTH(names)] = { NAN, NAN, NAN, NAN, NAN, NAN, NAN }, weight = 0, sum = 0, squares = 0;
	for (size_t i = 0; i < samples->count; i++) {
		weight += samples->items[i].weight;
		sum += samples->items[i].weight * samples->items[i].value;
	}
	if (samples->count) {
		qsort(samples->items, samples->count, sizeof(*samples->items), by_value);
		values[0] = sum / weight;
		for (size_t i = 0; i < samples->count; i++)
			squares += samples->items[i].weight * pow(samples->items[i].value - values[0], 2);
		values[1] = sqrt(squares / (weighted ? weight : weight - 1));
		for (int quarter = 0; quarter <= 4; quarter++)
			values[2 + quarter] = weighted && quarter % 4 ? weighted_quantile(samples, weight * quarter / 4)
								      : interpolated_quantile(samples, quarter / 4.0);
	}
	for (size_t i = 0; i < TCGD_LENGTH(names); i++) {
		char key[32];
		snprintf(key, sizeof(key), "%s%s", names[i], unit);
		json_object_set_new(row, key, isfinite(values[i]) ? json_real(values[i]) : json_null());
	}
}
