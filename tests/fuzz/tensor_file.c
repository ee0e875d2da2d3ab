/* The targets npy, safetensors, archive and tensor_folder: files of tensors, read through as the commands do. */
#include <string.h>

#include "repl/formats/tensor/folder.h"
#include "tests/fuzz/fuzz.h"

/* A stride of 0 may stand for up to 64 GiB, which is no fault, and would only take time. */
#define MOST_ELEMENTS (1 << 16)

static bool use_path(size_t size)
{
	static const char *const lines[] = { "report file --csv out.csv --html out.html",
					     "compare file file --json",
					     "export file out.tcgd-tensor",
					     "export file events --tensorboard",
					     "check * --expect file",
					     "diff file file",
					     "diff file file w w[0] --heatmap" };
	TCGD_CLEANUP(tensor_list_clear) struct tensor_list list = { .wants_plain = true };
	if (!fuzz_ok(tensor_path_read("file", &list)))
		return false;
	int64_t total = 0;
	for (size_t i = 0; i < list.count; i++)
		if ((total += tcgd_view_numel(&list.items[i].view) + 1) > MOST_ELEMENTS)
			return true;
	for (size_t i = 0; i < TCGD_LENGTH(lines); i++)
		if (fuzz_picks(size, i, TCGD_LENGTH(lines)))
			FUZZ_EXPECT(fuzz_commands(lines[i], NULL) || i > 1);
	return fuzz_picks(size, 0, 4) ? fuzz_commands("open file", "stats", "print", "heatmap w", NULL) : true;
}

static bool use_file(const void *data, size_t size)
{
	fuzz_file("file", data, size);
	return use_path(size);
}

/* A model's folder, a checkpoint or a folder of dumps. */
FUZZ_TARGET(tensor_folder)
{
	return tensor_path_is(fuzz_folder("file", data, size)) && use_path(size);
}

FUZZ_TARGET(npy)
{
	return npy_format.recognises(data, size) && use_file(data, size);
}

/* The input's first NUL ends the header, whose length is put in front unless the input has one of its own. */
FUZZ_TARGET(safetensors)
{
	if (!size || *data != '{')
		return use_file(data, size);
	uint64_t length = strnlen((const char *)data, size);
	TCGD_AUTO_FREE char *file = malloc(sizeof(length) + size);
	FUZZ_EXPECT(file);
	memcpy(mempcpy(file, &length, sizeof(length)), data, size);
	return use_file(file, sizeof(length) + size);
}

static void put_number(FILE *file, size_t number, size_t width)
{
	fwrite(&number, width, 1, file);
}

static void put_zeros(FILE *file, size_t count)
{
	while (count--)
		fputc(0, file);
}

struct member {
	const char *name;
	const void *bytes;
	size_t size, place;
};

/** Both of a member's records have zeros, and then its sizes. */
static void put_record(FILE *file, const char *signature, size_t zeros, const struct member *member)
{
	fputs(signature, file);
	put_zeros(file, zeros);
	put_number(file, member->size, 4);
	put_number(file, member->size, 4);
	put_number(file, strlen(member->name), 4);
}

static void put_archive(FILE *file, struct member *members, size_t count)
{
	for (struct member *member = members; member < members + count; member++) {
		member->place = (size_t)ftell(file);
		put_record(file, "PK\3\4", 14, member);
		fputs(member->name, file);
		fwrite(member->bytes, 1, member->size, file);
	}
	size_t directory = (size_t)ftell(file);
	for (const struct member *member = members; member < members + count; member++) {
		put_record(file, "PK\1\2", 16, member);
		put_zeros(file, 10);
		put_number(file, member->place, 4);
		fputs(member->name, file);
	}
	fputs("PK\5\6", file);
	put_zeros(file, 6);
	put_number(file, count, 6);
	put_number(file, directory, 6);
}

/* A zip archive, whose checksums are not held against it where they are 0; or the pickle for one of torch.save's. */
FUZZ_TARGET(archive)
{
	static const float storage[16] = { 1, -2, __builtin_nanf(""), __builtin_inff() };
	if (size >= 2 && memcmp(data, "PK", 2) == 0)
		return use_file(data, size);
	struct member members[] = { { "a/data.pkl", data, size, 0 },
				    { "a/data/0", storage, sizeof(storage), 0 },
				    { "a/data/1", storage, sizeof(storage) / 2, 0 } };
	TCGD_AUTO_FREE char *bytes = NULL;
	FILE *file = open_memstream(&bytes, &size);
	FUZZ_EXPECT(file);
	put_archive(file, members, TCGD_LENGTH(members));
	fclose(file);
	return use_file(bytes, size);
}
