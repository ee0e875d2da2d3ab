"""`tcgd history sync`, with the real gh and a mock of GitHub's API."""

import json
import shutil

import pytest

from github_mock import REPOSITORY, TOKEN, GitHub
from histories import add, benchmark, figure, stored

pytestmark = pytest.mark.skipif(not shutil.which("gh"), reason="gh is not on the PATH")

MARCH, APRIL = "benchmark-history-2026-03", "benchmark-history-2026-04"
UPLOAD = "--records", "runs", "--upload"


@pytest.fixture
def github(work):
    """An empty repository, and three local runs: a and b in March, and c in April."""
    add(work, "a", benchmark(), day="2026-03-01")
    add(work, "b", {"phase": "build", "exit_code": 2}, day="2026-03-31T23:59:59")
    add(work, "c", benchmark(), day="2026-04-01")
    with GitHub() as server:
        yield server
        server.shutdown()


def sync(work, github, *options, output="site", repository=REPOSITORY, **variables):
    env = github.environment(work / "gh") | variables
    return work.tcgd("history", "sync", "--repository", repository, "--output", output, *options, env=env)


def by_month(work):
    records = stored(work)
    return {APRIL: {"c.json": records.pop("c.json")}, MARCH: records}


def test_records_go_to_monthly_drafts_and_come_back(work, github):
    result = sync(work, github, *UPLOAD, "--json", GH_DEBUG="api", CLICOLOR_FORCE=1, GH_FORCE_TTY=1).expect("clean")
    assert result.answers[0]["uploaded"] == ["a", "b", "c"] and TOKEN not in result.output
    assert github.files() == by_month(work)
    assert [release["draft"] for release in github.releases.values()] == [True, True]
    assert stored(work, "site") == stored(work)

    github.requests.clear()
    sync(work, github, *UPLOAD).expect("clean")
    assert not github.writes and not [request for request in github.requests if "/assets/" in request]

    assert "Found 3 records and uploaded 0, in 2 archives" in sync(work, github, output="fresh").stdout
    assert stored(work, "fresh") == stored(work)
    assert (work / "fresh/index.html").read_text() == (work / "site/index.html").read_text()


def test_without_upload_nothing_is_written_to_github(work, github):
    sync(work, github, "--records", "runs").expect("clean")
    assert not github.writes and len(json.loads((work / "site/index.json").read_text())["runs"]) == 3


@pytest.mark.parametrize("fault, deletions", [("broken", 1), ("unanswered", 0)])
def test_a_partial_upload_can_be_retried(work, github, fault, deletions):
    github.faults["b.json"] = fault
    result = sync(work, github, *UPLOAD).expect("error")
    assert "uploading the run b" in result.stderr and "Bad Gateway (HTTP 502)" in result.stderr
    sync(work, github, output="meanwhile").expect("clean")
    assert sorted(stored(work, "meanwhile")) == ["a.json", "b.json"][: 2 - deletions]
    sync(work, github, *UPLOAD).expect("clean")
    assert github.files() == by_month(work) and len(github.releases) == 2
    assert sum(request.startswith("DELETE") for request in github.writes) == deletions


def test_an_upload_is_read_back(work, github):
    github.faults["a.json"] = "garbled"
    assert f"reading it back from {MARCH}: its checksum is wrong" in sync(work, github, *UPLOAD).expect("error").stderr
    assert f"{MARCH}: a.json: its checksum is wrong" in sync(work, github, *UPLOAD).expect("error").stderr


def test_a_published_archive_is_read_but_not_added_to(work, github):
    github.faults["a.json"] = "published"
    for _ in range(2):
        assert "has been published: b\n" in sync(work, github, *UPLOAD).expect("error").stderr
        assert {tag: list(files) for tag, files in github.files().items()} == {MARCH: ["a.json"], APRIL: ["c.json"]}
    assert stored(work, "site") == stored(work)
    sync(work, github, output="fresh").expect("clean")
    assert sorted(stored(work, "fresh")) == ["a.json", "c.json"]


