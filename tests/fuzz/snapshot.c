/* An allocator snapshot in any form, or a folder with the two snapshots a and b; and each analysis of it. */
#include <string.h>

#include "tests/fuzz/fuzz.h"

#define ALL " --stacks --events --lifetimes"

FUZZ_TARGET(snapshot)
{
	static const char *const of_one[] = { "pools in/a",
					      "blocks in/a --state all --match *.py",
					      "whatis in/a 0x700000000000",
					      "whatis in/a w:param --json",
					      "leaks in/a --fail-if 'growth.requested_bytes > 0'",
					      "memory summary in/a --output out",
					      ("memory timeline in/a --device 0" ALL),
					      "memory lifetimes in/a --output out",
					      ("memory compare in/a --json" ALL),
					      "verify in/a" };
	static const char *const of_two[] = { "leaks in/a in/b", ("memory timeline in/a in/b --output out" ALL),
					      ("memory compare in/a in/b --fail-if 'growth.reserved_bytes > 0'" ALL),
					      ("memory phases in/a in/b --output out" ALL),
					      "memory summary in/a in/b --device 1" };
	bool two = size > 4 && memcmp(data, "\n==>", 4) == 0;
	if (two)
		fuzz_folder("in", data, size);
	else
		fuzz_file("in/a", data, size);
	if (!fuzz_commands("open in/a", NULL))
		return false;
	size_t count = two ? TCGD_LENGTH(of_two) : TCGD_LENGTH(of_one);
	for (size_t i = 0; i < count; i++) {
		tcgd_remove_tree("out");
		if (fuzz_picks(size, i, count + 1))
			fuzz_commands((two ? of_two : of_one)[i], NULL);
	}
	/* What is exported must open again. */
	if (fuzz_picks(size, count, count + 1)) {
		FUZZ_EXPECT(!fuzz_commands("export in/a out.pickle", NULL) || fuzz_commands("open out.pickle", NULL));
		if (fuzz_commands(two ? "export in/a in/b out.tcgd-memory" : "export in/a out.tcgd-memory", NULL))
			FUZZ_EXPECT(fuzz_commands("open out.tcgd-memory", "verify out.tcgd-memory", NULL));
	}
	return true;
}
