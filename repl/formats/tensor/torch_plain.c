/* What a torch.save file holds beside its tensors: the learning rate, the epoch, a configuration. */
#include <inttypes.h>
#include <string.h>

#include "repl/formats/tensor/torch_pickle.h"

#define MAX_DEPTH 64

bool pickled_is_flat(const struct data *data, uint32_t value)
{
	const struct datum *datum = &data->nodes[value];
	for (size_t i = 0; datum->kind == DATUM_LIST && i < datum->count; i++)
		if (data->nodes[data_item(data, value, i)].kind >= DATUM_LIST)
			return false;
	return datum->kind == DATUM_LIST || (datum->kind == DATUM_DICT && !datum->count);
}

struct speller {
	const struct data *data;
	int64_t *parts;
	bool out_of_memory;
};

static char *spell_out(struct speller *speller, uint32_t value, int depth, size_t *size);

static int compare_texts(const void *a, const void *b)
{
	return strcmp(*(char *const *)a ?: "", *(char *const *)b ?: "");
}

/** The order of a set's items changes with Python's hash seed. */
static void spell_set(struct speller *speller, FILE *file, uint32_t items, int depth)
{
	size_t count = speller->data->nodes[items].kind == DATUM_LIST ? speller->data->nodes[items].count : 0, size;
	TCGD_AUTO_FREE char **texts = calloc(count + 1, sizeof(*texts));
	speller->out_of_memory |= !texts;
	if (!texts)
		return;
	for (size_t i = 0; i < count && *speller->parts >= 0; i++)
		texts[i] = spell_out(speller, data_item(speller->data, items, i), depth + 1, &size);
	qsort(texts, count, sizeof(*texts), compare_texts);
	fputc('{', file);
	for (size_t i = 0; i < count; i++) {
		fprintf(file, "%s%s", i ? ", " : "", texts[i] ?: "");
		free(texts[i]);
	}
	fputc('}', file);
}

static void spell_text(FILE *file, const char *text, size_t size)
{
	fputc('\'', file);
	for (size_t i = 0; i < size; i++) {
		if (!text[i] || text[i] == '\'' || text[i] == '\\')
			fputc('\\', file);
		fputc(text[i] ?: '0', file);
	}
	fputc('\'', file);
}

static void spell(struct speller *speller, FILE *file, uint32_t value, int depth);

static void spell_items(struct speller *speller, FILE *file, uint32_t value, int depth)
{
	const struct datum *datum = &speller->data->nodes[value];
	bool is_dict = datum->kind == DATUM_DICT;
	fputc(is_dict ? '{' : '[', file);
	for (size_t i = 0; i < datum->count && *speller->parts >= 0; i++) {
		fputs(!i ? "" : is_dict && i % 2 ? ": " : ", ", file);
		spell(speller, file, data_item(speller->data, value, i), depth + 1);
	}
	fputc(is_dict ? '}' : ']', file);
}

static void spell_call(struct speller *speller, FILE *file, uint32_t call, int depth)
{
	const struct data *data = speller->data;
	const char *function = text_in(data, item_in(data, call, CALL_FUNCTION), DATUM_NAME),
		   *dot = strrchr(function, '.');
	uint32_t arguments = item_in(data, call, CALL_ARGUMENTS);
	if (strcmp(function, "builtins.set") == 0 || strcmp(function, "builtins.frozenset") == 0) {
		spell_set(speller, file, item_in(data, arguments, 0), depth);
		return;
	}
	/* The module of a class changes with the version of Python or NumPy. */
	fputs(dot ? dot + 1 : function, file);
	spell(speller, file, arguments, depth + 1);
	spell(speller, file, item_in(data, call, CALL_STATE), depth + 1);
	spell(speller, file, item_in(data, call, CALL_CONTENTS), depth + 1);
}

