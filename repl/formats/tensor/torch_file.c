/* What torch.save writes: a zip archive with a pickle, in which each tensor names the member that is its storage. */
#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

#include "repl/formats/growth.h"
#include "repl/formats/tensor/torch_pickle.h"
#include "runtime/base/text.h"

#define PICKLE_NAME "data.pkl"
#define MAX_DEPTH 64
#define MAX_NAME 4096
/* How often a container may recur, in a large file and in a small one. */
#define REPEATS 16
#define SPARE_PARTS 100000

#define TYPED_TENSOR "torch._utils._rebuild_tensor_v2"
#define UNTYPED_TENSOR "torch._utils._rebuild_tensor_v3"
#define PARAMETER "torch._utils._rebuild_parameter"
#define ON_DEVICE "torch._utils._rebuild_device_tensor_from_cpu_tensor"
#define SUBCLASS "torch._tensor._rebuild_from_type_v2"
#define RESULTS "torch.return_types.*"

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

// clang-format off
const char *const torch_functions[] = {
	TYPED_TENSOR, UNTYPED_TENSOR, PARAMETER, "torch._utils._rebuild_parameter_with_state", ON_DEVICE, SUBCLASS,
	"torch.device", "torch.serialization._get_layout", RESULTS,
	"numpy.dtype", "numpy.*core.multiarray.scalar", "numpy.*core.multiarray._reconstruct",
	"numpy.*core.numeric._frombuffer", "collections.defaultdict", "collections.deque", "datetime.*", "_codecs.encode",
	"builtins.bytearray", "builtins.bytes", "builtins.complex", "builtins.dict", "builtins.float",
	"builtins.frozenset", "builtins.getattr", "builtins.int", "builtins.list", "builtins.long", "builtins.range",
	"builtins.set", "builtins.slice", "builtins.xrange", NULL };
// clang-format on

