"""What a pod's status says: whether it runs, and if not, why."""

import re
from dataclasses import dataclass
from datetime import datetime

from lockgate_operator.resources.base import Json

_LAUNCHER_VERDICT = re.compile(r"^lockgate: ([A-Za-z]+): (.+)$", re.MULTILINE)
_BAD_ARGUMENT = re.compile(r"^(?:sglang|lockgate)[\w ]*: error: (.+)$", re.MULTILINE)
_OUT_OF_GPU_MEMORY = re.compile(r"OutOfMemoryError|out of memory|not enough memory", re.IGNORECASE)
# The scheduler's words for a place that another pod holds, besides a lack of resources.
_PLACE_TAKEN = re.compile(r"anti-affinity rules|free ports|Too many pods|ReadWriteOncePod")
OVERDUE_SECONDS = 300


@dataclass(frozen=True)
class Problem:
    reason: str
    message: str
    fatal: bool = True
    """Waiting will not mend it."""
    no_room_since: float | None = None
    """Set if stopping another pod could mend it."""


def worst(problems: list[Problem | None]) -> Problem | None:
    return max(filter(None, problems), key=lambda problem: problem.fatal, default=None)


def condition(body: Json, kind: str) -> Json:
    return next((each for each in body.get("status", {}).get("conditions", []) if each["type"] == kind), {})


def holds(pod: Json, kind: str) -> bool:
    return condition(pod, kind).get("status") == "True"


def changed_at(state: Json) -> float:
    return datetime.fromisoformat(state["lastTransitionTime"]).timestamp()


def is_stopping(body: Json) -> bool:
    return "deletionTimestamp" in body["metadata"]


def is_overdue(pod: Json, now: float) -> bool:
    """It should have gone long ago. A pod on a lost node stays in this state until someone removes the node."""
    deadline = pod["metadata"].get("deletionTimestamp")
    return deadline is not None and now - datetime.fromisoformat(deadline).timestamp() > OVERDUE_SECONDS


def running_id(pod: Json, container: str) -> str | None:
    """Changes when the container restarts."""
    statuses = pod["status"].get("containerStatuses", [])
    return next(
        (each["containerID"] for each in statuses if each["name"] == container and "running" in each["state"]), None
    )


def _unschedulable(state: Json) -> Problem:
    message = state.get("message", "").partition(" preemption:")[0].partition(" no new claims")[0]
    taken = _PLACE_TAKEN.search(message)
    if "persistentvolumeclaim" in message.lower() and not taken:
        if missing := re.search(r'persistentvolumeclaim "(.+?)" not found', message):
            return Problem("VolumeUnavailable", f"There is no PersistentVolumeClaim {missing[1]}. Create it.")
        return Problem("VolumeNotBound", f"A claim has no volume yet. See: kubectl describe pvc ({message})", False)
    if short := re.findall(r"Insufficient ([\w./-]*\w)", message):
        since = changed_at(state)
        if any("gpu" in name for name in short):
            advice = "Free or add a GPU node, or lower spec.gpus."
            return Problem("NoFreeGPU", f"No GPU is free: {message} {advice}", False, since)
        return Problem("NoCapacity", f"No node has room: {message} Add one, or lower spec.resources.", False, since)
    advice = "Check nodeSelector, affinity and tolerations."
    return Problem("Unschedulable", f"No node fits: {message} {advice}", False, changed_at(state) if taken else None)


def _ended(pod: str, container: str, end: Json) -> Problem:
    """The end of the log is only classified, never copied: an engine's traceback can quote a prompt."""
    last_words = end.get("message", "")
    if end.get("reason") == "OOMKilled":
        return Problem("OutOfMemory", f"Pod {pod} ran out of memory. Raise spec.resources.limits.memory.")
    if verdict := _LAUNCHER_VERDICT.search(last_words):
        return Problem(verdict[1], verdict[2])
    if bad := _BAD_ARGUMENT.search(last_words):
        return Problem("BadArguments", f"Pod {pod} refused its arguments: {bad[1]}. Check spec.args and spec.image.")
    if _OUT_OF_GPU_MEMORY.search(last_words):
        advice = "Raise spec.gpus, or lower spec.contextLength or --mem-fraction-static."
        return Problem("OutOfMemory", f"Pod {pod} ran out of GPU memory. {advice}")
    if end.get("reason") == "StartError":
        return Problem("CrashLoop", f"Pod {pod} could not start: {last_words}. Check spec.image.")
    advice = f"See: kubectl logs {pod} -c {container} --previous"
    return Problem("CrashLoop", f"Pod {pod} exited with code {end['exitCode']}. {advice}")


def _container_problem(pod: str, status: Json, *, proven: bool) -> Problem | None:
    waiting = status["state"].get("waiting", {})
    reason, message = waiting.get("reason", ""), waiting.get("message", "")
    if "Image" in reason:
        return Problem(
            "ImagePullFailed",
            f"The image {status['image']} cannot be pulled. Check spec.image and spec.imagePullSecrets.",
        )
    if reason in ("CreateContainerConfigError", "CreateContainerError"):
        if "secret" in message.lower():
            return Problem("SecretMissing", f"Pod {pod} cannot start: {message}. Create it in this namespace.")
        return Problem("ContainerNotCreated", f"Pod {pod} cannot start: {message}.")
    end = status["state"].get("terminated") or status.get("lastState", {}).get("terminated")
    # One crash of a pod that has served is an accident, and it is already starting again.
    if end and not status["ready"] and (reason == "CrashLoopBackOff" or not proven):
        return _ended(pod, status["name"], end)
    return None


def diagnose(pod: Json, *, proven: bool) -> Problem | None:
    """Why a pod's containers are not ready, unless they just need more time."""
    scheduled = condition(pod, "PodScheduled")
    if scheduled.get("reason") == "Unschedulable":
        return _unschedulable(scheduled)
    for status in pod["status"].get("initContainerStatuses", []) + pod["status"].get("containerStatuses", []):
        if problem := _container_problem(pod["metadata"]["name"], status, proven=proven):
            return problem
    return None


def refused_pods(workload: Json) -> Problem | None:
    """Why a Deployment's pods cannot even be created."""
    failure = condition(workload, "ReplicaFailure")
    if failure.get("status") != "True":
        return None
    # The message names a pod that is new at each attempt, which would change the status for ever.
    message = failure["message"].partition("forbidden: ")[2] or failure["message"]
    if "exceeded quota" in message:
        return Problem("QuotaExceeded", f"The namespace's quota has no room: {message}", False, changed_at(failure))
    return Problem("PodsRefused", f"The API server refuses the pods: {message}")


def has_restarted(pod: Json) -> bool:
    return any(status["restartCount"] for status in pod["status"].get("containerStatuses", []))
