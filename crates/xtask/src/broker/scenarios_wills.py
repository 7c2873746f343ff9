"""Wills. Those that wait for a timer are with the timers."""

from clients import Message
from scenario import V5, Run, expect
from scenarios_mqtt5 import PROPS

WILL = Message("~", b"gone")


@expect([Message("~", b"gone", qos) for qos in range(3)])
def will_is_sent_once_when_the_socket_drops(run: Run) -> object:
    sub = run.subscriber("sub", "~", 2)
    seen = []
    for qos in range(3):
        run.client(f"dying{qos}", will=Message("~", b"gone", qos)).drop()
        seen += sub.take(1)
    return seen + sub.drain(sub)


@expect([Message("~", b"witness")])
def will_is_discarded_by_disconnect(run: Run) -> object:
    sub = run.subscriber("sub", "~")
    run.client("polite", will=WILL).disconnect()
    run.client("witness", will=Message("~", b"witness")).drop()
    return sub.take(1) + sub.drain(sub)


@expect([WILL], V5)
def will_is_sent_when_disconnect_asks(run: Run) -> object:
    sub = run.subscriber("sub", "~")
    run.client("dying", will=WILL).disconnect(0x04)
    return sub.take(1) + sub.drain(sub)


@expect({"live": [WILL], "late": [Message("~", b"gone", retain=True)]})
def will_is_retained(run: Run) -> object:
    sub = run.subscriber("sub", "~")
    run.client("dying", will=Message("~", b"gone", retain=True)).drop()
    live = sub.take(1) + sub.drain(sub)
    return {"live": live, "late": run.subscriber("late", "~").drain(sub)}


@expect([Message("~", b"gone", props=PROPS)], V5)
def will_carries_its_properties(run: Run) -> object:
    sub = run.subscriber("sub", "~")
    props = PROPS | {"WillDelayInterval": 0}
    run.client("dying", will=Message("~", b"gone", props=props)).drop()
    return sub.take(1)


@expect([WILL])
def will_is_sent_on_takeover(run: Run) -> object:
    sub = run.subscriber("sub", "~")
    old = run.client("twin", will=WILL)
    new = run.client("twin", will=Message("~", b"the newcomer's"))
    old.wait_closed()
    return sub.take(1) + sub.drain(new)
