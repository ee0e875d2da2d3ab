/* The kernels that really run, compiled for the host. */
#include "shim.h"

#include "kernels/probe.cu"
#include "specimens.cu"

#define NATIVE(name, type)                                                                                             \
	{                                                                                                              \
#name, sizeof(type), [](const void *argument) { name(*(const type *)argument); }                       \
	}

const struct native_kernel native_kernels[] = {
	NATIVE(tcgd_probe_kernel, struct tcgd_probe_arguments),
	NATIVE(tcgd_replay_kernel, struct tcgd_replay_arguments),
	NATIVE(specimen_sum, struct specimen_arguments),
	NATIVE(specimen_arrivals, struct specimen_arguments),
	NATIVE(specimen_vector_copy, struct specimen_arguments),
	NATIVE(specimen_unset_shared, struct specimen_arguments),
	NATIVE(specimen_divergent, struct specimen_arguments),
	{},
};
