/* Operations whose CUDA kernel has no counterpart on the CPU, written with those that have. */
#ifndef SIM_ATEN_SUBSTITUTES_H
#define SIM_ATEN_SUBSTITUTES_H

#include "host.h"

namespace sim
{

/* Its arguments have at least 32 bits. It may leave results off the end, or give None, and those are not written. */
using Substitute = Stack (*)(const Call &call);

/* NULL if the CPU's own kernel serves. */
Substitute find_substitute(const c10::OperatorHandle &op);

Stack flash_attention(const Call &call);
Stack flash_attention_backward(const Call &call);
Stack efficient_attention(const Call &call);
Stack efficient_attention_backward(const Call &call);

Stack lstm_cell(const Call &call);
Stack lstm_cell_backward(const Call &call);
Stack gru_cell(const Call &call);
Stack gru_cell_backward(const Call &call);

} // namespace sim

#endif
