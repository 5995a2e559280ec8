"""The reference is written by hand, so check that it keeps up with the code."""

import inspect
import pkgutil
import re
import runpy
from pathlib import Path

import pytest
from test_docstrings import OTHERS, PUBLIC, TOP_LEVEL, section

from noisegrad import learn
from noisegrad.circuit import KINDS
from noisegrad.circuit.noise import UniformDevice
from noisegrad.study.settings import report

DOCS = Path(__file__).parents[1] / "docs"
REFERENCE = (DOCS / "reference.md").read_text("utf-8")
#: Everything in code quotes in the first column of a table.
LISTED = {
    name
    for cell in re.findall(r"^\| (.*?) \|", REFERENCE, re.MULTILINE)
    for name in re.findall(r"`(.*?)`", cell)
}
OPTION_GROUPS = [learn.Settings, learn.Design, learn.DataOptions, learn.NetworkOptions, learn.ClassOptions]
OPTIONS = {name: option for group in OPTION_GROUPS for name, option in group.options().items()}


def test_every_public_name_is_listed():
    assert {*TOP_LEVEL, *OTHERS} - LISTED == set()


def test_every_listed_name_exists():
    for name in LISTED:
        if name.startswith(("ng.", "noisegrad.")):
            assert callable(pkgutil.resolve_name(re.sub(r"^ng\.", "noisegrad:", name)))


def test_the_built_reference_shows_the_members_for_users_only():
    pytest.importorskip("mkdocs")
    hooks = runpy.run_path(str(DOCS / "reference.py"))
    for name, members in (hooks["MEMBERS_FOR_USERS"] | hooks["INTERNAL_MEMBERS"]).items():
        assert set(members) <= set(hooks["documented_members"](PUBLIC[name])), name
    built = hooks["with_docstrings"](REFERENCE)
    assert '"exact_energy"' in built and '"value_and_grad"' in built
    assert '"numbers_per_run"' not in built and '"check_bits"' not in built


def test_every_gate_and_channel_is_listed():
    assert set(KINDS) - LISTED == set()


def test_every_key_of_a_device_and_of_a_report_is_listed():
    keys = set()
    for table in (UniformDevice, report.Spec, report.Published, report.Claim, report.Note, report.Chart):
        keys.update(table.model_fields)
    assert keys - LISTED == set()


@pytest.mark.parametrize("name", OPTIONS)
def test_an_option_is_listed_with_its_defaults(name):
    option = OPTIONS[name]
    defaults = [
        f"`{option.default!r}`",
        *(f"`{value!r}` in {place}" for place, value in option.defaults.items()),
    ]
    shown = "; ".join(defaults).replace("'", '"')
    assert f"| `{name}` | {shown} |" in REFERENCE


def test_no_docstring_describes_an_argument_that_is_not_taken():
    for name, definition in PUBLIC.items():
        described = set(re.findall(r"^    (\w+):", section(inspect.getdoc(definition), "Args"), re.MULTILINE))
        if not described:
            continue
        parameters = inspect.signature(definition).parameters
        takes_any_keyword = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        assert takes_any_keyword or described <= set(parameters), name
