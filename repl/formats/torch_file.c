/* What torch.save writes: a zip archive with a pickle, in which each tensor names the member that is its storage. */
#include <inttypes.h>
#include <string.h>

#include "repl/formats/pickle.h"
#include "repl/formats/tensors.h"
#include "runtime/base/text.h"

#define PICKLE_NAME "data.pkl"
#define MAX_DEPTH 64
#define MAX_NAME 4096
/* A container may be in many others, so a walk could otherwise be far longer than its file. */
#define VISITS_PER_VALUE 16

#define TYPED_TENSOR "torch._utils._rebuild_tensor_v2"
#define UNTYPED_TENSOR "torch._utils._rebuild_tensor_v3"
#define PARAMETER "torch._utils._rebuild_parameter"
#define SUBCLASS "torch._tensor._rebuild_from_type_v2"

/* The arguments of a tensor. An untyped one has its dtype before its flags. */
enum argument {
	STORAGE,
	OFFSET,
	SIZES,
	STRIDES,
	DTYPE = 6,
	FLAGS = 6
};

/* The items of a storage's persistent id. */
#define STORAGE_TYPE 1
#define STORAGE_KEY 2

static const char *const storage_names[TCGD_DTYPE_COUNT] = {
	[TCGD_BOOL] = "torch.BoolStorage",
	[TCGD_UINT8] = "torch.ByteStorage",
	[TCGD_INT8] = "torch.CharStorage",
	[TCGD_INT16] = "torch.ShortStorage",
	[TCGD_INT32] = "torch.IntStorage",
	[TCGD_INT64] = "torch.LongStorage",
	[TCGD_FLOAT16] = "torch.HalfStorage",
	[TCGD_BFLOAT16] = "torch.BFloat16Storage",
	[TCGD_FLOAT32] = "torch.FloatStorage",
	[TCGD_FLOAT64] = "torch.DoubleStorage",
	[TCGD_COMPLEX64] = "torch.ComplexFloatStorage",
	[TCGD_COMPLEX128] = "torch.ComplexDoubleStorage",
};

/* With the storages and dtypes, all that a file may mention. The later ones hold no tensor, and are passed over. */
static const char *const other_names[] = {
	TYPED_TENSOR,
	UNTYPED_TENSOR,
	PARAMETER,
	"torch._utils._rebuild_parameter_with_state",
	SUBCLASS,
	"torch.Tensor",
	"torch.storage.UntypedStorage",
	"collections.OrderedDict",
	"torch.Size",
	"torch.device",
	"argparse.Namespace",
	"__builtin__.set",
	"__builtin__.complex",
	"_codecs.encode",
	"numpy.dtype",
	"numpy.core.multiarray.scalar",
	"numpy._core.multiarray.scalar",
};

struct walk {
	const struct zip *zip;
	struct data data;
	json_t *members;               /* their indices, by name within the archive's folder */
	const unsigned char **checked; /* the bytes of the members that have been used */
	struct tensor_list *list;
	size_t visits_left;
};

static const char *inner_name(const struct zip_member *member)
{
	const char *slash = strchr(member->name, '/');
	return slash ? slash + 1 : "";
}

bool torch_file_recognises(const struct zip *zip)
{
	for (size_t i = 0; i < zip->count; i++)
		if (strcmp(inner_name(&zip->members[i]), PICKLE_NAME) == 0)
			return true;
	return false;
}

static const struct datum *node(const struct walk *walk, uint32_t value)
{
	return &walk->data.nodes[value];
}

/** A container's item, or the absent value. */
static uint32_t item(const struct walk *walk, uint32_t container, size_t index)
{
	const struct datum *datum = node(walk, container);
	bool holds = datum->kind >= DATUM_LIST && datum->kind != DATUM_NAME;
	return holds && index < datum->count ? data_item(&walk->data, container, index) : 0;
}

static const char *text(const struct walk *walk, uint32_t value, enum datum_kind kind)
{
	return node(walk, value)->kind == kind ? data_text(&walk->data, value) : "";
}

static int64_t amount(const struct walk *walk, uint32_t value)
{
	return node(walk, value)->kind == DATUM_INTEGER ? node(walk, value)->integer : -1;
}

