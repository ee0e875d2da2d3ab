/*
 * The two kernels. Each thread's stack must stay within the 1 KiB that every context reserves: above it, the driver
 * would take hundreds of megabytes from the program.
 */
#include "kernels/latch.cuh"
#include "kernels/scan.cuh"

struct Shared {
	Bench bench;
	Case now;
	Walk walk;
	tcgd_view part;
	tcgd_window window;
	tcgd_share share;
	char *room;
};

/** All threads copy `bytes` together, past every cache that could hold an older value. */
__device__ static void copy_together(void *to, const void *from, uint64_t bytes)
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

/** Hand in this block's share. @return Whether it is the last, which then has the sum of all. */
__device__ __noinline__ static bool meet(Shared &shared, tcgd_scratch *scratch, int passes)
{
	tcgd_share *shares = (tcgd_share *)(scratch + 1);
	const bool sketched = shared.now.order.parts & TCGD_PART_SKETCH;
	copy_together(shares[blockIdx.x].partials, shared.share.partials, passes * sizeof(tcgd_partial));
	if (sketched)
		copy_together(shares[blockIdx.x].sketch, shared.share.sketch, sizeof(shared.share.sketch));
	if (shared.now.order.copy)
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
				other.words[i] = __ldcg((const unsigned long long *)&shares[block].partials[pass] + i);
			merge(own, other.partial);
		}
		const bool is_empty = !own.finite && !own.fingerprint && own.tally.first[0] < 0 &&
				      own.tally.first[1] < 0 && own.tally.first[2] < 0;
		if (__syncthreads_or(!is_empty))
			merge_block(own, (int)gridDim.x, shared.bench.partials);
		if (threadIdx.x == 0)
			shared.share.partials[pass] = own;
	}
	if (sketched) {
		Pair pair = { 0, 0 };
		for (unsigned block = threadIdx.x / WARP; block < gridDim.x; block += WARPS) {
			const double *own = &shares[block].sketch[threadIdx.x % WARP * 2];
			pair = { pair.even + __ldcg(own), pair.odd + __ldcg(own + 1) };
		}
		merge_sketches(shared.bench, pair, shared.share.sketch);
	}
	return true;
}

__device__ __noinline__ static void shelve(Shared &shared)
{
	const tcgd_report &report = shared.now.report;
	const int64_t end = report.first_tile + (int64_t)((report.shelf_end - report.shelf_at + TILE - 1) / TILE);
	for (int64_t tile = report.first_tile; tile < end; tile++) {
		uint4 chunks[CHUNKS];
		gather_tile(shared.walk, tile, chunks);
		copy_tile(shared.walk, tile, chunks, shared.room, report.first_tile);
	}
}

/** Finish the digests, judge them, keep the values if need be, and tell the host. */
__device__ __noinline__ static void report(Shared &shared, const tcgd_probe_arguments &arguments, int passes)
{
	Case &now = shared.now;
	const tcgd_order &order = now.order;
	const tcgd_view &view = arguments.view;
	const bool sketched = order.parts & TCGD_PART_SKETCH;
	copy_together(now.hints, order.hints, order.hint_count * sizeof(tcgd_hint));
	copy_together(now.past, order.past, order.past ? passes * sizeof(tcgd_past) : 0);
	__syncthreads();
	copy_together(now.report.sketch, shared.share.sketch, sketched ? sizeof(now.report.sketch) : 0);
	if ((int)threadIdx.x < passes) {
		tcgd_summary &summary = threadIdx.x ? now.report.slices[threadIdx.x - 1] : now.report.summary;
		tcgd_partial_finish(&shared.share.partials[threadIdx.x], view.dtype, summary.numel,
				    threadIdx.x ? SLICE_PARTS : order.parts, &summary);
	}
	__syncthreads();
	if (threadIdx.x == 0) {
		now.report.replay = arguments.replay ? (int64_t)arguments.replay->number : 0;
		now.report.shelf_from = now.report.shelf_at = now.report.shelf_end = 0;
		now.report.first_tile = 0;
		const bool keep = order.latch && judge(now, view) && !order.copy;
		shared.room = keep ? take_room(order, view, now.report) : nullptr;
		if (shared.room)
			plan_walk(view, true, shared.walk);
	}
	__syncthreads();
	if (shared.room)
		shelve(shared);
	const char *first = (const char *)&now.report.replay, *end = (const char *)&now.report.slices[passes - 1];
	copy_together(&order.report->replay, first, (uint64_t)(end - first));
	copy_together(order.report->sketch, now.report.sketch, sketched ? sizeof(now.report.sketch) : 0);
	__syncthreads();
	/* The barrier has ordered the other threads' writes before this fence. */
	if (threadIdx.x == 0) {
		__threadfence_system();
		*(volatile uint64_t *)&order.report->sequence = order.sequence;
	}
}

