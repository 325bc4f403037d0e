"""A long WebSocket message that is taken in piece by piece is the message that was sent."""

import random
import sys

import pytest
from websockets.exceptions import PayloadTooBig, ProtocolError
from websockets.frames import Frame, Opcode
from websockets.protocol import SERVER, Protocol

from lockgate.memory.sizes import joined_size
from lockgate.server.fragments import FRAGMENT_BYTES, FragmentedText, Fragmenter

LIMIT = 4 * FRAGMENT_BYTES
LENGTHS = [0, 1, 125, 126, 2**16, FRAGMENT_BYTES, FRAGMENT_BYTES + 1, 2 * FRAGMENT_BYTES]


def received(sent, chance):
    protocol = Protocol(SERVER, max_size=LIMIT)
    fragmenter = Fragmenter(LIMIT)
    start = 0
    while start < len(sent):
        end = start + chance.choice([1, 1, 3, 100, 70_000, 300_000])
        protocol.receive_data(fragmenter.feed(sent[start:end]))
        start = end
    return protocol


def meaning(frames):
    messages = []
    unfinished = []
    for frame in frames:
        if frame.opcode is Opcode.PING:
            messages.append((frame.opcode, frame.data))
            continue
        unfinished.append(frame)
        if frame.fin:
            messages.append((unfinished[0].opcode, b"".join(each.data for each in unfinished)))
            unfinished = []
    return messages


@pytest.mark.parametrize("seed", range(10))
def test_fragments_are_short_and_mean_what_the_frames_did(seed):
    chance = random.Random(seed)

    def payload():
        return chance.randbytes(chance.choice(LENGTHS))

    frames = [
        Frame(Opcode.TEXT, payload()),
        Frame(Opcode.BINARY, payload(), fin=False),
        Frame(Opcode.PING, b"ping"),
        Frame(Opcode.CONT, payload()),
        Frame(Opcode.TEXT, chance.randbytes(LIMIT)),
        Frame(Opcode.TEXT, payload()),
    ]
    fragments = received(b"".join(frame.serialize(mask=True) for frame in frames), chance).events_received()
    assert meaning(fragments) == meaning(frames)
    assert max(len(fragment.data) for fragment in fragments) == FRAGMENT_BYTES


@pytest.mark.parametrize(("length", "mask", "error"), [(LIMIT + 1, True, PayloadTooBig), (LIMIT, False, ProtocolError)])
def test_a_bad_frame_is_still_refused_by_its_head(length, mask, error):
    head = Frame(Opcode.TEXT, bytes(length)).serialize(mask=mask)[:14]
    assert isinstance(received(head, random.Random(0)).parser_exc, error)


@pytest.mark.parametrize("character", ["a", "é", "語", "😀"])
def test_a_text_is_whole_and_rightly_weighed_wherever_it_is_cut(character):
    whole = "a" * (FRAGMENT_BYTES + 1) + character * FRAGMENT_BYTES
    data = whole.encode()
    text = FragmentedText()
    for start in range(0, len(data), 1001):
        text.add(data[start : start + 1001], is_last=start + 1001 >= len(data))
    assert text.is_valid and "".join(text.pieces) == whole and len(text.pieces) < 7
    assert joined_size(text.pieces) == pytest.approx(sys.getsizeof(whole), abs=100)
