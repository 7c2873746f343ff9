"""The password and ACL files of the guarded brokers."""

import shutil
import subprocess
import sys
from pathlib import Path

from brokers import TIMEOUT_S, Guard

PASSWORDS = {"alice": "a pass:wörd", "bob": "builder", "root": "all", "idle": "none"}

# `suite/+` is any scenario's prefix.
ACL = """\
# Before the first user come the rules for anonymous clients.
topic read suite/+/public/#
topic write suite/+/dropbox

user root
topic readwrite suite/#

user alice
topic read suite/+/read
topic write suite/+/write
topic readwrite suite/+/both
topic suite/+/default
# topic readwrite suite/+/comment
topic readwrite suite/+/with two spaces
topic readwrite suite/+/tree/#
topic deny suite/+/tree/secret

user bob
topic read suite/+/both

# Patterns hold for everyone, though they follow a user.
pattern readwrite suite/+/users/%u/#
pattern write suite/+/clients/%c
pattern write marker/%c/+
pattern read marker/+/%c
"""


def write_guard(directory: Path, mosquitto: str) -> Guard:
    directory.mkdir(parents=True, exist_ok=True)
    guard = Guard(directory / "passwords", directory / "acl")
    for path, text in (guard.password_file, ""), (guard.acl_file, ACL):
        path.write_text(text)
        path.chmod(0o600)
    program = find_mosquitto_passwd(mosquitto)
    for user, password in PASSWORDS.items():
        kind = "sha512" if user == "bob" else "sha512-pbkdf2"
        command = [program, "-H", kind, "-b", guard.password_file, user, password]
        subprocess.run(command, check=True, timeout=TIMEOUT_S, capture_output=True)
    return guard


def find_mosquitto_passwd(mosquitto: str) -> str:
    """Prefers the one that was installed with the broker."""
    root = Path(shutil.which(mosquitto) or mosquitto).parent.parent
    name = "mosquitto_passwd"
    found = shutil.which(name, path=root / "bin") or shutil.which(name)
    return found or sys.exit(f"{name} is neither in {root / 'bin'} nor on PATH")
