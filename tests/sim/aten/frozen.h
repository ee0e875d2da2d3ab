/* A call as a GPU's kernel gets it: addresses in place of tensors, and copies of the host's values. */
#ifndef SIM_ATEN_FROZEN_H
#define SIM_ATEN_FROZEN_H

#include <ATen/cuda/PhiloxCudaState.h>

#include "../arithmetic.h"
#include "host.h"

namespace sim
{

/* It keeps none of the program's tensors alive. */
computation *freeze(const c10::OperatorHandle &op, const Stack &arguments, c10::ArrayRef<c10::IValue> results,
		    std::optional<at::PhiloxCudaState> random);

/* In a graph, the state points to device memory, which PyTorch fills before each replay. */
Philox unpack(const at::PhiloxCudaState &state);

} // namespace sim

#endif
