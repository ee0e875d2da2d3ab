"""Loading a page in a real browser."""

import html
import json
import re
import shutil

import pytest

needs_browser = pytest.mark.skipif(not shutil.which("chromium"), reason="there is no chromium to load the page in")

#: The pages forbid scripts, so one that holds them in a frame asks the questions.
VIEWER = """<!DOCTYPE html>
<iframe src="{name}" style="width:1280px;height:800px;border:0"></iframe><pre id="answer"></pre>
<script>
onload = () => answer.textContent = JSON.stringify((page => {{ {script} }})(frames[0].document));
</script>
"""


def show_page(work, name, script):
    """What a function of `page`, the document, returns in a window of 1280 by 800."""
    viewer = work.write(VIEWER.format(name=name, script=script), name="viewer.html")
    flags = "--headless", "--no-sandbox", "--disable-gpu", "--allow-file-access-from-files"
    flags += "--disable-background-networking", f"--user-data-dir={work / 'browser'}", "--dump-dom"
    result = work.execute("chromium", *flags, viewer.as_uri())
    answer = re.search(r'<pre id="answer">(.+?)</pre>', result.stdout, re.DOTALL)
    assert answer, repr(result)
    return json.loads(html.unescape(answer[1]))
