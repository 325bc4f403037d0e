"""The config file, as people save it."""

import pytest

from lockgate.server.tables import BadTable, read_config

CONFIG = """\
backends:
  - name: blåbær
    replicas: [http://127.0.0.1:30000]
    chatTemplate: |
      {{ messages[0].content }}
      Answer:
"""


def read(tmp_path, content):
    path = tmp_path / "gateway.yaml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_config(path)


@pytest.mark.parametrize(
    "saved",
    [
        CONFIG.replace("\n", "\r\n"),
        CONFIG.encode("utf-8-sig"),
        CONFIG.encode("utf-16"),
        f"# Ours\n---\n{CONFIG}---\n",
        CONFIG.replace("[http://127.0.0.1:30000]", '\n      - url: "http://127.0.0.1:30000/"'),
    ],
    ids=["CRLF", "BOM", "UTF-16", "document markers", "quoted with a slash"],
)
def test_every_spelling_gives_the_same_table(tmp_path, saved):
    assert read(tmp_path, saved) == read(tmp_path, CONFIG)
    assert read(tmp_path, saved).backends[0].served_names == ("blåbær",)


@pytest.mark.parametrize(
    ("saved", "why"),
    [
        (CONFIG.replace("replicas", "replica"), r"backends\.0\.replica: Extra"),
        (CONFIG.replace("    replicas", "\treplicas"), r"gateway\.yaml:3: "),
        (f"{CONFIG}---\n{CONFIG}", "one YAML document, found 2"),
        (CONFIG + CONFIG, r"gateway\.yaml:7: .*backends"),
        (CONFIG + CONFIG.removeprefix("backends:\n"), "two backends are named"),
        (CONFIG.encode("cp1252"), "UTF-8"),
        ("", "found 0"),
        (f"{CONFIG}revision: 2027-13-01", "in quotes"),
    ],
)
def test_a_mistake_is_named(tmp_path, saved, why):
    with pytest.raises(BadTable, match=why):
        read(tmp_path, saved)
