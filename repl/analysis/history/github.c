#include "repl/analysis/history/github.h"

#include <fnmatch.h>
#include <string.h>

#include "repl/target/helper.h"
#include "runtime/base/text.h"

#define SECONDS 120
#define PAGE_SIZE 100
#define MAX_PAGES 1000
#define ENDPOINT_SIZE 1024
#define NOT_FOUND 127
/** The host that gh keeps for development, and reaches without TLS. */
#define LOCAL_HOST "github.localhost"

struct request {
	const char *method; /* GET if null */
	const char *header; /* or null */
	const char *body;   /* JSON, or null */
	char endpoint[ENDPOINT_SIZE];
};

static const char *variable(const char *name)
{
	const char *value = getenv(name);
	return value && *value ? value : NULL;
}

struct tcgd_error *github_open(const char *repository, struct github *github)
{
	*github = (struct github){ variable("GH_HOST") ?: "github.com", repository };
	if (!text_has_form(repository, "[A-Za-z0-9][A-Za-z0-9_-]{0,99}/[A-Za-z0-9._-]{1,100}") ||
	    text_has_form(repository, ".*/\\.\\.?"))
		return tcgd_error_new("the repository must be OWNER/REPO, not '%s'", repository);
	if (strcasecmp(github->host, "github.com") == 0 || strcasecmp(github->host, LOCAL_HOST) == 0 ||
	    fnmatch("*.ghe.com", github->host, FNM_CASEFOLD) == 0)
		return variable("GH_TOKEN") || variable("GITHUB_TOKEN")
			       ? NULL
			       : tcgd_error_new(
					 "set GH_TOKEN or GITHUB_TOKEN: the token comes only from the environment");
	return variable("GH_ENTERPRISE_TOKEN") || variable("GITHUB_ENTERPRISE_TOKEN")
		       ? NULL
		       : tcgd_error_new("set GH_ENTERPRISE_TOKEN for %s: the token comes only from the environment",
					github->host);
}

/** gh prints the server's answer, and then its own complaint. */
static const char *complaint(const struct outcome *outcome)
{
	const char *last = outcome_last_line(outcome);
	for (const char *at = outcome->output; (at = strstr(at, "gh: ")); at++)
		last = at;
	return last;
}

static struct tcgd_error *call(const struct github *github, const struct request *request, char **answer)
{
	const char *method = request->method ? request->method : "GET";
	/* Those variables would mix logs or colours into the answer. */
	const char *argv[] = { "env",
			       "-uGH_DEBUG",
			       "-uDEBUG",
			       "-uGH_FORCE_TTY",
			       "-uCLICOLOR_FORCE",
			       "GH_NO_UPDATE_NOTIFIER=1",
			       "gh",
			       "api",
			       request->endpoint,
			       "--hostname",
			       github->host,
			       "--method",
			       method,
			       "--header",
			       request->header ?: "Content-Type: application/json",
			       request->body ? "--input=/dev/fd/3" : NULL,
			       NULL };
	AUTO_OUTCOME outcome = { 0 };
	struct tcgd_error *error = helper_run((char *const *)argv, request->body ?: "", SECONDS, &outcome);
	if (error)
		return error;
	if (outcome.status == NOT_FOUND)
		return tcgd_error_new("cannot find gh, GitHub's program, on the PATH; on Debian, install gh");
	if (outcome.status == HELPER_TIMED_OUT)
		return tcgd_error_new("%s %s: no answer in %d seconds", method, request->endpoint, SECONDS);
	if (outcome.status)
		return tcgd_error_new("%s %s: %.300s", method, request->endpoint, complaint(&outcome));
	*answer = outcome.output;
	outcome.output = NULL;
	return NULL;
}

static struct tcgd_error *ask(const struct github *github, const struct request *request, json_type type,
			      json_t **answer)
{
	TCGD_AUTO_FREE char *text = NULL;
	struct tcgd_error *error = call(github, request, &text);
	if (error)
		return error;
	json_auto_t *json = json_loads(text, JSON_ALLOW_NUL, NULL);
	if (!json || json_typeof(json) != type)
		return tcgd_error_new("%s: the answer is not what GitHub gives: %.100s", request->endpoint, text);
	*answer = json_incref(json);
	return NULL;
}

