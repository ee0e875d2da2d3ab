/* The fused cells of LSTMs and GRUs. Each forward leaves what its backward needs in a workspace. */
#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include "substitutes.h"

namespace sim
{

static at::Tensor plus_optional(const at::Tensor &tensor, const at::Tensor &other)
{
	return other.defined() ? tensor + other : tensor;
}

static at::Tensor input_gates(const Call &call)
{
	return plus_optional(call.tensor("input_gates"), call.tensor("input_bias"));
}

static at::Tensor hidden_gates(const Call &call)
{
	return plus_optional(call.tensor("hidden_gates"), call.tensor("hidden_bias"));
}

/* These two take the function's result. */
static at::Tensor sigmoid_slope(const at::Tensor &y)
{
	return y * (1 - y);
}

static at::Tensor tanh_slope(const at::Tensor &y)
{
	return 1 - y * y;
}

Stack lstm_cell(const Call &call)
{
	std::vector<at::Tensor> gates = (input_gates(call) + hidden_gates(call)).chunk(4, 1);
	at::Tensor input = gates[0].sigmoid(), forget = gates[1].sigmoid();
	at::Tensor candidate = gates[2].tanh(), output = gates[3].sigmoid();
	at::Tensor cell = forget * call.tensor("cx") + input * candidate;
	return { output * cell.tanh(), cell, at::cat({ input, forget, candidate, output }, 1) };
}

Stack lstm_cell_backward(const Call &call)
{
	std::vector<at::Tensor> saved = call.tensor("workspace").chunk(4, 1);
	const at::Tensor &input = saved[0], &forget = saved[1], &candidate = saved[2], &output = saved[3];
	at::Tensor squashed = call.tensor("cy").tanh();
	at::Tensor of_hidden = plus_optional(squashed.new_zeros(squashed.sizes()), call.tensor("grad_hy"));
	at::Tensor of_cell = plus_optional(of_hidden * output * tanh_slope(squashed), call.tensor("grad_cy"));
	at::Tensor of_gates = at::cat(
		{ of_cell * candidate * sigmoid_slope(input), of_cell * call.tensor("cx") * sigmoid_slope(forget),
		  of_cell * input * tanh_slope(candidate), of_hidden * squashed * sigmoid_slope(output) },
		1);
	return { of_gates, of_cell * forget, of_gates.sum(0) };
}

Stack gru_cell(const Call &call)
{
	std::vector<at::Tensor> input = input_gates(call).chunk(3, 1), hidden = hidden_gates(call).chunk(3, 1);
	at::Tensor reset = (input[0] + hidden[0]).sigmoid(), update = (input[1] + hidden[1]).sigmoid();
	at::Tensor candidate = (input[2] + reset * hidden[2]).tanh(), state = call.tensor("hx");
	return { candidate + update * (state - candidate), at::cat({ reset, update, candidate, state, hidden[2] }, 1) };
}

Stack gru_cell_backward(const Call &call)
{
	std::vector<at::Tensor> saved = call.tensor("workspace").chunk(5, 1);
	const at::Tensor &reset = saved[0], &update = saved[1], &candidate = saved[2], &state = saved[3];
	at::Tensor of_output = call.tensor("grad_hy");
	at::Tensor of_candidate = of_output * (1 - update) * tanh_slope(candidate);
	at::Tensor of_reset = of_candidate * saved[4] * sigmoid_slope(reset);
	at::Tensor of_update = of_output * (state - candidate) * sigmoid_slope(update);
	at::Tensor of_input = at::cat({ of_reset, of_update, of_candidate }, 1);
	at::Tensor of_hidden = at::cat({ of_reset, of_update, of_candidate * reset }, 1);
	return { of_input, of_hidden, of_output * update, of_input.sum(0), of_hidden.sum(0) };
}

} // namespace sim