static int dtype_of(const char *name)
{
	for (int dtype = 0; dtype < TCGD_DTYPE_COUNT; dtype++)
		if (storage_names[dtype] && strcmp(storage_names[dtype], name) == 0)
			return dtype;
	return strncmp(name, "torch.", 6) == 0 ? tcgd_dtype_from_name(name + 6) : -1;
}

/** @return How many elements of its storage the view needs, or -1 if it makes no sense. */
static int64_t read_layout(const struct walk *walk, uint32_t arguments, struct tcgd_view *view)
{
	uint32_t sizes = item(walk, arguments, SIZES), strides = item(walk, arguments, STRIDES);
	int64_t last = amount(walk, item(walk, arguments, OFFSET)), span;
	if (node(walk, sizes)->kind != DATUM_LIST || node(walk, sizes)->count > TCGD_MAX_DIMS || last < 0)
		return -1;
	view->ndim = (int32_t)node(walk, sizes)->count;
	for (int i = 0; i < view->ndim; i++) {
		view->sizes[i] = amount(walk, item(walk, sizes, (size_t)i));
		view->strides[i] = amount(walk, item(walk, strides, (size_t)i));
	}
	int64_t numel = tcgd_shape_numel(view->sizes, view->ndim);
	for (int i = 0; numel > 0 && i < view->ndim; i++) {
		if (view->sizes[i] == 1)
			view->strides[i] = 1;
		if (view->strides[i] < 0 || __builtin_mul_overflow(view->sizes[i] - 1, view->strides[i], &span) ||
		    __builtin_add_overflow(last, span, &last))
			return -1;
	}
	if (!numel)
		tcgd_view_make_contiguous(view);
	return numel <= 0 ? numel : last < INT64_MAX ? last + 1 : -1;
}

/** The first tensor that uses a compressed storage owns its bytes. */
static struct tcgd_error *add_tensor(struct walk *walk, const char *name, uint32_t arguments, bool typed)
{
	uint32_t id = item(walk, item(walk, arguments, STORAGE), 0);
	uint32_t type = typed ? item(walk, id, STORAGE_TYPE) : item(walk, arguments, DTYPE);
	struct tcgd_view view = { .dtype = dtype_of(text(walk, type, DATUM_NAME)) };
	char path[64];
	snprintf(path, sizeof(path), "data/%.50s", text(walk, item(walk, id, STORAGE_KEY), DATUM_TEXT));
	int64_t index = tcgd_json_get_int(walk->members, path), needed = read_layout(walk, arguments, &view);
	if (index < 0 || view.dtype < 0 || needed < 0 ||
	    (uint64_t)needed > walk->zip->members[index].size / tcgd_dtype_size(view.dtype))
		return tcgd_error_new("its dtype, shape and storage do not agree");
	if (item(walk, item(walk, arguments, FLAGS + !typed), 0))
		return tcgd_error_new("it is a lazy conjugate or negative; save its resolve_conj().resolve_neg()");
	void *inflated = NULL;
	struct tcgd_error *error =
		walk->checked[index] ? NULL : zip_extract(&walk->zip->members[index], &walk->checked[index], &inflated);
	if (!error && needed)
		view.data = walk->checked[index] +
			    (size_t)amount(walk, item(walk, arguments, OFFSET)) * tcgd_dtype_size(view.dtype);
	if (error || (error = tensor_list_lend(walk->list, name, &view)))
		free(inflated);
	else
		walk->list->items[walk->list->count - 1].owned = inflated;
	return error;
}

static struct tcgd_error *visit(struct walk *walk, const char *name, uint32_t value, int depth);

static struct tcgd_error *visit_call(struct walk *walk, const char *name, uint32_t call, int depth)
{
	const char *function = text(walk, item(walk, call, 0), DATUM_NAME);
	uint32_t arguments = item(walk, call, 1);
	if (strncmp(function, PARAMETER, strlen(PARAMETER)) == 0)
		return visit(walk, name, item(walk, arguments, 0), depth + 1);
	if (strcmp(function, SUBCLASS) == 0) {
		function = text(walk, item(walk, arguments, 0), DATUM_NAME);
		arguments = item(walk, arguments, 2);
	}
	bool typed = strcmp(function, TYPED_TENSOR) == 0;
	struct tcgd_error *error =
		typed || strcmp(function, UNTYPED_TENSOR) == 0 ? add_tensor(walk, name, arguments, typed) : NULL;
	return error ? tcgd_error_wrap(error, "%s", *name ? name : "its tensor") : NULL;
}

