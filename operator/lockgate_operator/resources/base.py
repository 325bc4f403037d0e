"""What both resources are made of."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    WithJsonSchema,
    model_validator,
)
from pydantic.alias_generators import to_camel

GROUP = "lockgate.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

Json = dict[str, Any]

DNS_LABEL = r"^[a-z]([-a-z0-9]*[a-z0-9])?$"
ShortName = Annotated[str, StringConstraints(max_length=40, pattern=DNS_LABEL)]
ObjectName = Annotated[str, StringConstraints(max_length=253, pattern=r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$")]
EntryName = Annotated[str, StringConstraints(max_length=253, pattern=r"^[-._a-zA-Z0-9]+$")]
ServedName = Annotated[str, StringConstraints(max_length=253, pattern=r"^[A-Za-z0-9][-A-Za-z0-9._/:@]*$")]
_QUANTITY = r"^[0-9]+(\.[0-9]+)?(m|k|[MGTP]|[KMGTP]i)?$"
Quantity = Annotated[
    str,
    StringConstraints(pattern=_QUANTITY),
    BeforeValidator(lambda value: str(value) if type(value) is int else value),
    WithJsonSchema({"x-kubernetes-int-or-string": True, "pattern": _QUANTITY}),
]
FreeForm = Annotated[Json, WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})]


@dataclass(frozen=True)
class Rule:
    """One constraint, in CEL for the API server and in Python for `render`, which has no server to ask."""

    message: str
    cel: str
    holds: Callable[[Any], object]


def _add_rules(schema: Json, model: type["Part"]) -> None:
    if model.rules:
        schema["x-kubernetes-validations"] = [{"rule": rule.cel, "message": rule.message} for rule in model.rules]


class Part(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        serialize_by_alias=True,
        frozen=True,
        extra="forbid",
        use_attribute_docstrings=True,
        json_schema_extra=_add_rules,
    )
    rules: ClassVar[tuple[Rule, ...]] = ()

    @model_validator(mode="after")
    def _follow_rules(self) -> Self:
        for rule in self.rules:
            if not rule.holds(self):
                raise ValueError(rule.message)
        return self

    def manifest(self) -> Json:
        return self.model_dump(mode="json", exclude_none=True)


def _keyed_by(key: str) -> Json:
    return {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]}


def _refuse_duplicates(items: list[Any]) -> list[Any]:
    for name, count in Counter(item.name for item in items).items():
        if count > 1:
            raise ValueError(f"duplicate name {name!r}")
    return items


Item = TypeVar("Item")
NamedList = Annotated[list[Item], AfterValidator(_refuse_duplicates), Field(json_schema_extra=_keyed_by("name"))]


class KeyReference(Part):
    name: ObjectName
    """The name of the object, in the same namespace."""
    key: EntryName
    """The entry to read."""
    optional: bool | None = None
    """Start even if it is missing."""


class FieldReference(Part):
    field_path: str
    """A field of the pod, such as `metadata.name`."""


class EnvSource(Part):
    secret_key_ref: KeyReference | None = None
    """An entry of a Secret."""
    config_map_key_ref: KeyReference | None = None
    """An entry of a ConfigMap."""
    field_ref: FieldReference | None = None
    """A field of the pod."""


def is_reserved_variable(name: str) -> bool:
    return name.startswith("LOCKGATE_") or name == "SGLANG_ADMIN_API_KEY"


class EnvVar(Part):
    name: str = Field(min_length=1, max_length=253)
    """The variable's name."""
    value: str | None = None
    """Its value."""
    value_from: EnvSource | None = None
    """Where to read its value instead."""

    rules = (
        Rule(
            "LOCKGATE_* and SGLANG_ADMIN_API_KEY are set by the operator; remove this variable",
            "!self.name.startsWith('LOCKGATE_') && self.name != 'SGLANG_ADMIN_API_KEY'",
            lambda self: not is_reserved_variable(self.name),
        ),
        Rule(
            "set value or valueFrom, not both",
            "!(has(self.value) && has(self.valueFrom))",
            lambda self: self.value is None or self.value_from is None,
        ),
    )


class Resources(Part):
    requests: dict[str, Quantity] | None = None
    """What the scheduler reserves, such as `{cpu: 500m, memory: 8Gi}`."""
    limits: dict[str, Quantity] | None = None
    """What the container may not exceed."""


class Toleration(Part):
    key: str | None = None
    """The taint's key. Leave it out to match all keys."""
    operator: Literal["Exists", "Equal"] | None = None
    """Whether any value matches, or only `value`."""
    value: str | None = None
    """The taint's value."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """The taint's effect. Leave it out to match all effects."""
    toleration_seconds: int | None = None
    """How long a NoExecute taint is tolerated."""


class PodSettings(Part):
    """The fields that engine pods and gateway pods have in common."""

    image: str | None = Field(default=None, min_length=1)
    """The container image. The default comes from the chart."""
    image_pull_secrets: list[ObjectName] = []
    """The names of Secrets for pulling the image."""
    env: NamedList[EnvVar] = Field(default=[], max_length=100)
    """More environment variables."""
    resources: Resources | None = None
    """CPU, memory and other resources of each pod. They replace the default requests."""
    node_selector: dict[str, str] = {}
    """Labels that a node must have."""
    tolerations: list[Toleration] = []
    """More taints that the pods tolerate."""
    affinity: FreeForm | None = None
    """A pod's `affinity`, as Kubernetes defines it."""
    priority_class_name: ObjectName | None = None
    """The pods' PriorityClass."""
    runtime_class_name: ObjectName | None = None
    """The pods' RuntimeClass."""
    drain_seconds: int = Field(default=300, ge=1, le=86400)
    """How long a stopping pod may take to finish the requests that it has."""
    pod_template: FreeForm | None = None
    """A patch (`metadata`, `spec`) for the pod template, for what no other field covers. Lists of named items
    merge by name; the container is named `engine` in a ModelBackend and `gateway` in a Gateway. A service
    account, host access and privilege are refused unless the chart's `allowPrivilegedPodTemplates` is set."""


class Condition(Part):
    type: str
    """What the condition is about."""
    status: Literal["True", "False"]
    """Whether it holds."""
    reason: str
    """Why, in one stable word."""
    message: str
    """Why, and what to do about it."""
    observed_generation: int
    """The generation of the spec that it describes."""
    last_transition_time: str = Field(json_schema_extra={"format": "date-time"})
    """When `status` last changed."""


class Status(Part):
    observed_generation: int = 0
    """The generation of the spec that was last acted on."""
    replicas: int = 0
    """Replicas that exist and are not stopping."""
    ready_replicas: int = 0
    """Replicas that can answer."""
    selector: str = ""
    """The label selector of the replicas' pods, for autoscalers."""
    conditions: list[Condition] = Field(default=[], json_schema_extra=_keyed_by("type"))
    """Whether it works, and if not, why."""

    def condition(self, kind: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == kind), None)


class Metadata(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True)

    name: ShortName
    namespace: str = "default"
    uid: str = ""
    generation: int = 0
    labels: dict[str, str] = {}


class Resource(Part):
    api_version: Literal["lockgate.dev/v1alpha1"]
    kind: str
    metadata: Metadata

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace
