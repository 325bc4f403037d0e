"""The terminal rules, one case at a time, and on what real SGLang sent."""

import ast
import inspect
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lockgate.engine import validator as validator_module
from lockgate.engine.sse import FrameParser
from lockgate.engine.transport import EngineCall, EngineRequest
from lockgate.engine.validator import Validator
from lockgate.errors import GatewayError
from tests.support.recordings import events_in, recording

PROMPT, VOCABULARY, LIMIT = [5, 6, 7], 50_000, 8
STOP = {"type": "stop", "matched": 2}
quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)


def event(ids=(9,), total=None, finish=None, rid=0, **changes):
    counts = {"prompt_tokens": len(PROMPT), "completion_tokens": len(ids) if total is None else total}
    meta = {"id": f"rid-{rid}", "finish_reason": finish, **counts, **changes.pop("meta", {})}
    return {"text": "x", "output_ids": list(ids), "meta_info": meta, **changes}


def done(candidate, **changes):
    return event(finish=STOP, rid=candidate, **{"index": candidate, **changes})


def wire(events):
    lines = [each if isinstance(each, bytes) else b"data: %b\n\n" % json.dumps(each).encode() for each in events]
    return b"".join(lines) + b"data: [DONE]\n\n"


def new_validator(kind=Validator, n=1, incremental=True, logprobs=None, scored_ids=()):
    requests = [EngineRequest(f"rid-{index}", PROMPT, {"max_new_tokens": LIMIT}) for index in range(n)]
    return kind(
        EngineCall(requests, logprobs, scored_ids=scored_ids),
        vocab_size=VOCABULARY,
        incremental=incremental,
        blame="prompt",
    )


def judge(events, kind=Validator, vectors=False, logits=False, **options):
    """The rule that fails and the status, or None."""
    validator, frames = new_validator(kind, **options), FrameParser().feed(wire(events))
    try:
        if vectors:
            validator.check_vectors(frames, 2)
        elif logits:
            validator.check_logits(frames, 1)
        elif "scored_ids" in options:
            validator.check_labels(frames)
            validator.end()
        else:
            validator.check(frames)
            validator.end()
    except GatewayError as error:
        return error.rule, error.status
    return None


def vector(rid=0, values=(0.6, 0.8), finish=None):
    return event(finish=finish or {"type": "length", "length": 0}, rid=rid, embedding=values)


def scored(entries):
    return [done(0, meta={"output_token_logprobs": entries})], {"logprobs": 0}


def labelled(*row, ids=(9,), own=-1.0):
    meta = {"output_token_logprobs": [[own, 9]], "output_token_ids_logprobs": [row]}
    return [done(0, ids=ids, meta=meta)], {"logprobs": 0, "scored_ids": [3, 4]}


