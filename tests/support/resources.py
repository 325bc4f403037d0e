"""Resources and pods, as the operator gets them from the API server."""

from lockgate_operator.resources.backend import ModelBackend
from lockgate_operator.resources.gateway import Gateway

LONG_AGO = "2020-01-01T00:00:00Z"


def resource(kind: str, name: str, spec: dict, labels: dict | None = None) -> dict:
    metadata = {"name": name, "labels": labels or {}}
    return {"apiVersion": "lockgate.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec}


def backend(status=None, **spec) -> ModelBackend:
    body = resource("ModelBackend", "qwen", {"model": "Qwen/Qwen3-8B"} | spec)
    return ModelBackend.model_validate(body | {"status": status or {}})


def gateway(**spec) -> Gateway:
    return Gateway.model_validate(resource("Gateway", "llm", spec))


def pod(name="pod", version=1, ready=True, container=None, **metadata) -> dict:
    """A running engine pod of the backend `qwen`."""
    running = {"name": "engine", "containerID": name, "ready": ready, "restartCount": 0, "state": {"running": {}}}
    identity = {"name": name, "namespace": "default", "uid": name, "resourceVersion": str(version)}
    return {
        "kind": "Pod",
        "metadata": identity | {"labels": {"lockgate.dev/backend": "qwen"}} | metadata,
        "status": {
            "podIP": "10.0.0.1",
            "conditions": [{"type": "ContainersReady", "status": str(ready), "lastTransitionTime": LONG_AGO}],
            "containerStatuses": [running | (container or {})],
        },
    }
