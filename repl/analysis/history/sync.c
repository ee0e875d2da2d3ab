/*
 * A history in GitHub's releases: an archive for each month, with an asset for each record. Everything is read and
 * checked before anything is written, and each write stands by itself, so a sync that was cut off can be run again.
 */
#include <fnmatch.h>
#include <string.h>

#include "repl/analysis/history/github.h"
#include "repl/formats/sha256.h"

#define TAG_PREFIX "benchmark-history-"
#define TAG_SIZE sizeof(TAG_PREFIX "2026-01")
#define DESCRIPTION "Records of `tcgd history`. Publishing this release closes it to further records."

struct sync {
	const struct sync_request *request;
	struct github github;
	json_t *offered, *kept, *remote; /* sets of records: of --records, of the output, and in the archives */
	json_t *archives;                /* by tag, the release that takes the month's records */
	json_t *stubs;                   /* assets whose upload broke off, each with its `release` */
	json_t *uploaded, *refused;      /* run IDs */
};

static void sync_clear(struct sync *sync)
{
	json_t *parts[] = { sync->offered, sync->kept,     sync->remote, sync->archives,
			    sync->stubs,   sync->uploaded, sync->refused };
	for (size_t i = 0; i < TCGD_LENGTH(parts); i++)
		json_decref(parts[i]);
}

/** NULL for any other release. A draft that is edited on GitHub can lose its tag, but keeps its name. */
static const char *tag_of(const json_t *release)
{
	static const char form[] = TAG_PREFIX "[0-9]{4}-(0[1-9]|1[0-2])";
	const char *tag = tcgd_json_get_text(release, "tag_name"), *name = tcgd_json_get_text(release, "name");
	return text_has_form(tag, form) ? tag : text_has_form(name, form) ? name : NULL;
}

/** The record in a set that is this very asset, by the digest that GitHub gives; or NULL. It saves a request. */
static json_t *find_copy(const json_t *records, const json_t *asset)
{
	const char *name = tcgd_json_get_text(asset, "name");
	json_t *record = json_object_getn(records, name, strlen(name) - strlen(".json"));
	TCGD_AUTO_FREE char *text = record ? record_text(record) : NULL;
	char digest[sizeof("sha256:") + SHA256_TEXT_SIZE] = "sha256:";
	if (text)
		sha256_text(text, strlen(text), digest + strlen(digest));
	return text && tcgd_json_is(asset, "digest", digest) ? record : NULL;
}

static struct tcgd_error *download(const struct sync *sync, const json_t *asset, json_t **record)
{
	TCGD_AUTO_FREE char *text = NULL;
	if (tcgd_json_get_int(asset, "size") > MAX_RECORD)
		return tcgd_error_new("it is too large to be a record");
	return github_download(&sync->github, asset, &text)
		       ?: record_parse(text, strlen(text), tcgd_json_get_text(asset, "name"), record);
}

static struct tcgd_error *read_asset(const struct sync *sync, const json_t *asset)
{
	json_auto_t *record = json_incref(find_copy(sync->kept, asset) ?: find_copy(sync->offered, asset));
	struct tcgd_error *error = record ? NULL : download(sync, asset, &record);
	if (error)
		return error;
	const json_t *twin = json_object_get(sync->remote, tcgd_json_get_text(record, "run_id"));
	if (twin)
		return record_check_same(twin, record, "another archive");
	json_object_set(sync->remote, tcgd_json_get_text(record, "run_id"), record);
	return NULL;
}

static struct tcgd_error *read_archive(const struct sync *sync, json_t *release)
{
	json_auto_t *assets = NULL;
	struct tcgd_error *error = github_list_assets(&sync->github, release, &assets);
	for (size_t i = 0; !error && i < json_array_size(assets); i++) {
		json_t *asset = json_array_get(assets, i);
		const char *name = tcgd_json_get_text(asset, "name");
		if (fnmatch("*.json", name, 0) != 0)
			continue;
		if (tcgd_json_is(asset, "state", "uploaded")) {
			error = read_asset(sync, asset);
		} else {
			json_object_set(asset, "release", json_object_get(release, "id"));
			json_array_append(sync->stubs, asset);
		}
		if (error)
			return tcgd_error_wrap(error, "%s", name);
	}
	return error;
}

/** Two syncs at once can each make a draft of one name. A published one closes the month; else the oldest is used. */
static bool takes_precedence(const json_t *release, const json_t *other)
{
	bool draft = tcgd_json_get_bool(release, "draft");
	if (!other || draft != tcgd_json_get_bool(other, "draft"))
		return !other || !draft;
	return tcgd_json_get_int(release, "id") < tcgd_json_get_int(other, "id");
}

static struct tcgd_error *read_archives(const struct sync *sync)
{
	json_auto_t *releases = NULL;
	struct tcgd_error *error = github_list_releases(&sync->github, &releases);
	for (size_t i = 0; !error && i < json_array_size(releases); i++) {
		json_t *release = json_array_get(releases, i);
		const char *tag = tag_of(release);
		if (!tag)
			continue;
		if ((error = read_archive(sync, release)))
			return tcgd_error_wrap(error, "%s", tag);
		if (takes_precedence(release, json_object_get(sync->archives, tag)))
			json_object_set(sync->archives, tag, release);
	}
	return error;
}

