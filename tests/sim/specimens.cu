/* Small kernels, sound and unsound, for the simulator's own tests. Blocks have 256 threads. */

struct specimen_arguments {
	unsigned *out;
	const unsigned *in;
	unsigned long long number;
};

#define SPECIMEN(name) extern "C" __global__ void name(const __grid_constant__ struct specimen_arguments arguments)

/* Adds the first `number` inputs to out[0], and the number of blocks that saw a 7 to out[1]. */
SPECIMEN(specimen_sum)
{
	__shared__ unsigned warp_sums[8];
	unsigned sum = 0, seven = 0;
	for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < arguments.number; i += gridDim.x * blockDim.x) {
		sum += arguments.in[i];
		seven |= arguments.in[i] == 7;
	}
	for (unsigned delta = 16; delta; delta /= 2)
		sum += __shfl_down_sync(~0U, sum, delta);
	if (threadIdx.x % 32 == 0)
		warp_sums[threadIdx.x / 32] = sum;
	seven = __syncthreads_or(seven);
	if (threadIdx.x >= 32)
		return;
	double total = threadIdx.x < 8 ? warp_sums[threadIdx.x] : 0;
	for (int bits = 16; bits; bits /= 2)
		total += __shfl_xor_sync(~0U, total, bits);
	total = __shfl_sync(~0U, total, 5);
	if (threadIdx.x == 31) {
		atomicAdd(&arguments.out[0], (unsigned)total);
		atomicAdd(&arguments.out[1], seven);
	}
}

/* Each thread appends its index to a list, whose length is out[0]. */
SPECIMEN(specimen_arrivals)
{
	arguments.out[1 + atomicAdd(arguments.out, 1U)] = blockIdx.x * blockDim.x + threadIdx.x;
}

/* Copies `number` vectors of 16 bytes. */
SPECIMEN(specimen_vector_copy)
{
	if (threadIdx.x < arguments.number)
		((uint4 *)arguments.out)[threadIdx.x] = __ldcg((const uint4 *)arguments.in + threadIdx.x);
}

/* Each block reads shared memory before it writes it. */
SPECIMEN(specimen_unset_shared)
{
	__shared__ unsigned word;
	if (threadIdx.x == 0) {
		arguments.out[blockIdx.x] = word;
		word = 1;
	}
}

/* `number` chooses how the threads disagree. */
SPECIMEN(specimen_divergent)
{
	if (arguments.number == 0 && threadIdx.x >= 32)
		return;
	if (arguments.number == 1 && threadIdx.x == 3)
		__syncwarp();
	if (arguments.number == 2 && threadIdx.x >= 128) {
		__syncthreads();
		return;
	}
	__syncthreads();
}

/* The last block to arrive adds up what all have written. `number` is 0 for no fence, and 2 for a late one. */
SPECIMEN(specimen_last_block)
{
	if (threadIdx.x == 7)
		arguments.out[2 + blockIdx.x] = blockIdx.x + 1;
	__syncthreads();
	if (threadIdx.x)
		return;
	if (arguments.number == 1)
		__threadfence();
	const bool last = atomicAdd(arguments.out, 1U) == gridDim.x - 1;
	if (arguments.number == 2)
		__threadfence();
	unsigned sum = 0;
	for (unsigned block = 0; last && block < gridDim.x; block++)
		sum += arguments.out[2 + block];
	if (last)
		arguments.out[1] = sum;
}

/* Writes a payload and then a flag. `number` is 0 for too weak a fence, and 2 for a shuffle as its barrier. */
SPECIMEN(specimen_publish)
{
	arguments.out[1 + threadIdx.x] = threadIdx.x;
	if (arguments.number == 2)
		__shfl_sync(~0U, 0, 0);
	else
		__syncthreads();
	if (threadIdx.x)
		return;
	if (arguments.number)
		__threadfence_system();
	else
		__threadfence();
	arguments.out[0] = 1;
}
