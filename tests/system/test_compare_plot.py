"""The plot of error by layer on a comparison's page."""

import math
import re

import numpy as np
import pytest

from browser import needs_browser, show_page
from harness import PRELUDE

pytestmark = pytest.mark.fork_server

#: `train.py DTYPE [LAYER]` trains for two steps. In the second, that layer's activation is another.
DEEP = """
model = nn.Sequential(*(nn.Sequential(nn.Linear(32, 32), nn.Tanh(), nn.LayerNorm(32)) for _ in range(8)))
optimizer = torch.optim.Adam(model.parameters(), 1e-4)
for step in range(2):
    if step and sys.argv[2:]:
        model[int(sys.argv[2])][1].forward = torch.relu
    with torch.autocast("cpu", enabled=sys.argv[1] == "bfloat16"):
        loss = model(torch.randn(16, 32)).float().sub(torch.randn(16, 32)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""

LOOK = """
    const plot = page.querySelector("figure"), box = name => plot.querySelector(name).getBoundingClientRect();
    const middle = rectangle => [rectangle.x + rectangle.width / 2, rectangle.y + rectangle.height / 2];
    const under = page.elementsFromPoint(...middle(box(".mark circle")));
    const texts = [...plot.querySelectorAll("text")].map(text => text.getBoundingClientRect());
    const meet = (a, b) => a != b && a.left < b.right && b.left < a.right
        && a.top + 2 < b.bottom && b.top + 2 < a.bottom;
    return {
        id: plot.id, bottom: plot.getBoundingClientRect().bottom, caption: plot.querySelector("figcaption").textContent,
        mark: plot.querySelector(".mark text").textContent, tip: under[0].textContent,
        in_band: under.some(element => element.id == "band"), overlaps: texts.some(a => texts.some(b => meet(a, b))),
        tallest: middle([...plot.querySelectorAll("#own path")].map(bar => bar.getBoundingClientRect())
            .sort((a, b) => b.height - a.height)[0])[0] - middle(box(".mark circle"))[0],
    };
"""


@pytest.fixture(scope="module")
def runs(module_work):
    module_work.write(PRELUDE, DEEP)
    for name, args in {"full": ["float32"], "half": ["bfloat16"], "fault": ["bfloat16", "5"]}.items():
        module_work.run(f"record {name}.tcgd --full", args=args).expect("clean")
    return module_work


def tips(page):
    """The error that has built up, and the band if there is one, by probe."""
    found = re.findall(r"<title>([^<]*): built up ([^,;<]*)(?:, rounding explains ([^;<]*))?", page.read_text())
    return {probe: (float(error), float(band or "nan")) for probe, error, band in found}


@needs_browser
def test_the_page_opens_with_the_fault_above_the_band(runs, work):
    runs.tcgd("compare", "full.tcgd", "fault.tcgd", "--rounding", "--html", work / "page.html").expect("stopped")
    seen = show_page(work, "page.html", LOOK)
    assert seen["id"] == "plot" and seen["bottom"] < 800 and seen["caption"].endswith("in step 1")
    assert seen["mark"] == "first divergence: 5.1:out" and seen["tip"].startswith("5.1:out: built up")
    assert not seen["in_band"] and not seen["overlaps"] and abs(seen["tallest"]) < 1


@pytest.mark.parametrize("option", ["--rounding", "--promote"])
def test_rounding_lies_within_the_band_whatever_the_tolerance(runs, work, option):
    answer = runs.query("compare", "full.tcgd", "half.tcgd", option, "--html", work / "page.html")
    outputs = {probe: tip for probe, tip in tips(work / "page.html").items() if re.match(r"\d.*:out", probe)}
    assert len(outputs) == 24 and all(0 < error < band for error, band in outputs.values())
    assert "profile" not in answer and (answer["jump"] or {}).get("phase") != "optimizer"


def test_the_scale_is_logarithmic_and_no_peak_is_lost(work):
    errors = [1e-6] * 3000
    errors[1000], errors[2001] = 1e-4, 1e-2
    np.savez(work / "was.npz", **{f"h.{i}": np.ones(1) for i in range(len(errors))})
    np.savez(work / "now.npz", **{f"h.{i}": np.ones(1) + error for i, error in enumerate(errors)})
    work.tcgd("compare", "was.npz", "now.npz", "--rel-l2", "1", "--html", "page.html").expect("clean")
    drawn = tips(work / "page.html")
    assert len(drawn) < 500 and drawn["h.2001"][0] == 0.01 and math.isnan(drawn["h.2001"][1])
    top, middle, bottom = sorted({float(y) for y in re.findall(r'cy="([\d.]+)"', (work / "page.html").read_text())})
    assert middle - top == pytest.approx(bottom - middle, abs=0.2)


def test_equal_runs_have_no_plot(runs, work):
    runs.tcgd("compare", "full.tcgd", "full.tcgd", "--html", work / "page.html").expect("clean")
    assert re.findall(r'<figure id="(\w+)"', (work / "page.html").read_text()) == ["map"]
