/* Device memory that the hooks borrow. Stream order makes a block safe to lend again, on the same stream. */
#include "runtime/cuda/station.h"

/* Nothing is given back to the driver, so what the program can lose to loans is limited. */
#define MAX_LENT ((size_t)512 << 20)

struct tcgd_loan {
	struct tcgd_block block;
	void *stream;
	uint64_t capture;
	bool out;
};

struct tcgd_error *tcgd_loan_take(struct tcgd_station *station, void *stream, uint64_t capture, size_t size,
				  void **address)
{
	struct tcgd_loan *best = NULL;
	size_t total = 0;
	*address = NULL;
	for (size_t i = 0; i < station->loan_count; i++) {
		struct tcgd_loan *loan = &station->loans[i];
		total += loan->block.size;
		if (!loan->out && loan->stream == stream && loan->capture == capture && loan->block.size >= size &&
		    (!best || loan->block.size < best->block.size))
			best = loan;
	}
	if (!best) {
		if (total + size > MAX_LENT)
			return NULL;
		best = tcgd_array_extend(&station->loans, station->loan_count, sizeof(*best));
		if (!best)
			return tcgd_error_memory();
		struct tcgd_error *error = tcgd_block_device(station, size, &best->block);
		if (error)
			return error;
		station->loan_count++;
	}
	*best = (struct tcgd_loan){ best->block, stream, capture, true };
	*address = best->block.device;
	return NULL;
}

void tcgd_loan_return(struct tcgd_station *station, const void *address)
{
	for (size_t i = 0; i < station->loan_count; i++)
		station->loans[i].out &= station->loans[i].block.device != address;
}

void tcgd_loans_clear(struct tcgd_station *station, uint64_t capture)
{
	size_t kept = 0;
	for (size_t i = 0; i < station->loan_count; i++) {
		if (station->loans[i].capture == capture && !station->loans[i].out)
			tcgd_block_release(station, &station->loans[i].block);
		else
			station->loans[kept++] = station->loans[i];
	}
	station->loan_count = kept;
}
