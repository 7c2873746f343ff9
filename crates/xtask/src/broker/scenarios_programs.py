"""Mosquitto's own command-line clients, which share no code with Paho."""

import subprocess

from brokers import TIMEOUT_S
from clients import Message
from guard import PASSWORDS
from scenario import V5, Run, expect


def finish(run: Run, process: subprocess.Popen[str]) -> tuple[int, list[str]]:
    """Returns the exit status and the lines printed."""
    output, _ = process.communicate(timeout=TIMEOUT_S)
    return process.returncode, output.replace(run.prefix, "~").splitlines()


def call(run: Run, command: str) -> tuple[int, list[str]]:
    return finish(run, run.spawn(command))


@expect([Message("~", b"%d" % qos, qos) for qos in range(3)])
def mosquitto_pub_at_each_qos(run: Run) -> object:
    sub = run.subscriber("sub", "~", 2)
    seen = []
    for qos in range(3):
        call(run, f"mosquitto_pub -t ~ -q {qos} -m {qos}")
        seen += sub.take(1)
    return seen


@expect((0, ["~/lamp,on,1,1"]))
def mosquitto_sub_reads_retained(run: Run) -> object:
    call(run, "mosquitto_pub -t ~/lamp -q 1 -r -m on")
    return call(run, "mosquitto_sub -t ~/+ -q 2 -C 1 -F %t,%p,%q,%r")


@expect((0, ["~/a 1", "~/b 2"]))
def mosquitto_sub_resumes_a_session(run: Run) -> object:
    sub = f"mosquitto_sub -c -i {run.name} -q 1 -t ~/a -t ~/b"
    call(run, f"{sub} -E")
    call(run, "mosquitto_pub -t ~/a -q 1 -m 1")
    call(run, "mosquitto_pub -t ~/b -q 2 -m 2")
    return call(run, f"{sub} -v -C 2")


@expect((0, ["text/plain,~/reply,b:1 a:2,hello"]), V5)
def mosquitto_sub_prints_properties(run: Run) -> object:
    call(
        run,
        "mosquitto_pub -t ~ -q 1 -r -m hello -D publish content-type text/plain"
        " -D publish response-topic ~/reply"
        " -D publish user-property b 1 -D publish user-property a 2",
    )
    return call(run, "mosquitto_sub -t ~ -C 1 -F %C,%R,%P,%p")


@expect((0, ["PING"]), V5)
def mosquitto_rr_gets_its_response(run: Run) -> object:
    server = run.subscriber("server", "~/ask")
    asker = run.spawn("mosquitto_rr -t ~/ask -e ~/reply -q 1 -m ping")
    [request] = server.take(1)
    server.publish(request.props["ResponseTopic"], request.payload.upper())
    return finish(run, asker)


@expect({"right": 0, "wrong": "not authorised"}, needs="guarded")
def mosquitto_pub_logs_in(run: Run) -> object:
    pub = "mosquitto_pub -t ~/users/bob/x -q 1 -n -u bob -P"
    right, _ = call(run, f"{pub} {PASSWORDS['bob']}")
    wrong, _ = call(run, f"{pub} wrong")
    # The exit status is the CONNACK's code, as it was on the wire.
    refusal = 0x87 if run.version == 5 else 5
    return {"right": right, "wrong": "not authorised" if wrong == refusal else wrong}
