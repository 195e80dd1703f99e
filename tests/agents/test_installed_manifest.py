"""Reading an agent.toml, and filling its placeholders."""

import json
import tomllib

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from evenhand import InputError
from evenhand.agents.installed import SHIPPED
from evenhand.agents.installed.manifest import read_manifest
from evenhand.agents.installed.placeholders import fill, fill_file
from evenhand.records.base import digest
from evenhand.runner.planning.agents import BUILT_IN

START = 'name = "mine"\nprotocols = ["chat"]\n'
WHOLE = START + 'command = ["run"]\n'


def read(folder, text):
    (folder / "agent.toml").write_text(text, newline="")
    return read_manifest(folder / "agent.toml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (START, "command is missing"),
        (START + 'comand = ["run"]', "line 3: unknown key 'comand'. Did you mean 'command'"),
        (START + 'command = "run it"', "line 3: command cannot be 'run it': give the program and its arguments"),
        (START + '[env]\nA = "1"\ncommand = ["run"]', r"line 5: 'command' stands under \[env\]"),
        (WHOLE + 'Name = "other"', "line 4: 'Name' sets the same as 'name'"),
        (WHOLE.replace("chat", "openai"), "line 2: protocols: 'openai' is none of chat, responses"),
        (WHOLE + 'pip = ["openai>=1"]', "line 4: pip cannot be 'openai>=1': pin it"),
        (WHOLE + 'pip = ["--index-url==1"]', "line 4: .*pin it"),
        (WHOLE + 'npm = ["left-pad@latest"]', "line 4: .*pin it"),
        (WHOLE + "node = 22", "line 4: .*whole version"),
        (WHOLE + "format = 2", "line 4: format: it should be 1"),
        (WHOLE + '[env]\nA = "1"\nB = "{{modle}}"', "line 6: unknown placeholder {{modle}}. Did you mean 'model'"),
        (WHOLE + '[env]\n"A B" = "1"', "line 5: .*no name for a variable"),
        (WHOLE + '[files]\n"../out" = ""', "line 5: .*a path inside HOME"),
        (WHOLE + '[files]\nconfig.json = ""', "line 5: .*name in quotes"),
        (WHOLE + 'setup = "make {{folder}}"', "line 4: setup takes no placeholders"),
        (START + 'command = ["{{folder}}/run"]', "line 3: {{folder}} is used, and there is none"),
        (START + 'command = ["sh", "-c", "run {{instruction}}"]', "line 3: .*might not stay text"),
        (START + 'command = ["/bin/bash", "-lc", "{{instruction}}"]', "line 3: .*might not stay text"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_it_is_read_as_people_write_it(tmp_path):
    clean = WHOLE + 'version = "1.10"\nside_models = ["a/b"]\n[env]\nA = "1"\nB = "true"\n[files]\n"c" = "d\\n"'
    typed = (
        '\ufeffName = "mine"\nprotocols = "Chat"\ncommand = ["run"]\nversion = 1.10\nside-models = "a/b"\n'
        '[env]\nA = 1\nB = true\n[files]\n"~/c" = """\nd\n"""'
    )
    assert read(tmp_path, typed.replace("\n", "\r\n")) == read(tmp_path, clean)


@pytest.mark.parametrize("name", ["pi", "mini-swe-agent", "codex", "claude-code"])
def test_a_shipped_agent_installs_the_version_that_it_names(name):
    manifest = read_manifest(SHIPPED[name])
    assert manifest.name == name in BUILT_IN
    assert (*manifest.pip, *manifest.npm)[0].endswith((f"=={manifest.version}", f"@{manifest.version}"))


@given(st.text() | st.just('{{model}} "\\\x85\u2028\x7f'))
def test_a_value_comes_out_of_a_config_file_as_it_went_in(text):
    values = {"instruction": text, "model": "m"}
    assert json.loads(fill_file("a.json", '{"a": "{{instruction}}"}', values)) == {"a": text}
    assert tomllib.loads(fill_file("a.toml", 'a = "{{instruction}}"', values)) == {"a": text}
    assert yaml.safe_load(fill_file("a.yaml", 'a: "{{instruction}}"', values)) == {"a": text}
    assert fill_file("a.md", "{{ instruction }}", values) == text


def test_another_programs_template_is_left_alone():
    assert fill('{{ task }} {"a":{"b":{{model}}}}', {"model": "1"}) == '{{ task }} {"a":{"b":1}}'


@pytest.mark.parametrize(
    ("name", "released"),
    [
        ("pi", "dbaeaeba739694ae7d94e47ef7c155e0861fcdc728634d3c23499659290bdbec"),
        ("mini-swe-agent", "503d67e5d962f5f295cb1653c947cc4d667ddcd4fad714a2f738141bdaf9314a"),
    ],
)
def test_the_settings_that_a_run_in_format_1_goes_on_with_are_as_released(name, released):
    # The release had no `keep`, which the comparison key leaves out.
    assert digest(read_manifest(SHIPPED[f"{name}@config-1"]).model_dump(mode="json", exclude={"keep"})) == released