static struct tcgd_error *check_agreement(const json_t *kept, json_t *offered, const char *where)
{
	FOR_EACH_MEMBER(run_id, record, offered) {
		const json_t *twin = json_object_get(kept, run_id);
		struct tcgd_error *error = twin ? record_check_same(twin, record, where) : NULL;
		if (error)
			return error;
	}
	return NULL;
}

/** The month's archive as it is now, since someone may have published it meanwhile. It is made if need be. */
static struct tcgd_error *open_archive(const struct sync *sync, const char *tag, json_t **release)
{
	const json_t *known = json_object_get(sync->archives, tag);
	struct tcgd_error *error = known ? github_get_release(&sync->github, tcgd_json_get_int(known, "id"), release)
					 : github_create_draft(&sync->github, tag, DESCRIPTION, release);
	if (!error)
		json_object_set(sync->archives, tag, *release);
	return error;
}

/** An upload that broke off leaves an asset that has no content, but holds on to its name. */
static struct tcgd_error *remove_stub(const struct sync *sync, const json_t *release, const char *name)
{
	FOR_EACH_ITEM(i, stub, sync->stubs)
		if (tcgd_json_is(stub, "name", name) &&
		    tcgd_json_get_int(stub, "release") == tcgd_json_get_int(release, "id"))
			return github_delete_asset(&sync->github, stub);
	return NULL;
}

static struct tcgd_error *upload(const struct sync *sync, json_t *record)
{
	char tag[TAG_SIZE], name[NAME_MAX + 1];
	snprintf(tag, sizeof(tag), TAG_PREFIX "%.7s", tcgd_json_get_text(record, "time"));
	json_t *run_id = json_object_get(record, "run_id");
	json_auto_t *release = NULL, *asset = NULL, *copy = NULL;
	TCGD_AUTO_FREE char *text = record_text(record);
	struct tcgd_error *error = open_archive(sync, tag, &release);
	if (error)
		return error;
	if (!tcgd_json_get_bool(release, "draft")) {
		json_array_append(sync->refused, run_id);
		return NULL;
	}
	if ((error = remove_stub(sync, release, record_name(record, name))) ||
	    (error = github_upload(&sync->github, release, name, text, &asset)))
		return error;
	if ((error = download(sync, asset, &copy)))
		return tcgd_error_wrap(error, "reading it back from %s", tag);
	if (!json_equal(copy, record))
		return tcgd_error_new("reading it back from %s gave another record", tag);
	json_array_append(sync->uploaded, run_id);
	return NULL;
}

static struct tcgd_error *upload_new(const struct sync *sync)
{
	FOR_EACH_MEMBER(run_id, record, sync->offered) {
		struct tcgd_error *error = json_object_get(sync->remote, run_id) ? NULL : upload(sync, record);
		if (error)
			return tcgd_error_wrap(error, "uploading the run %s (it is safe to sync again)", run_id);
	}
	return NULL;
}

static struct tcgd_error *keep_new(const struct sync *sync, json_t *records)
{
	FOR_EACH_MEMBER(run_id, record, records) {
		bool added;
		struct tcgd_error *error =
			json_object_get(sync->kept, run_id) ? NULL : store_add(sync->request->output, record, &added);
		if (error)
			return error;
		json_object_set(sync->kept, run_id, record);
	}
	return NULL;
}

static struct tcgd_error *read_and_check(struct sync *sync)
{
	const struct sync_request *request = sync->request;
	struct tcgd_error *error;
	if ((error = github_open(request->repository, &sync->github)) ||
	    (request->records && (error = store_load(request->records, &sync->offered))) ||
	    (error = store_create(request->output)) || (error = store_load(request->output, &sync->kept)) ||
	    (error = check_agreement(sync->kept, sync->offered, request->output)) || (error = read_archives(sync)) ||
	    (error = check_agreement(sync->remote, sync->offered, request->repository)))
		return error;
	return check_agreement(sync->kept, sync->remote, request->output);
}

struct tcgd_error *history_sync(const struct sync_request *request, json_t **summary)
{
	TCGD_CLEANUP(sync_clear)
	struct sync sync = { .request = request,
			     .remote = json_object(),
			     .archives = json_object(),
			     .stubs = json_array(),
			     .uploaded = json_array(),
			     .refused = json_array() };
	struct tcgd_error *error;
	if ((error = read_and_check(&sync)) || (request->upload && (error = upload_new(&sync))) ||
	    (error = keep_new(&sync, sync.remote)) || (error = keep_new(&sync, sync.offered)))
		return error;
	*summary = json_pack("{sI sI sO sO}", "archives", (json_int_t)json_object_size(sync.archives), "found",
			     (json_int_t)json_object_size(sync.remote), "uploaded", sync.uploaded, "refused",
			     sync.refused);
	return NULL;
}
