"""Affinity and spread over several nodes. The old pod is on a1; a1 and a2 are in one zone, and b1 in another."""

import pytest

from lockgate_operator.backends.room.fit import Newcomer, Node, choose_nodes, why_not
from lockgate_operator.backends.room.selection import HOSTNAME, REQUIRED
from lockgate_operator.backends.room.topology import Surroundings

NODES = {
    name: {
        "metadata": {"name": name, "labels": {"zone": name[0], HOSTNAME: name}},
        "spec": {},
        "status": {"allocatable": {"pods": "110"}},
    }
    for name in ("a1", "a2", "b1")
}
NAMESPACES = {"default": {}, "other": {"team": "search"}}
UNSURE = "cannot read the node"


def pod(app: str, node: str = "", namespace="default", **spec) -> dict:
    metadata = {"uid": f"{app}@{node}", "namespace": namespace, "labels": {"app": app}}
    return {"metadata": metadata, "spec": {"containers": [], "nodeName": node} | spec}


def rule(kind: str, app: str, key="zone", **scope) -> dict:
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key} | scope
    return {"affinity": {kind: {REQUIRED: [term]}}}


def spread(key="zone", **options) -> dict:
    constraint = {"labelSelector": {"matchLabels": {"app": "model"}}, "topologyKey": key, "maxSkew": 1}
    return {"topologySpreadConstraints": [constraint | {"whenUnsatisfiable": "DoNotSchedule"} | options]}


def judge(new: dict, others: list[dict], *, confined=False, old=None, **options) -> str | None:
    old = old or pod("model", "a1")
    everybody = [each for each in [old, *others] if not confined or each["metadata"]["namespace"] == "default"]
    around = Surroundings(everybody) if confined else Surroundings(everybody, NODES, NAMESPACES)
    node = Node("a1", None if confined else NODES["a1"], [old])
    return why_not(Newcomer(new, surroundings=around, **options), node, leaving={"model@a1"})


SEARCH = {"namespaceSelector": {"matchLabels": {"team": "search"}}}
ADS = {"namespaceSelector": {"matchLabels": {"team": "ads"}}}


@pytest.mark.parametrize(
    ("spec", "others", "words", "confined_words"),
    [
        (rule("podAntiAffinity", "db"), [pod("db", "a2")], "anti-affinity keeps", UNSURE),
        (rule("podAntiAffinity", "db"), [pod("db", "b1")], None, UNSURE),
        (rule("podAntiAffinity", "db", HOSTNAME), [pod("db", "a2")], None, None),
        (rule("podAntiAffinity", "db"), [pod("db", "a2", "other")], None, None),
        (rule("podAntiAffinity", "db", **SEARCH), [pod("db", "a2", "other")], "anti-affinity keeps", UNSURE),
        (rule("podAntiAffinity", "db", **ADS), [pod("db", "a2", "other")], None, UNSURE),
        (rule("podAffinity", "db"), [pod("db", "a2")], None, UNSURE),
        (rule("podAffinity", "db"), [pod("db", "a1")], None, None),
        (rule("podAffinity", "db"), [pod("db", "b1")], "meets its pod affinity", UNSURE),
        (rule("podAffinity", "db"), [], "meets its pod affinity", "meets its pod affinity"),
        (rule("podAffinity", "model"), [], None, None),
        (rule("podAffinity", "model", HOSTNAME), [pod("model", "a2")], "pod affinity", "pod affinity"),
        (spread(), [], None, None),
        (spread(), [pod("model", "a2")], "maxSkew", UNSURE),
        (spread(), [pod("model", "a2"), pod("model", "b1")], None, UNSURE),
        (spread(minDomains=3), [pod("model", "a2"), pod("model", "b1")], "maxSkew", UNSURE),
        (spread(HOSTNAME), [pod("model", "a2"), pod("model", "b1")], None, None),
        (spread() | {"nodeSelector": {"zone": "a"}}, [pod("model", "a2")], None, UNSURE),
        (
            spread(nodeAffinityPolicy="Ignore") | {"nodeSelector": {"zone": "a"}},
            [pod("model", "a2")],
            "maxSkew",
            UNSURE,
        ),
        (spread(whenUnsatisfiable="ScheduleAnyway"), [pod("model", "a2")], None, None),
    ],
)
def test_a_pod_s_own_rules_are_judged_without_the_old_pod(spec, others, words, confined_words):
    for confined, expected in ((False, words), (True, confined_words)):
        cause = judge(pod("model", **spec), others, confined=confined)
        assert cause is None if expected is None else expected in cause


def test_new_labels_may_meet_the_anti_affinity_of_a_pod_elsewhere_in_the_zone():
    hostile = rule("podAntiAffinity", "renamed", namespaces=["default"])
    assert "keeps it out" in judge(pod("renamed"), [pod("db", "a2", "other", **hostile)])
    assert judge(pod("renamed"), [pod("db", "b1", "other", **hostile)]) is None
    assert UNSURE in judge(pod("renamed"), [], confined=True)
    assert judge(pod("renamed"), [], confined=True, takes_risks=True) is None


def test_labels_that_the_old_pod_got_from_its_node_hold_up_no_rollout():
    old = pod("model", "a1")
    old["metadata"]["labels"] |= {"topology.kubernetes.io/zone": "a", "topology.kubernetes.io/region": "north"}
    assert judge(pod("model"), [], confined=True, old=old) is None


def test_another_team_s_selector_may_be_of_any_length():
    hostile = rule("podAntiAffinity", "model", namespaces=["default"])
    [term] = hostile["affinity"]["podAntiAffinity"][REQUIRED]
    term["labelSelector"]["matchExpressions"] = [{"key": "app", "operator": "Exists"}] * 100
    assert "keeps it out" in judge(pod("model"), [pod("db", "a2", "other", **hostile)])


def test_an_anti_affinity_that_the_old_pod_had_is_known_to_hold():
    apart = rule("podAntiAffinity", "model")
    assert judge(pod("model", **apart), [pod("model", "b1")], confined=True, old=pod("model", "a1", **apart)) is None


def test_the_members_of_a_group_count_against_each_other():
    new = Newcomer(pod("model", **rule("podAntiAffinity", "model")), surroundings=Surroundings(nodes=NODES))
    seats = [Node(name, body, []) for name, body in NODES.items()]
    assert choose_nodes(new, seats, leaving=(), size=2) == ["a1", "b1"]
    assert "anti-affinity" in choose_nodes(new, seats, leaving=(), size=3)
