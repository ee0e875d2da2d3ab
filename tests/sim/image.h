/* Reading a cubin or PTX for its kernels. */
#ifndef SIM_IMAGE_H
#define SIM_IMAGE_H

#include "base.h"

struct entry {
	/* The bytes that its parameters take. */
	size_t parameter_size;
	char name[];
};

/* Check that the device could run the image, and add its entries to the list, whose they then are. */
CUresult image_read(const void *image, struct list *entries);

#endif
