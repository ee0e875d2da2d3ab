#include "substitutes.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/_embedding_bag.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/bucketize.h>
#include <c10/util/accumulate.h>

namespace sim
{

/* The CPU's kernel takes no generator. */
static Stack dropout(const Call &call)
{
	at::Tensor input = call.tensor("input");
	double kept = call["train"].toOptional<bool>().value_or(true) ? 1 - call["p"].toDouble() : 1;
	at::Tensor mask = input.clone().bernoulli_(kept, call.generator());
	return { input * (kept ? mask / kept : mask), mask.to(at::kBool) };
}

static Stack rms_norm_backward(const Call &call)
{
	at::Tensor input = call.tensor("input"), weight = call.tensor("weight");
	at::Tensor inverse = call.tensor("rstd").reshape({ -1, 1 });
	int64_t width = c10::multiply_integers(call["normalized_shape"].toIntVector());
	at::Tensor normal = input.reshape({ inverse.size(0), width }) * inverse;
	at::Tensor gradient = call.tensor("grad_out").reshape_as(normal);
	at::Tensor weighted = weight.defined() ? gradient * weight.flatten() : gradient;
	return { (weighted - normal * (weighted * normal).mean(1, true)) * inverse, (gradient * normal).sum(0) };
}

/* The CPU's kernel reads a buffer that CUDA's forward leaves empty. */
static Stack log_sigmoid_backward(const Call &call)
{
	return { call.tensor("grad_output") * call.tensor("self").neg().sigmoid() };
}

/* CUDA's backward needs each index's bag and each bag's size, which the CPU's forward may leave out. */
static Stack embedding_bag(const Call &call)
{
	at::Tensor indices = call.tensor("indices"), offsets = call.tensor("offsets");
	int64_t mode = call["mode"].toInt(), padding = call["padding_idx"].toInt();
	auto [output, bags, sizes, maxima] =
		at::_embedding_bag(call.tensor("weight"), indices, offsets, false, mode, false,
				   call.tensor("per_sample_weights"), call["include_last_offset"].toBool(), padding);
	bags = at::bucketize(at::arange(indices.numel()), offsets.narrow(0, 0, output.size(0)), false, true) - 1;
	sizes = bags.new_zeros(output.size(0)).index_add_(0, bags, indices.ne(padding).to(at::kLong));
	return { output, bags, sizes, maxima };
}

Substitute find_substitute(const c10::OperatorHandle &op)
{
	/* It is never destroyed, since work may still run while the process exits. */
	static const auto &substitutes = *new std::unordered_map<std::string_view, Substitute>{
		{ "aten::native_dropout", dropout },
		{ "aten::_fused_rms_norm_backward", rms_norm_backward },
		{ "aten::log_sigmoid_backward", log_sigmoid_backward },
		{ "aten::_embedding_bag", embedding_bag },
		{ "aten::_embedding_bag_forward_only", embedding_bag },
		{ "aten::_scaled_dot_product_flash_attention", flash_attention },
		{ "aten::_scaled_dot_product_flash_attention_backward", flash_attention_backward },
		{ "aten::_scaled_dot_product_efficient_attention", efficient_attention },
		{ "aten::_scaled_dot_product_efficient_attention_backward", efficient_attention_backward },
		{ "aten::_thnn_fused_lstm_cell", lstm_cell },
		{ "aten::_thnn_fused_lstm_cell_backward_impl", lstm_cell_backward },
		{ "aten::_thnn_fused_gru_cell", gru_cell },
		{ "aten::_thnn_fused_gru_cell_backward", gru_cell_backward },
	};
	auto found = substitutes.find(op.schema().name());
	return found != substitutes.end() && op.schema().overload_name().empty() ? found->second : nullptr;
}

} // namespace sim
