/*
 * The probe kernel, which digests one tensor, and the replay kernel, which is the first node of a probed CUDA graph.
 *
 * Each thread's stack must stay within the 1 KiB that every context reserves: above it, the driver would take hundreds
 * of megabytes from the program.
 */
#include "kernels/evidence.cuh"
#include "kernels/scan.cuh"

struct Shared {
	ScanMemory smem;
	RuleInputs inputs;
	Walk walk;
	tcgd_view part;
	tcgd_window window;
	tcgd_block_result result;
	char *evidence;
};

/** A copy by all threads of the block. It is volatile, so that no cache gives an older value. */
__device__ static void block_copy(void *to, const void *from, uint64_t bytes)
{
	for (uint64_t i = threadIdx.x; i < bytes / 8; i += THREADS)
		((volatile uint64_t *)to)[i] = ((const volatile uint64_t *)from)[i];
}

/** Plan the walk over a rule's slice. @return The number of its elements, or -1 if it does not fit. */
__device__ __noinline__ static int64_t plan_slice(Shared &shared, const tcgd_view &view, const tcgd_rule &rule)
{
	const bool fits = tcgd_slice_resolve(&rule.slice, view.sizes, view.ndim, &shared.window);
	shared.part = view;
	if (fits)
		tcgd_window_apply(&shared.window, tcgd_element_size(view.dtype), &shared.part);
	plan_walk(shared.part, true, shared.walk);
	shared.walk.numel *= fits;
	return fits ? shared.walk.numel : -1;
}

constexpr unsigned SLICE_PARTS = TCGD_PART_NONFINITE | TCGD_PART_STATS | TCGD_PART_FINGERPRINT;

/** Store this block's result in the scratch. @return Whether it finished last, and has merged all results. */
__device__ __noinline__ static bool reduce_blocks(Shared &shared, tcgd_scratch *scratch, int passes)
{
	tcgd_block_result *results = (tcgd_block_result *)(scratch + 1);
	const bool sketched = shared.inputs.desc.parts & TCGD_PART_SKETCH;
	block_copy(results[blockIdx.x].partials, shared.result.partials, passes * sizeof(tcgd_partial));
	if (sketched)
		block_copy(results[blockIdx.x].sketch, shared.result.sketch, sizeof(shared.result.sketch));
	if (shared.inputs.desc.copy)
		__threadfence_system();
	else
		__threadfence();
	__syncthreads();
	if (!__syncthreads_or(threadIdx.x == 0 && atomicAdd(&scratch->arrived, 1U) == gridDim.x - 1))
		return false;
	__threadfence();
	if (threadIdx.x == 0)
		scratch->arrived = 0;
	for (int pass = 0; pass < passes; pass++) {
		union {
			tcgd_partial partial;
			unsigned long long words[sizeof(tcgd_partial) / 8];
		} other;
		tcgd_partial own;
		tcgd_partial_init(&own);
		for (unsigned block = threadIdx.x; block < gridDim.x; block += THREADS) {
			TCGD_UNROLLED
			for (unsigned i = 0; i < sizeof(other) / 8; i++)
				other.words[i] = __ldcg((const unsigned long long *)&results[block].partials[pass] + i);
			merge(own, other.partial);
		}
		const bool is_empty = !own.finite && !own.fingerprint && own.tally.first[0] < 0 &&
				      own.tally.first[1] < 0 && own.tally.first[2] < 0;
		if (__syncthreads_or(!is_empty))
			merge_block(own, (int)gridDim.x, shared.smem.partials);
		if (threadIdx.x == 0)
			shared.result.partials[pass] = own;
	}
	if (sketched) {
		BucketPair pair = { 0, 0 };
		for (unsigned block = threadIdx.x / WARP; block < gridDim.x; block += WARPS) {
			const double *own = &results[block].sketch[threadIdx.x % WARP * 2];
			pair = { pair.even + __ldcg(own), pair.odd + __ldcg(own + 1) };
		}
		merge_sketches(shared.smem, pair, shared.result.sketch);
	}
	return true;
}

__device__ __noinline__ static void copy_evidence(Shared &shared)
{
	const tcgd_report &report = shared.inputs.report;
	const int64_t end = report.first_tile + (int64_t)((report.ring_end - report.ring_at + TILE - 1) / TILE);
	for (int64_t tile = report.first_tile; tile < end; tile++) {
		uint4 chunks[CHUNKS];
		gather_tile(shared.walk, tile, chunks);
		copy_tile(shared.walk, tile, chunks, shared.evidence, report.first_tile);
	}
}

