/* Takes the place of each of ATen's CUDA kernels, as this library is loaded. */
#include <ATen/Context.h>
#include <ATen/cuda/CUDAGeneratorImpl.h>

#include "frozen.h"

namespace sim
{

/* These need no arithmetic, or leave it to other operations. */
static constexpr std::string_view UNTOUCHED[] = { "empty",         "resize_",       "set_",       "is_set_to",
						  "record_stream", "_local_scalar", "_fused_sdp", "_to_sparse",
						  "_nested_view",  "_efficientzero" };
static constexpr std::string_view UNTOUCHED_IF_SPARSE[] = {
	"_nnz",          "_dim",  "sparse_dim", "dense_dim", "is_coalesced", "_coalesced_", "_sparse_coo_tensor",
	"sparse_resize", "copy_", "clone",      "zero"
};
/* These have one kernel for all devices, which launches by itself. */
static constexpr std::string_view COMPOSITE[] = { "copy_", "_convolution" };
/* cuFFT, cuSOLVER and cuSPARSE are not simulated, so these and sparse operations can have no dry run. */
static constexpr std::string_view IN_LIBRARIES[] = { "_fft_",     "linalg_", "_linalg_", "cholesky",
						     "_cholesky", "geqrf",   "ormqr",    "triangular_solve" };
static constexpr std::string_view NOT_IN_LIBRARIES[] = { "linalg_vector_norm", "linalg_cross" };

static bool starts_with_any(std::string_view name, c10::ArrayRef<std::string_view> prefixes)
{
	return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return name.starts_with(prefix); });
}

static std::string_view short_name(const c10::OperatorHandle &op)
{
	return std::string_view(op.schema().name()).substr(strlen("aten::"));
}

/* The CUDA kernel of one operation calls others, which are part of its dry run. */
static thread_local bool in_dry_run;

class DryRun
{
      public:
	DryRun()
	{
		in_dry_run = true;
		tcgd_sim_begin_dry_run();
	}

	~DryRun()
	{
		if (in_dry_run)
			end(nullptr);
	}

	int end(computation *work)
	{
		in_dry_run = false;
		return tcgd_sim_end_dry_run(work);
	}
};

static bool is_plain_copy(const at::Tensor &to, const at::Tensor &from)
{
	bool alike = to.dtype() == from.dtype() && to.is_conj() == from.is_conj() && to.is_neg() == from.is_neg();
	return to.device() != from.device() ||
	       (alike && to.sizes() == from.sizes() && to.is_contiguous() && from.is_contiguous());
}

static bool spans_devices(const Stack &arguments)
{
	std::vector<at::Tensor> tensors;
	for (const c10::IValue &argument : arguments)
		if (argument.isList())
			std::ranges::copy(tensors_in(argument), std::back_inserter(tensors));
	return std::ranges::any_of(tensors, [&](const at::Tensor &one) { return one.device() != tensors[0].device(); });
}

static c10::Device device_of(const Stack &arguments)
{
	for (const c10::IValue &argument : arguments) {
		if (argument.isDevice())
			return argument.toDevice();
		for (const at::Tensor &tensor : tensors_in(argument))
			if (tensor.is_cuda())
				return tensor.device();
	}
	return c10::kCUDA;
}

/* Wait for the arguments, and copy the results back. */
static Stack run_at_once(const Call &call)
{
	Unobserved unobserved;
	const c10::FunctionSchema &schema = call.op.schema();
	Call copy = call;
	for (c10::IValue &argument : copy.arguments)
		argument = map_tensors(argument, [](const at::Tensor &tensor) { return tensor.cpu(); });
	Stack results = run_on_host(copy);
	c10::Device device = device_of(call.arguments);
	for (size_t i = 0; i < results.size(); i++)
		if (!schema.returns()[i].alias_info())
			results[i] = map_tensors(results[i], [&](const at::Tensor &one) { return one.to(device); });
	for (size_t i = 0; i < call.arguments.size(); i++) {
		const c10::Argument &argument = schema.arguments()[i];
		if (!is_written(argument))
			continue;
		std::vector<at::Tensor> to = tensors_in(call.arguments[i]), from = tensors_in(copy.arguments[i]);
		for (size_t j = 0; j < to.size(); j++)
			(to[j].sizes() == from[j].sizes() ? to[j] : to[j].resize_(from[j].sizes())).copy_(from[j]);
		for (size_t j = 0; j < results.size(); j++)
			if (const c10::AliasInfo *alias = schema.returns()[j].alias_info())
				if (argument.alias_info() && *alias == *argument.alias_info())
					results[j] = call.arguments[i];
	}
	return results;
}

class Kernel : public c10::OperatorKernel
{
	c10::KernelFunction original;
	std::string_view name;
	bool in_library, has_generator, is_attention;

	/* Whether the original does it all by copies that take effect, and by other operations. */
	bool needs_no_help(const Stack &arguments) const
	{
		if (name == "copy_")
			return is_plain_copy(arguments[0].toTensor(), arguments[1].toTensor());
		return name.starts_with("_foreach") && spans_devices(arguments);
	}

	bool is_random(const Call &call) const
	{
		return is_attention ? call["dropout_p"].toDouble() > 0 : has_generator || name == "native_dropout";
	}

