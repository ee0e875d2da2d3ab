/* Questions about the tensors of a stop, and about the digests in a snapshot. */
#pragma once

#include "kernels/slice.h"
#include "repl/target/run.h"

/** Part of a tensor of a stop. */
struct selection {
	const struct stop *stop;
	struct evidence evidence;
	struct tcgd_window window;
	int64_t count;
	struct stop *owned; /* the stop, if it was made for this selection alone */
};

void selection_clear(struct selection *selection);
#define AUTO_SELECTION TCGD_CLEANUP(selection_clear) struct selection

struct tcgd_error *selection_make(const struct stop *stop, const struct evidence *evidence,
				  const struct tcgd_slice *slice, struct selection *selection);
/** The selected elements. It fails if the tensor was kept only in part. */
struct tcgd_error *selection_view(const struct selection *selection, struct tcgd_view *view);
/** The same, without the dimensions that a single index has dropped. */
struct tcgd_error *selection_sliced(const struct selection *selection, struct tcgd_view *view);
/** The row-major index, in the whole tensor, of the selection's element number `index`. */
int64_t selection_locate(const struct selection *selection, int64_t index);
/**
 * Step through the selected elements that were kept. Start with `*place` at -1.
 * @param place The element's number in the selection.
 * @param[out] index Its row-major index in the whole tensor.
 */
bool selection_next(const struct selection *selection, int64_t *place, int64_t *index, struct tcgd_value *value);
/** "probe", "kind", "dtype" and "shape" of the whole tensor. */
json_t *selection_describe(const struct selection *selection);

/** Rows for the eye: all of a small selection, or a patch around the first bad element. */
json_t *values_listing(const struct selection *selection, bool all);
/** Every element, in nested arrays. One that was not kept is null. */
json_t *values_nested(const struct selection *selection);
struct tcgd_error *values_stats(const struct selection *selection, json_t **stats);

/** The element itself, or the modulus of a complex one. */
double value_as_real(struct tcgd_value value, int dtype);

/** A sample's place, type and statistics in one flat object. */
json_t *sample_json(const struct tcgd_sample *sample, const char *probe);
