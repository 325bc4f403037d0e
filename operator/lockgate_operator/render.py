"""`lockgate-operator render`: the objects that resources would make, with no cluster."""

from collections.abc import Iterator

from lockgate_operator.manifests import backend as manifests
from lockgate_operator.manifests.gateway import gateway_objects
from lockgate_operator.manifests.patch import Refused
from lockgate_operator.manifests.revision import Revision
from lockgate_operator.resources.backend import ModelBackend
from lockgate_operator.resources.base import GROUP, Json
from lockgate_operator.resources.gateway import Gateway
from lockgate_operator.resources.loading import BadFile, Document, documents
from lockgate_operator.settings import Settings


def _backend_objects(backend: ModelBackend, settings: Settings) -> list[Json]:
    spec, revision = backend.spec, Revision.render(backend, settings)
    size = spec.autoscaling.min_replicas if spec.autoscaling else spec.replicas
    names = [manifests.group_name(backend, revision, index) for index in range(size)]
    pods = (
        manifests.groups(backend, revision, names)
        if spec.nodes > 1
        else [manifests.deployment(backend, revision, size)]
    )
    _record, launcher = manifests.revision_objects(backend, revision)
    return [*pods, *manifests.shared_objects(backend, settings), launcher]


def _objects(document: Document, settings: Settings) -> list[Json]:
    if not isinstance(document.content, dict) or not {"apiVersion", "kind"} <= document.content.keys():
        raise BadFile(document.fault([], "this is not a Kubernetes object: it needs apiVersion and kind"))
    kind, group = document.content["kind"], str(document.content["apiVersion"]).partition("/")[0]
    if kind == "ModelBackend":
        return _backend_objects(document.parse(ModelBackend), settings)
    if group != GROUP:
        return []
    if kind == "Gateway":
        return gateway_objects(document.parse(Gateway), settings)
    raise BadFile(document.fault(["kind"], f"{GROUP} has the kinds ModelBackend and Gateway, not {kind}"))


def render(source: str, data: bytes, settings: Settings) -> Iterator[Json]:
    """Leaves out what exists only at run time: keys, route tables and revision records. Other kinds are passed over."""
    for document in documents(source, data):
        try:
            yield from _objects(document, settings)
        except Refused as error:
            raise BadFile(document.fault(["spec", "podTemplate"], str(error))) from None
