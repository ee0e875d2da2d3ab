/* A device is used only if its digests of known data equal the CPU's. */
#include <math.h>

#include "kernels/kernels.h"
#include "kernels/splitmix.h"
#include "runtime/cuda/job.h"

#define ROWS 37
#define COLUMNS 251
#define ROUNDING 1e-5

static bool is_near(double a, double b, double scale)
{
	return fabs(a - b) <= ROUNDING * scale;
}

static const char *first_difference(const struct tcgd_digest *device, const struct tcgd_digest *host)
{
	const struct tcgd_summary *a = &device->summary, *b = &host->summary;
	if (a->numel != b->numel || a->zeros != b->zeros || !tcgd_has_same_nonfinite(a, b))
		return "counts";
	if (a->fingerprint != b->fingerprint)
		return "fingerprints";
	if (a->min != b->min || a->max != b->max || !is_near(a->mean, b->mean, b->absmax) ||
	    !is_near(a->std, b->std, b->std) || !is_near(a->l2, b->l2, b->l2))
		return "statistics";
	return is_near(tcgd_sketch_distance(device->sketch, host->sketch), 0, b->l2) ? NULL : "sketches";
}

static struct tcgd_error *test_view(struct tcgd_gpu *gpu, struct tcgd_view view, const void *on_device)
{
	struct tcgd_digest expected;
	struct tcgd_job *job;
	tcgd_digest_compute(&view, TCGD_PART_ALL, &expected);
	view.data = on_device;
	struct tcgd_error *error = tcgd_job_run(gpu, gpu->stream, &view, TCGD_PART_ALL, 0, 0, &job);
	if (error || !job)
		return error ? error : tcgd_error_new("no answer came");
	const char *difference = first_difference(&job->digest, &expected);
	tcgd_job_release(job);
	return difference ? tcgd_error_new("the device's and the host's %s differ for %s", difference,
					   tcgd_dtype_name(view.dtype))
			  : NULL;
}

struct tcgd_error *tcgd_gpu_self_test(struct tcgd_gpu *gpu)
{
	const size_t count = (size_t)ROWS * COLUMNS;
	TCGD_AUTO_FREE float *values = calloc(count, sizeof(*values));
	if (!values)
		return tcgd_error_memory();
	for (size_t i = 0; i < count; i++)
		values[i] = (float)(tcgd_splitmix(i) % 2001) / 16 - 60;
	values[count / 3] = NAN;
	values[count / 2] = -INFINITY;
	const struct tcgd_view views[] = {
		{ values, TCGD_FLOAT32, 2, { ROWS, COLUMNS }, { COLUMNS, 1 } },
		{ values, TCGD_BFLOAT16, 2, { COLUMNS, ROWS }, { 1, COLUMNS } },
		{ values, TCGD_INT64, 1, { COLUMNS }, { 1 } },
	};
	struct tcgd_block block = { 0 };
	struct tcgd_error *error = tcgd_block_device(gpu, count * sizeof(*values), &block);
	error = error ? error : tcgd_block_upload(gpu, &block, values, count * sizeof(*values));
	for (size_t i = 0; !error && i < TCGD_LENGTH(views); i++)
		error = test_view(gpu, views[i], block.device);
	if (error)
		return tcgd_error_wrap(error, "the kernels' self-test failed");
	tcgd_block_release(gpu, &block);
	return NULL;
}