/** Finish the digests, evaluate the rules, copy the values out if one fires, and write the report. */
__device__ __noinline__ static void report(Shared &shared, const tcgd_probe_arguments &arguments, int passes)
{
	RuleInputs &inputs = shared.inputs;
	const tcgd_descriptor &desc = inputs.desc;
	const tcgd_view &view = arguments.view;
	const bool sketched = desc.parts & TCGD_PART_SKETCH;
	block_copy(inputs.hints, desc.hints, desc.hint_count * sizeof(tcgd_hint));
	block_copy(inputs.last_seen, desc.last_seen, desc.last_seen ? passes * sizeof(tcgd_last_seen) : 0);
	__syncthreads();
	block_copy(inputs.report.sketch, shared.result.sketch, sketched ? sizeof(inputs.report.sketch) : 0);
	if ((int)threadIdx.x < passes) {
		tcgd_summary &summary = threadIdx.x ? inputs.report.slices[threadIdx.x - 1] : inputs.report.summary;
		tcgd_partial_finish(&shared.result.partials[threadIdx.x], view.dtype, summary.numel,
				    threadIdx.x ? SLICE_PARTS : desc.parts, &summary);
	}
	__syncthreads();
	if (threadIdx.x == 0) {
		inputs.report.replay = arguments.replay ? (int64_t)arguments.replay->number : 0;
		inputs.report.ring_from = inputs.report.ring_at = inputs.report.ring_end = 0;
		inputs.report.first_tile = 0;
		const bool keep = desc.keep_state && judge(inputs, view) && !desc.copy;
		shared.evidence = keep ? reserve_evidence(desc, view, inputs.report) : nullptr;
		if (shared.evidence)
			plan_walk(view, true, shared.walk);
	}
	__syncthreads();
	if (shared.evidence)
		copy_evidence(shared);
	const char *first = (const char *)&inputs.report.replay, *end = (const char *)&inputs.report.slices[passes - 1];
	block_copy(&desc.report->replay, first, (uint64_t)(end - first));
	block_copy(desc.report->sketch, inputs.report.sketch, sketched ? sizeof(inputs.report.sketch) : 0);
	__syncthreads();
	/* The barrier has ordered the other threads' writes before this fence. */
	if (threadIdx.x == 0) {
		__threadfence_system();
		*(volatile uint64_t *)&desc.report->sequence = desc.sequence;
	}
}

/** Digest one tensor. The grid may have any size, if the scratch has a result for each block. */
extern "C" __global__ void __launch_bounds__(THREADS, 3)
	tcgd_probe_kernel(const __grid_constant__ struct tcgd_probe_arguments arguments)
{
	__shared__ Shared shared;
	const tcgd_descriptor *given = arguments.replay ? arguments.replay->descs : &arguments.desc;
	if (!given || !(given += arguments.node)->sequence)
		return;
	const tcgd_descriptor &desc = shared.inputs.desc;
	if (threadIdx.x < sizeof(desc) / 8)
		((uint64_t *)&shared.inputs.desc)[threadIdx.x] = ((const uint64_t *)given)[threadIdx.x];
	if (threadIdx.x == WARP) {
		plan_walk(arguments.view, given->copy || given->parts > (TCGD_PART_NONFINITE | TCGD_PART_STATS),
			  shared.walk);
		shared.inputs.report.summary.numel = shared.walk.numel;
	}
	int passes = 0;
	for (int rule = -1;; rule++) {
		__syncthreads();
		scan(shared.smem, shared.walk, passes ? SLICE_PARTS : desc.parts,
		     desc.copy && !passes ? &desc : nullptr, shared.result.partials[passes], shared.result.sketch);
		__syncthreads();
		passes++;
		if (rule + 1 == TCGD_MAX_RULES || !(desc.sliced >> (rule + 1)))
			break;
		while (!(desc.sliced >> (rule + 1) & 1))
			rule++;
		if (threadIdx.x == 0)
			shared.inputs.report.slices[passes - 1].numel =
				plan_slice(shared, arguments.view, desc.table[rule + 1]);
	}
	if (gridDim.x == 1 || reduce_blocks(shared, arguments.scratch, passes))
		report(shared, arguments, passes);
}

/** A graph's first node, of one block: count the replay, and fetch its batch if the host has submitted one. */
extern "C" __global__ void __launch_bounds__(THREADS)
	tcgd_replay_kernel(const __grid_constant__ struct tcgd_replay_arguments arguments)
{
	__shared__ tcgd_batch_header header;
	if (threadIdx.x == 0) {
		tcgd_replay &replay = *arguments.replay;
		volatile tcgd_batch_queue &queue = *arguments.queue;
		const volatile tcgd_batch_header &next = queue.headers[replay.batches_taken % TCGD_DEVICE_BATCHES];
		queue.replays = ++replay.number;
		header = { 0, 0, nullptr, nullptr };
		if (queue.submitted > replay.batches_taken) {
			__threadfence_system();
			header = { next.replay, next.count, next.from, next.to };
			/* A batch for a later replay stays in the queue. */
			if (header.replay <= replay.number)
				replay.batches_taken++;
			else
				header = { 0, 0, nullptr, nullptr };
		}
		replay.descs = header.to;
	}
	__syncthreads();
	constexpr unsigned AT_ONCE = 8;
	const uint64_t words = header.count * (sizeof(tcgd_descriptor) / 8);
	for (uint64_t start = threadIdx.x; start < words; start += AT_ONCE * THREADS) {
		uint64_t held[AT_ONCE];
		TCGD_UNROLLED
		for (unsigned i = 0; i < AT_ONCE; i++)
			held[i] = start + i * THREADS < words
					  ? ((const volatile uint64_t *)header.from)[start + i * THREADS]
					  : 0;
		TCGD_UNROLLED
		for (unsigned i = 0; i < AT_ONCE; i++)
			if (start + i * THREADS < words)
				((uint64_t *)header.to)[start + i * THREADS] = held[i];
	}
}
