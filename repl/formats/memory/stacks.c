/* The stacks at which memory was allocated and freed. */
#include <stdio.h>
#include <string.h>

#include "repl/formats/memory/memory.h"
#include "repl/formats/sha256.h"

/* A pickle names a frame again in two bytes, however long its text, and reports spell it out. */
#define FRAME_OVERHEAD 64
#define MAX_STACK_MIB 4
#define MAX_MEAN_FRAME 2048
#define SPARE_TEXT ((int64_t)64 << 20)

/** 3 for the user's Python, 2 for a package's, 1 for PyTorch's or Python's own, 0 for native code and tcgd's hooks. */
static int interest(const struct memory_frame *frame)
{
	const char *file = frame->text[FRAME_FILE] ?: "", *extension = strrchr(file, '.');
	if (*file == '<')
		return strncmp(file, "<frozen", 7) == 0 || strcmp(file, "<invalid>") == 0 ||
				       strcmp(file, "<unknown>") == 0
			       ? 0
			       : 3;
	if (!extension || strcmp(extension, ".py") != 0 || strstr(file, "/tcgd/tcgd/"))
		return 0;
	if (strstr(file, "/torch/") || strncmp(file, "torch/", 6) == 0)
		return 1;
	return strstr(file, "-packages/") ? 2 : strstr(file, "/lib/python3") ? 1 : 3;
}

bool memory_frame_is_users(const struct memory_frame *frame)
{
	return frame->interest == 3;
}

const struct memory_frame *memory_frame_intern(struct memory_store *store, const struct memory_frame *frame)
{
	static const char *const keys[FRAME_TEXT_COUNT] = { "filename", "name", "fx_node_op", "fx_node_name",
							    "fx_original_trace" };
	struct memory_frame *kept = rowset_get(&store->frames, frame, offsetof(struct memory_frame, json));
	if (kept->json)
		return kept;
	kept->json = json_object();
	kept->size = FRAME_OVERHEAD;
	kept->interest = interest(frame);
	for (int i = 0; i < FRAME_TEXT_COUNT; i++) {
		if (i == FRAME_NAME && frame->line >= 0)
			json_object_set_new(kept->json, "line", json_integer(frame->line));
		if (!frame->text[i])
			continue;
		json_object_set_new(kept->json, keys[i], tcgd_json_text(frame->text[i]));
		kept->size += (int64_t)strlen(frame->text[i]);
	}
	store->excess_text += kept->size - MAX_MEAN_FRAME;
	return kept;
}

struct tcgd_error *memory_check_text(const struct memory_store *store)
{
	return store->excess_text > SPARE_TEXT
		       ? tcgd_error_new("the text of its frames is longer than the limit, %d bytes on average",
					MAX_MEAN_FRAME)
		       : NULL;
}

static int native_interest(const struct memory_frame *frame)
{
	return native_function_interest(frame->text[FRAME_NAME] ?: "");
}

/** The innermost frame of those that rank highest, or NULL if all rank 0. */
static const struct memory_frame *find_best(const struct memory_stack *stack, int (*rank)(const struct memory_frame *))
{
	const struct memory_frame *best = NULL;
	for (size_t i = 0, highest = 0; i < stack->count; i++) {
		size_t own = (size_t)rank(stack->frames[i]);
		best = own > highest ? stack->frames[i] : best;
		highest = own > highest ? own : highest;
	}
	return best;
}

static int python_interest(const struct memory_frame *frame)
{
	return frame->interest;
}

bool memory_stack_has_python(const struct memory_stack *stack)
{
	return stack && stack->site && stack->site->interest;
}

struct tcgd_error *memory_stack_intern(struct memory_store *store, const struct memory_frame **frames, size_t count,
				       struct memory_stack **kept)
{
	struct memory_stack *stack = rowset_find(&store->stacks, frames, count * sizeof(void *));
	if ((*kept = stack))
		return NULL;
	int64_t size = 0;
	for (size_t i = 0; i < count; i++)
		size += frames[i]->size;
	if (size > MAX_STACK_MIB << 20)
		return tcgd_error_new("its stack is longer than the limit, %d MiB of text", MAX_STACK_MIB);
	store->excess_text += size - (int64_t)count * MAX_MEAN_FRAME;
	struct tcgd_error *error = memory_check_text(store);
	if (error)
		return error;
	*kept = stack = rowset_get(&store->stacks, frames, count * sizeof(void *));
	stack->count = count;
	stack->site = find_best(stack, python_interest) ?: find_best(stack, native_interest);
	return NULL;
}

static json_t *describe(const struct memory_stack *stack)
{
	json_auto_t *frames = json_array();
	size_t size = 1, used = 0;
	for (size_t i = 0; i < stack->count; i++)
		size += (size_t)stack->frames[i]->size + sizeof(" <- <unknown>:9223372036854775807:<unknown>");
	TCGD_AUTO_FREE char *key = new_array(size, 1);
	for (size_t i = 0; i < stack->count; i++) {
		const struct memory_frame *frame = stack->frames[i];
		json_array_append(frames, frame->json);
		used += (size_t)snprintf(
			key + used, size - used, "%s%s:%jd:%s", i ? " <- " : "", frame->text[FRAME_FILE] ?: "<unknown>",
			(intmax_t)(frame->line < 0 ? 0 : frame->line), frame->text[FRAME_NAME] ?: "<unknown>");
	}
	TCGD_AUTO_FREE char *text = memory_frames_text(frames);
	char fingerprint[SHA256_TEXT_SIZE];
	sha256_text(text, strlen(text), fingerprint);
	return json_pack("{so ss sO}", "stack_key", tcgd_json_text(key), "stack_fingerprint", fingerprint,
			 "stack_frames", frames);
}

json_t *memory_stack_describe(struct memory_stack *stack)
{
	if (!stack)
		return json_pack("{ss ss s[]}", "stack_key", "<unattributed>", "stack_fingerprint", "unattributed",
				 "stack_frames");
	if (!stack->description)
		stack->description = describe(stack);
	return json_incref(stack->description);
}

const char *memory_stack_text(struct memory_stack *stack, const char *key)
{
	if (!stack)
		return strcmp(key, "stack_key") == 0 ? "<unattributed>" : "unattributed";
	json_decref(memory_stack_describe(stack));
	return tcgd_json_get_text(stack->description, key);
}

json_t *memory_stack_json(struct memory_stack *stack)
{
	json_auto_t *description = memory_stack_describe(stack);
	return json_incref(json_object_get(description, "stack_frames"));
}
