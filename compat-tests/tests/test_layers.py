"""The code keeps its shape: uses point one way, and a database is named only in its own crate."""

import re

import pytest

from harness.tools import CHECKOUT
from linters.modules import ROOT, Crate, cycle, product_code, product_files

SHARED = ["cdc/change", "cdc/events", "cdc/capture", "tiered-storage", "wire", "gateway"]
MAY_NAME_DATABASES = ["gateway/src/connectors.rs", "gateway/src/cli/demo", "gateway/src/cli/import"]
DATABASE_WORD = re.compile(r"mysql|mariadb|postgres|pgoutput|binlog|gtid|(?<![a-z])lsn|mongo|oplog|rocksdb", re.I)


def crate_of(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return Crate(tmp_path)


def test_a_circle_is_found_through_a_re_export_and_not_through_tests_or_comments(tmp_path):
    files = {
        "lib.rs": "mod a;\nmod b;\nmod c;\npub use a::A;\n#[cfg(test)]\nmod tests;",
        "a.rs": "use crate::b::{self, inner::B};\nstruct A(B);",
        "b/mod.rs": "pub mod inner;",
        "b/inner.rs": "fn make() { super::super::A::new(); }",
        "c.rs": "// crate::a::A\nfn c() {}\n#[cfg(test)]\nmod tests {\n    use crate::a::A;\n}",
        "tests.rs": "use crate::c::c;",
    }
    graph = crate_of(tmp_path, files).graph(())
    assert graph == {ROOT: set(), "a": {"b"}, "b": {"a"}, "c": set()}
    assert set(cycle(graph)) == {"a", "b"}


def test_each_part_of_the_gateway_uses_only_those_above_it_in_its_table():
    rows = re.findall(r"^//! \| `(\w+)` \|", (CHECKOUT / "gateway/src/main.rs").read_text(), re.M)
    layers = [*rows, ROOT]
    graph = Crate(CHECKOUT / "gateway/src").graph(())
    assert sorted(layers) == sorted(graph)
    upward = [(user, used) for user in graph for used in graph[user] if layers.index(used) > layers.index(user)]
    assert upward == []


@pytest.mark.parametrize("name", ["cdc/change", "cdc/events"])
def test_no_files_of_the_change_model_or_the_events_use_one_another_in_a_circle(name):
    crate = Crate(CHECKOUT / name / "src")
    circles = {"/".join(folder): cycle(crate.graph(folder)) for folder in crate.folders()}
    assert circles and {folder: circle for folder, circle in circles.items() if circle} == {}


def test_only_its_own_crate_the_list_the_demo_and_the_importer_name_a_database():
    allowed = tuple(str(CHECKOUT / path) for path in MAY_NAME_DATABASES)
    files = [file for name in SHARED for file in product_files(CHECKOUT / name / "src")]
    naming = [
        f"{file.relative_to(CHECKOUT)}:{number}: {line.strip()}"
        for file in files
        if not str(file).startswith(allowed)
        for number, line in enumerate(product_code(file.read_text(encoding="utf-8")).splitlines(), 1)
        if DATABASE_WORD.search(line)
    ]
    assert files and naming == []
