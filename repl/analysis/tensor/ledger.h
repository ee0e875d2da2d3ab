/* What was paired with what, for a live run or two recordings. docs/formats.md describes the JSON. */
#pragma once

#include "runtime/base/json.h"
#include "runtime/compare/link.h"

/** Start from all zeros. */
struct ledger {
	json_int_t bases[TCGD_BASIS_COUNT], forms[TCGD_FORM_COUNT];
	json_t *rows; /* by link and names, in the order of their first pairs */
	char *loose;  /* the first probe that was counted as TCGD_LOOSE_END */
};

/** Either name may be "". Pairs that have one name and one shape are only counted. */
void ledger_add(struct ledger *ledger, const char *probe, const char *partner, struct tcgd_link link, json_int_t count);
json_t *ledger_json(const struct ledger *ledger);
/** How much was paired and how, or NULL if all was paired by name and shape. */
json_t *ledger_summary(const struct ledger *ledger);
/** Why too little was paired to call the runs alike, or NULL. */
json_t *ledger_doubt(const struct ledger *ledger);
void ledger_clear(struct ledger *ledger);