def test_other_content_under_an_id_stops_everything(work, github):
    add(work, "c", benchmark(figure(2.0)), history="theirs")
    github.add_asset(github.add_release(MARCH, draft=True), "c.json", stored(work, "theirs")["c.json"])
    assert f"the run c is in {REPOSITORY} already" in sync(work, github, *UPLOAD).expect("error").stderr
    assert "differs in its results" in sync(work, github, output="runs").expect("error").stderr
    assert not github.writes and not stored(work, "site")


def test_a_run_that_is_archived_again_in_another_month_is_not_uploaded_again(work, github):
    add(work, "c", benchmark(), day="2026-03-30", history="theirs")
    github.add_asset(github.add_release(MARCH, draft=True), "c.json", stored(work, "theirs")["c.json"])
    assert sync(work, github, *UPLOAD, "--json").expect("clean").answers[0]["uploaded"] == ["a", "b"]
    assert stored(work, "site")["c.json"] == stored(work, "theirs")["c.json"]


def test_long_lists_twin_drafts_and_strangers(work, github):
    first, twin = github.add_release("untagged-1f", name=MARCH, draft=True), github.add_release(MARCH, draft=True)
    for number in range(100):
        github.add_asset(github.add_release(f"v1.{number}"), "schema.json", b"{}")
        github.add_asset(twin, f"{number}.txt", b"")
    del github.add_asset(twin, "a.json", stored(work)["a.json"])["digest"]
    assert sync(work, github, *UPLOAD, "--json").expect("clean").answers[0]["uploaded"] == ["b", "c"]
    assert [asset["name"] for asset in github.assets_of(first)] == ["b.json"]


def test_an_asset_cannot_choose_where_it_is_written(work, github):
    github.add_asset(github.add_release(MARCH), "../a.json", stored(work)["a.json"])
    assert "under another name" in sync(work, github).expect("error").stderr
    assert [path.name for path in (work / "site").rglob("*")] == ["records"]


def test_the_token_is_not_sent_to_another_host(work, github):
    github.add_release(MARCH, draft=True, upload_url="http://uploads.github.localhost.localhost/{?name}")
    assert "upload_url is not on github.localhost" in sync(work, github, *UPLOAD).expect("error").stderr
    assert not github.writes


def test_the_token_comes_only_from_the_environment(work, github):
    work.write(f"github.localhost:\n  oauth_token: {TOKEN}\n", name="gh/hosts.yml")
    assert "set GH_TOKEN" in sync(work, github, GH_TOKEN=None).expect("error").stderr
    assert "set GH_ENTERPRISE_TOKEN" in sync(work, github, GH_HOST="enterprise.localhost").expect("error").stderr
    assert not github.requests
    (work / "gh/hosts.yml").unlink()
    assert "Bad credentials (HTTP 401)" in sync(work, github, GH_TOKEN="another").expect("error").stderr
    sync(work, github, GH_TOKEN=None, GITHUB_TOKEN=TOKEN).expect("clean")


def test_mistakes_are_explained(work, github):
    for repository in "REPO", "OWNER/..", "OWNER/REPO/x", "{owner}/{repo}", "-X/REPO":
        assert "must be OWNER/REPO" in sync(work, github, repository=repository).expect("error").stderr
    assert "--upload needs --records" in sync(work, github, "--upload").expect("error").stderr
    assert "absent is not a history" in sync(work, github, "--records", "absent").expect("error").stderr
    (work / "bin").mkdir()
    for program in "tcgd", "env":
        (work / "bin" / program).symlink_to(shutil.which(program))
    assert "cannot find gh" in sync(work, github, PATH=work / "bin").expect("error").stderr
    assert not github.requests
    assert "Not Found (HTTP 404)" in sync(work, github, repository="OWNER/OTHER").expect("error").stderr
