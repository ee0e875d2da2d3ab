/* Running an ATen operation by its CPU kernel, on tensors that the host can touch. */
#ifndef SIM_ATEN_HOST_H
#define SIM_ATEN_HOST_H

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/InferenceMode.h>

namespace sim
{

using torch::jit::Stack;

/* A place in the sequence of a CUDA generator. It decides all the random numbers of one call. */
struct Philox {
	uint64_t seed, offset;

	at::Generator generator() const;
};

struct Call {
	const c10::OperatorHandle &op;
	Stack arguments;
	/* Without it, random numbers come from the generator among the arguments, or the CPU's default one. */
	std::optional<Philox> philox;

	/* These take the names in the operation's schema. */
	const c10::IValue &operator[](const char *name) const;
	/* It is undefined for None. */
	at::Tensor tensor(const char *name) const;
	std::optional<at::Generator> generator() const;
};

/* Gives the operation's results, which may be of a wider dtype than the device's. */
Stack run_on_host(const Call &call);
bool can_run_on_host(const c10::OperatorHandle &op);
bool is_written(const c10::Argument &argument);

/* The value with each of its defined tensors replaced, in lists too. */
c10::IValue map_tensors(const c10::IValue &value, c10::function_ref<at::Tensor(const at::Tensor &)> replace);
std::vector<at::Tensor> tensors_in(const c10::IValue &value);

class Silence : c10::WarningHandler
{
	c10::WarningUtils::WarningHandlerGuard guard{ this };

	void process(const c10::Warning &) override
	{
	}
};

/* Hides the simulator's own operations from autograd, autocast, dispatch modes and the profiler. */
class Unobserved
{
	c10::InferenceMode inference{ false };
	c10::AutoGradMode gradients{ false };
	c10::impl::ForceDispatchKeyGuard keys;
	at::RecordFunctionGuard profiler{ false };

      public:
	Unobserved();
};

} // namespace sim

#endif