	/* The dry run advances the generator, as far as on a GPU. */
	at::PhiloxCudaState random_state(const Call &call) const
	{
		at::Generator generator =
			has_generator && call["generator"].isGenerator()
				? call["generator"].toGenerator()
				: at::cuda::detail::getDefaultCUDAGenerator(device_of(call.arguments).index());
		std::lock_guard lock(generator.mutex());
		return at::check_generator<at::CUDAGeneratorImpl>(generator)->philox_cuda_state(0);
	}

	bool draws_on_host(const Call &call) const
	{
		if (!tcgd_sim_uses_host_generator() || is_attention || !is_random(call))
			return false;
		if (has_generator && call["generator"].isGenerator())
			return call["generator"].toGenerator().device().is_cpu();
		return !random_state(call).captured_;
	}

	/* Gives false if the CUDA kernel needs values from the device, for which it would wait on a GPU too. */
	bool launch(const Call &call, std::optional<at::PhiloxCudaState> random, c10::DispatchKeySet keys, Stack *stack)
	{
		DryRun dry_run;
		try {
			original.callBoxed(call.op, keys, stack);
		} catch (...) {
			if (tcgd_sim_dry_run_state() != DRY_RUN_NEEDS_VALUES)
				throw;
		}
		if (tcgd_sim_dry_run_state() != DRY_RUN_LAUNCHED)
			return tcgd_sim_dry_run_state() == DRY_RUN_IDLE;
		TORCH_CHECK_NOT_IMPLEMENTED(can_run_on_host(call.op), "tcgd-sim: ", name, " has no kernel for the CPU");
		auto results = torch::jit::last(*stack, call.op.schema().returns().size());
		int error = dry_run.end(freeze(call.op, call.arguments, results, random));
		TORCH_CHECK(!error, "CUDA error ", error, " at the launch of ", name);
		return true;
	}

      public:
	/* Before PyTorch 2.9 there is no public way to an operation's present kernel. */
	Kernel(const c10::OperatorHandle &op, c10::DispatchKey key)
	    : original(op.operatorDef_->op.lookup(c10::DispatchKeySet(key))), name(short_name(op)),
	      in_library(key == c10::DispatchKey::SparseCUDA ||
			 (starts_with_any(name, IN_LIBRARIES) && !starts_with_any(name, NOT_IN_LIBRARIES))),
	      has_generator(op.schema().argumentIndexWithName("generator")),
	      is_attention(name.starts_with("_scaled_dot_product") && name.ends_with("attention"))
	{
	}

	void operator()(const c10::OperatorHandle &op, c10::DispatchKeySet keys, Stack *stack)
	{
		if (in_dry_run)
			return original.callBoxed(op, keys, stack);
		size_t below = stack->size() - op.schema().arguments().size();
		Call call{ op, Stack(stack->begin() + below, stack->end()), std::nullopt };
		if (needs_no_help(call.arguments))
			return original.callBoxed(op, keys, stack);
		if (!in_library && !draws_on_host(call)) {
			auto random = is_random(call) ? std::optional(random_state(call)) : std::nullopt;
			if (launch(call, random, keys, stack))
				return;
			if (random)
				call.philox = unpack(*random);
		}
		stack->resize(below);
		std::ranges::move(run_at_once(call), std::back_inserter(*stack));
	}
};

static bool is_view(const c10::FunctionSchema &schema)
{
	return std::ranges::any_of(schema.returns(), [](const c10::Argument &result) {
		return result.alias_info() && !result.alias_info()->isWrite();
	});
}

static bool computes_on(c10::DispatchKey key, const c10::OperatorHandle &op)
{
	if (std::ranges::count(COMPOSITE, short_name(op)))
		return key == c10::DispatchKey::CUDA && op.schema().overload_name().empty();
	if (key == c10::DispatchKey::SparseCUDA && starts_with_any(short_name(op), UNTOUCHED_IF_SPARSE))
		return false;
	return op.hasKernelForDispatchKey(key) && !is_view(op.schema()) && !starts_with_any(short_name(op), UNTOUCHED);
}

__attribute__((constructor)) static void replace_kernels()
{
	Silence silence;
	c10::Dispatcher &dispatcher = c10::Dispatcher::singleton();
	/* Destroying a handle would undo its registration. */
	auto *handles = new std::vector<c10::RegistrationHandleRAII>;
	for (const c10::OperatorName &name : dispatcher.getAllOpNames()) {
		auto op = name.name.starts_with("aten::") ? dispatcher.findSchema(name) : std::nullopt;
		for (c10::DispatchKey key : { c10::DispatchKey::CUDA, c10::DispatchKey::SparseCUDA }) {
			if (!op || !computes_on(key, *op))
				continue;
			auto kernel = c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<Kernel>(*op, key));
			handles->push_back(dispatcher.registerImpl(name, key, std::move(kernel), std::nullopt, nullptr,
								   "the simulated CUDA"));
		}
	}
	/* cuDNN needs more of a driver than the simulator has. */
	at::globalContext().setUserEnabledCuDNN(false);
	at::globalContext().setSDPUseCuDNN(false);
}

} // namespace sim
