#include "runtime/bridge/python.h"

#include <dlfcn.h>

struct tcgd_python tcgd_python;

bool tcgd_python_load(void)
{
	bool whole = true;
#define FIND_FUNCTION(result, name, ...) whole &= (PY.name = dlsym(RTLD_DEFAULT, #name)) != NULL;
	TCGD_PYTHON_FUNCTIONS(FIND_FUNCTION)
#define FIND_OBJECT(name, symbol) whole &= (PY.name = dlsym(RTLD_DEFAULT, #symbol)) != NULL;
	TCGD_PYTHON_OBJECTS(FIND_OBJECT)
	object **runtime_error = dlsym(RTLD_DEFAULT, "PyExc_RuntimeError");
	if (!whole || !runtime_error)
		return false;
	PY.runtime_error = *runtime_error;
#define INTERN(name) whole &= (PY.names.name = PY.PyUnicode_InternFromString(#name)) != NULL;
	TCGD_PYTHON_NAMES(INTERN)
	return whole && (PY.dot = PY.PyUnicode_InternFromString(".")) && (PY.empty = PY.PyUnicode_InternFromString(""));
}
