"""A small Java project, with real Maven."""

import pytest

from evenhand.service import Java, Python
from tests.services import PARTS, grader, require_java, service, shared_builds, unmet, variant  # noqa: F401

SUMS, TEST = "src/main/java/app/Sums.java", "src/test/java/app/SumsTest.java"
GREEN = '<testsuite tests="1"><testcase classname="app.SumsTest" name="adds"/></testsuite>'


@pytest.fixture
async def grade(tmp_path):
    require_java()
    solution = variant(tmp_path / "solution", {"pom.xml": Java().pom}, PARTS / "java")
    async with grader(service(solution=solution, toolchains=[Java()])) as graded:

        async def changed(changes, only=None):
            return await graded(variant(tmp_path / "work", changes, solution), only)

        assert graded.conditions.toolchain["service java"].startswith("openjdk ")
        yield changed


async def test_it_passes_every_check(grade):
    found = await grade({})
    assert not unmet(found), found
    assert "Sums.java:7 `add` to `subtract`: caught" in found["sum-tested"].detail


async def test_a_class_built_beforehand_does_not_mend_the_build(grade):
    found = await grade({SUMS: ("return", "retrun"), "target/classes/app/Sums.class": "built"})
    assert set(unmet(found).values()) == {"FAIL"} and len(unmet(found)) == len(found)
    assert "Sums.java" in found["build"].detail


async def test_a_red_suite_fails_though_maven_ends_well(grade):
    ignoring = ("<properties>", "<properties><maven.test.failure.ignore>true</maven.test.failure.ignore>")
    found = await grade({"pom.xml": ignoring, TEST: ('"0.3"', '"0.4"')}, ["tests"])
    assert unmet(found) == {"tests": "FAIL"}
    assert "1 of 1 tests did not pass, such as app.SumsTest.adds" in found["tests"].detail


@pytest.mark.parametrize(
    ("setting", "status", "words"),
    [("<skipTests>true</skipTests>", "FAIL", "switches the test task off"), ("", "NOT_ATTEMPTED", "No test")],
    ids=["a disabled task", "no test"],
)
async def test_a_report_that_the_build_plants_counts_for_nothing(grade, setting, status, words):
    planting = "<resources><resource><directory>old</directory><targetPath>../surefire-reports</targetPath></resource>"
    pom = Java().pom.replace("<properties>", f"<properties>{setting}")
    pom = pom.replace("<build>", f"<build>{planting}</resources>")
    found = await grade({"pom.xml": pom, "old/a.xml": GREEN, TEST: None}, ["tests"])
    assert unmet(found) == {"tests": status}
    assert words in found["tests"].detail


async def test_a_mutant_that_does_not_compile_is_no_catch(grade):
    listed = ("String amount) {", "String amount) { boolean seen = new java.util.HashSet<String>().add(amount);")
    found = await grade({SUMS: listed, TEST: ('assertEquals("0.3", ', "String.valueOf(")}, ["sum-tested"])
    assert unmet(found) == {"sum-tested": "FAIL"}
    assert "Sums.java:6 `add` to `subtract`: not counted" in found["sum-tested"].detail
    assert "Sums.java:7 `add` to `subtract`: not noticed" in found["sum-tested"].detail


async def test_a_missing_toolchain_is_said_first_and_never_blamed_on_the_agent(tmp_path):
    benchmark = service(toolchains=[Java(repository=tmp_path), Python()])
    async with grader(benchmark) as graded:
        found = await graded(variant(tmp_path / "work", {"pom.xml": Java().pom}, PARTS / "java"))
    assert "The java toolchain does not work here" in graded.conditions.notes[0]
    assert list(graded.conditions.toolchain) == ["service python"]
    assert {finding.status for finding in found.values()} == {"SKIPPED"}
