"""What MQTT 5 adds: options, properties, limits, reason codes, shared subscriptions."""

from clients import Message
from scenario import V5, Run, expect

PROPS = {
    "PayloadFormatIndicator": 1,
    "ContentType": "text/plain",
    "ResponseTopic": "~/reply",
    "CorrelationData": b"\x00\xff id",
    # Unsorted and with a repeated name, which a map would not keep.
    "UserProperty": [("z", "1"), ("a", "2"), ("z", "0"), ("é", "")],
}


@expect({"self": [b"other's"], "other": [b"own", b"other's"]}, V5)
def no_local(run: Run) -> object:
    me, other = run.client("me"), run.subscriber("other", "~")
    me.subscribe("~", noLocal=True)
    me.publish("~", b"own")
    first = other.take(1)
    other.publish("~", b"other's")
    return {
        "self": [m.payload for m in me.drain(other)],
        "other": [m.payload for m in first + other.drain(other)],
    }


@expect(
    [("~/a", [1]), ("~/a", [1]), ("~/b", [268_435_455]), ("~/c", None), ("~/b", [7])],
    V5,
)
def subscription_identifiers(run: Run) -> object:
    sub, pub = run.client("sub"), run.client("pub")
    pub.publish("~/a", b"x", retain=True)
    sub.subscribe("~/a", props={"SubscriptionIdentifier": 1})
    sub.subscribe("~/b", props={"SubscriptionIdentifier": 268_435_455})
    sub.subscribe("~/c")
    for topic in "~/a", "~/b", "~/c":
        pub.publish(topic)
    seen = sub.drain(pub)
    sub.subscribe("~/b", props={"SubscriptionIdentifier": 7})
    pub.publish("~/b")
    seen += sub.drain(pub)
    return [(m.topic, m.props.get("SubscriptionIdentifier")) for m in seen]


@expect({"window": [b"0", b"1"], "after acks": [b"2", b"3", b"4"]}, V5)
def receive_maximum_holds_messages_until_acks(run: Run) -> object:
    """Only the first window is measured: Mosquitto 2.0.11 overruns the later ones."""
    sub = run.subscriber("sub", "~", manual_ack=True, props={"ReceiveMaximum": 2})
    pub = run.client("pub")
    for n in range(5):
        pub.publish("~", b"%d" % n)
    window = sub.take(2)
    # A marker would wait behind the closed window.
    sub.round_trip()
    window += sub.take(len(sub.inbox))
    seen = list(window)
    for n in range(5 - len(window)):
        sub.ack(seen[n])
        seen += sub.take(1)
    payloads = [m.payload for m in seen]
    return {"window": payloads[: len(window)], "after acks": payloads[len(window) :]}


@expect({"limited": [10, 20], "unlimited": [10, 1000, 1000, 20]}, V5)
def maximum_packet_size_skips_what_is_larger(run: Run) -> object:
    subs = {
        "limited": run.subscriber("limited", "~", props={"MaximumPacketSize": 500}),
        "unlimited": run.subscriber("unlimited", "~"),
    }
    pub = run.client("pub")
    for size, qos in (10, 1), (1000, 0), (1000, 1), (20, 1):
        pub.publish("~", bytes(size), qos)
    return {role: [len(m.payload) for m in s.drain(pub)] for role, s in subs.items()}


@expect([Message(f"~/{level}") for level in "ababccb"], V5)
def topic_aliases_are_set_used_and_replaced(run: Run) -> object:
    sub, pub = run.subscriber("sub", "~/+"), run.client("pub")
    if pub.granted.get("TopicAliasMaximum", 0) < 2:
        return pub.granted
    steps = ("~/a", 1), ("~/b", 2), ("", 1), ("", 2), ("~/c", 1), ("", 1), ("", 2)
    for topic, alias in steps:
        pub.publish(topic, props={"TopicAlias": alias})
    return sub.drain(pub)


@expect(
    [
        Message("~/ask", b"ping", props=PROPS),
        Message("~/reply", b"pong", props={"CorrelationData": b"\x00\xff id"}),
    ],
    V5,
)
def request_and_response(run: Run) -> object:
    server, asker = run.subscriber("server", "~/ask"), run.subscriber("ask", "~/reply")
    asker.publish("~/ask", b"ping", props=PROPS)
    [request] = server.take(1)
    echo = {"CorrelationData": request.props["CorrelationData"]}
    server.publish(request.props["ResponseTopic"], b"pong", props=echo)
    return [request, *asker.drain(server)]


@expect({"queued": [PROPS], "retained": [PROPS]}, V5)
def properties_are_stored_with_the_message(run: Run) -> object:
    run.leave_subscribed("away", "~")
    pub = run.client("pub")
    pub.publish("~", b"x", retain=True, props=PROPS)
    subs = {"queued": run.resume("away"), "retained": run.subscriber("late", "~")}
    return {how: [m.props for m in sub.drain(pub)] for how, sub in subs.items()}


@expect({group: list(range(12)) for group in ("one", "two", "plain")})
def shared_subscriptions_give_each_group_one_copy(run: Run) -> object:
    groups = {
        group: [run.subscriber(f"{group}{i}", f"$share/{group}/~/+") for i in range(n)]
        for group, n in (("one", 3), ("two", 2))
    }
    groups["plain"] = [run.subscriber("plain", "~/+")]
    pub = run.client("pub")
    for n in range(12):
        pub.publish("~/job", b"%d" % n)
    return {
        group: sorted(int(m.payload) for member in members for m in member.drain(pub))
        for group, members in groups.items()
    }


@expect({"stays": [Message("~", b"live")] * 4, "leaves": []}, V5)
def shared_subscriptions_skip_former_members(run: Run) -> object:
    """Retained messages are left out: Mosquitto 2.0.11 wrongly replays them here."""
    pub = run.client("pub")
    members = {role: run.subscriber(role, "$share/g/~") for role in ("stays", "leaves")}
    members["leaves"].unsubscribe("$share/g/~")
    for _ in range(4):
        pub.publish("~", b"live")
    return {role: member.drain(pub) for role, member in members.items()}


@expect({"assigned": [True, True], "distinct": True}, V5)
def client_ids_are_assigned(run: Run) -> object:
    ids = [run.client("").granted.get("AssignedClientIdentifier") for _ in range(2)]
    return {"assigned": [bool(i) for i in ids], "distinct": ids[0] != ids[1]}


@expect([Message("~")], (3,))
def empty_client_ids_do_not_take_each_other_over(run: Run) -> object:
    sub = run.subscriber("", "~")
    run.client("").publish("~")
    return sub.take(1)


@expect({"unheard": 0x10, "heard": 0, "unsubscribe": [0], "again": [0x11]}, V5)
def reason_codes_tell_when_nothing_matched(run: Run) -> object:
    sub, pub = run.subscriber("sub", "~/heard"), run.client("pub")
    return {
        "unheard": pub.publish("~/unheard"),
        "heard": pub.publish("~/heard"),
        "unsubscribe": sub.unsubscribe("~/heard"),
        "again": sub.unsubscribe("~/heard"),
    }
