"""Files of commands as people save them, through each way in."""

import pytest

RULES = ["break nonfinite café.*", 'watch "a b:out" if l2 > 1']
SCRIPT = "\n".join(["# règles", RULES[0], "", RULES[1], "info rules --json", ""])
NAME = "mes règles/rule set.txt"
FORMS = {
    "plain": SCRIPT.encode(),
    "CRLF": SCRIPT.replace("\n", "\r\n").encode(),
    "CR": SCRIPT.replace("\n", "\r").encode(),
    "a byte-order mark": SCRIPT.encode("utf-8-sig"),
    "two marked files joined": SCRIPT.replace("watch", "\ufeffwatch").encode("utf-8-sig"),
    "no last newline": SCRIPT.rstrip().encode(),
    "tabs and trailing blanks": SCRIPT.replace("\n", " \t\n\t").encode(),
}


def in_gdb(work):
    return work.gdb(f'tcgd source "{NAME}"', program=["true"])


WAYS = {
    "tcgd run": lambda work: work.tcgd("run", "-x", NAME, "-ex", "quit", "--", "true"),
    "tcgd-repl": lambda work: work.execute("tcgd-repl", "--batch", "-x", NAME),
    "standard input": lambda work: work.execute("sh", "-c", 'exec tcgd-repl <"$0"', NAME),
    "gdb": in_gdb,
}


def give(work, way, data):
    work.write("", name=NAME).write_bytes(data)
    return WAYS[way](work)


def rules(result):
    assert result.answers, repr(result)
    return [rule["rule"] for rule in result.answers[0]["rules"]]


@pytest.mark.parametrize("way", WAYS)
def test_every_form_sets_the_same_rules(work, way):
    assert {form: rules(give(work, way, data)) for form, data in FORMS.items()} == dict.fromkeys(FORMS, RULES)


@pytest.mark.parametrize("way", WAYS)
def test_utf16_is_refused(work, way):
    for encoding in "utf-16", "utf-16-le", "utf-16-be":
        result = give(work, way, SCRIPT.encode(encoding))
        assert "it is not UTF-8 text" in result.output and not result.answers
        assert result.status == 2 or way == "gdb"


def test_a_gdb_script_with_crlf(work):
    lines = [f"tcgd {line}" for line in [*RULES, "info rules --json"]]
    (work / "rules.gdb").write_bytes("\r\n".join(lines).encode())
    assert rules(work.gdb("source rules.gdb", program=["true"])) == RULES


def test_a_name_with_control_characters_leaves_json_valid(work):
    rule = "watch a\x7f\x1b\u202e"
    result = work.execute("tcgd-repl", "--batch", "-ex", rule, "-ex", "info rules --json", "-ex", "info rules")
    assert rules(result) == [rule] and not set(result.output) & set("\x7f\x1b\u202e")
