/* The ELF headers and notes of a core file: alone, and in front of a sound board. */
#include <elf.h>
#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <sys/mman.h>

#include "tests/fuzz/fuzz.h"
#include "tests/unit/support.h"

#define HEAD_SIZE 4096
#define BOARD_SIZE (8 << 20)
#define ADDRESS 0x7f0000000000

#define STOP                                                                                                           \
	"{'reason': 'nonfinite', 'step': 2, 'probe': 'fc:out', 'dtype': 'float32', 'shape': [2, 2, 3], 'tensors': ["   \
	"{'name': 'fc:out', 'kind': 'value', 'dtype': 'float32', 'shape': [2, 2, 3], 'start': 0, 'count': 12,"         \
	" 'offset': 0},"                                                                                               \
	"{'name': 'fc:in', 'kind': 'input', 'dtype': 'int16', 'shape': [9, 5], 'start': 7, 'count': 8, 'offset': 0}]}"

static int create_core(void)
{
	static const float values[12] = { 1, -2, 0, NAN, 1e30F, INFINITY, 1e-30F, 3 };
	static const struct tcgd_config config;
	struct tcgd_board board = { 0 };
	ASSERT_OK(tcgd_board_create(&board, 0, 0));
	tcgd_board_write_config(&board, &config);
	board_add_site(&board, "fc", -1, 3);
	uint64_t entry = board_add_probe(&board, "fc:out");
	for (int step = 0; step < 3; step++) {
		struct tcgd_sample sample = sample_make(++board.header->observations, 0, step);
		tcgd_board_write_probe(&board, entry, &(struct tcgd_counters){ .observations = sample.sequence },
				       &sample);
		tcgd_board_push(&board, &sample);
	}
	board_add_stop(&board, STOP, values, sizeof(values));
	board.header->stop.waiting = 1;
	int fd = memfd_create("core", MFD_CLOEXEC);
	FUZZ_EXPECT(board.size <= BOARD_SIZE && ftruncate(fd, HEAD_SIZE + BOARD_SIZE) == 0);
	FUZZ_EXPECT(pwrite(fd, board.header, board.size, HEAD_SIZE) == (ssize_t)board.size);
	tcgd_board_close(&board);
	return fd;
}

struct head {
	Elf64_Ehdr header;
	Elf64_Phdr notes, load;
	Elf64_Nhdr note;
	char owner[8];
	uint32_t mappings[10];
	char name[sizeof(TCGD_BOARD_FILE) + 3];
};

static const struct head sound = {
	.header = { .e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT },
		    .e_type = ET_CORE,
		    .e_phoff = offsetof(struct head, notes),
		    .e_phentsize = sizeof(Elf64_Phdr),
		    .e_phnum = 2 },
	.notes = { .p_type = PT_NOTE,
		   .p_offset = offsetof(struct head, note),
		   .p_filesz = sizeof(struct head) - offsetof(struct head, note) },
	.load = { .p_type = PT_LOAD, .p_offset = HEAD_SIZE, .p_vaddr = ADDRESS, .p_filesz = BOARD_SIZE },
	.note = { sizeof("CORE"), sizeof(sound.mappings) + sizeof(TCGD_BOARD_FILE), NT_FILE },
	.owner = "CORE",
	.mappings = { [0] = 1, [5] = ADDRESS >> 32 },
	.name = TCGD_BOARD_FILE
};

const char *fuzz_core(const uint8_t *head, size_t size)
{
	static char path[32];
	static int fd;
	if (!*path)
		snprintf(path, sizeof(path), "/proc/self/fd/%d", fd = create_core());
	char page[HEAD_SIZE] = "";
	memcpy(page, head ? head : (const void *)&sound, !head ? sizeof(sound) : size < HEAD_SIZE ? size : HEAD_SIZE);
	FUZZ_EXPECT(pwrite(fd, page, HEAD_SIZE, 0) == HEAD_SIZE);
	return path;
}

static bool look_into(const char *path)
{
	AUTO_LINE line = { 0 };
	line_add(&line, "open %s", path);
	return fuzz_commands(line_text(&line), "info stop", "print", "verdict --json", NULL);
}

FUZZ_TARGET(core)
{
	look_into(fuzz_file("core", data, size));
	return look_into(fuzz_core(data, size));
}
