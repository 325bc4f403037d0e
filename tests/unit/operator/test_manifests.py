import json

import pytest

from lockgate_operator.errors import Refused
from lockgate_operator.manifests.backend import group_member, groups, shared_objects
from lockgate_operator.manifests.gateway import gateway_objects
from lockgate_operator.manifests.revision import Revision, revision_id
from lockgate_operator.resources.backend import BackendSpec
from lockgate_operator.resources.base import Effect
from lockgate_operator.settings import Settings
from tests.support.resources import backend, gateway


def engine_pod(settings=None, **spec) -> dict:
    return Revision.render(backend(**spec), Settings.model_validate(settings or {})).template["spec"]


def engine(**spec) -> dict:
    return engine_pod(**spec)["containers"][0]


def test_the_smallest_spec_gives_a_pod_that_is_fit_for_a_gpu():
    pod = engine_pod()
    [container] = pod["containers"]
    assert container["image"] == "lmsysorg/sglang:v1.0.1"
    assert container["resources"]["limits"] == {"cpu": "8", "memory": "32Gi", "nvidia.com/gpu": "1"}
    flags = {"--tp-size=1", "--incremental-streaming-output", "--enable-metrics", "--no-allow-local-media-files"}
    assert flags <= set(container["args"])
    assert pod["tolerations"] == [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]
    assert {"name": "shm", "emptyDir": {"medium": "Memory"}} in pod["volumes"]
    assert (pod["enableServiceLinks"], pod["automountServiceAccountToken"]) == (False, False)
    assert {"name": "LOCKGATE_STARTUP_SECONDS", "value": "3600"} in container["env"]
    assert container["startupProbe"]["periodSeconds"] * container["startupProbe"]["failureThreshold"] > 3600
    assert pod["terminationGracePeriodSeconds"] == 300 + container["lifecycle"]["preStop"]["sleep"]["seconds"]


@pytest.mark.parametrize(
    ("spec", "flags"),
    [
        ({"gpus": 8}, {"--tp-size=8"}),
        ({"gpus": 8, "nodes": 2}, {"--tp-size=16", "--nnodes=2", "--node-rank=$(LOCKGATE_RANK)"}),
        ({"gpus": 8, "nodes": 4, "pipelineStages": 4}, {"--tp-size=8", "--pp-size=4"}),
        ({"gpus": 0}, {"--tp-size=1", "--device=cpu"}),
        ({"task": "embed", "contextLength": 512}, {"--is-embedding", "--context-length=512"}),
    ],
)
def test_flags_follow_the_spec(spec, flags):
    assert flags <= set(engine(**spec)["args"])


@pytest.mark.parametrize(("task", "embeds"), [("embed", True), ("classify", True), ("rerank", False)])
def test_an_engine_that_does_not_write_reads_each_input_whole(task, embeds):
    flags = engine(task=task, args=["--chunked-prefill-size=512"])["args"]
    assert flags[-2:] == ["--disable-radix-cache", "--chunked-prefill-size=-1"]
    assert ("--is-embedding" in flags) == embeds


def test_the_spec_wins_over_the_chart_s_patch():
    small, large = {"requests": {"memory": "1Gi"}}, {"requests": {"memory": "64Gi"}}
    chart = {"engine": {"podTemplate": {"spec": {"containers": [{"name": "engine", "resources": small}]}}}}
    assert engine_pod(chart)["containers"][0]["resources"]["requests"]["memory"] == "1Gi"
    assert engine_pod(chart, resources=large)["containers"][0]["resources"]["requests"] == large["requests"]


def test_arguments_stay_text():
    container = engine(args=["--dtype", "$(LOCKGATE_ENGINE_KEY); rm -rf /"])
    assert container["command"] == ["python3", "/opt/lockgate/launcher"]
    assert "$$(LOCKGATE_ENGINE_KEY); rm -rf /" in container["args"]


