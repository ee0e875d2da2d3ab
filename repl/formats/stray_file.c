#include "repl/formats/stray_file.h"

#include <string.h>

#define BYTES(text) text, sizeof(text) - 1
#define FOR_TENSORS " (for `tcgd report` and `compare`)"

static const struct {
	size_t offset;
	const char *mark;
	size_t size;
	const char *what;
} kinds[] = {
	{ 0, BYTES("PK\3\4"),
	  "a zip archive (unpack it, unless it is an npz or torch.save's, for `tcgd report` and `compare`)" },
	{ 0, BYTES("\x93NUMPY"), "an npy file" FOR_TENSORS },
	{ 4, BYTES("\0\0\0\0{"), "a safetensors file" FOR_TENSORS },
	{ 2, BYTES("\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"),
	  "what torch.save wrote before PyTorch 1.6 (load it, and save it again)" },
	{ 0, BYTES("version https://git-lfs"), "a Git LFS pointer (`git lfs pull` fetches the file)" },
	{ 0, BYTES("\x1f\x8b"), "compressed with gzip (unpack it first)" },
	{ 0, BYTES("\xfd\x37zXZ"), "compressed with xz (unpack it first)" },
	{ 0, BYTES("\x28\xb5\x2f\xfd"), "compressed with zstd (unpack it first)" },
	{ 0, BYTES("BZh"), "compressed with bzip2 (unpack it first)" },
	{ 0, BYTES("\x04\x22\x4d\x18"), "compressed with lz4 (unpack it first)" },
};

const char *stray_file_describe(const void *bytes, size_t size)
{
	for (size_t i = 0; i < TCGD_LENGTH(kinds); i++)
		if (size >= kinds[i].offset + kinds[i].size &&
		    memcmp((const char *)bytes + kinds[i].offset, kinds[i].mark, kinds[i].size) == 0)
			return kinds[i].what;
	return NULL;
}
