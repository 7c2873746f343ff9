"""Sessions that outlive a connection, or the broker's process."""

from clients import Message
from scenario import V5, Run, expect


@expect({"new": False, "resumed": True, "clean": False, "after clean": False})
def session_present(run: Run) -> object:
    seen = {}
    for step in "new", "resumed", "clean", "after clean":
        client = run.client("sub") if step == "clean" else run.resume("sub")
        seen[step] = client.session_present
        client.disconnect()
    return seen


@expect(
    {
        "queued": [Message("~", b"1"), Message("~", b"2", 2)],
        "next time": [Message("~", b"live")],
    }
)
def session_queues_qos_1_and_2(run: Run) -> object:
    run.leave_subscribed("sub", "~", 2)
    pub = run.client("pub")
    for qos in range(3):
        pub.publish("~", b"%d" % qos, qos)
    sub = run.resume("sub")
    queued = sub.drain(pub)
    sub.disconnect()
    sub = run.resume("sub")
    pub.publish("~", b"live")
    return {"queued": queued, "next time": sub.drain(pub)}


@expect(list(range(50)))
def session_queue_keeps_order(run: Run) -> object:
    run.leave_subscribed("sub", "~")
    pub = run.client("pub")
    for n in range(50):
        pub.publish("~", b"%d" % n)
    return [int(m.payload) for m in run.resume("sub").drain(pub)]


@expect([Message("~/new")])
def clean_start_discards_the_session(run: Run) -> object:
    run.leave_subscribed("sub", "~/old")
    pub = run.client("pub")
    pub.publish("~/old", b"queued")
    sub = run.subscriber("sub", "~/new")
    pub.publish("~/old", b"live")
    pub.publish("~/new")
    return sub.drain(pub)


@expect(
    {
        "first": [Message("~", payload) for payload in (b"a", b"b", b"c")],
        "again": [Message("~", payload, dup=True) for payload in (b"b", b"c")],
        "same packet ids": True,
    }
)
def unacknowledged_is_sent_again_with_dup(run: Run) -> object:
    sub, pub = run.resume("sub", manual_ack=True), run.client("pub")
    sub.subscribe("~")
    for payload in b"a", b"b", b"c":
        pub.publish("~", payload)
    first = sub.take(3)
    sub.ack(first[0])
    sub.round_trip()
    sub.drop()
    again = run.resume("sub").drain(pub)
    same = [m.packet_id for m in again] == [m.packet_id for m in first[1:]]
    return {"first": first, "again": again, "same packet ids": same}


@expect((True, [Message("~")]))
def takeover_inherits_the_session(run: Run) -> object:
    old, pub = run.resume("twin"), run.client("pub")
    old.subscribe("~")
    new = run.resume("twin")
    old.wait_closed()
    pub.publish("~")
    return new.session_present, new.drain(pub)


@expect({"at connect": False, "at disconnect": False}, V5)
def session_expiry_of_zero_ends_it_at_once(run: Run) -> object:
    run.leave_subscribed("at connect", "~", expiry_s=0)
    run.resume("at disconnect").disconnect(props={"SessionExpiryInterval": 0})
    return {r: run.resume(r).session_present for r in ("at connect", "at disconnect")}


@expect(
    {
        "retained": [Message("~/kept/a", b"new", retain=True)],
        "session present": True,
        "queued": [Message("~/queue/1", b"x"), Message("~/queue/2", b"x", 2)],
        "subscribed": [Message("~/queue/live")],
    },
    needs="own",
)
def restart_keeps_retained_subscriptions_and_queues(run: Run) -> object:
    sub, pub = run.resume("sub"), run.client("pub")
    sub.subscribe("~/queue/+", 2)
    sub.subscribe("~/left")
    sub.unsubscribe("~/left")
    pub.publish("~/queue/delivered")
    sub.drain(pub)
    sub.disconnect()
    for topic, payload in ("a", b"old"), ("a", b"new"), ("b", b"old"), ("b", b""):
        pub.publish(f"~/kept/{topic}", payload, retain=True)
    for qos in 1, 2:
        pub.publish(f"~/queue/{qos}", b"x", qos)
    pub.disconnect()

    run.broker.stop()
    run.broker.start()

    sub, pub = run.resume("sub"), run.client("pub")
    queued = sub.drain(pub)
    pub.publish("~/left")
    pub.publish("~/queue/live")
    return {
        "retained": run.subscriber("late", "~/kept/+").drain(pub),
        "session present": sub.session_present,
        "queued": queued,
        "subscribed": sub.drain(pub),
    }
