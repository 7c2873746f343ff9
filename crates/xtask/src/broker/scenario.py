"""What a scenario is, and what it is given to work with."""

import subprocess
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal

from brokers import HOST, Broker
from clients import Client

# "open" and "guarded" brokers are shared by concurrent scenarios. An "own" broker is
# for one scenario, which may restart it or subscribe to everything.
type Needs = Literal["open", "guarded", "own"]
V5 = (5,)


class Run(ExitStack):
    """One scenario on one broker, with a topic prefix and client ids of its own."""

    def __init__(self, broker: Broker, name: str, version: int) -> None:
        super().__init__()
        self.broker, self.name, self.version = broker, name, version
        self.prefix = f"suite/{name}"

    def client(self, role: str, version: int | None = None, **options: Any) -> Client:
        """Connects. The same role has the same client id, and no role has none."""
        client_id = role and f"{self.name}-{role}"
        version = version or self.version
        client = Client(self.broker.port, self.prefix, version, client_id, **options)
        self.callback(client.close)
        return client

    def subscriber(self, role: str, topic: str, qos: int = 1, **options: Any) -> Client:
        client = self.client(role, **options)
        if (code := client.subscribe(topic, qos)) != qos:
            raise ConnectionError(f"SUBACK {code:#x} for {topic} at QoS {qos}")
        return client

    def resume(self, role: str, expiry_s: int = 600, **options: Any) -> Client:
        """Connects with a session that outlives the connection."""
        props = {"SessionExpiryInterval": expiry_s} if self.version == 5 else None
        return self.client(role, clean=False, props=props, **options)

    def leave_subscribed(
        self, role: str, topic: str, qos: int = 1, expiry_s: int = 600
    ) -> None:
        client = self.resume(role, expiry_s)
        client.subscribe(topic, qos)
        client.disconnect()

    def spawn(self, command: str) -> subprocess.Popen[str]:
        """Starts one of Mosquitto's command-line clients."""
        program, *words = command.replace("~", self.prefix).split()
        protocol = "mqttv5" if self.version == 5 else "mqttv311"
        target = ["-h", HOST, "-p", str(self.broker.port), "-V", protocol]
        process = subprocess.Popen(
            [program, *target, *words],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process


type Body = Callable[[Run], object]


@dataclass(frozen=True)
class Scenario:
    name: str
    version: int
    needs: Needs
    body: Body
    expected: object


SCENARIOS: list[Scenario] = []


def expect(
    expected: object, versions: tuple[int, ...] = (3, 5), needs: Needs = "open"
) -> Callable[[Body], Body]:
    """Declares a scenario and what it must return. Version 3 is MQTT 3.1.1."""

    def register(body: Body) -> Body:
        for version in versions:
            name = f"{body.__name__}_v{version}"
            SCENARIOS.append(Scenario(name, version, needs, body, expected))
        return body

    return register
