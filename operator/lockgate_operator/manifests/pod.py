"""What engine pods and gateway pods share."""

from contextlib import suppress

from lockgate_operator.errors import Refused
from lockgate_operator.manifests import patch
from lockgate_operator.resources.base import Json, parse_quantity
from lockgate_operator.resources.pod_settings import PodSettings

# Routes get this long to forget a stopping pod before its process is told to stop.
PRE_STOP_SECONDS = 5
# Pods that need not be root run as this user and group.
UNPRIVILEGED_ID = 65532


def from_field(name: str, path: str) -> Json:
    """Returns an environment variable that holds a field of the pod."""
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def from_secret(name: str, secret: str, key: str) -> Json:
    """Returns an environment variable that holds an entry of a Secret."""
    return {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}


def probe(path: str, port: str, *, period: int, failures: int) -> Json:
    return {
        "httpGet": {"path": path, "port": port},
        "periodSeconds": period,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    }


def _common_fields(spec: PodSettings, container: str) -> Json:
    return {
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": PRE_STOP_SECONDS + spec.drain_seconds,
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [
            {
                "name": container,
                "lifecycle": {"preStop": {"sleep": {"seconds": PRE_STOP_SECONDS}}},
                "securityContext": {"allowPrivilegeEscalation": False},
                "terminationMessagePolicy": "FallbackToLogsOnError",
            }
        ],
    }


def _chosen_fields(spec: PodSettings, container: str, tolerations: list[Json]) -> Json:
    """Returns the pod's fields that the spec sets. Its tolerations add to the given ones."""
    fields = {
        "containers": [{"name": container, "env": [variable.manifest() for variable in spec.env]}],
        "imagePullSecrets": [{"name": name} for name in spec.image_pull_secrets],
        "nodeSelector": spec.node_selector,
        "tolerations": tolerations + [toleration.manifest() for toleration in spec.tolerations],
        "affinity": spec.affinity,
        "priorityClassName": spec.priority_class_name,
        "runtimeClassName": spec.runtime_class_name,
    }
    return {field: value for field, value in fields.items() if value}


def _lift_outgrown_limits(container: Json, default_limits: Json) -> None:
    """Removes each default limit that a patch's request exceeds, since the API server would refuse the pod."""
    resources = container.get("resources", {})
    for name, limit in default_limits.items():
        request = resources.get("requests", {}).get(name, 0)
        # The API server names a request that is no quantity.
        with suppress(ValueError):
            is_outgrown = parse_quantity(request) > parse_quantity(limit)
            if is_outgrown and resources.get("limits", {}).get(name) == limit:
                resources["limits"] = {other: value for other, value in resources["limits"].items() if other != name}


def pod_template(
    spec: PodSettings, labels: dict[str, str], pod: Json, *, chart_patch: Json, allow_privileged: bool
) -> Json:
    """Completes a pod of one container. Later layers win: the chart's patch, the spec's fields, the spec's patch."""
    [container] = pod["containers"]
    name = container["name"]
    template: Json = {"spec": patch.merge(pod, _common_fields(spec, name))}
    template = patch.merge(template, chart_patch)
    for field in ("image", "resources"):
        if getattr(spec, field) is not None:
            template["spec"]["containers"][0][field] = container[field]
    tolerations = template["spec"].get("tolerations", [])
    template = patch.merge(template, {"spec": _chosen_fields(spec, name, tolerations)})
    if spec.pod_template:
        patch.check(spec.pod_template, name, allow_privileged=allow_privileged)
        template = patch.merge(template, spec.pod_template)
    if "containers" not in template.get("spec", {}):
        raise Refused("podTemplate removes the pod's containers; take the null out")
    if spec.resources is None:
        _lift_outgrown_limits(template["spec"]["containers"][0], container["resources"]["limits"])
    return dict(patch.merge(template, {"metadata": {"labels": labels}}))
