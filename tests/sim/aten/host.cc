#include "host.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>

#include "substitutes.h"

extern "C" {
void omp_set_num_threads(int threads);
__attribute__((weak)) int MKL_Set_Num_Threads_Local(int threads);
}

namespace sim
{

/* The CPU's generator takes only 32 bits of its seed. */
at::Generator Philox::generator() const
{
	return at::detail::createCPUGenerator(c10::twang_mix64(c10::twang_mix64(seed) + offset));
}

const c10::IValue &Call::operator[](const char *name) const
{
	return arguments[op.schema().argumentIndexWithName(name).value()];
}

at::Tensor Call::tensor(const char *name) const
{
	return (*this)[name].isNone() ? at::Tensor() : (*this)[name].toTensor();
}

std::optional<at::Generator> Call::generator() const
{
	return philox ? std::optional(philox->generator()) : std::nullopt;
}

Unobserved::Unobserved()
    : keys(c10::DispatchKeySet(c10::DispatchKey::BackendSelect),
	   c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset | c10::python_ks)
{
}

c10::IValue map_tensors(const c10::IValue &value, c10::function_ref<at::Tensor(const at::Tensor &)> replace)
{
	if (value.isTensor() && value.toTensor().defined())
		return replace(value.toTensor());
	if (!value.isTensorList() && !value.isOptionalTensorList())
		return value;
	c10::impl::GenericList list(value.toList().elementType());
	for (const c10::IValue &item : value.toListRef())
		list.push_back(map_tensors(item, replace));
	return list;
}

std::vector<at::Tensor> tensors_in(const c10::IValue &value)
{
	std::vector<at::Tensor> tensors;
	map_tensors(value, [&](const at::Tensor &tensor) { return tensors.emplace_back(tensor); });
	return tensors;
}

/* Batch normalisation's schema does not say that it updates its statistics. */
bool is_written(const c10::Argument &argument)
{
	return (argument.alias_info() && argument.alias_info()->isWrite()) || argument.name().starts_with("running_");
}

bool can_run_on_host(const c10::OperatorHandle &op)
{
	return find_substitute(op) || op.hasComputedKernelForDispatchKey(c10::DispatchKey::CPU);
}

/* Results then do not depend on the number of cores, and no other thread needs access to device memory. */
class OneThread
{
	int threads = at::get_num_threads();
	int mkl_threads = MKL_Set_Num_Threads_Local ? MKL_Set_Num_Threads_Local(1) : 0;

      public:
	OneThread()
	{
		omp_set_num_threads(1);
	}

	~OneThread()
	{
		omp_set_num_threads(threads);
		if (MKL_Set_Num_Threads_Local)
			MKL_Set_Num_Threads_Local(mkl_threads);
	}
};

static Stack run_as_is(Call call)
{
	if (Substitute substitute = find_substitute(call.op))
		return substitute(call);
	for (c10::IValue &argument : call.arguments)
		if (argument.isDevice())
			argument = c10::Device(c10::kCPU);
	if (auto index = call.op.schema().argumentIndexWithName("generator"); index && call.philox)
		call.arguments[*index] = call.philox->generator();
	call.op.callBoxed(call.arguments);
	return std::move(call.arguments);
}

static at::Tensor widen(const at::Tensor &tensor)
{
	return at::isReducedFloatingType(tensor.scalar_type()) ? tensor.to(at::kFloat) : tensor;
}

static Stack run_in_float32(const Call &call)
{
	const std::vector<c10::Argument> &schema = call.op.schema().arguments();
	Call wide = call;
	for (size_t i = 0; i < schema.size(); i++) {
		c10::IValue &argument = wide.arguments[i];
		argument = map_tensors(argument, widen);
		if (schema[i].name() == "half_to_float")
			argument = false;
		if (schema[i].name() == "input_dtype" && at::isReducedFloatingType(argument.toScalarType()))
			argument = at::kFloat;
	}
	Stack results = run_as_is(wide);
	for (size_t i = 0; i < schema.size(); i++) {
		if (!is_written(schema[i]))
			continue;
		std::vector<at::Tensor> to = tensors_in(call.arguments[i]), from = tensors_in(wide.arguments[i]);
		for (size_t j = 0; j < to.size(); j++)
			to[j].copy_(from[j]);
	}
	return results;
}

/* CUDA's normalisations keep their statistics in float32, and the CPU's in the input's dtype. */
static bool needs_float32(const c10::OperatorHandle &op)
{
	for (const char *kind : { "batch_norm", "layer_norm", "group_norm", "rms_norm", "weight_norm" })
		if (op.schema().name().find(kind) != std::string::npos)
			return true;
	return find_substitute(op);
}

Stack run_on_host(const Call &call)
{
	Silence silence;
	OneThread one_thread;
	if (needs_float32(call.op))
		return run_in_float32(call);
	try {
		return run_as_is(call);
	} catch (const c10::Error &) {
		/* The CPU lacks some kernels for 16 bits. Any other error comes again. */
		return run_in_float32(call);
	}
}

} // namespace sim
