/*
 * `scribbler REGION FILL` is the loop with a wild pointer: before step 2 it fills one region of its board with a byte,
 * or with random ones if FILL is above 255. With no arguments it lists the regions.
 */
#include <string.h>

#include "runtime/board/layout.h"
#include "tests/faults/loop.h"

#define AT(member) offsetof(struct tcgd_board_header, member)
#define FIELD(member)                                                                                                  \
	{                                                                                                              \
#member, AT(member), sizeof(((struct tcgd_board_header *)NULL)->member)                                \
	}

static const struct region {
	const char *name;
	size_t start, size;
} regions[] = {
	FIELD(magic),
	FIELD(pid),
	FIELD(rank),
	FIELD(finished),
	FIELD(arena_end),
	FIELD(session),
	FIELD(awake),
	FIELD(step),
	FIELD(order),
	FIELD(world),
	FIELD(replicas),
	FIELD(steps),
	FIELD(observations),
	FIELD(gaps),
	FIELD(unjudged),
	{ "pairings", AT(realigned), AT(failures) - AT(realigned) },
	FIELD(failures),
	FIELD(rules),
	FIELD(stop),
	FIELD(profile),
	FIELD(memory),
	FIELD(control),
	FIELD(control.generation),
	FIELD(control.pause),
	FIELD(control.ring_read),
	FIELD(control.released),
	FIELD(control.asked),
	FIELD(control.part),
	FIELD(control.config),
	FIELD(control.config.rule_count),
	FIELD(ring_written),
	FIELD(ring),
	{ "arena", sizeof(struct tcgd_board_header), 4096 },
	{ "all but the magic", AT(pid), sizeof(struct tcgd_board_header) },
};

static const struct region *chosen;
static long fill;

static unsigned char *find_board(void)
{
	char line[PATH_MAX];
	uintptr_t address = 0;
	FILE *maps = fopen("/proc/self/maps", "re");
	while (maps && !address && fgets(line, sizeof(line), maps))
		address = strstr(line, TCGD_BOARD_FILE) ? strtoul(line, NULL, 16) : 0;
	REQUIRE(maps && !fclose(maps) && address);
	return (unsigned char *)address;
}

static void before(long step)
{
	unsigned seed = (unsigned)fill;
	unsigned char *bytes = step == 2 ? find_board() + chosen->start : NULL;
	for (size_t i = 0; bytes && i < chosen->size; i++)
		bytes[i] = (unsigned char)(fill > UCHAR_MAX ? rand_r(&seed) : fill);
}

int main(int argc, char **argv)
{
	for (size_t i = 0; i < TCGD_LENGTH(regions); i++)
		if (argc < 3)
			puts(regions[i].name);
		else if (strcmp(argv[1], regions[i].name) == 0)
			chosen = &regions[i];
	if (!chosen)
		return argc > 1;
	fill = strtol(argv[2], NULL, 10);
	return loop_print(loop_run(before));
}
