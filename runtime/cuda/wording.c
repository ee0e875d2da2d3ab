#include "runtime/cuda/wording.h"

#include <ctype.h>
#include <string.h>

#define SHORT_NAME 88
#define ANONYMOUS "(anonymous namespace)::"

bool tcgd_phrase_begin(struct tcgd_phrase *phrase)
{
	*phrase = (struct tcgd_phrase){ 0 };
	return (phrase->file = open_memstream(&phrase->text, &phrase->size));
}

json_t *tcgd_phrase_end(struct tcgd_phrase *phrase)
{
	json_t *text = fclose(phrase->file) || !phrase->text ? NULL : tcgd_json_text(phrase->text);
	free(phrase->text);
	return text;
}

static size_t length_without_parameters(const char *name)
{
	size_t length = strlen(name), depth = 0;
	for (size_t i = length; i && name[length - 1] == ')'; i--) {
		depth += name[i - 1] == ')';
		if (name[i - 1] == '(' && !--depth)
			return i - 1;
	}
	return length;
}

json_t *tcgd_kernel_short_name(const char *name)
{
	char kept[SHORT_NAME + 1];
	size_t size = 0;
	name += strncmp(name, "void ", 5) == 0 ? 5 : 0;
	const char *end = name + length_without_parameters(name);
	while (name < end && size < SHORT_NAME) {
		size_t word = 0;
		while (isalnum((unsigned char)name[word]) || name[word] == '_')
			word++;
		if (strncmp(name, ANONYMOUS, strlen(ANONYMOUS)) == 0)
			name += strlen(ANONYMOUS);
		else if (word && strncmp(name + word, "::", 2) == 0)
			name += word + 2;
		else
			for (word = word ? word : 1; word && size < SHORT_NAME; word--)
				kept[size++] = *name++;
	}
	/* Cut between characters. */
	for (; name < end && size && (*name & 0xc0) == 0x80; name--)
		size--;
	return tcgd_json_format("%.*s%s", (int)size, kept, name < end ? "..." : "");
}

static void print_scalar(FILE *file, const json_t *value)
{
	if (json_is_string(value))
		fputs(json_string_value(value), file);
	else if (json_is_integer(value))
		fprintf(file, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
	else
		fputs(json_is_true(value) ? "set" : "none", file);
}

void tcgd_node_print_value(FILE *file, const json_t *value)
{
	size_t count = json_array_size(value);
	bool dims = json_is_integer(json_array_get(value, 0));
	while (dims && count > 1 && json_integer_value(json_array_get(value, count - 1)) == 1)
		count--;
	if (!count)
		print_scalar(file, value);
	for (size_t i = 0; i < count; i++) {
		fputs(!i ? "" : dims ? "x" : ", ", file);
		print_scalar(file, json_array_get(value, i));
	}
}

/** Print a member between two texts, if the node has it. */
static void print_member(FILE *file, const json_t *node, const char *before, const char *key, const char *after)
{
	if (!json_object_get(node, key))
		return;
	fputs(before, file);
	tcgd_node_print_value(file, json_object_get(node, key));
	fputs(after, file);
}

static void print_kernel(FILE *file, const json_t *node)
{
	json_auto_t *name = tcgd_kernel_short_name(tcgd_json_get_text(node, "kernel"));
	if (json_string_length(name))
		fprintf(file, " %s", json_string_value(name));
	print_member(file, node, ", grid ", "grid", "");
	print_member(file, node, ", block ", "block", "");
	print_member(file, node, ", cluster ", "cluster", "");
	if (tcgd_json_get_int(node, "shared_bytes") > 0)
		print_member(file, node, ", ", "shared_bytes", " bytes shared");
	print_member(file, node, ", priority ", "priority", "");
	fputs(tcgd_json_get_bool(node, "cooperative") ? ", cooperative" : "", file);
}

static void print_node(FILE *file, const json_t *node)
{
	size_t inside = json_array_size(json_object_get(node, "nodes"));
	if (json_object_get(node, "probe")) {
		print_member(file, node, "probe ", "probe", "");
	} else if (json_object_get(node, "nodes")) {
		fprintf(file, "child graph of %zu node%s", inside, inside == 1 ? "" : "s");
	} else {
		print_member(file, node, "", "type", "");
		print_kernel(file, node);
		print_member(file, node, " of ", "bytes", " bytes");
		print_member(file, node, " in ", "rows", " rows");
		print_member(file, node, " from ", "from", "");
		print_member(file, node, " to ", "to", "");
		print_member(file, node, " with ", "value", "");
	}
}

json_t *tcgd_node_sibling(const json_t *node, json_int_t index)
{
	const char *id = tcgd_json_get_text(node, "id"), *dot = strrchr(id, '.');
	return json_sprintf("%.*s%" JSON_INTEGER_FORMAT, dot ? (int)(dot + 1 - id) : 0, id, index);
}

json_t *tcgd_node_export(const json_t *node)
{
	struct tcgd_phrase phrase;
	if (!tcgd_phrase_begin(&phrase))
		return NULL;
	print_node(phrase.file, node);
	json_auto_t *exported = json_copy((json_t *)node), *after = json_array();
	if (json_object_set_new(exported, "text", tcgd_phrase_end(&phrase)) ||
	    json_object_set(exported, "after", after))
		return NULL;
	json_object_del(exported, "nodes");
	FOR_EACH_ITEM(i, edge, json_object_get(node, "after"))
		if (json_array_append_new(after, tcgd_node_sibling(node, json_integer_value(json_array_get(edge, 0)))))
			return NULL;
	return json_incref(exported);
}
