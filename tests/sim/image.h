/* Reading a cubin or PTX for the names of its kernels. */
#ifndef SIM_IMAGE_H
#define SIM_IMAGE_H

#include "base.h"

/* Check that the device could run the image, and add a copy of each entry's name to `names`. */
CUresult image_read(const void *image, struct list *names);

#endif
