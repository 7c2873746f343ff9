"""Which subscriber gets which message, at what QoS and in what order."""

import random

from clients import Message
from scenario import V5, Run, expect

TOPICS = ["~", "~/", "~/a", "~/A", "~/ab", "~/a/", "~/a/b", "~//b", "~/a/b/c", "~/é ü"]
MATCHES = {
    "~/a": ["~/a"],
    "~/é ü": ["~/é ü"],
    "~/+": ["~/", "~/a", "~/A", "~/ab", "~/é ü"],
    "~/a/+": ["~/a/", "~/a/b"],
    "~/+/b": ["~/a/b", "~//b"],
    "~//b": ["~//b"],
    "~/+/+/+": ["~/a/b/c"],
    "~/a/#": ["~/a", "~/a/", "~/a/b", "~/a/b/c"],
    "~/+/b/#": ["~/a/b", "~//b", "~/a/b/c"],
    "~/#": TOPICS,
}


@expect(MATCHES)
def wildcards(run: Run) -> object:
    subs = {f: run.subscriber(f"sub{i}", f) for i, f in enumerate(MATCHES)}
    pub = run.client("pub")
    for topic in TOPICS:
        pub.publish(topic)
    return {f: [m.topic for m in sub.drain(pub)] for f, sub in subs.items()}


LEADING = {"#": ["app/~", "/~"], "+/~": ["app/~", "/~"], "$app/#": ["$app/~"]}


@expect({"live": LEADING, "retained": LEADING}, V5, needs="own")
def leading_wildcards_skip_dollar_topics(run: Run) -> object:
    pub = run.client("pub")
    live = {f: run.subscriber(f"live{i}", f) for i, f in enumerate(LEADING)}
    for topic in "$app/~", "app/~", "/~":
        pub.publish(topic, b"x", retain=True)
    late = {f: run.subscriber(f"late{i}", f) for i, f in enumerate(LEADING)}
    return {
        # A broker may have topics of its own under `#`.
        when: {
            f: sorted((m.topic for m in sub.drain(pub) if "~" in m.topic), reverse=True)
            for f, sub in subs.items()
        }
        for when, subs in (("live", live), ("retained", late))
    }


@expect({s: [Message("~", b"%d" % p, min(p, s)) for p in range(3)] for s in range(3)})
def qos_is_the_lesser_of_publish_and_subscription(run: Run) -> object:
    subs = {qos: run.subscriber(f"sub{qos}", "~", qos) for qos in range(3)}
    pub = run.client("pub")
    for qos in range(3):
        pub.publish("~", b"%d" % qos, qos)
    return {qos: sub.drain(pub) for qos, sub in subs.items()}


@expect({qos: list(range(50)) for qos in range(3)})
def order_is_kept(run: Run) -> object:
    sub, pub = run.subscriber("sub", "~", 2), run.client("pub")
    seen = {}
    for qos in range(3):
        for n in range(50):
            pub.publish("~", b"%d" % n, qos)
        seen[qos] = [int(m.payload) for m in sub.drain(pub)]
    return seen


@expect([Message("~/a", b"before"), Message("~/b", b"after")])
def unsubscribe_removes_only_the_same_filter(run: Run) -> object:
    sub, pub = run.subscriber("sub", "~/a"), run.client("pub")
    sub.subscribe("~/b")
    pub.publish("~/a", b"before")
    before = sub.take(1)
    sub.unsubscribe("~/a")
    sub.unsubscribe("~/+")
    pub.publish("~/a", b"after")
    pub.publish("~/b", b"after")
    return before + sub.drain(pub)


@expect([[Message("~", qos=qos)] for qos in (2, 0, 1)])
def subscribing_again_replaces(run: Run) -> object:
    sub, pub = run.client("sub"), run.client("pub")
    seen = []
    for qos in 2, 0, 1:
        sub.subscribe("~", qos)
        pub.publish("~", qos=2)
        seen.append(sub.drain(pub))
    return seen


PAYLOADS = {
    "empty": b"",
    "binary": bytes(range(256)),
    "large": random.Random(0).randbytes(500_000),
}


@expect({name: [(len(payload), True)] * 3 for name, payload in PAYLOADS.items()})
def payloads_arrive_intact(run: Run) -> object:
    sub, pub = run.subscriber("sub", "~", 2), run.client("pub")
    seen = {}
    for name, payload in PAYLOADS.items():
        seen[name] = []
        for qos in range(3):
            pub.publish("~", payload, qos)
            seen[name] += [(len(m.payload), m.payload == payload) for m in sub.take(1)]
    return seen


@expect({3: [Message("~", b"5"), Message("~", b"3")], 5: [b"5", b"3"]}, V5)
def versions_reach_each_other(run: Run) -> object:
    old, new = run.subscriber("old", "~", version=3), run.subscriber("new", "~")
    new.publish("~", b"5", props={"ContentType": "text/plain"})
    first = old.take(1)
    old.publish("~", b"3")
    return {3: first + old.drain(old), 5: [m.payload for m in new.drain(old)]}


@expect(list(range(100)))
def a_subscriber_that_never_reads_holds_up_nobody(run: Run) -> object:
    for qos in 0, 1:
        run.subscriber(f"stuck{qos}", "~", qos)
    sub, pub = run.subscriber("sub", "~"), run.client("pub")
    seen = []
    # 10 MB, which is more than the kernel buffers for one connection.
    for n in range(100):
        pub.publish("~", bytes([n]) * 100_000)
        seen += [m.payload[0] for m in sub.take(1)]
    return seen
