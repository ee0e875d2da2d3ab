/* Loss scalers overflow gradients on purpose. The first overflow of each round waits for the scaler's decision. */
#include "runtime/probe/hit.h"

#define MAX_SKIPS_IN_A_ROW 20

bool tcgd_scaler_excuses(const struct runtime *runtime)
{
	return runtime->scaler.open && !runtime->scaler.inexcusable;
}

void tcgd_hook_scaler_open(const struct tcgd_hook_tensor *loss)
{
	LOCK_RUNTIME(runtime);
	runtime->scaler.open = true;
	/* No smaller scale mends a loss that is not finite to begin with. */
	runtime->scaler.inexcusable |= tcgd_hook_is_nonfinite(loss);
}

bool tcgd_hook_scaler_is_open(void)
{
	LOCK_RUNTIME(runtime);
	return runtime->scaler.open;
}

bool tcgd_hook_scaler_pending(void)
{
	LOCK_RUNTIME(runtime);
	return runtime->scaler.overflow;
}

bool tcgd_hook_scaler_decide(bool skipped)
{
	LOCK_RUNTIME(runtime);
	struct hit *overflow = runtime->scaler.overflow;
	int skips = skipped ? runtime->scaler.skips_in_a_row + 1 : 0;
	runtime->scaler = (struct scaler){ .skips_in_a_row = skips % MAX_SKIPS_IN_A_ROW };
	if (!overflow)
		return false;
	runtime->board.header->skipped_updates += skipped;
	if (skipped && skips < MAX_SKIPS_IN_A_ROW) {
		tcgd_hit_free(overflow);
		return false;
	}
	json_object_set_new(overflow->stop, "skipped_updates", json_integer(skips));
	json_object_del(overflow->stop, "replayable");
	tcgd_hit_reopen(overflow);
	return true;
}
