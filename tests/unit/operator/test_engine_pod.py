"""The accelerators, limits, identity and storage of engine pods."""

import pytest

from lockgate_operator.errors import Refused
from lockgate_operator.manifests.backend import shared_objects
from lockgate_operator.manifests.revision import Revision
from lockgate_operator.settings import Settings
from tests.support.resources import backend

SLICE = "nvidia.com/mig-1g.10gb"
OWN_REQUEST = {"requests": {"memory": "30Gi"}}


def engine_pod(settings=None, **spec) -> dict:
    return Revision.render(backend(**spec), Settings.model_validate(settings or {})).template["spec"]


def variables(pod: dict) -> dict:
    return {each["name"]: each.get("value") for each in pod["containers"][0]["env"]}


@pytest.mark.parametrize(
    ("spec", "limits", "taints"),
    [
        ({"gpuResource": SLICE}, {SLICE: "1"}, [SLICE, "nvidia.com/gpu"]),
        ({"resources": {"limits": {SLICE: 1}}}, {SLICE: "1"}, [SLICE, "nvidia.com/gpu"]),
        ({"gpuResource": "amd.com/gpu", "gpus": 8}, {"amd.com/gpu": "8"}, ["amd.com/gpu"]),
        ({"resources": {"limits": {"rdma/ib": 1}}}, {"rdma/ib": "1", "nvidia.com/gpu": "1"}, ["nvidia.com/gpu"]),
    ],
)
def test_a_pod_asks_for_one_kind_of_accelerator(spec, limits, taints):
    pod = engine_pod(**({"resources": {}} | spec))
    assert pod["containers"][0]["resources"]["limits"] == limits
    assert [each["key"] for each in pod["tolerations"]] == taints


@pytest.mark.parametrize(
    "spec",
    [
        {"resources": {"limits": {SLICE: 2}}},
        {"resources": {"limits": {SLICE: 1}}, "gpuResource": "amd.com/gpu"},
        {"resources": {"requests": {"example.com/npu": 2}}, "gpuResource": "example.com/npu"},
    ],
)
def test_accelerators_that_contradict_each_other_are_refused(spec):
    with pytest.raises(Refused, match="name the accelerator in gpuResource"):
        engine_pod(**spec)


def test_a_patch_that_asks_for_more_than_a_default_limit_still_gives_a_valid_pod():
    container = {"name": "engine", "resources": {"requests": {"memory": "0.5Ti", "cpu": 2}}}
    pod = engine_pod({"engine": {"podTemplate": {"spec": {"containers": [container]}}}})
    assert pod["containers"][0]["resources"]["limits"] == {"cpu": "8", "nvidia.com/gpu": "1"}
    assert engine_pod()["containers"][0]["resources"]["limits"]["memory"] == "32Gi"


def test_compiled_kernels_are_kept_with_the_cache():
    found = variables(engine_pod(cache={"size": "1Ti"}))
    assert (found["SGLANG_CACHE_DIR"], found["SGLANG_JIT_CACHE_DIR"]) == ("/cache/sglang", "/cache/sglang/jit")


def test_a_claim_for_each_pod_needs_only_a_default_storage_class():
    cache = {"size": "200Gi", "perPod": True}
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "200Gi"}}}
    assert {"name": "cache", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}} in engine_pod(cache=cache)[
        "volumes"
    ]
    assert [each["kind"] for each in shared_objects(backend(cache=cache), Settings())] == ["NetworkPolicy"]


def test_the_limit_on_ephemeral_storage_applies_only_to_a_cache_that_counts_towards_it():
    own = {"spec": {"volumes": [{"name": "cache", "persistentVolumeClaim": {"claimName": "own"}}]}}
    assert "LOCKGATE_STORAGE_LIMIT" in variables(engine_pod())
    assert "LOCKGATE_STORAGE_LIMIT" not in variables(engine_pod(podTemplate=own))


@pytest.mark.parametrize(
    ("spec", "request_gib", "limit_gib"),
    [
        ({}, 16 + 100, 64 + 110),
        ({"resources": {}}, 100, None),
        ({"resources": {"limits": {"memory": "20Gi"}}}, 120, 130),
        ({"podTemplate": {"spec": {"containers": [{"name": "engine", "resources": OWN_REQUEST}]}}}, 130, 174),
    ],
)
def test_a_host_cache_is_split_among_the_pod_s_gpus_and_added_to_its_memory(spec, request_gib, limit_gib):
    [engine] = engine_pod(gpus=2, nodes=2, hostCache="100Gi", **spec)["containers"]
    assert {"--enable-hierarchical-cache", "--hicache-size=53"} <= set(engine["args"])
    assert engine["resources"]["requests"]["memory"] == f"{request_gib * 1024}Mi"
    assert engine["resources"]["limits"].get("memory") == (limit_gib and f"{limit_gib * 1024}Mi")


@pytest.mark.parametrize("size", [0, 64, "512Mi"])
def test_a_host_cache_that_sglang_would_size_by_itself_is_refused(size):
    with pytest.raises(Refused, match="under 1G for each GPU"):
        engine_pod(hostCache=size)