static void spell(struct speller *speller, FILE *file, uint32_t value, int depth)
{
	const struct datum *datum = &speller->data->nodes[value];
	*speller->parts = depth > MAX_DEPTH ? -1 : *speller->parts - 1;
	if (*speller->parts < 0)
		return;
	switch (datum->kind) {
	case DATUM_NONE:
		fputs("None", file);
		break;
	case DATUM_BOOL:
		fputs(datum->integer ? "True" : "False", file);
		break;
	case DATUM_INTEGER:
		fprintf(file, "%" PRId64, datum->integer);
		break;
	case DATUM_HUGE:
		fprintf(file, "<a long integer with the hash %016" PRIx64 ">", (uint64_t)datum->integer);
		break;
	case DATUM_REAL:
		fprintf(file, "%.17g", datum->real);
		break;
	case DATUM_TEXT:
	case DATUM_BYTES:
		*speller->parts -= datum->count / DATA_BYTES_PER_PART;
		spell_text(file, data_text(speller->data, value), datum->count);
		break;
	case DATUM_NAME:
		fputs(data_text(speller->data, value), file);
		break;
	case DATUM_CALL:
		spell_call(speller, file, value, depth);
		break;
	case DATUM_ABSENT:
		break;
	default:
		spell_items(speller, file, value, depth);
	}
}

/** Much as Python prints it. The caller frees it. */
static char *spell_out(struct speller *speller, uint32_t value, int depth, size_t *size)
{
	char *text = NULL;
	FILE *file = open_memstream(&text, size);
	if (file)
		spell(speller, file, value, depth);
	bool failed = !file || ferror(file);
	speller->out_of_memory |= (file && fclose(file)) || failed || !text;
	return text;
}

/** The dtype that holds a number, or all of a list, exactly; or -1. */
static int dtype_of(const struct data *data, const uint32_t *values, size_t count)
{
	bool has_real = false, has_long = false;
	for (size_t i = 0; i < count; i++) {
		const struct datum *datum = &data->nodes[values[i]];
		if (datum->kind != DATUM_INTEGER && datum->kind != DATUM_REAL)
			return -1;
		has_real |= datum->kind == DATUM_REAL;
		has_long |=
			datum->kind == DATUM_INTEGER && (datum->integer > 1LL << 53 || datum->integer < -(1LL << 53));
	}
	return !count || (has_real && has_long) ? -1 : has_real ? TCGD_FLOAT64 : TCGD_INT64;
}

struct tcgd_error *pickled_plain_add(const struct data *data, uint32_t value, const char *name,
				     struct tensor_list *list, int64_t *parts)
{
	if (!list->wants_plain || !value)
		return NULL;
	*parts -= (int64_t)(sizeof(struct named_tensor) / DATA_BYTES_PER_PART);
	const struct datum *datum = &data->nodes[value];
	bool is_list = datum->kind == DATUM_LIST && datum->count;
	const uint32_t *values = is_list ? &data->items[datum->start] : &value;
	size_t count = is_list ? datum->count : 1;
	struct tcgd_view view = {
		.dtype = dtype_of(data, values, count), .ndim = is_list, .sizes = { (int64_t)count }, .strides = { 1 }
	};
	if (view.dtype < 0) {
		struct speller speller = { data, parts, false };
		size_t size = 0;
		TCGD_AUTO_FREE char *text = spell_out(&speller, value, 0, &size);
		return speller.out_of_memory ? tcgd_error_memory()
					     : tensor_list_add_text(list, name, PLAIN_TEXT, text, size);
	}
	TCGD_AUTO_FREE union {
		int64_t integer;
		double real;
	} *numbers = calloc(count, sizeof(*numbers));
	if (!(view.data = numbers))
		return tcgd_error_memory();
	for (size_t i = 0; i < count; i++) {
		const struct datum *item = &data->nodes[values[i]];
		if (view.dtype == TCGD_INT64)
			numbers[i].integer = item->integer;
		else
			numbers[i].real = item->kind == DATUM_REAL ? item->real : (double)item->integer;
	}
	return tensor_list_add(list, name, PLAIN_NUMBER, &view);
}
