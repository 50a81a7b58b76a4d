"""What the manual links to and names exists, and its lists are whole."""

import re

import pytest
from pages import PAGES, ROOT, SOURCE_FOLDERS, source_files

SOURCES = source_files()
SOURCE_WORDS = set(re.findall(r"\w+", " ".join([*SOURCES, *SOURCES.values()])))


@pytest.mark.parametrize("name", PAGES)
def test_links_and_their_anchors_resolve(name):
    broken = []
    for link in PAGES[name].links():
        if "://" in link:
            continue
        path, _, anchor = link.partition("#")
        target = (PAGES[name].path.parent / path).resolve() if path else PAGES[name].path
        if not target.exists() or (anchor and anchor not in PAGES[str(target.relative_to(ROOT))].anchors()):
            broken.append(link)
    assert not broken


def test_the_readme_links_to_every_page_and_some_page_to_every_image():
    assert set(PAGES) - {link.partition("#")[0] for link in PAGES["README.md"].links()} == {"README.md"}
    linked = {(page.path.parent / link).resolve() for page in PAGES.values() for link in page.links()}
    assert not set((ROOT / "docs/images").iterdir()) - linked


@pytest.mark.parametrize("name", PAGES)
def test_paths_from_the_root_exist(name):
    page = PAGES[name]
    code = [text for _, text in page.inline_code()] + [block.code for block in page.runnable("sh")]
    folders = "|".join(map(re.escape, SOURCE_FOLDERS))
    paths = re.findall(rf"(?<![\w/.-])(?:{folders})/[\w/.*-]*", "\n".join(code))
    assert not [path for path in paths if "NAME" not in path and not any(ROOT.glob(path.rstrip("/")))]


@pytest.mark.parametrize("name", ["docs/architecture.md", "docs/compile.md"])
def test_source_files_that_are_named_without_their_folder_exist(name):
    page = PAGES[name]
    named = {text for _, text in page.inline_code() if re.fullmatch(r"[a-z_0-9/]+\.(c|h|cu|py)", text)}
    assert named
    assert not [file for file in named if not any(f"/{path}".endswith(f"/{file}") for path in SOURCES)]


@pytest.mark.parametrize("name", PAGES)
def test_functions_options_and_variables_are_in_the_source(name):
    assert not set(re.findall(r"(?:\b|(?<=-D))(?:anydim|ANYDIM|ad)_\w+", PAGES[name].text)) - SOURCE_WORDS


def test_the_index_has_each_c_function_once_beside_its_header():
    index = PAGES["docs/c-index.md"].prose
    assert sorted(re.findall(r"`(anydim_\w+)`", index)) == sorted(SOURCES["tests/package/symbols.txt"].split())
    # A row names its own header, or has that of its section.
    header = None
    for line in index.splitlines():
        header = (re.findall(r"include/anydim/\w+\.h", line) or [header])[0]
        for function in re.findall(r"`(anydim_\w+)`", line):
            assert re.search(rf"ANYDIM_API [^;]*\b{function}\(", SOURCES[header]), f"{function} is not in {header}"


def variables_read_by(path, text):
    found = re.findall(r"""(?:getenv\(|environ\.get\(|environ\[)["'](\w+)["']""", text)
    if path.endswith(".c") and re.search(r'getenv\([^"]', text):  # It takes the names from a table or an argument.
        tables = " ".join(re.findall(r"\[\] = \{(.*?)\};", text, re.DOTALL))
        found += re.findall(r'"([A-Z][A-Z0-9_]+)"', tables) + re.findall(r'"(ANYDIM_\w+)"', text)
    if path.endswith((".cmake", "CMakeLists.txt")):
        found += re.findall(r"\bENV[ {](\w+)", text)
    if text.startswith("#!"):
        found += re.findall(r"\$\{([A-Z][A-Z_]+):?-", text)
    # The tests also pass on others' variables, and talk to their own stand-ins.
    return {name for name in found if name.startswith("ANYDIM_") or not path.startswith("tests/")}


def test_the_table_has_every_environment_variable_and_no_other():
    first_cells = re.findall(r"(?m)^\| (`.*?) \|", PAGES["docs/environment.md"].prose)
    listed = re.findall(r"`(\w+)`", " ".join(first_cells))
    read = set().union(*(variables_read_by(path, text) for path, text in SOURCES.items()))
    assert set(listed) == read
    assert len(listed) == len(read), "one is listed twice"