def test_only_an_engine_with_lora_has_an_admin_key():
    assert "SGLANG_ADMIN_API_KEY" not in json.dumps(engine())
    assert "SGLANG_ADMIN_API_KEY" in json.dumps(engine(lora={}))


@pytest.mark.parametrize(
    ("cache", "source"),
    [
        ({"claimName": "hub"}, {"persistentVolumeClaim": {"claimName": "hub"}}),
        ({"size": "1Ti"}, {"persistentVolumeClaim": {"claimName": "qwen-cache"}}),
        ({"nodeLocal": True}, {"hostPath": {"path": "/var/cache/models/default", "type": "DirectoryOrCreate"}}),
    ],
)
def test_downloads_go_to_the_cache(cache, source):
    pod = engine_pod({"engine": {"nodeCachePath": "/var/cache/models"}}, cache=cache)
    assert {"name": "cache", **source} in pod["volumes"]
    assert {"name": "HF_HOME", "value": "/cache"} in pod["containers"][0]["env"]


def test_each_group_has_its_own_rendezvous():
    model = backend(nodes=2)
    service, members, *_ = groups(model, Revision.render(model, Settings()), ["a", "b"])
    assert service["spec"]["publishNotReadyAddresses"]
    assert service["spec"]["selector"].items() <= members["spec"]["template"]["metadata"]["labels"].items()
    assert (members["spec"]["serviceName"], members["spec"]["podManagementPolicy"]) == ("a", "Parallel")


def test_engines_take_connections_only_from_gateways_their_own_ranks_and_listed_peers():
    operator = {"podSelector": {"matchLabels": {"app": "operator"}}}
    [policy] = shared_objects(backend(), Settings.model_validate({"networkPolicy": {"allowFrom": [operator]}}))
    callers, ranks = policy["spec"]["ingress"]
    [workload] = [each for each in gateway_objects(gateway(), Settings()) if each["kind"] == "Deployment"]
    gateways, listed = callers["from"]
    assert gateways["podSelector"]["matchLabels"].items() <= workload["spec"]["template"]["metadata"]["labels"].items()
    assert listed == operator
    assert ranks == {"from": [{"podSelector": policy["spec"]["podSelector"]}]}