/** Observe one tensor. Any number of blocks will do, given a share of the scratch for each. */
extern "C" __global__ void __launch_bounds__(THREADS, 3)
	tcgd_probe_kernel(const __grid_constant__ struct tcgd_probe_arguments arguments)
{
	__shared__ Shared shared;
	const tcgd_order *given = arguments.replay ? arguments.replay->orders : &arguments.order;
	if (!given || !(given += arguments.node)->sequence)
		return;
	const tcgd_order &order = shared.now.order;
	if (threadIdx.x < sizeof(order) / 8)
		((uint64_t *)&shared.now.order)[threadIdx.x] = ((const uint64_t *)given)[threadIdx.x];
	if (threadIdx.x == WARP) {
		plan_walk(arguments.view, given->copy || given->parts > (TCGD_PART_NONFINITE | TCGD_PART_STATS),
			  shared.walk);
		shared.now.report.summary.numel = shared.walk.numel;
	}
	int passes = 0;
	for (int rule = -1;; rule++) {
		__syncthreads();
		scan(shared.bench, shared.walk, passes ? SLICE_PARTS : order.parts,
		     order.copy && !passes ? &order : nullptr, shared.share.partials[passes], shared.share.sketch);
		__syncthreads();
		passes++;
		if (rule + 1 == TCGD_MAX_RULES || !(order.sliced >> (rule + 1)))
			break;
		while (!(order.sliced >> (rule + 1) & 1))
			rule++;
		if (threadIdx.x == 0)
			shared.now.report.slices[passes - 1].numel =
				plan_slice(shared, arguments.view, order.table[rule + 1]);
	}
	if (gridDim.x == 1 || meet(shared, arguments.scratch, passes))
		report(shared, arguments, passes);
}

/** A graph's first node, of one block: count the replay, and fetch its orders if the host has posted any. */
extern "C" __global__ void __launch_bounds__(THREADS)
	tcgd_replay_kernel(const __grid_constant__ struct tcgd_replay_arguments arguments)
{
	__shared__ tcgd_ticket ticket;
	if (threadIdx.x == 0) {
		tcgd_replay &replay = *arguments.replay;
		volatile tcgd_mailbox &mailbox = *arguments.mailbox;
		const volatile tcgd_ticket &next = mailbox.tickets[replay.tickets_taken % TCGD_DEVICE_TICKETS];
		mailbox.replays = ++replay.number;
		ticket = { 0, 0, nullptr, nullptr };
		if (mailbox.posted > replay.tickets_taken) {
			__threadfence_system();
			ticket = { next.replay, next.count, next.from, next.to };
			/* Replays that were queued before it was posted leave it alone. */
			if (ticket.replay <= replay.number)
				replay.tickets_taken++;
			else
				ticket = { 0, 0, nullptr, nullptr };
		}
		replay.orders = ticket.to;
	}
	__syncthreads();
	constexpr unsigned AT_ONCE = 8;
	const uint64_t words = ticket.count * (sizeof(tcgd_order) / 8);
	for (uint64_t start = threadIdx.x; start < words; start += AT_ONCE * THREADS) {
		uint64_t held[AT_ONCE];
		TCGD_UNROLLED
		for (unsigned i = 0; i < AT_ONCE; i++)
			held[i] = start + i * THREADS < words
					  ? ((const volatile uint64_t *)ticket.from)[start + i * THREADS]
					  : 0;
		TCGD_UNROLLED
		for (unsigned i = 0; i < AT_ONCE; i++)
			if (start + i * THREADS < words)
				((uint64_t *)ticket.to)[start + i * THREADS] = held[i];
	}
}
