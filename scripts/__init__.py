"""The commands of `tdmc`, one in each file. `python scripts/train.py` is `tdmc train`."""