/** Point a request at a path in the repository. */
TCGD_PRINTF(3) static void aim(struct request *request, const struct github *github, const char *rest, ...)
{
	va_list arguments;
	int length = snprintf(request->endpoint, ENDPOINT_SIZE, "repos/%s/", github->repository);
	va_start(arguments, rest);
	vsnprintf(request->endpoint + length, ENDPOINT_SIZE - (size_t)length, rest, arguments);
	va_end(arguments);
}

static intmax_t id_of(const json_t *object)
{
	return tcgd_json_get_int(object, "id");
}

/** `gh api --paginate` joins pages in a way that depends on its version. */
static struct tcgd_error *list(const struct github *github, const char *what, json_t **items)
{
	*items = json_array();
	for (int number = 1; number <= MAX_PAGES; number++) {
		struct request request = { 0 };
		json_auto_t *page = NULL;
		aim(&request, github, "%s?per_page=%d&page=%d", what, PAGE_SIZE, number);
		struct tcgd_error *error = ask(github, &request, JSON_ARRAY, &page);
		if (error)
			return error;
		json_array_extend(*items, page);
		if (json_array_size(page) < PAGE_SIZE)
			return NULL;
	}
	return tcgd_error_new("the list of %s has more than %d pages", what, MAX_PAGES);
}

struct tcgd_error *github_list_releases(const struct github *github, json_t **releases)
{
	return list(github, "releases", releases);
}

struct tcgd_error *github_get_release(const struct github *github, int64_t id, json_t **release)
{
	struct request request = { 0 };
	aim(&request, github, "releases/%jd", (intmax_t)id);
	return ask(github, &request, JSON_OBJECT, release);
}

struct tcgd_error *github_create_draft(const struct github *github, const char *tag, const char *body, json_t **release)
{
	json_auto_t *fields = json_pack("{ss ss ss sb}", "tag_name", tag, "name", tag, "body", body, "draft", true);
	TCGD_AUTO_FREE char *text = json_dumps(fields, JSON_COMPACT);
	struct request request = { .method = "POST", .body = text };
	aim(&request, github, "releases");
	return ask(github, &request, JSON_OBJECT, release);
}

struct tcgd_error *github_list_assets(const struct github *github, const json_t *release, json_t **assets)
{
	char what[64];
	snprintf(what, sizeof(what), "releases/%jd/assets", id_of(release));
	return list(github, what, assets);
}

struct tcgd_error *github_download(const struct github *github, const json_t *asset, char **text)
{
	struct request request = { .header = "Accept: application/octet-stream" };
	aim(&request, github, "releases/assets/%jd", id_of(asset));
	return call(github, &request, text);
}

/** gh sends the token along, so it must not be sent to another host. */
static bool is_own_address(const struct github *github, const char *url)
{
	const char *scheme = strcasecmp(github->host, LOCAL_HOST) == 0 ? "http://" : "https://";
	if (strncmp(url, scheme, strlen(scheme)) != 0)
		return false;
	url += strlen(scheme);
	url += strncmp(url, "uploads.", strlen("uploads.")) == 0 ? strlen("uploads.") : 0;
	return strncasecmp(url, github->host, strlen(github->host)) == 0 && url[strlen(github->host)] == '/';
}

struct tcgd_error *github_upload(const struct github *github, const json_t *release, const char *name, const char *text,
				 json_t **asset)
{
	const char *url = tcgd_json_get_text(release, "upload_url");
	struct request request = { .method = "POST", .body = text };
	int length = snprintf(request.endpoint, ENDPOINT_SIZE, "%.*s?name=%s", (int)strcspn(url, "{"), url, name);
	if (!is_own_address(github, url) || length >= ENDPOINT_SIZE)
		return tcgd_error_new("the release's upload_url is not on %s: %.200s", github->host, url);
	return ask(github, &request, JSON_OBJECT, asset);
}

struct tcgd_error *github_delete_asset(const struct github *github, const json_t *asset)
{
	TCGD_AUTO_FREE char *answer = NULL;
	struct request request = { .method = "DELETE" };
	aim(&request, github, "releases/assets/%jd", id_of(asset));
	return call(github, &request, &answer);
}
