"""MkDocs hooks: bring in the files outside docs/, and have mkdocstrings document each name in the reference."""

import inspect
import json
import pkgutil
import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).parents[1]
#: A public name in the first column of one of the reference's tables.
LISTED_NAME = re.compile(r"^\| `((?:ng|noisegrad)\.[\w.]+)` \|", re.MULTILINE)

_OF_ANY_TASK = ["maximize", "metric", "metrics", "references"]
#: Most public members of these classes serve the training loop, the engine or PennyLane. Users need only these.
MEMBERS_FOR_USERS = {
    "ng.StatePreparation": [*_OF_ANY_TASK, "model"],
    "ng.GroundState": [*_OF_ANY_TASK, "model", "exact_energy"],
    "ng.Classification": [*_OF_ANY_TASK, "baseline", "split", "split_note"],
    "ng.Regression": [*_OF_ANY_TASK, "baseline", "split", "split_note"],
    "ng.CustomTask": _OF_ANY_TASK,
    "ng.Bit": [],
    "ng.Trajectories": [],
    "ng.MPS": [],
    "ng.MPO": [],
    "ng.PauliPropagation": [],
    "noisegrad.interop.pennylane.MixedDevice": ["estimate"],
}
#: The few members of the other classes that are public only so that another layer can call them.
INTERNAL_MEMBERS = {
    "ng.Circuit": {"check_bits", "check_symbols"},
    "ng.Model": {"along", "derive", "exact_at_once", "seconds_for"},
    "ng.Sampled": {"check_input_gradient"},
    "noisegrad.torch.QuantumLayer": {"extra_repr"},
}


def on_files(files, config):
    """The README is the first page, and what the pages link to outside docs/ comes along."""
    readme = (
        (ROOT / "README.md")
        .read_text("utf-8")
        .replace("](docs/", "](")
        .replace("[examples/](examples)", "examples/")
    )
    files.append(File.generated(config, "index.md", content=readme))
    examples = [path for path in ROOT.glob("examples/**/*.*") if "__pycache__" not in path.parts]
    for path in [*examples, ROOT / "LICENSE", ROOT / "CITATION.cff"]:
        name = path.relative_to(ROOT).as_posix()
        files.append(
            File.generated(config, name, abs_src_path=str(path), inclusion=InclusionLevel.NOT_IN_NAV)
        )
    return files


def on_page_markdown(markdown, page, **_):
    """Adapt a page, which is written to be read in the repository, to the site."""
    if page.file.src_uri == "reference.md":
        return with_docstrings(markdown)
    # In the site, examples/ and the licence lie beside the pages, and not one folder above them.
    above_docs = "../" * len(Path(page.file.src_uri).parts)
    return markdown.replace(f"]({above_docs}", f"]({above_docs.removeprefix('../')}")


def on_page_content(html, page, **_):
    """Head each docstring with the name that users import. This theme ignores the option `heading` for classes."""
    if page.file.src_uri == "reference.md":
        for name in LISTED_NAME.findall(page.file.content_string):
            heading = rf'(<h3 id="{re.escape(full_path(name))}"[^>]*>).*?</h3>'
            html = re.sub(heading, rf"\g<1>{name}</h3>", html, count=1, flags=re.DOTALL)
    return html


def definition_of(name):
    return pkgutil.resolve_name(re.sub(r"^ng\.", "noisegrad:", name))


def full_path(name):
    """Where a name is defined. The package's lazy imports hide its public names from mkdocstrings."""
    definition = definition_of(name)
    return f"{definition.__module__}.{definition.__qualname__}"


def with_docstrings(reference):
    """Append a mkdocstrings block for each listed name, and link the name to it."""
    blocks = []
    for name in LISTED_NAME.findall(reference):
        path = full_path(name)
        options = {"toc_label": name, "members": shown_members(name)}
        blocks.append(f"::: {path}\n    options: {json.dumps(options)}")
        reference = reference.replace(f"| `{name}` |", f"| [`{name}`](#{path}) |")
    return "\n\n".join([reference, "## Docstrings", *blocks])


def shown_members(name):
    """The methods and properties that the reference shows for a listed name."""
    if name in MEMBERS_FOR_USERS:
        return sorted(MEMBERS_FOR_USERS[name])
    internal = INTERNAL_MEMBERS.get(name, set())
    return [member for member in documented_members(definition_of(name)) if member not in internal]


def documented_members(definition):
    """The names of a class's public methods and properties, without those that come from other libraries."""
    names = []
    for name, member in inspect.getmembers(definition):
        if name.startswith("_") and name != "__call__":
            continue
        # A property, a cached property and a class method each wrap the function that we wrote.
        for wrapped in ("fget", "func", "__func__"):
            member = getattr(member, wrapped, member)
        if (
            inspect.isfunction(member)
            and member.__module__.startswith("noisegrad")
            and inspect.getdoc(member)
        ):
            names.append(name)
    return names
