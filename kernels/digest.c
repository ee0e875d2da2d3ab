/* The digest of a tensor in host memory. */
#include <string.h>

#include "kernels/fpenv.h"
#include "kernels/isa.h"
#include "kernels/nonfinite.h"
#include "kernels/reduce.h"
#include "kernels/sketch.h"

_Static_assert(sizeof(struct tcgd_partial_digest) <= TCGD_REDUCE_MAX_RESULT, "a chunk's result must fit");

static void init(void *result)
{
	struct tcgd_partial_digest *digest = result;
	tcgd_partial_init(&digest->partial);
	memset(digest->sketch, 0, sizeof(digest->sketch));
}

static bool add(const void *context, const struct tcgd_strip *strip, void *result)
{
	const unsigned *parts = context;
	const struct tcgd_isa *isa = tcgd_isa_current();
	struct tcgd_partial_digest *digest = result;
	isa->digest(strip, *parts, digest);
	if ((*parts & TCGD_PART_NONFINITE) && !(*parts & TCGD_PART_STATS) && !tcgd_element_is_exact(strip->dtype))
		isa->tally(strip, &digest->partial.tally);
	return true;
}

static void merge(void *into, const void *from)
{
	struct tcgd_partial_digest *total = into;
	const struct tcgd_partial_digest *next = from;
	tcgd_partial_merge(&total->partial, &next->partial);
	tcgd_sketch_merge(total->sketch, next->sketch);
}

static const struct tcgd_reducer reducer = { sizeof(struct tcgd_partial_digest), 512 << 10, init, add, merge };

void tcgd_digest_compute(const struct tcgd_view *view, unsigned parts, struct tcgd_digest *out)
{
	tcgd_fpenv fpenv;
	tcgd_fpenv_enter(&fpenv);
	_Alignas(64) struct tcgd_partial_digest digest;
	parts &= TCGD_PART_ALL;
	if (parts & ~TCGD_PART_NONFINITE) {
		struct tcgd_layout layout;
		tcgd_layout_init(&layout, view, TCGD_TRAVERSE_LOGICAL);
		tcgd_reduce(&reducer, &parts, &layout, NULL, &digest);
	} else {
		tcgd_partial_init(&digest.partial);
		if (parts)
			tcgd_nonfinite_scan(view, &digest.partial.tally);
	}
	tcgd_partial_finish(&digest.partial, view->dtype, tcgd_view_numel(view), parts, &out->summary);
	if (parts & TCGD_PART_SKETCH)
		memcpy(out->sketch, digest.sketch, sizeof(out->sketch));
	tcgd_fpenv_leave(&fpenv);
}

double tcgd_sketch_distance(const double a[TCGD_SKETCH_SIZE], const double b[TCGD_SKETCH_SIZE])
{
	tcgd_fpenv fpenv;
	tcgd_fpenv_enter(&fpenv);
	volatile double distance = tcgd_sketch_estimate(a, b); /* stored before the environment changes back */
	tcgd_fpenv_leave(&fpenv);
	return distance;
}
