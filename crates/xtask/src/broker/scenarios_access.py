"""Password and ACL files. What is expected here comes from mosquitto.conf(5)."""

from clients import Client, Message
from guard import PASSWORDS
from scenario import V5, Run, expect

LOGINS = {
    "sha512-pbkdf2": (("alice", PASSWORDS["alice"]), 0),
    "sha512": (("bob", PASSWORDS["bob"]), 0),
    "anonymous": (None, 0),
    "wrong for sha512-pbkdf2": (("alice", PASSWORDS["bob"]), 0x87),
    "wrong for sha512": (("bob", PASSWORDS["alice"]), 0x87),
    "no password": (("alice", None), 0x87),
    "unknown user": (("carol", PASSWORDS["bob"]), 0x87),
}
LEVELS = [
    *("public/news", "dropbox", "read", "write", "both", "default", "comment"),
    *("with", "with two spaces", "tree/leaf", "tree/secret"),
    *("users/alice/x", "users/bob/x", "users/idle/x", "users/%u/x"),
]
ALICE = ["both", "default", "with two spaces", "tree/leaf", "users/alice/x"]


def log_in(run: Run, user: str, **options: object) -> Client:
    login = None if user == "anonymous" else (user, PASSWORDS[user])
    return run.client(user, login=login, **options)


def levels(messages: list[Message]) -> list[str]:
    return [m.topic.removeprefix("~/") for m in messages]


@expect({case: code for case, (_, code) in LOGINS.items()}, needs="guarded")
def passwords(run: Run) -> object:
    return {
        case: run.client(case, login=login).connack
        for case, (login, _) in LOGINS.items()
    }


READS = {
    "anonymous": ["public/news"],
    "alice": ["read", *ALICE],
    "bob": ["both", "users/bob/x"],
    "idle": ["users/idle/x"],
}


@expect({"live": READS, "retained": READS}, needs="guarded")
def acl_filters_what_a_wide_subscription_reads(run: Run) -> object:
    root = log_in(run, "root")
    subs = {user: log_in(run, user) for user in READS}
    for sub in subs.values():
        sub.subscribe("~/#")
    for level in LEVELS:
        root.publish(f"~/{level}", b"x", retain=True)
    seen = {"live": {}, "retained": {}}
    for user, sub in subs.items():
        seen["live"][user] = levels(sub.drain(root))
        sub.subscribe("~/#")
        seen["retained"][user] = sorted(levels(sub.drain(root)), key=LEVELS.index)
    return seen


WRITES = {
    "anonymous": ["dropbox"],
    "alice": ["write", *ALICE],
    "bob": ["users/bob/x"],
    "idle": ["users/idle/x"],
}


@expect(WRITES, needs="guarded")
def acl_filters_what_is_written(run: Run) -> object:
    root = log_in(run, "root")
    root.subscribe("~/#")
    seen = {}
    for user in WRITES:
        pub = log_in(run, user)
        for level in LEVELS:
            pub.publish(f"~/{level}")
        seen[user] = levels(root.drain(pub))
    return seen


@expect({"bob": [b"bob"], "anonymous": [b"anonymous"]}, needs="guarded")
def acl_pattern_takes_the_client_id(run: Run) -> object:
    root = log_in(run, "root")
    root.subscribe("~/#")
    pubs = {user: log_in(run, user) for user in ("bob", "anonymous")}
    seen = {}
    for user, pub in pubs.items():
        for owner, other in pubs.items():
            pub.publish(f"~/clients/{other.id}", owner.encode())
        seen[user] = [m.payload for m in root.drain(pub)]
    return seen


@expect(["write"], needs="guarded")
def acl_refused_publishes_are_not_retained(run: Run) -> object:
    alice, root = log_in(run, "alice"), log_in(run, "root")
    for level in "read", "write":
        alice.publish(f"~/{level}", b"x", retain=True)
    root.subscribe("~/#")
    return levels(root.drain(alice))


@expect([Message("~/write", b"alice")], needs="guarded")
def acl_holds_for_wills(run: Run) -> object:
    root = log_in(run, "root")
    root.subscribe("~/#")
    for user in "bob", "alice":
        dying = log_in(run, user, will=Message("~/write", user.encode()))
        # A broker may refuse the connection instead of the will.
        if dying.connack == 0:
            dying.drop()
    return root.take(1) + root.drain(root)


@expect({"both": 0, "read": 0x87, "tree/secret": 0x87, "other": 0x87}, V5, "guarded")
def acl_refusals_are_told_in_puback(run: Run) -> object:
    alice = log_in(run, "alice")
    alice.subscribe("~/both")
    tried = "both", "read", "tree/secret", "other"
    return {level: alice.publish(f"~/{level}") for level in tried}