def test_gateway_pods_are_not_root_and_cannot_write():
    traces = {"name": "OTEL_EXPORTER_OTLP_ENDPOINT", "value": "http://collector:4318"}
    [workload] = [each for each in gateway_objects(gateway(env=[traces]), Settings()) if each["kind"] == "Deployment"]
    pod = workload["spec"]["template"]["spec"]
    assert pod["securityContext"]["runAsNonRoot"]
    assert pod["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
    assert traces in pod["containers"][0]["env"]


def test_revision_ids_never_change_between_releases():
    """If this fails, upgrading the operator would restart every engine. Changing a field's default does it too."""
    assert revision_id(backend().spec) == "87d81bc"
    full = backend(gpus=8, args=["--dtype=half"], env=[{"name": "A", "value": "1"}], resources={"requests": {"cpu": 4}})
    assert revision_id(full.spec) == "acc76e4"


def test_every_field_says_whether_it_rolls_the_engines():
    for name, field in BackendSpec.model_fields.items():
        assert (Effect.ROLLS in field.metadata) != (Effect.LIVE in field.metadata), name


def test_only_what_is_in_the_pod_makes_a_new_revision():
    live = {"replicas": 5, "weight": 1, "servedNames": ["a"], "chatTemplate": "x", "toolFormat": "hermes", "gpus": 1}
    adapters = {"adapters": [{"name": "a", "source": "/a"}]}
    assert revision_id(backend(**live, lora=adapters).spec) == revision_id(backend(lora={}).spec)
    specs = [
        {},
        {"lora": {}},
        {"gpus": 2},
        {"revision": "v2"},
        {"podTemplate": {"metadata": {"annotations": {"a": "1"}}}},
    ]
    assert len({revision_id(backend(**spec).spec) for spec in specs}) == len(specs)


def patched(**pod) -> dict:
    return {"podTemplate": {"spec": pod}}


def in_engine(**container) -> dict:
    return patched(containers=[{"name": "engine", **container}])


def test_a_patch_merges_by_name_and_cannot_move_the_pod_to_another_owner():
    patch = in_engine(env=[{"name": "SGLANG_HOST_IP", "value": "10.0.0.1"}], livenessProbe=None)
    patch["podTemplate"]["spec"]["containers"].append({"name": "helper", "image": "helper", "args": ["run"]})
    patch["podTemplate"]["metadata"] = {"labels": {"team": "search", "lockgate.dev/backend": "other"}}
    template = Revision.render(backend(**patch), Settings()).template
    container, helper = template["spec"]["containers"]
    assert {"name": "SGLANG_HOST_IP", "value": "10.0.0.1"} in container["env"]
    assert "livenessProbe" not in container and "readinessProbe" in container
    assert helper["args"] == ["run"]
    assert {"team": "search", "lockgate.dev/backend": "qwen"}.items() <= template["metadata"]["labels"].items()


@pytest.mark.parametrize(
    "patch",
    [
        patched(serviceAccountName="admin"),
        patched(automountServiceAccountToken=None),
        patched(hostPID=True),
        patched(volumes=[{"name": "root", "hostPath": {"path": "/"}}]),
        patched(volumes=[{"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "t"}}]}}]),
        patched(initContainers=[{"name": "first", "securityContext": {"privileged": True}}]),
        patched(securityContext={"seccompProfile": {"type": "Unconfined"}}),
        in_engine(securityContext={"capabilities": {"add": ["SYS_ADMIN"]}}),
        in_engine(ports=[{"containerPort": 30000, "hostPort": 80}]),
    ],
)
def test_privilege_needs_the_chart_s_consent(patch):
    with pytest.raises(Refused, match="allowPrivilegedPodTemplates"):
        engine_pod(**patch)
    assert engine_pod({"allowPrivilegedPodTemplates": True}, **patch) != engine_pod()


@pytest.mark.parametrize(
    ("patch", "words"),
    [
        (in_engine(command=["sh", "-c", "true"]), "sets the command"),
        (in_engine(env=[{"name": "LOCKGATE_ENGINE_KEY", "value": ""}]), "sets LOCKGATE_ENGINE_KEY"),
        (patched(containers=[{"image": "nameless"}]), "needs a name"),
        (patched(containers={"name": "engine"}), "must be a list"),
        (patched(containers=None), "removes the pod's containers"),
        ({"podTemplate": {"nodeSelector": {}}}, "under podTemplate.spec"),
        (patched(schedulingGates=[{"name": "lockgate.dev/room"}]), "sets lockgate.dev/room"),
        ({"podTemplate": {"metadata": {"annotations": {"lockgate.dev/node": "theirs"}}}}, "sets lockgate.dev/node"),
        ({"podTemplate": {"metadata": {"annotations": {"lockgate.dev/predecessors": "a"}}}}, "sets lockgate.dev/pre"),
    ],
)
def test_a_patch_that_would_break_the_pod_is_refused(patch, words):
    with pytest.raises(Refused, match=words):
        engine_pod(**patch)


def test_a_pod_that_the_operator_makes_takes_from_its_template_only_what_a_workload_s_would():
    copied = {"annotations": {"lockgate.dev/restart": "1"}, "finalizers": ["example.com/hold"]}
    ignored = {"generateName": "other-", "resourceVersion": "7", "ownerReferences": [{"uid": "other"}]}
    owner = backend(nodes=2, podTemplate={"metadata": copied | ignored})
    metadata = group_member(owner, Revision.render(owner, Settings()), "group", rank=0)["metadata"]
    assert metadata.keys() == {"name", "namespace", "labels", *copied}
