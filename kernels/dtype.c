/* Names and properties of the dtypes. */
#include <string.h>

#include "kernels/element.h"
#include "kernels/kernels.h"

static const struct {
	const char *name;
	double epsilon;
} dtypes[TCGD_DTYPE_COUNT] = {
	[TCGD_BOOL] = { "bool", 0 },
	[TCGD_UINT8] = { "uint8", 0 },
	[TCGD_INT8] = { "int8", 0 },
	[TCGD_UINT16] = { "uint16", 0 },
	[TCGD_INT16] = { "int16", 0 },
	[TCGD_UINT32] = { "uint32", 0 },
	[TCGD_INT32] = { "int32", 0 },
	[TCGD_UINT64] = { "uint64", 0 },
	[TCGD_INT64] = { "int64", 0 },
	[TCGD_FLOAT8_E4M3FN] = { "float8_e4m3fn", 0x1p-3 },
	[TCGD_FLOAT8_E5M2] = { "float8_e5m2", 0x1p-2 },
	[TCGD_FLOAT16] = { "float16", 0x1p-10 },
	[TCGD_BFLOAT16] = { "bfloat16", 0x1p-7 },
	[TCGD_FLOAT32] = { "float32", 0x1p-23 },
	[TCGD_FLOAT64] = { "float64", 0x1p-52 },
	[TCGD_COMPLEX32] = { "complex32", 0x1p-10 },
	[TCGD_COMPLEX64] = { "complex64", 0x1p-23 },
	[TCGD_COMPLEX128] = { "complex128", 0x1p-52 },
};

const char *tcgd_dtype_name(int dtype)
{
	return dtypes[dtype].name;
}

int tcgd_dtype_from_name(const char *name)
{
	for (int dtype = 0; dtype < TCGD_DTYPE_COUNT; dtype++)
		if (strcmp(name, dtypes[dtype].name) == 0)
			return dtype;
	return -1;
}

size_t tcgd_dtype_size(int dtype)
{
	return tcgd_element_size(dtype);
}

bool tcgd_dtype_is_exact(int dtype)
{
	return tcgd_element_is_exact(dtype);
}

bool tcgd_dtype_is_complex(int dtype)
{
	return tcgd_element_is_complex(dtype);
}

double tcgd_dtype_epsilon(int dtype)
{
	return dtypes[dtype].epsilon;
}
