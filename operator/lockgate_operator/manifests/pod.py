"""What engine pods and gateway pods share."""

from lockgate_operator.manifests import patch
from lockgate_operator.resources.base import Json, PodSettings

# Time for routes to forget a stopping pod before its process is told to stop.
PRE_STOP_SECONDS = 5


def from_field(name: str, path: str) -> Json:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def from_secret(name: str, secret: str, key: str) -> Json:
    return {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}


def probe(path: str, port: str, *, period: int, failures: int) -> Json:
    return {
        "httpGet": {"path": path, "port": port},
        "periodSeconds": period,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    }


def pod_template(
    settings: PodSettings, labels: dict[str, str], pod: Json, *, chart_patch: Json, allow_privileged: bool
) -> Json:
    """Completes a pod of one container. Later layers win: the chart's patch, the spec's fields, the spec's patch."""
    [container] = pod["containers"]
    common = {
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": PRE_STOP_SECONDS + settings.drain_seconds,
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [
            {
                "name": container["name"],
                "lifecycle": {"preStop": {"sleep": {"seconds": PRE_STOP_SECONDS}}},
                "securityContext": {"allowPrivilegeEscalation": False},
                "terminationMessagePolicy": "FallbackToLogsOnError",
            }
        ],
    }
    template: Json = patch.merge({"spec": patch.merge(pod, common)}, chart_patch)
    for field in ("image", "resources"):
        if getattr(settings, field) is not None:
            template["spec"]["containers"][0][field] = container[field]
    chosen = {
        "containers": [{"name": container["name"], "env": [variable.manifest() for variable in settings.env]}],
        "imagePullSecrets": [{"name": name} for name in settings.image_pull_secrets],
        "nodeSelector": settings.node_selector,
        "tolerations": template["spec"].get("tolerations", []) + [each.manifest() for each in settings.tolerations],
        "affinity": settings.affinity,
        "priorityClassName": settings.priority_class_name,
        "runtimeClassName": settings.runtime_class_name,
    }
    template = patch.merge(template, {"spec": {field: value for field, value in chosen.items() if value}})
    if settings.pod_template:
        patch.check(settings.pod_template, container["name"], allow_privileged=allow_privileged)
        template = patch.merge(template, settings.pod_template)
    if "containers" not in template.get("spec", {}):
        raise patch.Refused("podTemplate removes the pod's containers; take the null out")
    return dict(patch.merge(template, {"metadata": {"labels": labels}}))
