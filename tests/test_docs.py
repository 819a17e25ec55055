import re
from pathlib import Path
from types import ModuleType

import uqcompare as uq

ROOT = Path(__file__).parents[1]


def test_the_readmes_example_runs_and_its_links_exist():
    readme, names = (ROOT / "README.md").read_text(), {}
    for code in re.findall(r"```python\n(.*?)```", readme, re.S):
        exec(code, names)
    assert (names["lower"] < names["p"].mean).all() and (names["p"].mean < names["upper"]).all()
    assert all((ROOT / link).exists() for link in re.findall(r"\]\(([^)#:]+)\)", readme))


def test_every_public_name_is_in_the_reference():
    page = (ROOT / "book/reference/api.md").read_text()
    names = re.findall(r" as (\w+)", (ROOT / "uqcompare/__init__.pyi").read_text())
    assert len(names) > 30
    for name in names:
        directive = (
            f"automodule:: uqcompare.{name}"
            if isinstance(getattr(uq, name), ModuleType)
            else f":: {name}"
        )
        assert re.search(rf"{directive}\b", page), name
