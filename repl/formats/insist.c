#include "repl/formats/insist.h"

#include <stdio.h>

#include "runtime/base/io.h"

void end_for_lack_of_memory(void)
{
	tcgd_warn("out of memory");
	_exit(2);
}

void *insist(void *block)
{
	if (!block)
		end_for_lack_of_memory();
	return block;
}

char *insist_on_format(const char *format, va_list arguments)
{
	char *text;
	return insist(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}
