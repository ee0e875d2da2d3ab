#include "frozen.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/from_blob.h>

namespace sim
{

Philox unpack(const at::PhiloxCudaState &state)
{
	if (!state.captured_)
		return { state.seed_.val, state.offset_.val };
	return { uint64_t(*state.seed_.ptr), uint64_t(*state.offset_.ptr) + state.offset_intragraph_ };
}

struct Frozen : computation {
	c10::OperatorHandle op;
	std::optional<at::PhiloxCudaState> random;
	Stack arguments, results;
	std::vector<extent> memory;
	std::string failure;

	/* A CPU tensor at the same address. It may be touched only while the computation runs. */
	at::Tensor view(const at::Tensor &tensor)
	{
		/* Asking for a mutable pointer would copy a lazy clone. */
		void *start = const_cast<void *>(tensor.const_data_ptr());
		if (!tensor.numel())
			return at::detail::empty_strided_cpu(tensor.sizes(), tensor.strides(), tensor.scalar_type());
		at::Tensor view = at::from_blob(start, tensor.sizes(), tensor.strides(), tensor.scalar_type());
		view._set_conj(tensor.is_conj());
		view._set_neg(tensor.is_neg());
		memory.push_back({ start, view.storage().nbytes() });
		return view;
	}

	at::Tensor freeze(const at::Tensor &tensor)
	{
		if (tensor.is_cuda())
			return view(tensor);
		at::Tensor copy = tensor.clone();
		if (tensor.unsafeGetTensorImpl()->is_wrapped_number())
			copy.unsafeGetTensorImpl()->set_wrapped_number(true);
		return copy;
	}

	/* What only one of the two kernels gives is a by-product for its own backward. */
	static void store(const c10::IValue &to, const c10::IValue &from)
	{
		if (to.isList())
			for (size_t i = 0; i < to.toListRef().size(); i++)
				store(to.toListRef()[i], from.toListRef()[i]);
		if (!to.isTensor() || !from.isTensor())
			return;
		const at::Tensor &target = to.toTensor(), &source = from.toTensor();
		if (target.defined() && source.defined() && target.numel() && source.numel())
			target.copy_(source.reshape(target.sizes()));
	}

	const char *compute()
	try {
		Unobserved unobserved;
		Stack values = run_on_host({ op, arguments, random ? std::optional(unpack(*random)) : std::nullopt });
		for (size_t i = 0; i < values.size(); i++)
			store(results[i], values[i]);
		return nullptr;
	} catch (const c10::Error &error) {
		return (failure = error.msg()).c_str();
	} catch (const std::exception &error) {
		return (failure = error.what()).c_str();
	}
};

computation *freeze(const c10::OperatorHandle &op, const Stack &arguments, c10::ArrayRef<c10::IValue> results,
		    std::optional<at::PhiloxCudaState> random)
{
	Unobserved unobserved;
	auto *call = new Frozen{ {}, op, random, {}, {}, {}, {} };
	auto each = [&](const at::Tensor &tensor) { return call->freeze(tensor); };
	for (const c10::IValue &argument : arguments)
		call->arguments.push_back(argument.isGenerator() ? c10::IValue() : map_tensors(argument, each));
	/* A result that is an argument is written in place. */
	for (size_t i = 0; i < results.size(); i++)
		call->results.push_back(op.schema().returns()[i].alias_info() ? c10::IValue()
									      : map_tensors(results[i], each));
	if (random && random->captured_)
		for (const int64_t *word : { random->seed_.ptr, random->offset_.ptr })
			call->memory.push_back({ word, sizeof(*word) });
	call->name = call->op.schema().name().c_str();
	call->run = [](computation *self) { return static_cast<Frozen *>(self)->compute(); };
	call->destroy = [](computation *self) { delete static_cast<Frozen *>(self); };
	call->extents = call->memory.data();
	call->extent_count = call->memory.size();
	return call;
}

} // namespace sim
