"""A revision: one version of a backend's engine pods, rendered once and then kept as it is.

Its id depends on the spec alone. So a new operator or new chart values, which might render the same spec
differently, restart no engine, and a failed rollout can return to exactly what ran before.
"""

from dataclasses import asdict, dataclass
from importlib import resources
from typing import Self

from lockgate.table import ToolFormat
from lockgate_operator.manifests import meta
from lockgate_operator.manifests.engine import engine_template
from lockgate_operator.resources.backend import BackendSpec, ModelBackend
from lockgate_operator.resources.base import GROUP, Json
from lockgate_operator.settings import Settings

# These take effect without new pods.
_LIVE_FIELDS = (
    "replicas",
    "autoscaling",
    "rollout",
    "hold_seconds",
    "served_names",
    "weight",
    "fallback",
    "max_running_requests",
    "chat_template",
    "tool_format",
)
_CHAT_TEMPLATE = f"{GROUP}/chat-template"
_TOOL_FORMAT = f"{GROUP}/tool-format"
_LAUNCHER = {
    name: (resources.files("lockgate_operator") / "launcher" / name).read_text(encoding="utf-8")
    for name in ("launch.py", "model_files.py")
}


def revision_id(spec: BackendSpec) -> str:
    excluded: Json = dict.fromkeys(_LIVE_FIELDS, True) | {"lora": {"adapters"}}
    return meta.digest(spec.model_dump(mode="json", exclude=excluded, exclude_defaults=True))[:7]


@dataclass(frozen=True)
class Revision:
    id: str
    nodes: int
    lora: bool
    template: Json
    launcher: dict[str, str]
    chat_template: str | None = None
    tool_format: ToolFormat | None = None

    @classmethod
    def render(cls, backend: ModelBackend, settings: Settings) -> Self:
        spec, identity = backend.spec, revision_id(backend.spec)
        labels = meta.labels_of(backend) | {meta.REVISION: identity}
        if spec.nodes == 1:
            # StatefulSets set this label themselves. With it, one selector finds one pod of every replica.
            labels[meta.POD_INDEX] = "0"
        template = engine_template(backend, settings, launcher=f"{backend.name}-{identity}", labels=labels)
        return cls(identity, spec.nodes, spec.lora is not None, template, _LAUNCHER)

    @classmethod
    def from_record(cls, record: Json) -> Self:
        annotations = record["metadata"].get("annotations", {})
        return cls(
            **record["data"], chat_template=annotations.get(_CHAT_TEMPLATE), tool_format=annotations.get(_TOOL_FORMAT)
        )

    def record(self, backend: ModelBackend) -> Json:
        """A ControllerRevision, whose data nobody can edit and which ordinary users cannot create."""
        data = asdict(self)
        overrides = {_CHAT_TEMPLATE: data.pop("chat_template"), _TOOL_FORMAT: data.pop("tool_format")}
        metadata = {
            "labels": {meta.REVISION: self.id},
            "annotations": {name: value for name, value in overrides.items() if value},
        }
        name = f"{backend.name}-{self.id}"
        return meta.child(backend, "apps/v1", "ControllerRevision", name, metadata=metadata, data=data, revision=1)
