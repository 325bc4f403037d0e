"""Between revisions' sizes and the Deployments and StatefulSets that give them those sizes."""

from collections.abc import Callable, Mapping, Sequence
from itertools import count, islice

from lockgate_operator.backends.replicas import Replica, worst
from lockgate_operator.backends.rollout import Pool
from lockgate_operator.cluster import pods
from lockgate_operator.manifests import backend as manifests
from lockgate_operator.manifests import meta
from lockgate_operator.manifests.revision import Revision
from lockgate_operator.resources.backend import ModelBackend
from lockgate_operator.resources.base import Json

# The ranks of a group that crashed while loading may never find each other again by restarting one by one.
FORMING_SECONDS = 300


def pools(
    revisions: Mapping[str, Revision], replicas: Sequence[Replica], deployments: Sequence[Json]
) -> dict[str, Pool]:
    by_revision = {each["metadata"]["labels"].get(meta.REVISION): each for each in deployments}
    found = {}
    for revision in revisions.values():
        own = [replica for replica in replicas if replica.revision == revision.id]
        live = [replica for replica in own if not replica.stopping and not replica.is_broken]
        deployment = by_revision.get(revision.id, {})
        # Pods outlast by a moment the change that removes them.
        size = len(live) if revision.nodes > 1 else deployment.get("spec", {}).get("replicas", 0)
        found[revision.id] = Pool(
            serving=min(sum(replica.is_serving for replica in live), size),
            placed=min(sum(replica.is_placed for replica in live), size),
            stopping=len(own) - min(len(live), size),
            problem=worst([*(replica.problem for replica in live), pods.refused_pods(deployment)]),
        )
    return found


def _never_formed(group: Replica, now: float) -> bool:
    if group.is_up or not group.is_placed or not any(map(pods.has_restarted, group.members)):
        return False
    last_change = max(pods.changed_at(pods.condition(pod, "PodScheduled")) for pod in group.members)
    return not pods.holds(group.leader, meta.VERIFIED) and now - last_change > FORMING_SECONDS


def _group_names(
    backend: ModelBackend,
    revision: Revision,
    size: int,
    replicas: Sequence[Replica],
    load: Callable[[Replica], int],
    now: float,
) -> list[str]:
    """Keeps the busiest groups. A new one never has the name of one that is stopping, whose ranks it might join."""
    own = [replica for replica in replicas if replica.revision == revision.id]
    sound = [group for group in own if not (group.stopping or group.is_broken or _never_formed(group, now))]
    sound.sort(key=lambda group: (group.is_serving, group.is_placed, load(group)), reverse=True)
    kept, taken = [group.name for group in sound[:size]], {group.name for group in own}
    names = (manifests.group_name(backend, revision, index) for index in count())
    return kept + list(islice((name for name in names if name not in taken), size - len(kept)))


def workloads(
    backend: ModelBackend,
    revision: Revision,
    size: int,
    replicas: Sequence[Replica],
    load: Callable[[Replica], int],
    now: float,
) -> list[Json]:
    if revision.nodes == 1:
        return [manifests.deployment(backend, revision, size)]
    return manifests.groups(backend, revision, _group_names(backend, revision, size, replicas, load, now))
