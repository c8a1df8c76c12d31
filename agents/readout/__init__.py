"""A policy as its owner reads it: in their own names and coordinates. Frames and pictures are made from this."""