BAD = [
    *[(1, 502, [each, done(0)], {}) for each in ([1], "x", 7, None, b"data: {\n\n", b"<html>\n", b"data: \xff\n")],
    *[(1, 502, [done(0, error=error)], {}) for error in (None, "", "x", {"code": 500}, {"code": "400"})],
    (1, 400, [{"error": {"code": 400}}], {}),
    (1, 503, [{"error": {"code": 503}}], {}),
    *[(2, 502, [done(0, meta_info=meta)], {}) for meta in ("x", [1], None, [], "", 0, False)],
    (2, 502, [{"output_ids": []}, done(0)], {}),
    *[(3, 502, [event(finish={"type": kind})], {}) for kind in ("abort", "error", "cancelled", "fine", None, ["stop"])],
    *[(3, 502, [event(finish=finish)], {}) for finish in ({}, "stop", "", 0, False, [])],
    *[(3, 502, [event(finish={"type": "abort", "status_code": code})], {}) for code in (500, "400", 400.0, None)],
    (3, 400, [event(finish={"type": "abort", "status_code": 400}, meta={"prompt_tokens": 1})], {}),
    (3, 503, [event((), finish={"type": "abort", "status_code": 503}, meta={"prompt_tokens": None})], {}),
    *[(4, 502, [done(0), done(1, index=index)], {"n": 2}) for index in (None, True, "1", 1.0, 2, -1)],
    (4, 502, [done(0, index=1)], {}),
    (5, 502, [done(0), done(0, ids=(), total=1), done(1)], {"n": 2}),
    (5, 502, [done(0), event((), 1)], {}),
    (5, 502, [event(finish=STOP, rid="other")], {}),
    (6, 502, [], {}),
    (6, 502, [event()], {}),
    (6, 502, [done(0)], {"n": 3}),
    *[(7, 502, [done(0, total=total)], {}) for total in (True, 1.0, "1", 0, 2)],
    *[(7, 502, [done(0, meta={"prompt_tokens": count})], {}) for count in (None, 3.0, 1)],
    *[(7, 502, [done(0, meta={"cached_tokens": count})], {}) for count in (-1, 1.5, "1")],
    *[(7, 502, [done(0, ids=[token])], {}) for token in (VOCABULARY, -1, 1.0, True, "1", None)],
    (7, 502, [done(0, output_ids=None)], {}),
    (7, 502, [done(0, ids=[9] * (LIMIT + 1))], {}),
    (7, 502, [event([1, 2]), done(0, ids=[], total=1)], {}),
    (7, 502, [event([1, 2]), done(0, ids=[1, 3, 4])], {"incremental": False}),
    (7, 502, [event([1, 2]), done(0, ids=[1])], {"incremental": False}),
    *[(7, 502, *scored(entries)) for entries in (None, [], [[-1, 8]], [[None, 9]], [["-1", 9]], [[-1, 9]] * 2, [7])],
    (8, 502, [event(finish={"type": "stop", "matched": "NaN happened"})], {}),
    (3, 502, [vector(finish={"type": "abort"})], {"vectors": True}),
    (4, 502, [vector(), vector(1)], {"vectors": True}),
    (5, 502, [vector(1), vector(0)], {"vectors": True, "n": 2}),
    (6, 502, [vector()], {"vectors": True, "n": 2}),
    *[(7, 502, [vector(values=bad)], {"vectors": True}) for bad in (None, [], [1], [1, None], [1, "1"], [1, 1e39])],
    *[(7, 502, [vector(values=bad)], {"logits": True}) for bad in (None, "1", True, 1e39, [], [1, 2])],
    (7, 502, [event(finish=STOP, embedding=1.5, meta={"prompt_tokens": 2})], {"logits": True}),
    (7, 502, *labelled([-1.0, 3])),
    (7, 502, *labelled([-1.0, 4], [-1.0, 3])),
    (7, 502, *labelled([-1.0, 3], [900.0, 4])),
    (7, 502, *labelled([None, 3], [None, 4], own=None)),
    (7, 502, *labelled([-1.0, 3], [-1.0, 4], ids=())),
]


@pytest.mark.parametrize(("rule", "status", "events", "options"), BAD)
def test_a_bad_answer_fails_by_its_own_rule(rule, status, events, options):
    assert judge(events, **options) == (rule, status)


def test_removing_any_one_check_lets_a_case_above_through():
    source = inspect.getsource(validator_module)
    lines = [node.lineno for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Raise)]

    class Without(ast.NodeTransformer):
        def __init__(self, line):
            self.line = line

        def visit_Raise(self, node):
            return ast.copy_location(ast.Pass(), node) if node.lineno == self.line else node

    def is_caught(kind):
        try:
            return any(judge(events, kind, **options) != (rule, status) for rule, status, events, options in BAD)
        except (AttributeError, IndexError, TypeError):
            return True

    assert len(lines) >= 8 and not is_caught(Validator)
    for line in lines:
        namespace = {"__name__": "mutant"}
        exec(compile(Without(line).visit(ast.parse(source)), "mutant", "exec"), namespace)
        assert is_caught(namespace["Validator"]), f"no case needs the check at line {line}"


