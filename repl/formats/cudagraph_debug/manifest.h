/* What the manifests of .tcgd-tensor and .tcgd-memory bundles share. Each object must have exactly its keys. */
#pragma once

#include "runtime/base/json.h"

enum field_type {
	TEXT,
	COUNT,
	NUMBER,
	BOOLEAN,
	OBJECT,
	ARRAY,
	TEXTS,
	DIGEST,
	DEVICE,
	PAIR,
	OR_NULL = 16
};

/** A list of them ends with a null key. */
struct field {
	const char *key;
	unsigned type;
};

bool field_has_type(const json_t *value, unsigned type);
/** `more` may be null. */
struct tcgd_error *manifest_check_fields(const json_t *object, const struct field *fields, const struct field *more);
/** Check all but the points. `own` are the fields that only this format has, or null. */
struct tcgd_error *manifest_check_run(const json_t *manifest, const char *schema, const struct field *own);
/** The same for a point. `labels` is the set of those before it, and gains its own. */
struct tcgd_error *manifest_check_point(const json_t *manifest, size_t index, const struct field *own, json_t *labels);
