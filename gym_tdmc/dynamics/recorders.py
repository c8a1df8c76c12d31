"""Telling the wrappers that record episodes about those that ran in compiled code."""

import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

MONITOR = "stable_baselines3.common.monitor.Monitor"
STATISTICS = "gymnasium.wrappers.common.RecordEpisodeStatistics"


def tell_monitor(
    monitor: Any, returns: NDArray[Any], lengths: NDArray[Any], total: float, length: int, _: float
) -> None:
    """Add finished episodes, and then the `total` reward and `length` of the one in progress."""
    elapsed = time.time() - monitor.t_start
    monitor.total_steps += int(lengths.sum()) + length - len(monitor.rewards)
    monitor.episode_returns += returns.tolist()
    monitor.episode_lengths += lengths.tolist()
    monitor.episode_times += [elapsed] * len(returns)
    # The monitor reads only the sum and the length of this list.
    monitor.rewards, monitor.needs_reset = [total] + [0.0] * (length - 1) if length else [], False
    if (writer := monitor.results_writer) and len(returns):
        # Its own writer flushes each row. A row's time rises a little, because readers sort the rows by time.
        times = elapsed + 1e-12 * np.arange(len(returns))
        rows = zip(returns.tolist(), lengths.tolist(), times.tolist(), strict=True)
        writer.logger.writer.writerows((round(reward, 6), steps, moment) for reward, steps, moment in rows)
        writer.file_handler.flush()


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
