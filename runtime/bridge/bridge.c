#include "runtime/bridge/bridge.h"

struct tcgd_known tcgd_known;

#define METHOD_OF(name) { #name, tcgd_bridge_##name, METH_FASTCALL, NULL },
static const struct method methods[] = { TCGD_BRIDGE_FUNCTIONS(METHOD_OF) };

object *tcgd_hook_bridge(void)
{
	if (!tcgd_python_load())
		return NULL;
	tcgd_bridge_find_shim();
	OWNED *functions = PY.PyDict_New();
	for (size_t i = 0; functions && i < TCGD_LENGTH(methods); i++) {
		OWNED *function = PY.PyCFunction_NewEx(&methods[i], NULL, NULL);
		if (!function || PY.PyDict_SetItemString(functions, methods[i].name, function))
			return NULL;
	}
	return hold(functions);
}

object *tcgd_bridge_meet(object *self, object *const *arguments, ssize_t count)
{
	(void)self;
	if (count != 1)
		return misused();
#define KEEP(name)                                                                                                     \
	if (PY.PyDict_GetItemString(arguments[0], #name))                                                              \
		tcgd_known.name = hold(PY.PyDict_GetItemString(arguments[0], #name));
	TCGD_BRIDGE_KNOWN(KEEP)
	return hold(PY.none);
}
