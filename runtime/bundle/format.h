/* The bytes of a .tcgd bundle, as docs/formats.md specifies them. Only runtime/bundle includes this. */
#pragma once

#include <assert.h>

#include "runtime/bundle/bundle.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "bundles are little-endian, and are read as structures");

#define FORMAT_NAME "tcgd-bundle"
#define FORMAT_VERSION 1
#define MANIFEST_FILE "manifest.json"
#define CHECKSUM_KEY "checksum"
#define MANIFEST_DRAFT MANIFEST_FILE ".tmp"
#define PART_DRAFT ".new-"
#define LOG_FILE "log"
#define BLOB_FOLDER "blobs"
#define MAX_PAYLOAD (16 << 20)
#define MAX_MANIFEST (1 << 20)

/** A record is a frame, its payload, and the payload's checksum. The frame's own checksum guards the size. */
struct frame {
	uint32_t size;
	uint32_t kind;
	uint32_t check;
};

struct stored_probe {
	uint32_t id;
	uint32_t excluded;
	/* the name follows */
};

struct stored_observation {
	uint64_t sequence;
	int64_t step, replay;
	uint32_t probe;
	int32_t call;
	uint8_t phase, dtype, ndim, has_blob;
	int32_t sketch_exponent;
	struct tcgd_summary summary;
	/* then the sizes, the sketch as float32 if it is among the parts, and the blob's hash if there is one */
};

/** It follows all of that, in an observation that has TCGD_OBSERVED_IN_CONTEXT. */
struct stored_context {
	uint32_t flags;
	int32_t caller;
	uint32_t shard;
};

static_assert(sizeof(struct stored_observation) == 184, "the layout is fixed by the format");

#define MAX_OBSERVATION                                                                                                \
	(sizeof(struct stored_observation) + sizeof(int64_t) * TCGD_MAX_DIMS + sizeof(float) * TCGD_SKETCH_SIZE +      \
	 sizeof(struct tcgd_blob_id) + sizeof(struct stored_context))

/** Checksums are seeded with the frame's place in the log, so that a moved or missing record is damage too. */
uint32_t tcgd_frame_check(const struct frame *frame, uint64_t offset);
uint64_t tcgd_payload_check(const void *payload, size_t size, uint64_t offset);

/** @return How many bytes of `out`, which holds MAX_OBSERVATION, were used. */
size_t tcgd_observation_encode(const struct tcgd_observation *observation, unsigned char *out);
bool tcgd_observation_decode(const unsigned char *payload, size_t size, struct tcgd_observation *out);

/** Open a regular file of a bundle without following a link. @return -1 with errno set on failure. */
int tcgd_bundle_open_file(int folder, const char *name, int flags);
/** Why a member of a bundle has just failed to open. `shown` is its name for people. */
struct tcgd_error *tcgd_bundle_open_error(int folder, const char *name, const char *shown);
/** Put a bundle's or a part's path in front of an error, and call that damaged unless the machine is at fault. */
struct tcgd_error *tcgd_bundle_blame(struct tcgd_error *error, const char *path);
struct tcgd_error *tcgd_bundle_open_folder(const char *bundle, const char *part, int *fd);
/** Write a manifest with its checksum, all at once. */
struct tcgd_error *tcgd_manifest_write(int folder, const json_t *manifest);
struct tcgd_error *tcgd_manifest_read(int folder, json_t **manifest);
/** A checksum that no reformatting changes. It leaves out the key that holds it. */
json_t *tcgd_manifest_checksum(const json_t *manifest);
/** Check the checksum of a manifest that has been read, and take it out. */
struct tcgd_error *tcgd_manifest_verify(json_t *manifest);
/** Store a tensor's elements in logical order, unless an equal blob is there. */
struct tcgd_error *tcgd_blob_write(int part, const struct tcgd_view *view, struct tcgd_blob_id *id);
/** Open a blob that must have this size. Its contents are not checked. */
struct tcgd_error *tcgd_blob_open(int part, const struct tcgd_blob_id *id, size_t size, int *file);
struct tcgd_error *tcgd_blob_read(int part, const struct tcgd_blob_id *id, size_t size, void **data);
