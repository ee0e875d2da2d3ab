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

/* Each record of a kernel's .nv.info section has a format, an attribute and 16 bits: a value, or the data's size. */
#define INFO_PREFIX ".nv.info."
#define INFO_FORMAT_SIZED 4
#define INFO_PARAMETER_SIZE 0x19

static void add_entry(struct list *entries, const char *name, size_t length, size_t parameter_size)
{
	struct entry *entry = allocate(sizeof(*entry) + length + 1);
	entry->parameter_size = parameter_size;
	memcpy(entry->name, name, length);
	list_add(entries, entry);
}

static Elf64_Shdr section(const char *image, const Elf64_Ehdr *header, size_t index)
{
	Elf64_Shdr found;
	memcpy(&found, image + header->e_shoff + index * sizeof(found), sizeof(found));
	return found;
}

static size_t cubin_parameter_size(const char *image, const Elf64_Ehdr *header, const char *kernel)
{
	const char *names = image + section(image, header, header->e_shstrndx).sh_offset;
	for (size_t i = 0; i < header->e_shnum; i++) {
		Elf64_Shdr info = section(image, header, i);
		const char *name = names + info.sh_name;
		if (strncmp(name, INFO_PREFIX, strlen(INFO_PREFIX)) != 0 ||
		    strcmp(name + strlen(INFO_PREFIX), kernel) != 0)
			continue;
		for (size_t offset = 0; offset < info.sh_size;) {
			const uint8_t *record = (const uint8_t *)image + info.sh_offset + offset;
			size_t value = record[2] | record[3] << 8;
			if (record[1] == INFO_PARAMETER_SIZE)
				return value;
			offset += 4 + (record[0] == INFO_FORMAT_SIZED ? value : 0);
		}
	}
	return 0;
}

static CUresult read_cubin(const char *image, struct list *entries)
{
	Elf64_Ehdr header;
	memcpy(&header, image, sizeof(header));
	if (header.e_machine != EM_CUDA)
		return refuse(CUDA_ERROR_INVALID_IMAGE, "the ELF file is not a cubin");
	unsigned architecture = header.e_flags >> (header.e_ident[EI_ABIVERSION] >= NEW_CUBIN_ABI ? 8 : 0) & 0xff;
	if (architecture / 10 != DEVICE_MAJOR || architecture % 10 > DEVICE_MINOR)
		return refuse(CUDA_ERROR_NO_BINARY_FOR_GPU, "the cubin is for sm_%u", architecture);
	for (size_t i = 0; i < header.e_shnum; i++) {
		Elf64_Shdr table = section(image, &header, i);
		for (size_t offset = 0; table.sh_type == SHT_SYMTAB && offset < table.sh_size;
		     offset += sizeof(Elf64_Sym)) {
			Elf64_Sym symbol;
			memcpy(&symbol, image + table.sh_offset + offset, sizeof(symbol));
			const char *name = image + section(image, &header, table.sh_link).sh_offset + symbol.st_name;
			if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_other & SYMBOL_IS_ENTRY)
				add_entry(entries, name, strlen(name), cubin_parameter_size(image, &header, name));
		}
	}
	return CUDA_SUCCESS;
}

static const char *after(const char *text, const char *word)
{
	const char *found = strstr(text, word);
	return found ? found + strlen(word) : NULL;
}

/* A kernel that really runs takes one struct, as in `.param .align 8 .b8 name[24]`. Anything else gives 0. */
static size_t ptx_parameter_size(const char *entry)
{
	const char *stop = entry + strcspn(entry, "[,)");
	char *end;
	size_t size = *stop == '[' ? strtoul(stop + 1, &end, 10) : 0;
	return size && end[strcspn(end, ",)")] == ')' ? size : 0;
}

static CUresult read_ptx(const char *text, struct list *entries)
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
		add_entry(entries, text, strcspn(text, "( \t\n"), ptx_parameter_size(text));
	return CUDA_SUCCESS;
}

CUresult image_read(const void *image, struct list *entries)
{
	return strncmp(image, ELFMAG, SELFMAG) == 0 ? read_cubin(image, entries) : read_ptx(image, entries);
}
