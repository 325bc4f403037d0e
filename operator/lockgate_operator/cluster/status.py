"""The one writer of resources' status, and of the Events that go with it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from lockgate_operator.cluster.api import FIELD_MANAGER, Api, ApiError, Ref
from lockgate_operator.cluster.store import Store
from lockgate_operator.resources.base import API_VERSION, Json

log = logging.getLogger(__name__)
MAX_MESSAGE = 1024


@dataclass(frozen=True)
class Finding:
    """A condition, before it is given its times."""

    type: str
    holds: bool
    reason: str
    message: str
    warning: bool = False


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _condition(finding: Finding, before: Json, generation: int) -> Json:
    status = str(finding.holds)
    return {
        "type": finding.type,
        "status": status,
        "reason": finding.reason,
        "message": finding.message[:MAX_MESSAGE],
        "observedGeneration": generation,
        "lastTransitionTime": before["lastTransitionTime"] if before.get("status") == status else timestamp(),
    }


def _event(resource: Json, finding: Finding) -> Json:
    metadata, now = resource["metadata"], timestamp()
    subject = {key: metadata[key] for key in ("name", "namespace", "uid")}
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"generateName": f"{metadata['name']}.", "namespace": metadata["namespace"]},
        "involvedObject": subject | {"apiVersion": API_VERSION, "kind": resource["kind"]},
        "type": "Warning" if finding.warning else "Normal",
        "reason": finding.reason,
        "message": finding.message[:MAX_MESSAGE],
        "source": {"component": FIELD_MANAGER},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }


async def write_status(
    api: Api, store: Store, ref: Ref, generation: int, fields: Json, findings: Sequence[Finding]
) -> None:
    """A field that is None is removed. Nothing is sent if nothing changed."""
    if (resource := store.get(ref)) is None:
        return
    current = resource.get("status", {})
    before = {condition["type"]: condition for condition in current.get("conditions", [])}
    conditions = [_condition(finding, before.get(finding.type, {}), generation) for finding in findings]
    status = fields | {"observedGeneration": generation, "conditions": conditions}
    if all(current.get(name) == value for name, value in status.items()):
        return
    if written := await api.patch(resource, {"status": status}):
        store.put(written)
    for finding in findings:
        was = before.get(finding.type)
        if (was["reason"] != finding.reason) if was else finding.warning:
            await _announce(api, resource, finding)


async def _announce(api: Api, resource: Json, finding: Finding) -> None:
    fields = Ref.of(resource).log_fields | {"condition": finding.type, "reason": finding.reason}
    log.log(logging.WARNING if finding.warning else logging.INFO, "%s", finding.message, extra=fields)
    try:
        await api.create(_event(resource, finding))
    except ApiError as error:
        log.warning("Could not record an Event: %s", error, extra=fields)
