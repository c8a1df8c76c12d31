"""The twins of Gymnasium's classes and of ours. `gym_tdmc.declarations` says which class each belongs to."""