def test_a_candidate_that_the_gateway_ended_may_be_aborted():
    validator = new_validator(n=2)
    validator.check(FrameParser().feed(wire([event(index=0)])))
    validator.drop(0)
    late = [event(total=2, index=0), event((), 2, {"type": "abort"}, index=0), done(1)]

    (delta,) = validator.check(FrameParser().feed(wire(late)))

    validator.end()
    assert (delta.index, delta.finish) == (1, "stop")


@st.composite
def good_streams(draw):
    outputs = draw(st.lists(st.lists(st.integers(0, VOCABULARY - 1), max_size=LIMIT), min_size=1, max_size=3))
    incremental, sent, events = draw(st.booleans()), dict.fromkeys(range(len(outputs)), 0), []
    while sent:
        index = draw(st.sampled_from(sorted(sent)))
        start, end = sent[index], min(sent[index] + draw(st.integers(1, 3)), len(outputs[index]))
        ids, last = outputs[index][start if incremental else 0 : end], end == len(outputs[index])
        events.append(event(ids, end, STOP if last else None, index, index=index))
        sent[index] = end
        if last:
            del sent[index]
    return outputs, events, {"n": len(outputs), "incremental": incremental}


@quick
@given(good_streams(), st.integers(1, 400), st.sampled_from([b"\n", b"\r\n"]))
def test_good_answers_pass_whole_however_their_bytes_are_split(stream, size, line_end):
    outputs, events, options = stream
    validator, parser, got = new_validator(**options), FrameParser(), [[] for _ in outputs]
    data = wire([b": comment\n\n", *events]).replace(b"\n", line_end)
    for start in range(0, len(data), size):
        for delta in validator.check(parser.feed(data[start : start + size])):
            got[delta.index] += delta.ids
    validator.end()
    assert got == outputs


@quick
@given(good_streams(), st.data())
def test_an_answer_that_is_cut_short_or_has_an_event_twice_never_passes(stream, data):
    _, events, options = stream
    place = data.draw(st.integers(0, len(events) - 1))
    assert judge(events[:place], **options) == (6, 502)
    if options["incremental"]:
        assert judge([*events[: place + 1], *events[place:]], **options)
        assert judge([*events[:place], *events[place + 1 :]], **options)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "code", "matched"]), inner),
    max_leaves=4,
)


@quick
@given(good_streams(), st.data(), JSON)
def test_any_value_in_any_field_is_judged_without_a_crash(stream, data, value):
    _, events, options = stream
    victim = data.draw(st.sampled_from(events))
    holder = data.draw(st.sampled_from([victim, victim["meta_info"]]))
    holder[data.draw(st.sampled_from(sorted(holder)))] = value
    verdict = judge(events, **options)
    assert verdict is None or 1 <= verdict[0] <= 8


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        *[(f"{mode}/{case}", None) for mode in ("cumulative", "incremental") for case in ("eos", "logprobs")],
        ("incremental/batch", None),
        ("cumulative/max_new_tokens_0", None),
        ("cumulative/invalid_json_schema", (3, 400)),
        ("cumulative/bad_top_p", (1, 400)),
        ("incremental/abort", (3, 502)),
        ("incremental/queue_full", (3, 503)),
    ],
)
def test_real_sglangs_recorded_answers(name, verdict):
    body = recording(name).body
    events = [each for each in events_in(body) if isinstance(each, dict)]
    metas = {each.get("index", 0): each.get("meta_info", {}) for each in events}
    requests = [
        EngineRequest(meta.get("id"), [0] * meta.get("prompt_tokens", 1), {"max_new_tokens": 999})
        for _, meta in sorted(metas.items())
    ]
    call = EngineCall(requests, 2 if "logprobs" in name else None)
    validator = Validator(call, vocab_size=VOCABULARY, incremental=name.startswith("incremental"), blame="prompt")
    try:
        deltas = validator.check(FrameParser().feed(body))
        validator.end()
    except GatewayError as error:
        assert (error.rule, error.status) == verdict
    else:
        assert verdict is None
        assert {each.index: len(each.ids) for each in deltas} == {i: m["completion_tokens"] for i, m in metas.items()}
