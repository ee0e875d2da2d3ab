/* The compiler of conditions: C's operators over a digest's fields, to postfix code. */
#include <ctype.h>
#include <math.h>
#include <string.h>

#include "repl/commands/command.h"
#include "runtime/base/allocator.h"
#include "runtime/base/text.h"

#define MAX_NESTING 32

static const char *const field_names[TCGD_FIELD_COUNT] = { "nan",  "inf", "zeros", "numel", "min",  "max",    "absmax",
							   "mean", "std", "l2",    "step",  "call", "replay", "rank" };

/** The names that a condition may use. */
struct vocabulary {
	const char *const *names;
	uint32_t count;
	const char *prefixes[TCGD_SOURCE_COUNT], *help;
	bool of_memory; /* the fields are variables, and numbers may be sizes */
};

enum level {
	LEVEL_OR,
	LEVEL_AND,
	LEVEL_COMPARISON,
	LEVEL_SUM,
	LEVEL_PRODUCT,
	LEVEL_UNARY
};

/* Where one starts with another, the longer comes first. */
static const struct binary {
	const char *text;
	enum level level;
	enum tcgd_opcode code;
} binaries[] = {
	{ "||", LEVEL_OR, TCGD_OP_OR },
	{ "or", LEVEL_OR, TCGD_OP_OR },
	{ "&&", LEVEL_AND, TCGD_OP_AND },
	{ "and", LEVEL_AND, TCGD_OP_AND },
	{ "==", LEVEL_COMPARISON, TCGD_OP_EQUAL },
	{ "!=", LEVEL_COMPARISON, TCGD_OP_NOT_EQUAL },
	{ "<=", LEVEL_COMPARISON, TCGD_OP_LESS_EQUAL },
	{ ">=", LEVEL_COMPARISON, TCGD_OP_GREATER_EQUAL },
	{ "<", LEVEL_COMPARISON, TCGD_OP_LESS },
	{ ">", LEVEL_COMPARISON, TCGD_OP_GREATER },
	{ "+", LEVEL_SUM, TCGD_OP_ADD },
	{ "-", LEVEL_SUM, TCGD_OP_SUBTRACT },
	{ "*", LEVEL_PRODUCT, TCGD_OP_MULTIPLY },
	{ "/", LEVEL_PRODUCT, TCGD_OP_DIVIDE },
	{ "%", LEVEL_PRODUCT, TCGD_OP_REMAINDER },
};

struct compiler {
	const char *start, *at;
	size_t column;
	int nesting;
	struct tcgd_cond *cond;
	const struct vocabulary *vocabulary;
};

static size_t column_now(const struct compiler *compiler)
{
	return compiler->column + (size_t)(compiler->at - compiler->start);
}

static bool is_name_part(char character)
{
	return isalnum((unsigned char)character) || character == '_' || character == '.';
}

static bool is_next(struct compiler *compiler, const char *token)
{
	size_t length = strlen(token);
	while (isspace((unsigned char)*compiler->at))
		compiler->at++;
	return strncmp(compiler->at, token, length) == 0 &&
	       !(is_name_part(*token) && is_name_part(compiler->at[length]));
}

static bool take(struct compiler *compiler, const char *token)
{
	bool found = is_next(compiler, token);
	compiler->at += found ? strlen(token) : 0;
	return found;
}

static struct tcgd_error *expected(const struct compiler *compiler, const char *what)
{
	if (!*compiler->at)
		return tcgd_error_new("expected %s at column %zu, where the condition ends", what,
				      column_now(compiler));
	return tcgd_error_new("expected %s at column %zu, not '%.*s'", what, column_now(compiler),
			      (int)strcspn(compiler->at, " "), compiler->at);
}

static struct tcgd_error *emit(struct compiler *compiler, struct tcgd_op op)
{
	if (compiler->cond->count == TCGD_COND_MAX_OPS)
		return tcgd_error_new("the condition has more than %d terms and operators", TCGD_COND_MAX_OPS);
	compiler->cond->ops[compiler->cond->count++] = op;
	return NULL;
}

static struct tcgd_error *emit_growth(struct compiler *compiler, struct tcgd_op field)
{
	struct tcgd_op before = field;
	field.source = TCGD_SOURCE_NOW;
	before.source = TCGD_SOURCE_PREV;
	return emit(compiler, field) ?: emit(compiler, before) ?: emit(compiler, (struct tcgd_op){ .code = TCGD_OP_SUBTRACT });
}

