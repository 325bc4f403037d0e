"""The smallest piece of real work, judged by the validator. A replica gets traffic only after it has passed."""

from collections.abc import Sequence

from lockgate.engine.transport import EngineCall, EngineInfo, EngineRequest, RawFrame, Transport, new_rid
from lockgate.engine.validator import Validator
from lockgate.table import Limits


async def probe(transport: Transport, info: EngineInfo, ids: list[int], vocab_size: int, limits: Limits) -> int | None:
    """Gives the width of an embedder's vectors. Raises GatewayError."""
    call = EngineCall([EngineRequest(new_rid("probe"), ids, {"max_new_tokens": 1, "temperature": 0})])
    validator = Validator(call, vocab_size=vocab_size, incremental=info.incremental, blame="prompt")
    if info.embeds:
        return len(validator.check_vectors(await transport.embed(call, None, limits), None)[0])

    def judge(frames: Sequence[RawFrame]) -> bool:
        validator.check(frames)
        return False

    stream = await transport.generate(call, limits)
    try:
        await stream.feed(judge)
        validator.end()
    finally:
        stream.close(validator.unfinished())
    return None
