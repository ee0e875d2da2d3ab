/* Flash and memory-efficient attention. Tensors are [batch, head, position, feature]. */
#include <ATen/TensorOperators.h>
#include <ATen/ops/_safe_softmax.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/from_blob.h>

#include "substitutes.h"

namespace sim
{

enum class Causal {
	TOP_LEFT,
	BOTTOM_RIGHT
};

/* The backward computes all this again. */
struct Attention {
	at::Tensor query, key, value, scores, weights, kept;
	int64_t group;
	double scale;

	Attention(const Call &call, const at::Tensor &bias, Causal corner, std::optional<Philox> philox)
	    : query(call.tensor("query")), group(query.size(1) / call.tensor("key").size(1)),
	      scale(call["scale"].toOptional<double>().value_or(1 / std::sqrt(query.size(3))))
	{
		key = call.tensor("key").repeat_interleave(group, 1);
		value = call.tensor("value").repeat_interleave(group, 1);
		scores = query.matmul(key.mT()) * scale;
		if (bias.defined())
			scores += bias;
		if (call["is_causal"].toBool()) {
			int64_t rows = query.size(2), columns = key.size(2);
			int64_t diagonal = corner == Causal::TOP_LEFT ? 0 : columns - rows;
			scores.masked_fill_(scores.new_ones({ rows, columns }, at::kBool).triu(diagonal + 1),
					    -INFINITY);
		}
		weights = at::_safe_softmax(scores, -1);
		kept = weights.new_ones({});
		if (double share = 1 - call["dropout_p"].toDouble(); share < 1)
			kept = weights.new_empty(weights.sizes()).bernoulli_(share, philox->generator()) / share;
	}

	at::Tensor output() const
	{
		return (weights * kept).matmul(value);
	}

	at::Tensor sum_groups(const at::Tensor &gradient) const
	{
		return gradient.unflatten(1, { -1, group }).sum(2);
	}

	/* Those of the query, the key, the value and the bias. */
	Stack gradients(const at::Tensor &of_output) const
	{
		at::Tensor of_weights = of_output.matmul(value.mT()) * kept;
		at::Tensor of_scores = weights * (of_weights - (of_weights * weights).sum(-1, true));
		return { of_scores.matmul(key) * scale, sum_groups(of_scores.mT().matmul(query) * scale),
			 sum_groups((weights * kept).mT().matmul(of_output)), of_scores };
	}
};

/* The forward hands its seed and offset to the backward in tensors. */
static at::Tensor saved_philox(const Call &call, at::ScalarType dtype)
{
	Philox philox = call.philox.value_or(Philox{});
	return at::from_blob(&philox, { 2 }, dtype).clone();
}

static uint64_t word_at(const at::Tensor &tensor, int64_t index)
{
	return index < tensor.numel() ? static_cast<const uint64_t *>(tensor.const_data_ptr())[index] : 0;
}

Stack flash_attention(const Call &call)
{
	Attention attention(call, {}, Causal::BOTTOM_RIGHT, call.philox);
	return { attention.output(), attention.scores.logsumexp(-1), {}, {}, {}, {}, saved_philox(call, at::kUInt64) };
}

Stack flash_attention_backward(const Call &call)
{
	at::Tensor state = call.tensor("philox_seed");
	Attention attention(call, {}, Causal::BOTTOM_RIGHT, Philox{ word_at(state, 0), word_at(state, 1) });
	Stack gradients = attention.gradients(call.tensor("grad_out"));
	gradients.pop_back();
	return gradients;
}

Stack efficient_attention(const Call &call)
{
	constexpr int64_t ROW_ALIGNMENT = 32;
	Attention attention(call, call.tensor("attn_bias"), Causal::TOP_LEFT, call.philox);
	int64_t padding = -attention.query.size(2) & (ROW_ALIGNMENT - 1);
	at::Tensor state = saved_philox(call, at::kLong);
	return { attention.output(), at::constant_pad_nd(attention.scores.logsumexp(-1), { 0, padding }, INFINITY),
		 state[0], state[1] };
}

Stack efficient_attention_backward(const Call &call)
{
	Philox philox{ word_at(call.tensor("philox_seed"), 0), word_at(call.tensor("philox_offset"), 0) };
	return Attention(call, call.tensor("attn_bias"), Causal::TOP_LEFT, philox).gradients(call.tensor("grad_out_"));
}

} // namespace sim
