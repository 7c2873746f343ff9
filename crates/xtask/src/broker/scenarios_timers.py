"""Keep-alive, will delay and expiry: the only scenarios that wait for time to pass."""

import time

from clients import Message
from scenario import V5, Run, expect

# Mosquitto counts whole seconds and checks once a second, so a timer of SHORT_S can
# be 2 s out either way before any load on the machine.
SHORT_S = 2
PAST_SHORT_S = 7
LONG_S = 600


def delayed_will(payload: bytes, delay_s: int) -> Message:
    return Message("~", payload, props={"WillDelayInterval": delay_s})


@expect({"will": [Message("~", b"silent")], "early": False})
def keep_alive_ends_a_silent_client(run: Run) -> object:
    sub = run.subscriber("sub", "~")
    started = time.monotonic()
    run.client("silent", keepalive_s=3, will=Message("~", b"silent")).wait_closed()
    return {"will": sub.take(1), "early": time.monotonic() - started < 3}


@expect({"will": [Message("~", b"late")], "early": False}, V5)
def will_delay_fires(run: Run) -> object:
    sub = run.subscriber("sub", "~")
    dying = run.resume("dying", will=delayed_will(b"late", 4))
    started = time.monotonic()
    dying.drop()
    return {"will": sub.take(1), "early": time.monotonic() - started < 2}


@expect([Message("~", b"witness")], V5)
def will_delay_is_cancelled_by_reconnecting(run: Run) -> object:
    sub = run.subscriber("sub", "~")
    run.resume("back", will=delayed_will(b"cancelled", 6)).drop()
    run.resume("back")
    # This will is due after the other would have been.
    run.resume("witness", will=delayed_will(b"witness", 7)).drop()
    return sub.take(1) + sub.drain(sub)


@expect([Message("~", b"late")], V5)
def will_delay_ends_with_the_session(run: Run) -> object:
    sub = run.subscriber("sub", "~")
    run.resume("dying", SHORT_S, will=delayed_will(b"late", LONG_S)).drop()
    return sub.take(1)


KEPT, GONE = (True, [Message("~")]), (False, [])


@expect({"short": GONE, "long": KEPT, "shortened": GONE, "lengthened": KEPT}, V5)
def session_expiry(run: Run) -> object:
    run.leave_subscribed("short", "~", expiry_s=SHORT_S)
    run.leave_subscribed("long", "~", expiry_s=LONG_S)
    changes = {"shortened": (LONG_S, SHORT_S), "lengthened": (SHORT_S, LONG_S)}
    for role, (at_connect_s, at_disconnect_s) in changes.items():
        client = run.resume(role, at_connect_s)
        client.subscribe("~")
        client.disconnect(props={"SessionExpiryInterval": at_disconnect_s})
    pub = run.client("pub")
    pub.publish("~")
    time.sleep(PAST_SHORT_S)
    back = {role: run.resume(role) for role in ("short", "long", *changes)}
    return {role: (c.session_present, c.drain(pub)) for role, c in back.items()}


UNEXPIRED = [("~/forever", None), ("~/long", "counted down")]


@expect({"queued": UNEXPIRED, "retained": UNEXPIRED}, V5)
def message_expiry(run: Run) -> object:
    run.leave_subscribed("away", "~/+")
    pub = run.client("pub")
    started = time.monotonic()
    for topic, expiry_s in ("~/short", SHORT_S), ("~/long", LONG_S):
        pub.publish(topic, b"x", retain=True, props={"MessageExpiryInterval": expiry_s})
    pub.publish("~/forever", b"x", retain=True)
    time.sleep(PAST_SHORT_S)

    def remaining(message: Message) -> object:
        left_s = message.props.get("MessageExpiryInterval")
        least_s = LONG_S - (time.monotonic() - started) - 2
        plausible = left_s and least_s <= left_s <= LONG_S - PAST_SHORT_S + 2
        return "counted down" if plausible else left_s

    subs = {"queued": run.resume("away"), "retained": run.subscriber("late", "~/+")}
    return {
        how: sorted((m.topic, remaining(m)) for m in sub.drain(pub))
        for how, sub in subs.items()
    }
