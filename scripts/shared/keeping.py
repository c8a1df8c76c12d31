"""Keeping the work of a `tdmc train` run, however it ends."""

import contextlib
import math
import shlex
import signal
import struct
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np

from tdmc_agents.core.callback import Callback
from tdmc_agents.drivers.interrupts import STOP_SIGNALS, Interrupts, in_main_thread
from tdmc_agents.storage.archives import replacing
from tdmc_scripts.shared.options import check_episodes
from tdmc_scripts.shared.record import AGENT, REPLAY, SETTINGS

LOGS = "tensorboard"
SECONDS_BETWEEN_SAVES = 10.0
SHARE_FOR_SAVING = 0.01
"""A large agent is saved less often, so that saving takes no more of the time than this."""


@contextlib.contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    """Refuse a folder in which another process is training. The system drops the lock when a process dies."""
    with (folder / SETTINGS).open("r+b") as file:
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise ValueError(f"Another process is training in {folder}. Wait for it, or stop it.") from None
            except OSError:  # some clusters' file systems have no locks
                pass
        yield


def rewind(folder: Path, step: int) -> None:
    """Remove what a killed run wrote after its last save, so that no step is logged twice."""
    from tensorboard.compat.proto.event_pb2 import Event

    for path in folder.glob(".*.partial"):
        path.unlink()
    latest = sorted(folder.glob(f"{LOGS}_*"), key=lambda logs: (len(logs.name), logs.name))[-1:]
    for path in [path for logs in latest for path in logs.glob("events.out.tfevents.*")]:
        data, end = path.read_bytes(), 0
        # A record is a length of 8 bytes, a checksum of 4, the event, and another checksum.
        while end + 16 <= len(data):
            following = end + 16 + struct.unpack_from("<Q", data, end)[0]
            if following > len(data) or Event.FromString(data[end + 12 : following - 4]).step > step:
                break
            end = following
        if end < len(data):
            with replacing(path) as file:
                file.write(data[:end])


@contextlib.contextmanager
def _signals_exit() -> Iterator[None]:
    """Make each request to stop a `SystemExit`, with the status that shells give. One that is ignored stays so."""
    defaults = (signal.SIG_DFL, signal.default_int_handler)
    with contextlib.ExitStack() as ending:
        for number in STOP_SIGNALS:
            if in_main_thread() and signal.getsignal(number) in defaults:
                ending.callback(signal.signal, number, signal.signal(number, lambda sent, _: sys.exit(128 + sent)))
        yield


def _has_diverged(agent: Any) -> bool:
    if not agent.tabular:
        return not np.isfinite(agent.policy.parameters_to_vector()).all()
    return not math.isfinite(agent._clock.total_error)


class Keeper(Callback):
    """Saves the agent now and then, and ends the run between two steps when a signal asks for that."""

    may_change_run = False
    every = 1  # only so that it does not count as a callback for every step: `plan_next` sets the pace

    def __init__(self, agent: Any, folder: Path, interrupts: Interrupts) -> None:
        self.model, self.folder, self.interrupts = agent, folder, interrupts
        self.saved_step: int = agent.num_timesteps
        self.save_at = time.monotonic() + SECONDS_BETWEEN_SAVES
        self.stride, self.looked_at = 1, time.monotonic()

    def on_start(self) -> None:
        self.interrupts.hold()

    def plan_next(self) -> None:
        """Come back in about a quarter of a second, whether a step takes nanoseconds or minutes."""
        before, self.looked_at = self.looked_at, time.monotonic()
        self.stride = math.ceil(self.stride * min(0.25 / (self.looked_at - before + 1e-9), 4))
        self.next_step = self.model.num_timesteps + self.stride

    def is_due(self) -> bool:
        asked = bool(self.interrupts.waiting) or self.model.num_timesteps >= self.next_step
        return asked and self.model.tabular

    def on_rollout_start(self) -> None:
        """DQN is whole only here. Within a rollout, it has counted a step that it has not yet stored."""
        self.on_due()

    def on_due(self) -> None:
        if self.interrupts.waiting:
            raise KeyboardInterrupt  # the signal itself is delivered after the save
        check_episodes(len(self.model.episodes))
        if (started := time.monotonic()) >= self.save_at:
            try:
                self.save()
            except OSError as error:
                warnings.warn(f"The agent could not be saved, and learning goes on: {error}", stacklevel=1)
            self.looked_at = now = time.monotonic()
            self.save_at = now + max(SECONDS_BETWEEN_SAVES, (now - started) / SHARE_FOR_SAVING)

    def save(self, finished: bool = False) -> None:
        agent = self.model
        if _has_diverged(agent):
            raise FloatingPointError(
                f"{agent.name}'s values have diverged by step {agent.num_timesteps:,}. "
                "Lower the learning rate, or scale the rewards down."
            )
        if not agent.tabular and not finished:
            with replacing(self.folder / REPLAY) as file:
                agent.save_progress(file)
        with replacing(self.folder / AGENT) as file:
            agent.save(file)
        self.saved_step = agent.num_timesteps
        if finished:
            (self.folder / REPLAY).unlink(missing_ok=True)

    def save_after_error(self) -> None:
        """Save the agent, unless the last save is the better one to keep."""
        agent = self.model
        # Compiled code that failed within a step has lost its episode, while the last save still resumes exactly.
        torn = agent.last_backend == "compiled" and agent.episode.state < 0 and self.saved_step > 0
        if agent.num_timesteps > self.saved_step and not torn and not _has_diverged(agent):
            try:
                self.save()
            except Exception as error:  # the first error is the one to report
                warnings.warn(f"The agent could not be saved: {error}", stacklevel=1)

    def tell(self, what_happened: str, needs_trust: bool) -> None:
        """Say what the folder holds, and how to go on."""
        if not self.saved_step:
            return
        steps = self.model.num_timesteps
        kept = "and saved" if self.saved_step == steps else f"and the save from step {self.saved_step:,} is kept"
        again = f"To go on: tdmc train --resume {shlex.quote(str(self.folder))}" + (" --trust" if needs_trust else "")
        advice = f"It is in {self.folder}" if _has_diverged(self.model) else again
        with contextlib.suppress(OSError):  # the terminal may be gone
            click.echo(f"\n{what_happened} after {steps:,} steps, {kept}. {advice}")


def learn_and_keep(agent: Any, learn: Callable[..., Any], folder: Path, progress: bool, needs_trust: bool) -> None:
    """Learn and save. After a signal or an error, save what is worth keeping, and end the command."""
    agent.tensorboard_log = str(folder)
    with _signals_exit(), Interrupts() as stops:
        keeper = Keeper(agent, folder, stops)
        try:
            learn(callback=keeper, tb_log_name=LOGS, progress_bar=progress)
            keeper.save(finished=True)
            stops.release()
        except BaseException as error:
            with Interrupts() as saving:  # so that a second Ctrl-C does not cut the save short
                saving.hold()
                keeper.save_after_error()
                keeper.tell("Failed" if isinstance(error, Exception) else "Interrupted", needs_trust)
            raise
