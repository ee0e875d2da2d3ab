#include "user_object.h"

#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "call.h"
#include "graph.h"

/* So that a program which counts on a prompt destructor fails. */
#define DESTRUCTOR_DELAY_MICROSECONDS 20000

struct CUuserObject_st {
	CUhostFn destroy;
	void *data;
	unsigned held_by_program, held_by_graphs;
};

static void *run_destructor(void *data)
{
	static struct counter destructors = { .name = "destructors" };
	CUuserObject object = data;
	usleep(DESTRUCTOR_DELAY_MICROSECONDS);
	call_back(object->destroy, object->data);
	count(&destructors);
	return NULL;
}

static void destroy_if_unused(CUuserObject object)
{
	if (object->held_by_program || object->held_by_graphs)
		return;
	handle_retire(object);
	sigset_t all, old;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	pthread_t thread;
	if (pthread_create(&thread, NULL, run_destructor, object))
		die("cannot start a thread");
	pthread_detach(thread);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
}

void user_object_retain(CUuserObject object)
{
	object->held_by_graphs++;
}

void user_object_release(CUuserObject object)
{
	object->held_by_graphs--;
	destroy_if_unused(object);
}

CUresult cuUserObjectCreate(CUuserObject *object, void *data, CUhostFn destroy, unsigned references, unsigned flags)
{
	ENTER(NEEDS_INIT);
	REQUIRE(object && destroy && references && references <= INT_MAX);
	REQUIRE(flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
	*object = handle_new(HANDLE_USER_OBJECT, sizeof(**object));
	**object = (struct CUuserObject_st){ destroy, data, references, 0 };
	return CUDA_SUCCESS;
}

CUresult cuUserObjectRetain(CUuserObject object, unsigned references)
{
	ENTER(NEEDS_INIT);
	TRY(handle_check(object, HANDLE_USER_OBJECT));
	REQUIRE(references && references <= INT_MAX);
	object->held_by_program += references;
	return CUDA_SUCCESS;
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned references)
{
	ENTER(NEEDS_INIT);
	TRY(handle_check(object, HANDLE_USER_OBJECT));
	REQUIRE(references && references <= object->held_by_program);
	object->held_by_program -= references;
	destroy_if_unused(object);
	return CUDA_SUCCESS;
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned references, unsigned flags)
{
	ENTER(NEEDS_INIT);
	TRY(handle_check(graph, HANDLE_GRAPH));
	TRY(handle_check(object, HANDLE_USER_OBJECT));
	REQUIRE(references && references <= INT_MAX && flags <= CU_GRAPH_USER_OBJECT_MOVE);
	if (flags) {
		REQUIRE(references <= object->held_by_program);
		object->held_by_program -= references;
	}
	while (references--) {
		user_object_retain(object);
		list_add(&graph->user_objects, object);
	}
	return CUDA_SUCCESS;
}
