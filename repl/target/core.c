/* Finding the board in a core file. */
#include <fcntl.h>
#include <gelf.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "repl/target/run.h"
#include "runtime/base/io.h"

/* A thread takes about 12 KiB, and a mapping its path. */
#define MAX_NOTES (256 << 20)
/* As systemd-coredump keeps core files. */
#define ZSTD_MAGIC "\x28\xb5\x2f\xfd"
#define GZIP_MAGIC "\x1f\x8b"
#define LZ4_MAGIC "\x04\x22\x4d\x18"

struct core {
	int fd;
	uint64_t size;
	Elf *elf;
	size_t segment_count;
	uint64_t address; /* of the board, or 0 */
	bool cut;
};

/** NT_FILE holds a count and a page size, then each mapping's start, end and offset, and then their names. */
static void search_mappings(struct core *core, const char *note, size_t size)
{
	uint64_t count, head = 2 * sizeof(uint64_t), row = 3 * sizeof(uint64_t);
	if (size < head)
		return;
	memcpy(&count, note, sizeof(count));
	if (count > (size - head) / row)
		return;
	const char *name = note + head + count * row, *end;
	for (uint64_t i = 0; i < count && (end = memchr(name, '\0', (size_t)(note + size - name))); i++, name = end + 1)
		if (strcmp(name, TCGD_BOARD_FILE) == 0 && !core->address)
			memcpy(&core->address, note + head + i * row, sizeof(core->address));
}

static void search_notes(struct core *core, const GElf_Phdr *segment)
{
	Elf_Data *data = elf_getdata_rawchunk(core->elf, (int64_t)segment->p_offset, segment->p_filesz, ELF_T_NHDR);
	GElf_Nhdr note;
	size_t name, contents;
	for (size_t offset = 0; data && (offset = gelf_getnote(data, offset, &note, &name, &contents));)
		if (note.n_type == NT_FILE)
			search_mappings(core, (const char *)data->d_buf + contents, note.n_descsz);
}

static bool is_whole(const struct core *core, const GElf_Phdr *segment)
{
	return segment->p_offset <= core->size && segment->p_filesz <= core->size - segment->p_offset;
}

static struct tcgd_error *find_board(struct core *core, const char *path, GElf_Phdr *segment)
{
	GElf_Ehdr header;
	char magic[SELFMAG] = "";
	uint64_t notes = 0;
	if (pread(core->fd, magic, SELFMAG, 0) < 0)
		return tcgd_error_os("cannot read %s", path);
	if (core->size < sizeof(header) && memcmp(magic, ELFMAG, SELFMAG) == 0)
		return tcgd_error_new("%s is truncated, inside its header", path);
	if (memcmp(magic, ZSTD_MAGIC, SELFMAG) == 0 || memcmp(magic, LZ4_MAGIC, SELFMAG) == 0 ||
	    memcmp(magic, GZIP_MAGIC, strlen(GZIP_MAGIC)) == 0)
		return tcgd_error_new("%s is compressed: unpack it first, as `coredumpctl dump --output FILE` does",
				      path);
	if (!gelf_getehdr(core->elf, &header) || header.e_type != ET_CORE || gelf_getclass(core->elf) != ELFCLASS64)
		return tcgd_error_new("%s is not a tcgd bundle, which is a folder, nor a 64-bit core file", path);
	core->cut = elf_getphdrnum(core->elf, &core->segment_count) || core->segment_count < header.e_phnum;
	for (size_t i = 0; i < core->segment_count; i++) {
		/* libelf reads the whole table at once, and would try that again for each segment. */
		if (!gelf_getphdr(core->elf, (int)i, segment)) {
			core->cut = true;
			break;
		}
		if (!is_whole(core, segment))
			core->cut = true;
		else if (segment->p_type == PT_NOTE && (notes += segment->p_filesz) > MAX_NOTES)
			return tcgd_error_new("%s has more than %d MiB of notes", path, MAX_NOTES >> 20);
		else if (segment->p_type == PT_NOTE)
			search_notes(core, segment);
	}
	for (size_t i = 0; core->address && i < core->segment_count; i++)
		if (gelf_getphdr(core->elf, (int)i, segment) && segment->p_type == PT_LOAD &&
		    segment->p_vaddr == core->address && segment->p_filesz && is_whole(core, segment))
			return NULL;
	if (core->cut)
		return tcgd_error_new("%s is truncated, at %ju bytes: the disk was full, or `ulimit -c` too low", path,
				      (uintmax_t)core->size);
	if (core->address)
		return tcgd_error_new("%s leaves out shared memory: set bit 1 of /proc/PID/coredump_filter", path);
	return tcgd_error_new("%s is the core of a process that tcgd was not probing", path);
}

static struct tcgd_error *copy_board(const struct core *core, const GElf_Phdr *segment, struct tcgd_board *board)
{
	void *copy = mmap(NULL, segment->p_filesz, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (copy == MAP_FAILED)
		return tcgd_error_memory();
	if (lseek(core->fd, (off_t)segment->p_offset, SEEK_SET) < 0 ||
	    tcgd_read_full(core->fd, copy, segment->p_filesz) != (ssize_t)segment->p_filesz) {
		munmap(copy, segment->p_filesz);
		return tcgd_error_os("cannot read it");
	}
	return tcgd_board_adopt(board, copy, segment->p_filesz);
}

static struct tcgd_error *read_board(struct run *run, struct tcgd_board *board, struct tcgd_config *config)
{
	uint64_t generation;
	struct tcgd_error *error = run_admit(run, board, NULL, TCGD_PAUSE_NONE);
	if (error)
		return error;
	struct target *target = run->targets[0];
	const struct tcgd_stop_slot *slot = &target->board.header->stop;
	struct stop *stop = NULL;
	if ((error = tcgd_board_refresh(&target->board)) ||
	    (error = snapshot_read_board(&target->snapshot, &target->board)) ||
	    (error = stored_points_read_board(&target->memory, &target->board)) ||
	    (error = tcgd_board_read_config(&target->board, config, &generation)))
		return error;
	/* A process that died while it wrote a stop has none that is whole. */
	if (slot->number && (error = stop_read_board(&target->board, &stop)) && !slot->waiting) {
		tcgd_error_free(error);
		error = NULL;
	}
	if (stop) {
		json_object_set_new(stop->json, "past", json_boolean(!slot->waiting));
		error = run_add_stop(run, target, stop);
	}
	target->snapshot.clock = 0;
	tcgd_board_close(&target->board);
	return error;
}

struct tcgd_error *run_load_core(struct run *run, const char *path, struct tcgd_config *config)
{
	struct stat status;
	TCGD_AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	if (fd < 0 || fstat(fd, &status))
		return tcgd_error_os("cannot open %s", path);
	elf_version(EV_CURRENT);
	struct core core = { fd, (uint64_t)status.st_size, elf_begin(fd, ELF_C_READ, NULL), 0, 0, false };
	GElf_Phdr segment = { 0 };
	struct tcgd_board board = { 0 };
	struct tcgd_error *error = find_board(&core, path, &segment);
	elf_end(core.elf);
	if (error)
		return error;
	run->state = RUN_STORED;
	if (!(error = copy_board(&core, &segment, &board)))
		error = read_board(run, &board, config);
	return error ? tcgd_error_wrap(error, "%s", path) : NULL;
}
