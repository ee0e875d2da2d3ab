/* A repository's releases, through the `gh` program. Answers are GitHub's own JSON. */
#pragma once

#include "repl/analysis/history/history.h"

struct github {
	const char *host, *repository;
};

/** It fails unless the environment has a token, since gh would fall back on a stored login. */
struct tcgd_error *github_open(const char *repository, struct github *github);

struct tcgd_error *github_list_releases(const struct github *github, json_t **releases);
struct tcgd_error *github_get_release(const struct github *github, int64_t id, json_t **release);
struct tcgd_error *github_create_draft(const struct github *github, const char *tag, const char *body,
				       json_t **release);

/** With those whose upload never finished, which a release's own list leaves out. */
struct tcgd_error *github_list_assets(const struct github *github, const json_t *release, json_t **assets);
/** Its text, less any line breaks at the end. The caller frees it. */
struct tcgd_error *github_download(const struct github *github, const json_t *asset, char **text);
/** `name` must need no escaping in a URL. */
struct tcgd_error *github_upload(const struct github *github, const json_t *release, const char *name, const char *text,
				 json_t **asset);
struct tcgd_error *github_delete_asset(const struct github *github, const json_t *asset);
