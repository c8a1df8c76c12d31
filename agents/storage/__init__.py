"""What is kept on disk, in formats whose names outlast any change to the code."""
