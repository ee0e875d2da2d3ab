/*
 * Learning of an exception that ends the program. An audit hook is called before whatever sys.excepthook the program
 * has set, and the program cannot see it.
 */
#include <dlfcn.h>
#include <string.h>

#include "runtime/bridge/bridge.h"

typedef int audit_hook(const char *event, object *arguments, void *context);

static object *callback;

static int on_audit(const char *event, object *arguments, void *context)
{
	(void)context;
	/* With a frame below, an extension is printing an exception that it has caught. */
	if (strcmp(event, "sys.excepthook") == 0 && !PY.PyEval_GetFrame() &&
	    !succeeded(PY.PyObject_Call(callback, arguments, NULL)))
		PY.PyErr_Clear();
	return 0;
}

void tcgd_bridge_on_uncaught(object *function)
{
	/* Every CPython exports it, though it is not part of the stable ABI. */
	int (*add_hook)(audit_hook *, void *) = dlsym(RTLD_DEFAULT, "PySys_AddAuditHook");
	OWNED *old = callback;
	callback = hold(function);
	if (!old && add_hook && add_hook(on_audit, NULL))
		PY.PyErr_Clear();
}
