#include "runtime/compare/link.h"

const char *const tcgd_basis_names[TCGD_BASIS_COUNT] = { "name",     "value",       "statistics",
							 "place",    "only-in-run", "only-in-reference",
							 "loose-end" };
const char *const tcgd_form_names[TCGD_FORM_COUNT] = { "same",   "reshaped", "transposed", "fused",
						       "padded", "part",     "sum" };

bool tcgd_link_is_plain(struct tcgd_link link)
{
	return link.basis == TCGD_BY_NAME && link.form == TCGD_FORM_SAME;
}
