"""Retained messages."""

from clients import Message
from scenario import V5, Run, expect


@expect(
    {
        "set": [Message("~", b"one", retain=True)],
        "replace": [Message("~", b"two", retain=True)],
        "unretained": [Message("~", b"two", retain=True)],
        "clear": [],
        "live": [Message("~", payload) for payload in (b"one", b"two", b"three", b"")],
    }
)
def retained_is_set_replaced_and_cleared(run: Run) -> object:
    live, pub = run.subscriber("live", "~"), run.client("pub")
    steps = {"set": b"one", "replace": b"two", "unretained": b"three", "clear": b""}
    seen = {}
    for step, payload in steps.items():
        pub.publish("~", payload, retain=step != "unretained")
        seen[step] = run.subscriber(step, "~").drain(pub)
    return seen | {"live": live.drain(pub)}


REPLAYS = {
    "~/+": ["~/a", "~/b"],
    "~/a/#": ["~/a", "~/a/b", "~/a/b/c"],
    "~/+/b": ["~//b", "~/a/b"],
    "~/c": [],
}


@expect(REPLAYS)
def retained_is_replayed_to_wildcards(run: Run) -> object:
    pub = run.client("pub")
    for topic in "~/a", "~/b", "~/a/b", "~//b", "~/a/b/c":
        pub.publish(topic, b"x", retain=True)
    return {
        f: sorted(m.topic for m in run.subscriber(f"sub{i}", f).drain(pub))
        for i, f in enumerate(REPLAYS)
    }


@expect({s: {f"~/{p}": min(p, s) for p in range(3)} for s in range(3)})
def retained_is_replayed_at_the_lesser_qos(run: Run) -> object:
    pub = run.client("pub")
    for qos in range(3):
        pub.publish(f"~/{qos}", b"x", qos, retain=True)
    subs = {qos: run.subscriber(f"sub{qos}", "~/+", qos) for qos in range(3)}
    return {qos: {m.topic: m.qos for m in sub.drain(pub)} for qos, sub in subs.items()}


@expect([Message("~", b"x", retain=True)] * 2)
def retained_is_replayed_on_each_subscribe(run: Run) -> object:
    pub = run.client("pub")
    pub.publish("~", b"x", retain=True)
    sub = run.subscriber("sub", "~")
    first = sub.drain(pub)
    sub.subscribe("~")
    return first + sub.drain(pub)


@expect([Message("~", b"kept", retain=True), Message("~", b"plain")], V5)
def retain_as_published(run: Run) -> object:
    sub, pub = run.client("sub"), run.client("pub")
    sub.subscribe("~", retainAsPublished=True)
    pub.publish("~", b"kept", retain=True)
    pub.publish("~", b"plain")
    return sub.drain(pub)


@expect({0: [1, 1], 1: [1, 0], 2: [0, 0]}, V5)
def retain_handling(run: Run) -> object:
    """Counts the replays to a new subscription, then to the same one made again."""
    pub = run.client("pub")
    pub.publish("~", b"x", retain=True)
    seen = {0: [], 1: [], 2: []}
    for handling, counts in seen.items():
        sub = run.client(f"sub{handling}")
        for _ in range(2):
            sub.subscribe("~", retainHandling=handling)
            counts.append(len(sub.drain(pub)))
    return seen
