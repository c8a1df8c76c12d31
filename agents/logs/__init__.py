"""What a run reports as it goes: to TensorBoard, to the terminal and as a progress bar."""
