"""Many seeds at once: training them, and saying what they show."""
