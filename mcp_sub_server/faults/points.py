"""The points of a conversation at which a fault can be injected, and which workloads have them."""

from enum import Flag, auto


class InjectionPoint(Flag):
    PROBE = auto()  # a legacy server's refusal of server/discover
    HELLO = auto()  # the result of initialize or server/discover
    INITIALIZED = auto()  # the 202 for notifications/initialized
    ACCEPTED = auto()  # on HTTP+SSE, the 202 for a request
    OPEN = auto()  # the head of a long-lived stream
    FIRST_BYTES = auto()  # the first bytes of that stream's body
    PONG = auto()  # the answer to the client's own ping
    LIST = auto()  # the list of resources, or of tools
    SUBSCRIBED = auto()  # the result of resources/subscribe, or a listen's acknowledgment
    FIRST_ANSWER = auto()  # the answer, to a read or a call, that has the first version's text
    UPDATE = auto()  # the notification of the second version
    ANSWER = auto()  # the answer that has the second version's text, with its token
    FINAL_ANSWER = auto()  # the answer that has the final text
    DELETE = auto()  # the answer to the DELETE that ends a session

    # The update, or in a workload that has none, the answer.
    UPDATE_OR_ANSWER = auto()
    # One frame on the long-lived stream, and one on a request's.
    BOTH = UPDATE | ANSWER
    EVERY_ANSWER = FIRST_ANSWER | ANSWER | FINAL_ANSWER

    @property
    def stored_name(self) -> str:
        """In traces and replay files, where an answer is a "read" in every workload."""
        return (self.name or "").lower().replace("answer", "read")

    @classmethod
    def from_stored_name(cls, name: str) -> "InjectionPoint":
        return cls[name.replace("read", "answer").upper()]

    def within(self, workload: str) -> "InjectionPoint":
        """Those of these points that a workload has."""
        has = _POINTS[workload]
        if InjectionPoint.UPDATE_OR_ANSWER not in self:
            return self & has
        return (self & has) | (has & InjectionPoint.UPDATE or InjectionPoint.ANSWER)


_ALL = ~InjectionPoint.UPDATE_OR_ANSWER
_OF_SUBSCRIBING = InjectionPoint.SUBSCRIBED | InjectionPoint.UPDATE
_POINTS = {
    "subscribe": _ALL,
    "tools": _ALL & ~_OF_SUBSCRIBING,
    "call": _ALL & ~_OF_SUBSCRIBING & ~InjectionPoint.FIRST_ANSWER & ~InjectionPoint.FINAL_ANSWER,
}