/** A key that is neither text nor an integer stands as its place in the dict. */
static char *child_name(const struct walk *walk, const char *name, uint32_t key, size_t place)
{
	const char *dot = *name ? "." : "";
	if (node(walk, key)->kind == DATUM_TEXT)
		return tcgd_text_format("%s%s%.*s", name, dot, MAX_NAME + 1, data_text(&walk->data, key));
	return tcgd_text_format("%s%s%" PRId64, name, dot,
				node(walk, key)->kind == DATUM_INTEGER ? node(walk, key)->integer : (int64_t)place);
}

static struct tcgd_error *visit(struct walk *walk, const char *name, uint32_t value, int depth)
{
	enum datum_kind kind = node(walk, value)->kind;
	if (depth > MAX_DEPTH || strlen(name) > MAX_NAME || !walk->visits_left--)
		return tcgd_error_new("its containers hold themselves, are nested too deeply or have too long keys");
	if (kind == DATUM_CALL)
		return visit_call(walk, name, value, depth);
	size_t count = kind == DATUM_DICT   ? node(walk, value)->count / 2
		       : kind == DATUM_LIST ? node(walk, value)->count
					    : 0;
	struct tcgd_error *error = NULL;
	for (size_t i = 0; !error && i < count; i++) {
		TCGD_AUTO_FREE char *path =
			child_name(walk, name, kind == DATUM_DICT ? item(walk, value, 2 * i) : 0, i);
		error = path ? visit(walk, path, item(walk, value, kind == DATUM_DICT ? 2 * i + 1 : i), depth + 1)
			     : tcgd_error_memory();
	}
	return error;
}

static struct tcgd_error *read_pickle(struct walk *walk, uint32_t *root)
{
	const char *names[TCGD_LENGTH(other_names) + 2 * (size_t)TCGD_DTYPE_COUNT + 1] = { 0 };
	char dtypes[TCGD_DTYPE_COUNT][32];
	size_t count = TCGD_LENGTH(other_names);
	memcpy(names, other_names, sizeof(other_names));
	for (int dtype = 0; dtype < TCGD_DTYPE_COUNT; dtype++) {
		snprintf(dtypes[dtype], sizeof(dtypes[dtype]), "torch.%s", tcgd_dtype_name(dtype));
		names[count++] = dtypes[dtype];
		if (storage_names[dtype])
			names[count++] = storage_names[dtype];
	}
	const struct zip_member *member = &walk->zip->members[tcgd_json_get_int(walk->members, PICKLE_NAME)];
	const unsigned char *bytes;
	size_t size = member->size;
	TCGD_AUTO_FREE void *inflated = NULL;
	struct tcgd_error *error = zip_extract(member, &bytes, &inflated);
	if (!error)
		error = pickle_read(bytes, &size, names, &walk->data, root);
	return error ? tcgd_error_wrap(error, "only dense tensors in dicts, lists and tuples can be read") : NULL;
}

struct tcgd_error *torch_file_read(const struct zip *zip, struct tensor_list *list)
{
	json_auto_t *members = json_object();
	TCGD_AUTO_FREE const unsigned char **checked = calloc(zip->count, sizeof(*checked));
	for (size_t i = 0; i < zip->count; i++) {
		const struct zip_member *member = &zip->members[i];
		if (!checked || json_object_set_new_nocheck(members, inner_name(member), json_integer((json_int_t)i)))
			return tcgd_error_memory();
		if (strcmp(inner_name(member), "byteorder") == 0 && member->size == strlen("big"))
			return tcgd_error_new("it was saved on a big-endian machine");
	}
	struct walk walk = { .zip = zip, .members = members, .checked = checked, .list = list };
	uint32_t root = 0;
	struct tcgd_error *error = read_pickle(&walk, &root);
	walk.visits_left = VISITS_PER_VALUE * (walk.data.used.nodes + walk.data.used.items);
	if (!error)
		error = visit(&walk, "", root, 0);
	data_clear(&walk.data);
	return error;
}
