"""Starts and stops Mosquitto and the gateway behind one interface."""

import shutil
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

HOST = "127.0.0.1"
# Only a failing run waits this long, so it can be generous.
TIMEOUT_S = 30


@dataclass(frozen=True)
class Guard:
    """The files that both brokers read."""

    password_file: Path
    acl_file: Path


@dataclass
class Broker:
    """One process, with an empty directory on entry and stopped on exit."""

    program: list[str]
    port: int
    directory: Path
    guard: Guard | None

    def command(self) -> list[str]:
        raise NotImplementedError

    def __enter__(self) -> Self:
        shutil.rmtree(self.directory, ignore_errors=True)
        (self.directory / "data").mkdir(parents=True)
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def log(self) -> Path:
        return self.directory / "log"

    def start(self) -> None:
        # Otherwise the scenarios would run against whatever holds the port.
        socket.create_server((HOST, self.port)).close()
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command(), stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        deadline = time.monotonic() + TIMEOUT_S
        while self.process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex((HOST, self.port)) == 0:
                    return
            time.sleep(0.02)
        self.process.kill()
        self.process.wait()
        raise ChildProcessError(f"did not listen on port {self.port}: see {self.log}")

    def stop(self) -> None:
        if (status := self.process.poll()) is not None:
            raise ChildProcessError(f"ended early, status {status}: see {self.log}")
        self.process.terminate()
        try:
            self.process.wait(TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
            raise ChildProcessError(f"ignored SIGTERM: see {self.log}") from None


class Mosquitto(Broker):
    def command(self) -> list[str]:
        lines = [
            f"listener {self.port} {HOST}",
            "allow_anonymous true",
            # Root would become `mosquitto`, who cannot use these files. For any other
            # user the line has no effect.
            "user root",
            "set_tcp_nodelay true",
            "persistence true",
            f"persistence_location {self.directory / 'data'}/",
        ]
        if self.guard:
            lines.append(f"password_file {self.guard.password_file}")
            lines.append(f"acl_file {self.guard.acl_file}")
        config = self.directory / "mosquitto.conf"
        config.write_text("\n".join(lines) + "\n")
        return [*self.program, "-c", str(config)]


class Gateway(Broker):
    """Takes the two ports after its own as well."""

    def command(self) -> list[str]:
        settings = [
            f"data_dir={self.directory / 'data'}",
            f"mqtt.listen={HOST}:{self.port}",
            f"http.listen={HOST}:{self.port + 1}",
            f"mqtts.listen={HOST}:{self.port + 2}",
        ]
        if self.guard:
            settings.append(f"broker.password_file={self.guard.password_file}")
            settings.append(f"broker.acl_file={self.guard.acl_file}")
            settings.append("mqtt.allow_anonymous=true")
        return self.program + [word for s in settings for word in ("--set", s)]
