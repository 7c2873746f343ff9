"""Paho's client, made synchronous.

A client reads its socket only while its scenario waits on it. So there are no network
threads to race with, and a client that is left alone is a silent one. In topics, `~`
stands for the scenario's own prefix.
"""

import select
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

# isort: split
from brokers import HOST, TIMEOUT_S

# MQTT 5 properties, by Paho's names.
type Props = dict[str, Any]


@dataclass
class Message:
    topic: str
    payload: bytes = b""
    qos: int = 1
    retain: bool = False
    dup: bool = False
    props: Props = field(default_factory=dict)
    packet_id: int = field(default=0, compare=False)

    def __repr__(self) -> str:
        flags = " retain" * self.retain + " dup" * self.dup
        props = f" {dict(sorted(self.props.items()))}" if self.props else ""
        return f"<{self.topic} {self.payload!r} qos={self.qos}{flags}{props}>"


class Client:
    """One connection. Made when the CONNACK has come, be it a refusal."""

    def __init__(
        self,
        port: int,
        prefix: str,
        version: int,
        client_id: str,
        *,
        clean: bool = True,
        keepalive_s: int = 600,
        will: Message | None = None,
        login: tuple[str, str | None] | None = None,
        manual_ack: bool = False,
        props: Props | None = None,
    ) -> None:
        self.id, self.prefix, self.v5 = client_id, prefix, version == 5
        self.inbox: list[Message] = []
        self.connack: int | None = None
        self._acks: dict[int, list[int]] = {}
        self._marker = ""
        self._paho = c = paho.Client(
            paho.CallbackAPIVersion.VERSION2,
            client_id,
            clean_session=None if self.v5 else clean,
            protocol=paho.MQTTv5 if self.v5 else paho.MQTTv311,
            reconnect_on_failure=False,
            manual_ack=manual_ack,
        )
        c.connect_timeout = TIMEOUT_S
        c.on_connect, c.on_message = self._on_connect, self._on_message
        c.on_publish = c.on_subscribe = c.on_unsubscribe = self._on_ack
        if login:
            c.username_pw_set(*login)
        if will:
            packed = self._pack(PacketTypes.WILLMESSAGE, will.props)
            c.will_set(
                self._full(will.topic), will.payload, will.qos, will.retain, packed
            )
        start = {"clean_start": clean} if self.v5 else {}
        packed = self._pack(PacketTypes.CONNECT, props)
        c.connect(HOST, port, keepalive_s, properties=packed, **start)
        # Paho closes its socket as soon as it has written DISCONNECT. This handle
        # stays open, to see the broker close its end.
        self.socket: socket.socket = c.socket().dup()
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._wait("CONNACK", lambda: self.connack is not None)

    def subscribe(
        self, topic: str, qos: int = 1, props: Props | None = None, **options: int
    ) -> int:
        """Returns the SUBACK's code."""
        how = {"options": SubscribeOptions(qos, **options)} if self.v5 else {"qos": qos}
        packed = self._pack(PacketTypes.SUBSCRIBE, props)
        _, mid = self._paho.subscribe(self._full(topic), properties=packed, **how)
        return self._codes("SUBACK", mid)[0]

    def unsubscribe(self, topic: str) -> list[int]:
        """Returns the UNSUBACK's codes, of which MQTT 3.1.1 has none."""
        return self._codes("UNSUBACK", self._paho.unsubscribe(self._full(topic))[1])

    def publish(
        self,
        topic: str,
        payload: bytes = b"",
        qos: int = 1,
        retain: bool = False,
        props: Props | None = None,
    ) -> int:
        """Returns the code of the PUBACK or PUBCOMP, or 0 where there is none."""
        packed = self._pack(PacketTypes.PUBLISH, props)
        sent = self._paho.publish(self._full(topic), payload, qos, retain, packed)
        return self._codes(f"acknowledgement for {topic}", sent.mid)[0]

    def ack(self, message: Message) -> None:
        self._paho.ack(message.packet_id, message.qos)

    def take(self, count: int) -> list[Message]:
        """Waits for the next `count` messages."""
        self._wait(f"{count} message(s)", lambda: len(self.inbox) >= count)
        taken, self.inbox = self.inbox[:count], self.inbox[count:]
        return taken

    def drain(self, sender: Client) -> list[Message]:
        """Returns all that comes before a marker which `sender` publishes now.

        This shows that nothing else came without a sleep. It asks for more than the
        specs do: that one sender's messages keep their order across topics and QoS.
        """
        topic = f"marker/{sender.id}/{self.id}"
        token = str(time.monotonic_ns())
        # Paho hands over a QoS 2 message only at PUBREL, so a lesser marker would
        # overtake it.
        self.subscribe(topic, 2)
        sender.publish(topic, token.encode(), 2)
        self._wait("marker", lambda: self._marker == token)
        return self.take(len(self.inbox))

    def round_trip(self) -> None:
        """Reads what the broker has sent so far, even if it may send no PUBLISH."""
        self.unsubscribe("~/never-subscribed")

    def disconnect(self, reason: int = 0, props: Props | None = None) -> None:
        code = ReasonCode(PacketTypes.DISCONNECT, identifier=reason) if reason else None
        self._paho.disconnect(code, self._pack(PacketTypes.DISCONNECT, props))
        self.wait_closed()

    def drop(self) -> None:
        """Ends the connection with no DISCONNECT."""
        self.socket.shutdown(socket.SHUT_WR)
        self.wait_closed()

    def wait_closed(self) -> None:
        """Waits until the broker closes the connection, answering nothing."""
        self.socket.settimeout(TIMEOUT_S)
        try:
            while self.socket.recv(65536):
                pass
        except ConnectionResetError:
            pass

    def close(self) -> None:
        self.socket.close()
        if own := self._paho.socket():
            own.close()

    def _wait(self, what: str, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + TIMEOUT_S
        while not done():
            left_s = deadline - time.monotonic()
            if self._paho.socket() is None or left_s <= 0:
                cause = "timed out" if left_s <= 0 else "was disconnected"
                raise ConnectionError(
                    f"{self.id} {cause} waiting for {what}; has {self.inbox!r:.600}"
                )
            writing = [self.socket] if self._paho.want_write() else []
            if select.select([self.socket], writing, [], left_s)[0]:
                self._paho.loop_read()
            self._paho.loop_write()

    def _codes(self, what: str, mid: int) -> list[int]:
        self._wait(what, lambda: mid in self._acks)
        return self._acks.pop(mid)

    def _full(self, topic: str) -> str:
        return topic.replace("~", self.prefix)

    def _pack(self, packet_type: int, props: Props | None) -> Properties | None:
        if not props:
            return None
        packed = Properties(packet_type)
        for name, value in props.items():
            setattr(packed, name, self._full(value) if type(value) is str else value)
        return packed

    def _unpack(self, packed: Properties | None) -> Props:
        names = [name.replace(" ", "") for name in packed.names] if packed else []
        props = {n: getattr(packed, n) for n in names if hasattr(packed, n)}
        if "ResponseTopic" in props:
            props["ResponseTopic"] = props["ResponseTopic"].replace(self.prefix, "~")
        return props

    def _on_connect(
        self, _c: object, _u: object, flags: Any, code: ReasonCode, props: Properties
    ) -> None:
        # Paho turns the codes of MQTT 3.1.1 into those of MQTT 5: 5 becomes 0x87.
        self.connack = code.value
        self.session_present: bool = flags.session_present
        self.granted = self._unpack(props)

    def _on_ack(self, _c: object, _u: object, mid: int, codes: Any, _p: object) -> None:
        codes = codes if isinstance(codes, list) else [codes]
        self._acks[mid] = [code.value for code in codes]

    def _on_message(self, _c: object, _u: object, m: paho.MQTTMessage) -> None:
        if m.topic.startswith("marker/"):
            self._marker = m.payload.decode()
            self._paho.ack(m.mid, m.qos)
            return
        topic, props = m.topic.replace(self.prefix, "~"), self._unpack(m.properties)
        self.inbox.append(
            Message(topic, m.payload, m.qos, bool(m.retain), bool(m.dup), props, m.mid)
        )
