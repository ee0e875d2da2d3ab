#include "image.h"

#include <elf.h>
#include <string.h>

#include "call.h"
#include "device.h"
#include "settings.h"

/* In a cubin symbol's st_other. */
#define SYMBOL_IS_ENTRY 0x10
/* From this ELF ABI version on, the architecture is in the second byte of the flags. */
#define NEW_CUBIN_ABI 8

static void add_name(struct list *names, const char *name, size_t length)
{
	list_add(names, memcpy(allocate(length + 1), name, length));
}

static CUresult read_cubin(const char *image, struct list *names)
{
	Elf64_Ehdr header;
	memcpy(&header, image, sizeof(header));
	if (header.e_machine != EM_CUDA)
		return refuse(CUDA_ERROR_INVALID_IMAGE, "the ELF file is not a cubin");
	unsigned architecture = header.e_flags >> (header.e_ident[EI_ABIVERSION] >= NEW_CUBIN_ABI ? 8 : 0) & 0xff;
	if (architecture / 10 != DEVICE_MAJOR || architecture % 10 > DEVICE_MINOR)
		return refuse(CUDA_ERROR_NO_BINARY_FOR_GPU, "the cubin is for sm_%u", architecture);
	for (size_t i = 0; i < header.e_shnum; i++) {
		Elf64_Shdr table, strings;
		memcpy(&table, image + header.e_shoff + i * sizeof(table), sizeof(table));
		if (table.sh_type != SHT_SYMTAB)
			continue;
		memcpy(&strings, image + header.e_shoff + table.sh_link * sizeof(strings), sizeof(strings));
		for (size_t offset = 0; offset < table.sh_size; offset += sizeof(Elf64_Sym)) {
			Elf64_Sym symbol;
			memcpy(&symbol, image + table.sh_offset + offset, sizeof(symbol));
			const char *name = image + strings.sh_offset + symbol.st_name;
			if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_other & SYMBOL_IS_ENTRY)
				add_name(names, name, strlen(name));
		}
	}
	return CUDA_SUCCESS;
}

static const char *after(const char *text, const char *word)
{
	const char *found = strstr(text, word);
	return found ? found + strlen(word) : NULL;
}

static CUresult read_ptx(const char *text, struct list *names)
{
	const char *version = after(text, ".version "), *target = after(text, ".target sm_");
	if (!version || !target)
		return refuse(CUDA_ERROR_INVALID_IMAGE, "the image is neither a cubin nor PTX");
	/* CUDA 12 has PTX 8, and CUDA 13 has PTX 9. */
	if (strtol(version, NULL, 10) > settings.driver / 1000 - 4)
		return refuse(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "the PTX is newer than the driver");
	if (strtol(target, NULL, 10) > DEVICE_MAJOR * 10 + DEVICE_MINOR)
		return refuse(CUDA_ERROR_NO_BINARY_FOR_GPU, "the PTX is for a later GPU");
	while ((text = after(text, ".entry ")))
		add_name(names, text, strcspn(text, "( \t\n"));
	return CUDA_SUCCESS;
}

CUresult image_read(const void *image, struct list *names)
{
	return strncmp(image, ELFMAG, SELFMAG) == 0 ? read_cubin(image, names) : read_ptx(image, names);
}
