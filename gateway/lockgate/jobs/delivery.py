"""A generation's events on their way to the client. A buffered answer is the same stream, collected."""

from collections.abc import Callable

from msgspec import Struct

from lockgate.events import Event, Sink, Usage


class Delivery(Struct):
    """The events that the client has not been given yet, and the sink that they go to if there is one."""

    sink: Sink | None
    events: list[Event] = []
    has_begun: bool = False
    """Whether the sink has been sent anything. That cannot be taken back."""

    def send(self, usage: Callable[[], Usage], *, last: bool) -> bool:
        """Gives the events to the sink, if there is one. True if `drain` must be awaited next."""
        if self.sink is None or not (self.events or last):
            return False
        if not self.has_begun:
            self.has_begun = True
            self.sink.begin(usage())
        events = self.events.copy()
        self.events.clear()
        return self.sink.send(events, last=last)

    async def drain(self) -> None:
        if self.sink:
            await self.sink.drain()
