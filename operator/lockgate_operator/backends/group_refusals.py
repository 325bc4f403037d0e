"""Finds out why a group's pods are not being made. Unlike a Deployment, a StatefulSet does not say."""

from lockgate_operator.backends.observation import Observation
from lockgate_operator.cluster.api import Api, ApiError
from lockgate_operator.cluster.problems import Problem, refusal_problem
from lockgate_operator.manifests import backend as manifests

# A StatefulSet has made its pods by then, if it can.
PATIENCE_SECONDS = 3


class GroupRefusals:
    """Offers the API server a pod of each revision whose group lacks some, as a dry run."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._lacking_since: dict[str, float] = {}
        self.problems: dict[str, Problem] = {}
        """The refusals at the last check, by the id of their revision."""

    async def check(self, seen: Observation) -> None:
        lacking_since = {}
        problems = {}
        for identity, workload in seen.workloads.items():
            if all(len(group.members) == group.size for group in workload.staying_replicas()):
                continue
            since = self._lacking_since.get(identity, seen.now)
            lacking_since[identity] = since
            if seen.now - since < PATIENCE_SECONDS:
                continue
            member = manifests.pod(seen.backend, workload.revision, {"name": f"{seen.backend.name}-{identity}-dry-run"})
            try:
                await self._api.create(member, dry_run=True)
            except ApiError as error:
                if not error.is_rejection:
                    raise
                problems[identity] = refusal_problem(str(error), since=since)
        self._lacking_since = lacking_since
        self.problems = problems
