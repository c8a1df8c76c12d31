"""Telling the wrappers that record episodes about those that ran in compiled code."""

import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

MONITOR = "stable_baselines3.common.monitor.Monitor"
STATISTICS = "gymnasium.wrappers.common.RecordEpisodeStatistics"
TICK = 1e-6
"""The least time between two rows of a monitor's file.

`load_results` adds the date, which leaves a quarter of a microsecond of precision, and its sort shuffles equal times.
"""


def _end_times(monitor: Any, lengths: NDArray[Any], length: int, step_seconds: float) -> list[float]:
    """When each episode ended, judged by the steps since, and moved on to be a `TICK` after the one before."""
    since = lengths.sum() - np.cumsum(lengths) + length
    ticks = np.floor((time.time() - monitor.t_start - since * step_seconds) / TICK)
    last = round(monitor.episode_times[-1] / TICK) if monitor.episode_times else 0
    order = np.arange(1, len(lengths) + 1)
    return np.round((np.maximum.accumulate(np.maximum(ticks - order, last)) + order) * TICK, 6).tolist()


def tell_monitor(
    monitor: Any, returns: NDArray[Any], lengths: NDArray[Any], total: float, length: int, step_seconds: float
) -> None:
    """Add finished episodes, and then the `total` reward and `length` of the one in progress."""
    times = _end_times(monitor, lengths, length, step_seconds)
    monitor.total_steps += int(lengths.sum()) + length - len(monitor.rewards)
    monitor.episode_returns += returns.tolist()
    monitor.episode_lengths += lengths.tolist()
    monitor.episode_times += times
    # The monitor reads only the sum and the length of this list.
    monitor.rewards, monitor.needs_reset = [total] + [0.0] * (length - 1) if length else [], False
    if (writer := monitor.results_writer) and len(returns):
        rows = zip(returns.tolist(), lengths.tolist(), times, strict=True)
        writer.logger.writer.writerows((round(reward, 6), steps, moment) for reward, steps, moment in rows)
        writer.file_handler.flush()  # once, where its own `write_row` would for each row
        # A row that a real step adds next must be later. Writing the rows has nearly always taken long enough.
        time.sleep(min(max(times[-1] + 2 * TICK - (time.time() - monitor.t_start), 0), 2 * TICK * len(times)))


def tell_statistics(
    wrapper: Any, returns: NDArray[Any], lengths: NDArray[Any], total: float, length: int, step_seconds: float
) -> None:
    kept = slice(-wrapper.return_queue.maxlen, None) if wrapper.return_queue.maxlen else slice(None)
    wrapper.return_queue.extend(returns[kept].tolist())
    wrapper.length_queue.extend(lengths[kept].tolist())
    wrapper.time_queue.extend((lengths[kept] * step_seconds).tolist())
    wrapper.episode_count += len(returns)
    wrapper.episode_returns, wrapper.episode_lengths = total, length
    wrapper.episode_start_time = time.perf_counter() - length * step_seconds


RECORDERS = {MONITOR: tell_monitor, STATISTICS: tell_statistics}
RECORDED = {
    MONITOR: (
        *("t_start", "total_steps", "rewards", "needs_reset", "results_writer"),
        *("episode_returns", "episode_lengths", "episode_times"),
    ),
    STATISTICS: (
        *("return_queue", "length_queue", "time_queue"),
        *("episode_count", "episode_returns", "episode_lengths", "episode_start_time"),
    ),
}
"""The attributes that those functions use, which another release could rename."""
