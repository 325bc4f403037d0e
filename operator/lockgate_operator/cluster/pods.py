"""Plain facts from a pod's metadata and status."""

import re
from datetime import datetime

from lockgate_operator.resources.base import Json

OVERDUE_SECONDS = 300
_OBJECT_NAME = re.compile(r"[a-z0-9][-a-z0-9.]*")


def condition(body: Json, kind: str) -> Json:
    """Returns an object's condition of that type, or an empty dictionary."""
    conditions = body.get("status", {}).get("conditions", [])
    return next((each for each in conditions if each["type"] == kind), {})


def holds(pod: Json, kind: str) -> bool:
    return condition(pod, kind).get("status") == "True"


def changed_at(state: Json) -> float:
    """Returns the time at which a condition's status last changed."""
    return datetime.fromisoformat(state["lastTransitionTime"]).timestamp()


def is_stopping(body: Json) -> bool:
    return "deletionTimestamp" in body["metadata"]


def has_ended(pod: Json) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def is_in_service(pod: Json) -> bool:
    """Whether a Service sends new connections to the pod."""
    return holds(pod, "Ready") and not is_stopping(pod)


def is_overdue(pod: Json, now: float) -> bool:
    """Whether the pod should have gone long ago. One on a lost node stays so until someone removes the node."""
    deadline = pod["metadata"].get("deletionTimestamp")
    return deadline is not None and now - datetime.fromisoformat(deadline).timestamp() > OVERDUE_SECONDS


def running_id(pod: Json, container: str) -> str | None:
    """Returns the container's id while it runs. The id changes when the container restarts."""
    for status in pod["status"].get("containerStatuses", []):
        if status["name"] == container and "running" in status["state"]:
            return str(status["containerID"])
    return None


def has_restarted(pod: Json) -> bool:
    return any(status["restartCount"] for status in pod["status"].get("containerStatuses", []))


def claim_names(pod: Json) -> list[str]:
    """Returns the names of the claims that a pod or a template mounts. Kubernetes reports what is no name."""
    names = []
    for volume in pod["spec"].get("volumes", []):
        match volume:
            case {"persistentVolumeClaim": {"claimName": str(name)}} if _OBJECT_NAME.fullmatch(name):
                names.append(name)
    return names