struct walk {
	const struct zip *zip;
	struct data data;
	json_t *members;               /* their indices, by name within the archive's folder */
	const unsigned char **checked; /* the bytes of the members that have been used */
	struct tensor_list *list;
	const char *const *passed_over; /* patterns for keys, or null */
	int64_t parts_left;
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

static bool starts_with(const char *text, const char *start)
{
	return strncmp(text, start, strlen(start)) == 0;
}

static int dtype_of(const char *name)
{
	int dtype = dtype_named(storage_names, name);
	return dtype < 0 && starts_with(name, "torch.") ? tcgd_dtype_from_name(name + 6) : dtype;
}

/** @return How many elements of its storage the view needs, or -1 if it makes no sense. */
static int64_t read_layout(const struct walk *walk, uint32_t arguments, struct tcgd_view *view)
{
	const struct data *data = &walk->data;
	uint32_t strides = item_in(data, arguments, STRIDES);
	int64_t last = amount_in(data, item_in(data, arguments, OFFSET)), span;
	int64_t numel = last < 0 ? -1 : shape_in(data, item_in(data, arguments, SIZES), view);
	for (int i = 0; numel > 0 && i < view->ndim; i++) {
		view->strides[i] = view->sizes[i] == 1 ? 1 : amount_in(data, item_in(data, strides, (size_t)i));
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
	const struct data *data = &walk->data;
	uint32_t id = item_in(data, item_in(data, arguments, STORAGE), 0);
	uint32_t type = typed ? item_in(data, id, STORAGE_TYPE) : item_in(data, arguments, DTYPE);
	struct tcgd_view view = { .dtype = dtype_of(text_in(data, type, DATUM_NAME)) };
	char path[64];
	snprintf(path, sizeof(path), "data/%.50s", text_in(data, item_in(data, id, STORAGE_KEY), DATUM_TEXT));
	int64_t index = tcgd_json_get_int(walk->members, path), needed = read_layout(walk, arguments, &view);
	if (index < 0 || view.dtype < 0 || needed < 0 ||
	    (uint64_t)needed > walk->zip->members[index].size / tcgd_dtype_size(view.dtype))
		return tcgd_error_new("its dtype, shape and storage do not agree");
	if (item_in(data, item_in(data, arguments, FLAGS + !typed), 0))
		return tcgd_error_new("it is a lazy conjugate or negative; save its resolve_conj().resolve_neg()");
	void *inflated = NULL;
	struct tcgd_error *error =
		walk->checked[index] ? NULL : zip_extract(&walk->zip->members[index], &walk->checked[index], &inflated);
	if (!error && needed)
		view.data = walk->checked[index] +
			    (size_t)amount_in(data, item_in(data, arguments, OFFSET)) * tcgd_dtype_size(view.dtype);
	if (error)
		free(inflated);
	else
		tensor_list_lend(walk->list, name, &view)->owned = inflated;
	return error;
}

static struct tcgd_error *visit(struct walk *walk, const char *name, uint32_t value, int depth);

static struct tcgd_error *too_repetitive(void)
{
	return tcgd_error_new("its containers recur so often that it grows more than %d times", REPEATS);
}

static struct tcgd_error *add_plain(struct walk *walk, const char *name, uint32_t value)
{
	struct tcgd_error *error = pickled_plain_add(&walk->data, value, name, walk->list, &walk->parts_left);
	return error || walk->parts_left >= 0 ? error : too_repetitive();
}

static bool is_nested(const struct walk *walk, uint32_t value)
{
	enum datum_kind kind = node(walk, value)->kind;
	return (kind == DATUM_LIST || kind == DATUM_DICT) && !pickled_is_flat(&walk->data, value);
}

/** An object's attributes. With __slots__, they are a pair of its __dict__, or None, and its slots. */
static struct tcgd_error *visit_state(struct walk *walk, const char *name, uint32_t state, int depth)
{
	uint32_t own = item_in(&walk->data, state, 0), slots = item_in(&walk->data, state, 1);
	bool has_slots = node(walk, state)->kind == DATUM_LIST && node(walk, state)->count == 2 &&
			 node(walk, slots)->kind == DATUM_DICT &&
			 (node(walk, own)->kind == DATUM_NONE || node(walk, own)->kind == DATUM_DICT);
	if (!has_slots)
		return visit(walk, name, state, depth);
	return visit(walk, name, node(walk, own)->kind == DATUM_DICT ? own : 0, depth)
		       ?: visit(walk, name, slots, depth);
}

/**
 * A ModelOutput has its fields as items, a dataclass as its state, and a namedtuple as arguments, which have no names.
 * A set and the result of torch.max() have them in the first argument. What has none of these is one value.
 */
static struct tcgd_error *visit_object(struct walk *walk, const char *name, uint32_t call, const char *function,
				       int depth)
{
	const struct data *data = &walk->data;
	uint32_t arguments = item_in(data, call, CALL_ARGUMENTS), state = item_in(data, call, CALL_STATE),
		 contents = item_in(data, call, CALL_CONTENTS), first = item_in(data, arguments, 0);
	if (starts_with(function, "torch.nn.modules."))
		return tcgd_error_new("%s is a pickled %s; save the model's state_dict()", *name ? name : "its value",
				      function);
	if (contents)
		return visit(walk, name, contents, depth + 1);
	if (node(walk, first)->kind == DATUM_LIST || node(walk, first)->kind == DATUM_DICT)
		arguments = node(walk, arguments)->count == 1 || fnmatch(RESULTS, function, 0) == 0 ? first : arguments;
	if (starts_with(function, "numpy.") || starts_with(function, "datetime.") ||
	    (!state && !is_nested(walk, arguments)))
		return add_plain(walk, name, call);
	return visit(walk, name, node(walk, arguments)->count ? arguments : 0, depth + 1)
		       ?: visit_state(walk, name, state, depth + 1);
}

static struct tcgd_error *visit_call(struct walk *walk, const char *name, uint32_t call, int depth)
{
	const struct data *data = &walk->data;
	const char *function = text_in(data, item_in(data, call, CALL_FUNCTION), DATUM_NAME);
	uint32_t arguments = item_in(data, call, CALL_ARGUMENTS);
	const char *subclass =
		strcmp(function, SUBCLASS) == 0 ? text_in(data, item_in(data, arguments, 1), DATUM_NAME) : NULL;
	if (subclass) {
		function = text_in(data, item_in(data, arguments, 0), DATUM_NAME);
		arguments = item_in(data, arguments, 2);
	}
	if (starts_with(function, PARAMETER) || strcmp(function, ON_DEVICE) == 0)
		return visit(walk, name, item_in(data, arguments, 0), depth + 1);
	bool typed = strcmp(function, TYPED_TENSOR) == 0, is_array = pickled_array_is(function);
	if (subclass && !typed && strcmp(function, UNTYPED_TENSOR) != 0)
		return tcgd_error_new(
			"%s is a %s, which has no values of its own; save a plain tensor, such as a DTensor's "
			"full_tensor()",
			*name ? name : "its value", subclass);
	bool is_number = pickled_scalar_is(function) && walk->list->wants_plain && pickled_scalar_is_number(data, call);
	if (is_array ? pickled_array_holds_text(data, call)
		     : !typed && !is_number && strcmp(function, UNTYPED_TENSOR) != 0)
		return visit_object(walk, name, call, function, depth);
	size_t copied = 0;
	struct tcgd_error *error = is_array || is_number ? pickled_array_add(data, call, name, walk->list, &copied)
							 : add_tensor(walk, name, arguments, typed);
	if (!error && is_number)
		walk->list->items[walk->list->count - 1].plain = PLAIN_NUMBER;
	walk->parts_left -= (int64_t)((sizeof(struct named_tensor) + copied) / DATA_BYTES_PER_PART);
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

static bool is_passed_over(const struct walk *walk, uint32_t key)
{
	for (const char *const *pattern = walk->passed_over; pattern && *pattern; pattern++)
		if (fnmatch(*pattern, text_in(&walk->data, key, DATUM_TEXT), 0) == 0)
			return true;
	return false;
}

static struct tcgd_error *visit(struct walk *walk, const char *name, uint32_t value, int depth)
{
	enum datum_kind kind = node(walk, value)->kind;
	if (depth > MAX_DEPTH)
		return tcgd_error_new("its containers hold themselves, or are nested more than %d deep", MAX_DEPTH);
	if (strlen(name) > MAX_NAME)
		return tcgd_error_new("the name %.60s... is longer than %d bytes", name, MAX_NAME);
	if ((walk->parts_left -= 1 + (int64_t)strlen(name) / DATA_BYTES_PER_PART) < 0)
		return too_repetitive();
	if (kind == DATUM_PERSISTENT)
		return tcgd_error_new("%s is a storage, which has no shape", *name ? name : "its value");
	if (kind == DATUM_CALL)
		return visit_call(walk, name, value, depth);
	if (kind < DATUM_LIST || kind == DATUM_NAME || pickled_is_flat(&walk->data, value)) {
		walk->parts_left -= kind == DATUM_LIST ? node(walk, value)->count : 0;
		return add_plain(walk, name, value);
	}
	size_t count = kind == DATUM_DICT ? node(walk, value)->count / 2 : node(walk, value)->count;
	struct tcgd_error *error = NULL;
	for (size_t i = 0; !error && i < count; i++) {
		uint32_t child = item_in(&walk->data, value, kind == DATUM_DICT ? 2 * i + 1 : i);
		uint32_t key = kind == DATUM_DICT ? item_in(&walk->data, value, 2 * i) : 0;
		if ((node(walk, child)->kind < DATUM_LIST && !walk->list->wants_plain) || is_passed_over(walk, key)) {
			walk->parts_left--;
			continue;
		}
		TCGD_AUTO_FREE char *path = child_name(walk, name, key, i);
		error = visit(walk, path, child, depth + 1);
	}
	return error;
}

static struct tcgd_error *read_pickle(struct walk *walk, uint32_t *root)
{
	const struct zip_member *member = &walk->zip->members[tcgd_json_get_int(walk->members, PICKLE_NAME)];
	const unsigned char *bytes;
	size_t size = member->size;
	TCGD_AUTO_FREE void *inflated = NULL;
	struct tcgd_error *error = growth_check(member->packed_size, size, GROWTH_PARSED, "it inflates")
					   ?: zip_extract(member, &bytes, &inflated);
	if (error)
		return tcgd_error_wrap(error, "%s", member->name);
	error = pickle_read(bytes, &size, torch_functions, &walk->data, root);
	return error ? tcgd_error_wrap(error, "only dense tensors and plain data can be read") : NULL;
}

struct tcgd_error *plain_data_add(const struct data *data, uint32_t root, const char *const *passed_over,
				  struct tensor_list *list)
{
	struct walk walk = { .data = *data,
			     .list = list,
			     .passed_over = passed_over,
			     .parts_left = REPEATS * data_weight(data) + SPARE_PARTS };
	return visit(&walk, "", root, 0);
}

struct tcgd_error *torch_file_read(const struct zip *zip, struct tensor_list *list)
{
	json_auto_t *members = json_object();
	TCGD_AUTO_FREE const unsigned char **checked = new_array(zip->count, sizeof(*checked));
	for (size_t i = 0; i < zip->count; i++) {
		const struct zip_member *member = &zip->members[i];
		json_object_set_new_nocheck(members, inner_name(member), json_integer((json_int_t)i));
		if (strcmp(inner_name(member), "byteorder") == 0 && member->size == strlen("big"))
			return tcgd_error_new("it was saved on a big-endian machine");
	}
	struct walk walk = { .zip = zip, .members = members, .checked = checked, .list = list };
	uint32_t root = 0;
	list->holds_plain = true;
	struct tcgd_error *error = read_pickle(&walk, &root);
	walk.parts_left = REPEATS * data_weight(&walk.data) + SPARE_PARTS;
	error = error ?: visit(&walk, "", root, 0);
	data_clear(&walk.data);
	return error;
}
