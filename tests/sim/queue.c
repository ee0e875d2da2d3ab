#include "queue.h"

#include "call.h"
#include "context.h"
#include "settings.h"

/* As on a GPU, a call that finds its stream's queue full waits for room. */
#define QUEUE_CAPACITY 4096

struct operation {
	struct operation *next;
	struct mark after;
	struct work work;
};

/* The streams that have work queued. */
static struct list busy;

CUstream stream_new(CUcontext context, unsigned flags, int priority)
{
	CUstream stream = handle_new(HANDLE_STREAM, sizeof(*stream));
	*stream = (struct CUstream_st){ .context = context, .flags = flags, .priority = priority };
	return stream;
}

struct mark queue_end(CUstream stream)
{
	return (struct mark){ stream, stream->submitted };
}

bool queue_reached(struct mark mark)
{
	return !mark.stream || mark.stream->completed >= mark.position;
}

static void append(CUstream stream, struct mark after, const struct work *work)
{
	struct operation *operation = allocate(sizeof(*operation));
	*operation = (struct operation){ .after = after, .work = *work };
	if (stream->first) {
		stream->last->next = operation;
	} else {
		stream->first = operation;
		list_add(&busy, stream);
	}
	stream->last = operation;
	stream->submitted++;
}

void queue_add_wait(CUstream stream, struct mark mark)
{
	if (mark.stream != stream && !queue_reached(mark))
		append(stream, mark, &(struct work){ .type = CU_GRAPH_NODE_TYPE_EMPTY });
}

void queue_add_implicit_waits(CUstream stream)
{
	CUstream legacy = stream->context->legacy;
	if (stream->flags & CU_STREAM_NON_BLOCKING)
		return;
	if (stream != legacy) {
		queue_add_wait(stream, queue_end(legacy));
		return;
	}
	for (size_t i = 0; i < busy.count; i++) {
		CUstream other = busy.items[i];
		if (other->context == stream->context && !(other->flags & CU_STREAM_NON_BLOCKING))
			queue_add_wait(stream, queue_end(other));
	}
}

static void need_nothing(void)
{
	EACH(CUstream, stream, &busy)
		stream->needed = stream->completed;
}

static void need_everything(void)
{
	EACH(CUstream, stream, &busy)
		stream->needed = stream->submitted;
}

static void need(struct mark mark)
{
	if (queue_reached(mark) || mark.position <= mark.stream->needed)
		return;
	mark.stream->needed = mark.position;
	const struct operation *operation = mark.stream->first;
	for (uint64_t i = mark.stream->completed; i < mark.position; i++, operation = operation->next)
		need(operation->after);
}

static bool can_run(CUstream stream)
{
	const struct operation *next = stream->first;
	bool stalled = settings.stall_in == 1 && !work_is_inert(&next->work);
	return stream->completed < stream->needed && queue_reached(next->after) && !stalled;
}

/* Each of the streams that can run is as likely as the others. */
static CUstream pick(void)
{
	CUstream choice = NULL;
	uint32_t candidates = 0;
	EACH(CUstream, stream, &busy)
		if (can_run(stream) && random_below(++candidates) == 0)
			choice = stream;
	return choice;
}

static void count_operation(CUcontext context)
{
	static struct counter operations = { .name = "operations" };
	count(&operations);
	if (settings.stall_in)
		settings.stall_in--;
	if (settings.fault_in && --settings.fault_in == 0)
		context->error = settings.fault_code;
}

/* Gives whether the operation had an effect. */
static bool run_first(CUstream stream)
{
	struct operation *operation = stream->first;
	bool effective = !work_is_inert(&operation->work);
	if (effective)
		count_operation(stream->context);
	work_run(&operation->work);
	stream->completed++;
	stream->first = operation->next;
	if (!stream->first)
		list_remove(&busy, stream);
	work_release(&operation->work);
	free(operation);
	return effective;
}

static void run_needed(void)
{
	for (CUstream stream; (stream = pick());)
		run_first(stream);
}

static void run_to_all(const struct mark *marks, size_t mark_count)
{
	for (;;) {
		need_nothing();
		for (size_t i = 0; i < mark_count; i++)
			need(marks[i]);
		run_needed();
		bool reached = true;
		for (size_t i = 0; i < mark_count; i++)
			reached = reached && queue_reached(marks[i]);
		if (reached)
			return;
		call_pause();
	}
}

void queue_add(CUstream stream, const struct work *work)
{
	append(stream, (struct mark){ 0 }, work);
	if (settings.eager) {
		need_everything();
		run_needed();
	}
	if (stream->submitted - stream->completed > QUEUE_CAPACITY)
		run_to_all(&(struct mark){ stream, stream->submitted - QUEUE_CAPACITY }, 1);
}

static void count_wait(void)
{
	static struct counter driver = { .name = "driver waits" }, runtime = { .name = "runtime waits" };
	count(call_is_runtime() ? &runtime : &driver);
}

void queue_run_to(struct mark mark)
{
	count_wait();
	run_to_all(&mark, 1);
}

void queue_drain(CUcontext context)
{
	count_wait();
	struct mark *ends = allocate(busy.count * sizeof(*ends));
	size_t end_count = 0;
	EACH(CUstream, stream, &busy)
		if (!context || stream->context == context)
			ends[end_count++] = queue_end(stream);
	run_to_all(ends, end_count);
	free(ends);
}

static void step_needed(void)
{
	for (CUstream stream; (stream = pick());)
		if (run_first(stream))
			return;
}

void queue_step(void)
{
	need_everything();
	step_needed();
}

void queue_step_to(struct mark mark)
{
	need_nothing();
	need(mark);
	step_needed();
}
