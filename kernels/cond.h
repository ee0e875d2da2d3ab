/* Compiled conditions, such as `l2 > 10 * prev.l2`, and the stack machine that evaluates them. Freestanding. */
#ifndef TCGD_KERNELS_COND_H
#define TCGD_KERNELS_COND_H

#include "kernels/digest.h"

enum tcgd_field {
	TCGD_FIELD_NAN,
	TCGD_FIELD_INF,
	TCGD_FIELD_ZEROS,
	TCGD_FIELD_NUMEL,
	TCGD_FIELD_MIN,
	TCGD_FIELD_MAX,
	TCGD_FIELD_ABSMAX,
	TCGD_FIELD_MEAN,
	TCGD_FIELD_STD,
	TCGD_FIELD_L2,
	TCGD_FIELD_STEP,
	TCGD_FIELD_CALL,
	TCGD_FIELD_REPLAY,
	TCGD_FIELD_RANK,
	TCGD_FIELD_COUNT
};

/** Where a field is read: in this observation, in the probe's previous one, or in the reference's. */
enum tcgd_source {
	TCGD_SOURCE_NOW,
	TCGD_SOURCE_PREV,
	TCGD_SOURCE_REF,
	TCGD_SOURCE_COUNT
};

enum tcgd_opcode {
	TCGD_OP_NUMBER,
	TCGD_OP_FIELD,
	TCGD_OP_NEGATE,
	TCGD_OP_NOT,
	TCGD_OP_ABS,
	TCGD_OP_ADD, /* the binary operators start here */
	TCGD_OP_SUBTRACT,
	TCGD_OP_MULTIPLY,
	TCGD_OP_DIVIDE,
	TCGD_OP_REMAINDER,
	TCGD_OP_LESS,
	TCGD_OP_LESS_EQUAL,
	TCGD_OP_GREATER,
	TCGD_OP_GREATER_EQUAL,
	TCGD_OP_EQUAL,
	TCGD_OP_NOT_EQUAL,
	TCGD_OP_AND,
	TCGD_OP_OR,
	TCGD_OP_COUNT
};

#define TCGD_COND_MAX_OPS 64

struct tcgd_op {
	uint16_t code, source;
	uint32_t field;
	double number;
};

/** Operations in postfix order. An empty condition means "none given". */
struct tcgd_cond {
	uint32_t count;
	uint32_t reserved;
	struct tcgd_op ops[TCGD_COND_MAX_OPS];
};

/** What a condition can ask about one observation. `summary` is null if there is no such observation. */
struct tcgd_facts {
	const struct tcgd_summary *summary;
	int64_t step, call, replay, rank;
};

/** A condition is unknown where it depends on something absent, such as `prev` at a probe's first observation. */
enum tcgd_truth {
	TCGD_FALSE,
	TCGD_TRUE,
	TCGD_UNKNOWN
};

struct tcgd_operand {
	double value;
	bool known;
};

TCGD_SHARED int tcgd_op_arity(unsigned code)
{
	return code < TCGD_OP_NEGATE ? 0 : code < TCGD_OP_ADD ? 1 : 2;
}

/** Whether it is safe to evaluate. Call it on every condition that comes from shared memory. */
TCGD_SHARED bool tcgd_cond_is_valid(const struct tcgd_cond *cond)
{
	int depth = 0;
	if (cond->count > TCGD_COND_MAX_OPS)
		return false;
	for (uint32_t i = 0; i < cond->count; i++) {
		const struct tcgd_op *op = &cond->ops[i];
		if (op->code >= TCGD_OP_COUNT || op->source >= TCGD_SOURCE_COUNT || op->field >= TCGD_FIELD_COUNT ||
		    depth < tcgd_op_arity(op->code))
			return false;
		depth += 1 - tcgd_op_arity(op->code);
	}
	return depth == (cond->count > 0);
}

TCGD_SHARED unsigned tcgd_field_parts(unsigned field)
{
	if (field == TCGD_FIELD_NAN || field == TCGD_FIELD_INF)
		return TCGD_PART_NONFINITE;
	return field == TCGD_FIELD_NUMEL || field >= TCGD_FIELD_STEP ? 0 : TCGD_PART_STATS;
}

/** The parts of the digest that must be computed to decide it, now or as `prev` later. */
TCGD_SHARED unsigned tcgd_cond_parts(const struct tcgd_cond *cond)
{
	unsigned parts = 0;
	for (uint32_t i = 0; i < cond->count; i++)
		if (cond->ops[i].code == TCGD_OP_FIELD && cond->ops[i].source != TCGD_SOURCE_REF)
			parts |= tcgd_field_parts(cond->ops[i].field);
	return parts;
}

TCGD_SHARED bool tcgd_cond_uses(const struct tcgd_cond *cond, unsigned source)
{
	for (uint32_t i = 0; i < cond->count; i++)
		if (cond->ops[i].code == TCGD_OP_FIELD && cond->ops[i].source == source)
			return true;
	return false;
}

