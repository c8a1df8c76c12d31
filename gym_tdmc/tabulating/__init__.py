"""Finding the exact model of a finite environment, by running its own `reset` and `step`.

A `Replica` is a copy whose `memory` can be put back as it was, and whose `generators` draw what they are told to.
`branches` takes one call through every way that its draws can fall, and `search` does that for every state and
action. An attribute that the observation leaves out is replaced by an `unknown`, which shows whether it matters.
`destinations` and `outside` read its code for what cannot be seen by running it. `clock` finds the time limit,
`real_episodes` checks the result, and `model` is where to start reading.
"""
