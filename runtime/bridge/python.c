#include "runtime/bridge/python.h"

#include <dlfcn.h>
#include <string.h>

#include "runtime/include/tcgd.h"

struct tcgd_python tcgd_python;

bool tcgd_python_load(object *error)
{
	bool whole = true;
#define FIND(name, symbol) whole &= (PY.name = dlsym(RTLD_DEFAULT, #symbol)) != NULL;
#define FIND_FUNCTION(result, name, ...) FIND(name, name)
	TCGD_PYTHON_FUNCTIONS(FIND_FUNCTION)
	TCGD_PYTHON_OBJECTS(FIND)
	FIND(runtime_error, PyExc_RuntimeError)
	FIND(type_error, PyExc_TypeError)
	if (!whole)
		return false;
	PY.error = hold(error);
#define INTERN(name) whole &= (PY.names.name = PY.PyUnicode_InternFromString(#name)) != NULL;
	TCGD_PYTHON_NAMES(INTERN)
	return whole && (PY.dot = tcgd_python_text(".")) && (PY.empty = tcgd_python_text("")) &&
	       (PY.nul = PY.PyUnicode_DecodeUTF8("", 1, NULL)) && (PY.escaped_nul = tcgd_python_text("\\x00"));
}

object *tcgd_python_text(const char *text)
{
	return PY.PyUnicode_DecodeUTF8(text, (ssize_t)strlen(text), "backslashreplace");
}

object *tcgd_python_raise(void)
{
	OWNED *message = tcgd_python_text(tcgd_last_error());
	return message ? PY.PyErr_Format(PY.error, "%U", message) : NULL;
}