TCGD_SHARED struct tcgd_operand tcgd_field_load(const struct tcgd_facts *facts, unsigned field)
{
	struct tcgd_operand result = { 0, false };
	const struct tcgd_summary *s = facts->summary;
	if (!s || (tcgd_field_parts(field) & ~s->parts))
		return result;
	/* An empty tensor has no range to judge. One with no finite value has NaN, which fails a check. */
	if (s->numel == 0 && field >= TCGD_FIELD_MIN && field <= TCGD_FIELD_STD)
		return result;
	const double values[TCGD_FIELD_COUNT] = { (double)s->nan,
						  (double)s->pos_inf + (double)s->neg_inf,
						  (double)s->zeros,
						  (double)s->numel,
						  s->min,
						  s->max,
						  s->absmax,
						  s->mean,
						  s->std,
						  s->l2,
						  (double)facts->step,
						  (double)facts->call,
						  (double)facts->replay,
						  (double)facts->rank };
	result.value = values[field];
	result.known = true;
	return result;
}

/** C's % on the whole parts of its operands. Unknown where that is undefined. */
TCGD_SHARED struct tcgd_operand tcgd_op_remainder(double a, double b)
{
	const double limit = 9e18;
	struct tcgd_operand result = { 0, a > -limit && a < limit && b > -limit && b < limit && (b >= 1 || b <= -1) };
	if (result.known)
		result.value = (double)((int64_t)a % (int64_t)b);
	return result;
}

TCGD_SHARED double tcgd_op_apply(unsigned code, double a, double b)
{
	switch (code) {
	case TCGD_OP_NEGATE:
		return -a;
	case TCGD_OP_NOT:
		return a == 0;
	case TCGD_OP_ABS:
		return a < 0 ? -a : a;
	case TCGD_OP_ADD:
		return a + b;
	case TCGD_OP_SUBTRACT:
		return a - b;
	case TCGD_OP_MULTIPLY:
		return a * b;
	case TCGD_OP_DIVIDE:
		return a / b;
	case TCGD_OP_LESS:
		return a < b;
	case TCGD_OP_LESS_EQUAL:
		return a <= b;
	case TCGD_OP_GREATER:
		return a > b;
	case TCGD_OP_GREATER_EQUAL:
		return a >= b;
	case TCGD_OP_EQUAL:
		return a == b;
	case TCGD_OP_NOT_EQUAL:
		return a != b;
	case TCGD_OP_AND:
		return a != 0 && b != 0;
	default:
		return a != 0 || b != 0;
	}
}

TCGD_SHARED struct tcgd_operand tcgd_op_binary(unsigned code, struct tcgd_operand a, struct tcgd_operand b)
{
	struct tcgd_operand result = { tcgd_op_apply(code, a.value, b.value), a.known && b.known };
	if (code == TCGD_OP_REMAINDER && result.known)
		return tcgd_op_remainder(a.value, b.value);
	if (code == TCGD_OP_AND || code == TCGD_OP_OR) {
		/* One known side can settle it: false && unknown, true || unknown. */
		const bool settles = code == TCGD_OP_OR;
		if ((a.known && (a.value != 0) == settles) || (b.known && (b.value != 0) == settles)) {
			result.value = settles;
			result.known = true;
		}
	}
	return result;
}

/** Evaluate a valid, non-empty condition. `facts` is indexed by enum tcgd_source. */
TCGD_SHARED enum tcgd_truth tcgd_cond_evaluate(const struct tcgd_cond *cond, const struct tcgd_facts *facts)
{
	/* A device's stack is small. At most half of a valid condition's operations push a value. */
	double values[TCGD_COND_MAX_OPS / 2 + 1];
	uint64_t known = 0; /* a bit for each value, the top one's lowest */
	int top = 0;
	values[0] = 0;
	for (uint32_t i = 0; i < cond->count; i++) {
		const struct tcgd_op *op = &cond->ops[i];
		const int arity = tcgd_op_arity(op->code);
		const struct tcgd_operand last = { values[top], (known & 1) != 0 };
		struct tcgd_operand result = { op->number, true };
		if (top < arity || top - arity >= TCGD_COND_MAX_OPS / 2)
			return TCGD_UNKNOWN;
		if (op->code == TCGD_OP_FIELD) {
			result = tcgd_field_load(&facts[op->source], op->field);
		} else if (arity == 1) {
			result.value = tcgd_op_apply(op->code, last.value, 0);
			result.known = last.known;
		} else if (arity == 2) {
			const struct tcgd_operand first = { values[top - 1], (known & 2) != 0 };
			result = tcgd_op_binary(op->code, first, last);
		}
		top += 1 - arity;
		values[top] = result.value;
		known = known >> arity << 1 | result.known;
	}
	return !(known & 1) ? TCGD_UNKNOWN : values[top] != 0 ? TCGD_TRUE : TCGD_FALSE;
}

#endif