static struct tcgd_error *compile_field(struct compiler *compiler)
{
	struct tcgd_op op = { .code = TCGD_OP_FIELD };
	const struct vocabulary *vocabulary = compiler->vocabulary;
	for (int source = 0; source < TCGD_SOURCE_COUNT; source++)
		if (strncmp(compiler->at, vocabulary->prefixes[source], strlen(vocabulary->prefixes[source])) == 0)
			op.source = source;
	compiler->at += strlen(vocabulary->prefixes[op.source]);
	char name[64];
	size_t length = 0;
	for (; length + 1 < sizeof(name) && is_name_part(compiler->at[length]); length++)
		name[length] = compiler->at[length];
	name[length] = '\0';
	struct tcgd_near near = { .word = name };
	for (uint32_t field = 0; field < vocabulary->count; field++) {
		if (strcmp(vocabulary->names[field], name) == 0) {
			compiler->at += length;
			op.field = vocabulary->of_memory ? 0 : field;
			op.number = vocabulary->of_memory ? field : 0;
			return vocabulary->of_memory && op.source == TCGD_SOURCE_REF ? emit_growth(compiler, op)
										     : emit(compiler, op);
		}
		tcgd_near_offer(&near, vocabulary->names[field]);
	}
	return tcgd_error_new("unknown field '%s' at column %zu%s", name, column_now(compiler),
			      near.count ? tcgd_near_hint(&near) : vocabulary->help);
}

static struct tcgd_error *compile_number(struct compiler *compiler)
{
	char *end;
	double number = (compiler->vocabulary->of_memory ? read_size : strtod)(compiler->at, &end);
	if (end == compiler->at || is_name_part(*end) || !isfinite(number))
		return expected(compiler, "a finite number");
	compiler->at = end;
	return emit(compiler, (struct tcgd_op){ .code = TCGD_OP_NUMBER, .number = number });
}

static struct tcgd_error *compile_level(struct compiler *compiler, enum level level);

static struct tcgd_error *compile_operand_of(struct compiler *compiler, enum level level, enum tcgd_opcode code)
{
	return compile_level(compiler, level) ?: emit(compiler, (struct tcgd_op){ .code = code });
}

static struct tcgd_error *compile_unary(struct compiler *compiler)
{
	if (take(compiler, "-"))
		return compile_operand_of(compiler, LEVEL_UNARY, TCGD_OP_NEGATE);
	if (take(compiler, "!"))
		return compile_operand_of(compiler, LEVEL_UNARY, TCGD_OP_NOT);
	if (take(compiler, "not")) /* as in Python, it covers a whole comparison */
		return compile_operand_of(compiler, LEVEL_COMPARISON, TCGD_OP_NOT);
	if (take(compiler, "abs"))
		return is_next(compiler, "(") ? compile_operand_of(compiler, LEVEL_UNARY, TCGD_OP_ABS)
					      : expected(compiler, "'('");
	if (take(compiler, "(")) {
		struct tcgd_error *error = compile_level(compiler, LEVEL_OR);
		return error || take(compiler, ")") ? error : expected(compiler, "')'");
	}
	if (isdigit((unsigned char)*compiler->at) || *compiler->at == '.')
		return compile_number(compiler);
	return is_name_part(*compiler->at) ? compile_field(compiler) : expected(compiler, "a field or a number");
}

static const struct binary *peek_binary(struct compiler *compiler, enum level level)
{
	for (size_t i = 0; i < TCGD_LENGTH(binaries); i++)
		if (is_next(compiler, binaries[i].text))
			return binaries[i].level == level ? &binaries[i] : NULL;
	return NULL;
}

static struct tcgd_error *compile_level(struct compiler *compiler, enum level level)
{
	if (level == LEVEL_UNARY) {
		if (++compiler->nesting > MAX_NESTING)
			return tcgd_error_new("the condition is nested more than %d deep", MAX_NESTING);
		struct tcgd_error *error = compile_unary(compiler);
		compiler->nesting--;
		return error;
	}
	struct tcgd_error *error = compile_level(compiler, level + 1);
	const struct binary *binary;
	for (int count = 0; !error && (binary = peek_binary(compiler, level)); count++) {
		/* C and Python disagree on what a < b < c means. */
		if (level == LEVEL_COMPARISON && count)
			return tcgd_error_new("comparisons do not chain (column %zu): join them with &&",
					      column_now(compiler));
		take(compiler, binary->text);
		error = compile_operand_of(compiler, level + 1, binary->code);
	}
	return error;
}

static struct tcgd_error *compile(const char *text, size_t column, struct tcgd_cond *cond,
				  const struct vocabulary *vocabulary)
{
	struct compiler compiler = { text, text, column, 0, cond, vocabulary };
	*cond = (struct tcgd_cond){ 0 };
	struct tcgd_error *error = compile_level(&compiler, LEVEL_OR);
	if (error || !*compiler.at)
		return error;
	return expected(&compiler, *compiler.at == '=' ? "'=='" : "an operator");
}

struct tcgd_error *cond_compile(const char *text, size_t column, struct tcgd_cond *cond)
{
	static const struct vocabulary digests = {
		field_names, TCGD_FIELD_COUNT, { "", "prev.", "ref." }, "; `help watch` lists the fields", false
	};
	return compile(text, column, cond, &digests);
}

struct tcgd_error *cond_compile_memory(const char *text, size_t column, struct tcgd_cond *cond)
{
	static const struct vocabulary memory = { memory_metric_names,
						  MEMORY_FACT_COUNT,
						  { "", "prev.", "growth." },
						  "; `pools --json` shows the metrics, such as allocated_bytes",
						  true };
	return compile(text, column, cond, &memory);
}
