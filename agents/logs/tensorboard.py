"""Writing TensorBoard's event files without PyTorch or TensorFlow. Its internal modules are used only here."""

import io
import secrets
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
from tensorboard.summary.writer.record_writer import RecordWriter


class EventWriter:
    def __init__(self, folder: str | Path) -> None:
        # Readers go through a folder's files in the order of their names. TensorBoard's own names tell only the
        # second, which is longer than a run can be.
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        path = Path(folder, f"events.out.tfevents.{seconds:010d}.{nanoseconds:09d}.{secrets.token_hex(4)}")
        path.parent.mkdir(parents=True, exist_ok=True)
        self.file = RecordWriter(path.open("xb", buffering=0))
        self.file.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())

    def add(self, summary: Summary, step: int) -> None:
        self.file.write(Event(wall_time=time.time(), step=int(step), summary=summary).SerializeToString())

    def scalars(self, values: Mapping[str, float], step: int) -> None:
        self.add(Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]), step)

    def text(self, tag: str, text: str, step: int) -> None:
        self.add(text_pb(tag, text), step)

    def image(self, tag: str, pixels: NDArray[np.uint8], step: int) -> None:
        from matplotlib.image import imsave

        imsave(png := io.BytesIO(), pixels, format="png")
        image = Summary.Image(height=pixels.shape[0], width=pixels.shape[1], encoded_image_string=png.getvalue())
        self.add(Summary(value=[Summary.Value(tag=tag, image=image)]), step)

    def close(self) -> None:
        self.file.close()


def hyperparameter_summary(settings: Mapping[str, Any]) -> Summary:
    """What makes a folder a row of the HParams dashboard, whose metrics are its scalars."""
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
