import pytest
import yaml

from lockgate_operator.generate import generated_files
from lockgate_operator.resources.crds import definitions
from lockgate_operator.settings import Settings
from tests.support.processes import ROOT


@pytest.mark.parametrize("path", generated_files(), ids=str)
def test_generated_files_are_up_to_date(path):
    assert (ROOT / path).read_text() == generated_files()[path], "run: python -m lockgate_operator.generate"


def fields(schema: dict):
    for name, field in schema.get("items", schema).get("properties", {}).items():
        yield name, field
        yield from fields(field)


def test_kubectl_explain_has_words_for_every_field():
    for crd in definitions():
        described = fields(crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"])
        assert [name for name, field in described if not field.get("description")] == ["apiVersion", "kind", "metadata"]


def test_render_assumes_the_chart_s_defaults():
    chart = ROOT / "charts/lockgate"
    values, about = (yaml.safe_load((chart / name).read_text()) for name in ("values.yaml", "Chart.yaml"))
    assert Settings().engine.manifest() == values["engine"]
    assert Settings().gateway.image == f"{values['image']['repository']}:{about['appVersion']}"
