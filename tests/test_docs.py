import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code_runs_from_top_to_bottom(page, run_script):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert run_script("\n".join([*blocks, "print('done')"])).endswith("done\n")
