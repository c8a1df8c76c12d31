"""Writing TensorBoard's event files without PyTorch or TensorFlow. Its internal modules are used only here."""

import io
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import metadata, plugin_data_pb2
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.event_file_writer import EventFileWriter


class EventWriter:
    def __init__(self, folder: str | Path) -> None:
        self.file = EventFileWriter(str(folder), max_queue_size=1000, flush_secs=2)

    def _add(self, summary: Summary, step: int) -> None:
        self.file.add_event(Event(wall_time=time.time(), step=int(step), summary=summary))

    def scalars(self, values: Mapping[str, float], step: int) -> None:
        self._add(Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]), step)

    def text(self, tag: str, text: str, step: int) -> None:
        self._add(text_pb(tag, text), step)

    def image(self, tag: str, pixels: NDArray[np.uint8], step: int) -> None:
        from matplotlib.image import imsave

        imsave(png := io.BytesIO(), pixels, format="png")
        image = Summary.Image(height=pixels.shape[0], width=pixels.shape[1], encoded_image_string=png.getvalue())
        self._add(Summary(value=[Summary.Value(tag=tag, image=image)]), step)

    def hyperparameters(self, settings: Mapping[str, Any]) -> None:
        """Make this folder a row of the HParams dashboard, whose metrics are its scalars."""
        self._add(hyperparameter_summary(settings), 0)

    def close(self) -> None:
        self.file.close()


def hyperparameter_summary(settings: Mapping[str, Any]) -> Summary:
    session = plugin_data_pb2.SessionStartInfo(start_time_secs=time.time())
    for name, value in settings.items():
        if isinstance(value, int | float) and not isinstance(value, bool):
            session.hparams[name].number_value = value
        else:
            session.hparams[name].string_value = str(value)
    about = metadata.create_summary_metadata(plugin_data_pb2.HParamsPluginData(session_start_info=session))
    return Summary(
        value=[Summary.Value(tag=metadata.SESSION_START_INFO_TAG, metadata=about, tensor=metadata.NULL_TENSOR)]
    )
