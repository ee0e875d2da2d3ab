/* Reading where an ordinary tensor's elements are, with no Python code in between. */
#include <dlfcn.h>

#include "runtime/bridge/bridge.h"

/*
 * PyTorch's stable C interface, which gives a storage's size without making a Python object for it: that would keep
 * autograd from adding to a gradient in place. A handle is the address of a pointer to the TensorImpl.
 */
static struct {
	bool found;
	int (*dim)(const int64_t *, int64_t *);
	int (*sizes)(const int64_t *, int64_t **);
	int (*strides)(const int64_t *, int64_t **);
	int (*storage_offset)(const int64_t *, int64_t *);
	int (*storage_size)(const int64_t *, int64_t *);
} shim;

struct tcgd_torch tcgd_torch;

void tcgd_bridge_use_torch(object *adapter, object *dtypes)
{
#define TAKE(name) tcgd_torch.name = PY.PyObject_GetAttrString(adapter, #name);
	TCGD_TORCH_MEMBERS(TAKE)
	tcgd_torch.dtypes = hold(dtypes);
	void *library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
#define FIND(name) (shim.name = dlsym(library, "aoti_torch_get_" #name))
	shim.found = library && FIND(dim) && FIND(sizes) && FIND(strides) && FIND(storage_offset) && FIND(storage_size);
}

static bool is_plain(object *tensor)
{
	OWNED *type = PY.PyObject_Type(tensor);
	return (type == tcgd_torch.Tensor || type == tcgd_torch.Parameter) && is(ATTRIBUTE(tensor, is_nested), PY.no) &&
	       is(ATTRIBUTE(tensor, layout), tcgd_torch.strided) && is(METHOD(tensor, is_neg), PY.no);
}

static bool read_dtype(object *tensor, struct tcgd_hook_tensor *out)
{
	OWNED *dtype = ATTRIBUTE(tensor, dtype);
	out->dtype = dtype ? number_of(PY.PyDict_GetItem(tcgd_torch.dtypes, dtype)) : -1;
	return out->dtype >= TCGD_COMPLEX32 ? is(METHOD(tensor, is_conj), PY.no) : out->dtype >= 0;
}

static bool read_device(object *tensor, struct tcgd_hook_tensor *out)
{
	out->device = out->stream = 0;
	if (is(ATTRIBUTE(tensor, is_cpu), PY.yes))
		return true;
	if (tcgd_torch.stream_of == PY.none || !is(ATTRIBUTE(tensor, is_cuda), PY.yes))
		return false;
	OWNED *ordinal = METHOD(tensor, get_device);
	int64_t stream = ordinal ? take_number(CALL(tcgd_torch.stream_of, ordinal)) : -1;
	out->device = (uint64_t)number_of(ordinal) + 1;
	out->stream = (uint64_t)stream;
	return stream != -1;
}

/** The wrappers of vmap and its like have no address. They must not reach the shim, which prints its errors. */
static bool read_extent(object *tensor, struct tcgd_hook_tensor *out)
{
	int64_t data = take_number(METHOD(tensor, data_ptr));
	int64_t impl = data == 0 || data == -1 ? -1 : take_number(TORCH_ATTRIBUTE(tensor, CDATA));
	int64_t *sizes, *strides, offset, bytes;
	if (impl == -1 || shim.dim(&impl, &out->ndim) || out->ndim > TCGD_MAX_DIMS || shim.sizes(&impl, &sizes) ||
	    shim.strides(&impl, &strides) || shim.storage_offset(&impl, &offset) || shim.storage_size(&impl, &bytes))
		return false;
	for (int64_t i = 0; i < out->ndim; i++) {
		out->dims[i] = sizes[i];
		out->dims[out->ndim + i] = strides[i];
	}
	out->data = (uint64_t)data;
	out->storage = out->data - (uint64_t)offset * tcgd_dtype_size((int)out->dtype);
	out->storage_size = (uint64_t)bytes;
	return out->storage != 0;
}

bool tcgd_bridge_describe(object *tensor, struct tcgd_hook_tensor *out)
{
	out->shard = 0;
	if (shim.found && is_plain(tensor) && read_dtype(tensor, out) && read_device(tensor, out) &&
	    read_extent(tensor, out))
		return true;
	PY.PyErr_Clear();
	return false;
}

bool tcgd_bridge_is_ordinary(object *tensor)
{
	union description description;
	return tcgd_bridge_describe(tensor, &description.head);
}

object *tcgd_bridge_try_is_nonfinite(object *tensor)
{
	union description description;
	if (!tcgd_bridge_describe(tensor, &description.head))
		return hold(PY.none);
	return hold(tcgd_hook_is_nonfinite(&description.head) ? PY.yes : PY.no);
}

object *tcgd_bridge_versions(object *named)
{
	OWNED *versions = PY.PyList_New(0);
	for (ssize_t i = 0; versions && i < PY.PyList_Size(named); i++) {
		OWNED *tensor = hold(item(PY.PyList_GetItem(named, i), 1));
		object *version = tensor && is(METHOD(tensor, is_inference), PY.no)
					  ? TORCH_ATTRIBUTE(tensor, VERSION_COUNTER)
					  : NULL;
		PY.PyErr_Clear();
		if (!append(versions, version ? version : hold(PY.none)))
			return NULL;
	}
	return hold(versions);
}
