"""All that knows Stable-Baselines3's classes. Importing it imports PyTorch."""

try:
    import stable_baselines3  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "This needs Stable-Baselines3, which is the extra `sb3`. From a clone of gym-tdmc, run: pip install '.[sb3]'"
    ) from error
